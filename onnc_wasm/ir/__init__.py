"""Sizes, views, primitives and the planned program. Knows nothing of ONNX or C."""
