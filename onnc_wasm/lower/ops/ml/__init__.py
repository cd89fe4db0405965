"""The domain ai.onnx.ml, to which scikit-learn's models are exported."""

from onnc_wasm.lower.ops.ml import features, linear, svm, trees

__all__ = ["features", "linear", "svm", "trees"]
