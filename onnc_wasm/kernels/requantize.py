"""Maps from bytes to bytes that have kernels: a change of scale, a sum of two, or a table."""

import math
from dataclasses import replace

import numpy as np

from onnc_wasm.artifact.variants import Target
from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import FLOAT32, INT8, UINT8
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.integer import Dequantization, as_dequantization, as_quantization
from onnc_wasm.ir.primitives import Epilogue, Map
from onnc_wasm.ir.view import View, merge_axes
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import Struct, epilogue, matrices

# Within these, no step of the arithmetic gives an infinity or a NaN.
MIN_SCALE, MAX_SCALE = 2.0**-50, 2.0**50
_DIVISIONS = frozenset({"div", "mod", "fmod", "pow"})
_CURVES = frozenset({"sigmoid", "tanh", "erf", "exp", "expm1", "log"})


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
    if not (rows := _as_rows([step.output, *(addend.values for addend in addends)], target)):
        return None
    output, *sources = rows
    with np.errstate(over="ignore"):
        low, high = (np.array([low, high], FLOAT32) / np.float32(divisor)).tolist()
    arguments: Struct = {
        "rows": output.shape[0],
        "columns": output.shape[1],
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


def lookup(step: Map, target: Target) -> tuple[Map, KernelCall] | None:
    """What fills a table at load, with the bits that the map would give, and the call."""
    views = [step.output, *formulas.views(step.formula)]
    parts = [part for part in formulas.walk(step.formula) if isinstance(part, Apply)]
    if len(views) != 2 or any(view.dtype not in (INT8, UINT8) for view in views):
        return None
    # A division of integers could fault on a value that no run has.
    if any(part.operation in _DIVISIONS and part.dtype.kind != "f" for part in parts):
        return None
    pays = policy.gains_from_table(len(parts), step.output.size)
    if not (pays and (rows := _as_rows(views, target))):
        return None
    output, source = rows
    every = View.of(np.arange(256, dtype=UINT8).view(source.dtype))
    table = View.empty(output.dtype, every.shape)
    arguments: Struct = {
        "source": source,
        "table": table,
        "rows": output.shape[0],
        "columns": output.shape[1],
        "output_stride": output.strides[0],
        "source_stride": source.strides[0],
    }
    routine, parallel = Routine("lookup", "int8/lookup.h"), policy.is_parallel_loop(output.size)
    call = KernelCall(routine, {"output": output}, arguments, "int8 table", output.size, parallel)
    return Map(table, formulas.substitute(step.formula, lambda _: every)), call


def parted_at_table(step: Map, target: Target) -> tuple[Map, Map] | None:
    """Two maps, if a costly part of one is a table, as is the SiLU before a residual sum."""
    if lookup(step, target):
        return None
    for part in reversed(list(formulas.walk(step.formula))[:-1]):
        operations = (each.operation for each in formulas.walk(part) if isinstance(each, Apply))
        if part.dtype in (INT8, UINT8) and not _CURVES.isdisjoint(operations):
            first = Map(View.empty(part.dtype, step.output.shape, step.output.order), part)
            if lookup(first, target):
                return first, Map(step.output, _replaced(step.formula, part, first.output))
    return None


def _replaced(formula: Formula, old: Formula, new: Formula) -> Formula:
    if formula == old or not isinstance(formula, Apply):
        return new if formula == old else formula
    return replace(
        formula, arguments=tuple(_replaced(each, old, new) for each in formula.arguments)
    )


def _as_rows(views: list[View], target: Target) -> list[View] | None:
    """As matrices with long, dense rows, in the order of the first."""
    merged = merge_axes([view.permute(views[0].order) for view in views])
    rows = [view.unsqueeze(range(2 - view.rank)) for view in merged]
    is_dense = rows[0].rank == 2 and all(view.strides[1] == 1 for view in rows)
    return rows if is_dense and sizes.typical(rows[0].shape[1]) >= target.vector_bytes else None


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
