"""The public names of tools/verify."""

from onnc_wasm.tools.verify.checking import verify
from onnc_wasm.tools.verify.verdict import Check, Fault, Verdict

__all__ = ["Check", "Fault", "Verdict", "verify"]
