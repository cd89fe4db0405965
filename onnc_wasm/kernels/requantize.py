"""Maps from bytes to bytes that int8/requantize.c takes: a change of scale, or a sum of two."""

import math

import numpy as np

from onnc_wasm.artifact.variants import Target
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import FLOAT32, INT8
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.integer import Dequantization, as_dequantization, as_quantization
from onnc_wasm.ir.primitives import Epilogue, Map
from onnc_wasm.ir.view import merge_axes
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import Struct, epilogue, matrices

# Within these, no step of the arithmetic gives an infinity or a NaN.
MIN_SCALE, MAX_SCALE = 2.0**-50, 2.0**50


def call(step: Map, target: Target) -> KernelCall | None:
    if (quantization := as_quantization(step.formula)) is None:
        return None
    real, divisor, zero_point = quantization
    real, low, high = _unclamped(real)
    if not (addends := _addends(real)):
        return None
    scales = (divisor, *(addend.scale for addend in addends))
    if not all(MIN_SCALE < abs(scale) < MAX_SCALE for scale in scales):
        return None
    views = (step.output, *(addend.values for addend in addends))
    merged = merge_axes([view.permute(step.output.order) for view in views])
    output, *sources = (view.unsqueeze(range(2 - view.rank)) for view in merged)
    if output.rank != 2 or any(view.strides[1] != 1 for view in (output, *sources)):
        return None
    rows, columns = output.shape
    if sizes.typical(columns) < target.vector_bytes:
        return None
    with np.errstate(over="ignore"):
        low, high = (np.array([low, high], FLOAT32) / np.float32(divisor)).tolist()
    arguments: Struct = {
        "rows": rows,
        "columns": columns,
        "divisor": divisor,
        "epilogue": epilogue(Epilogue(low=low, high=high, zero_point=zero_point), output),
    }
    for name, addend, source in zip(("first", "second"), addends, sources, strict=False):
        arguments[name] = {
            "data": source,
            "row_stride": source.strides[0],
            "zero_point": addend.zero_point,
            "is_signed": source.dtype == INT8,
            "scale": addend.scale,
        }
    return KernelCall(
        Routine("requantize", "int8/requantize.h"),
        {"output": matrices(output)},
        arguments,
        "int8 add" if len(addends) > 1 else "int8 requantize",
        output.size * (2 + 2 * len(addends)),
        policy.is_parallel_loop(output.size),
    )


def _unclamped(real: Formula) -> tuple[Formula, float, float]:
    """What lies under any Relu or Clip, and the bounds that those give it."""
    match real:
        case Apply(_, "at_least" | "at_most" as side, (inner, Literal() as literal)):
            if not math.isnan(bound := float(literal.value)):
                inner, *ends = _unclamped(inner)
                low, high = ((max if side == "at_least" else min)(end, bound) for end in ends)
                return inner, low, high
    return real, -math.inf, math.inf


def _addends(real: Formula) -> list[Dequantization] | None:
    match real:
        case Apply(_, "add" | "sub" as operation, (left, right)):
            first, second = as_dequantization(left), as_dequantization(right)
            if first and second:
                sign = 1 if operation == "add" else -1
                return [first, second._replace(scale=sign * second.scale)]
    return [only] if (only := as_dequantization(real)) else None
