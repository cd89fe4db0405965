"""Runs builds from Python: modules in wasmtime, native libraries through ctypes."""

from onnc_wasm.host.command import run_command
from onnc_wasm.host.loading import from_bytes, load
from onnc_wasm.host.model import Model

__all__ = ["Model", "from_bytes", "load", "run_command"]
