"""Spares tests the compiling of instruction sets that this processor would never pick."""

from pathlib import Path
from unittest import mock

from onnc_wasm.targets import native

_CPU = Path("/proc/cpuinfo")
_HAS_AVX2 = _CPU.exists() and {"avx2", "fma"} <= set(_CPU.read_text().split())


def without_fallback():
    """Not for a model in a file, whose build would stay in the cache."""
    rows = native.instruction_sets()
    return mock.patch.object(native, "instruction_sets", lambda: rows[:1] if _HAS_AVX2 else rows)
