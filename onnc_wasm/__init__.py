"""Compiles ONNX models to small, fast WebAssembly."""

from onnc_wasm import backend
from onnc_wasm.compiler import build
from onnc_wasm.errors import Error
from onnc_wasm.host import Model, load

__all__ = ["Error", "Model", "backend", "build", "load"]
