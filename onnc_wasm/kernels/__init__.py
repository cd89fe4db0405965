"""Chooses kernels: replaces each computing primitive by the calls that carry it out.

Each module here registers the primitives that it handles with `selection.calls_for`.
"""

import importlib
import pkgutil

from onnc_wasm.kernels.selection import select

__all__ = ["select"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
