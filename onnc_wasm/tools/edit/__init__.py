"""Small changes to ONNX graphs. Each takes a path or a ModelProto, and returns a new model."""
