"""Keeps the values of quantised models in integers.

DequantizeLinear gives floats like any other operator, and remembers the integers that they stand
for: their form. An operator that meets such floats works on the integers where it has a rule, and
QuantizeLinear asks the form for its result. The float steps that nothing then reads are pruned.
"""

from onnc_wasm.lower.quantized.ledger import bookkeeping, notes, rounds_floats
from onnc_wasm.lower.quantized.rules import lower

__all__ = ["bookkeeping", "lower", "notes", "rounds_floats"]
