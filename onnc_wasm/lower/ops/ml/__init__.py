"""The domain ai.onnx.ml, to which scikit-learn's models are exported."""
