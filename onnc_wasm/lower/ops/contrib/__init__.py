"""onnxruntime's own operators. Each ends as the primitives that its unfused spelling reaches."""
