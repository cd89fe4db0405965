"""The public names of tools/edit."""

from onnc_wasm.tools.edit.adding import add_node
from onnc_wasm.tools.edit.files import check, save
from onnc_wasm.tools.edit.parts import extract, merge
from onnc_wasm.tools.edit.preprocessing import preprocess

__all__ = ["add_node", "check", "extract", "merge", "preprocess", "save"]
