"""Compiles ONNX models to small, fast WebAssembly."""

from onnc_wasm.errors import Error

__all__ = ["Error"]
