"""Checks a compiled model against its authors' test data, or against onnxruntime."""

from onnc_wasm.verify.checking import verify
from onnc_wasm.verify.verdict import Check, Fault, Verdict

__all__ = ["Check", "Fault", "Verdict", "verify"]
