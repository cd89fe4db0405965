"""Compiles ONNX models to small, fast WebAssembly."""

import importlib
from typing import TYPE_CHECKING

from onnc_wasm.errors import Error

if TYPE_CHECKING:
    from onnc_wasm import backend, edit, inspection
    from onnc_wasm.host import Model, load
    from onnc_wasm.tools.build import Build, build
    from onnc_wasm.tools.session import InferenceSession

__version__ = "0.1.0"

__all__ = [
    "Build",
    "Error",
    "InferenceSession",
    "Model",
    "backend",
    "build",
    "edit",
    "inspection",
    "load",
]

# Each is imported at its first use: running a build needs no compiler, and a cached one no numpy.
_HOMES = {
    "Build": "tools.build",
    "build": "tools.build",
    "Model": "host",
    "load": "host",
    "InferenceSession": "tools.session",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
        return getattr(module, name) if name in _HOMES else module

    def __dir__():
        return [*__all__, "__version__"]
