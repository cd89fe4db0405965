"""Small changes to ONNX graphs. Each takes a path or a ModelProto, and returns a new model."""

from onnc_wasm.edit.adding import add_node
from onnc_wasm.edit.extracting import extract
from onnc_wasm.edit.files import check, save
from onnc_wasm.edit.merging import merge
from onnc_wasm.edit.preprocessing import preprocess

__all__ = ["add_node", "check", "extract", "merge", "preprocess", "save"]
