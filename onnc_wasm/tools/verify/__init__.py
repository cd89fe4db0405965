"""Checks a compiled model against its authors' test data, or against onnxruntime."""
