"""Spares tests the compiling of instruction sets that this processor would never pick."""

from pathlib import Path
from unittest import mock

from onnc_wasm.targets import native

_CPU = Path("/proc/cpuinfo")
_FLAGS = set(_CPU.read_text().split()) if _CPU.exists() else set()
_NEEDS = {
    "avx512": {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512_vnni"},
    "avx2": {"avx2", "fma"},
}


def best_instruction_set():
    return next(row for row in native.instruction_sets() if _NEEDS.get(row, set()) <= _FLAGS)


def without_fallback():
    """Not for a model in a file, whose build would stay in the cache."""
    return mock.patch.object(native, "instruction_sets", return_value=[best_instruction_set()])
