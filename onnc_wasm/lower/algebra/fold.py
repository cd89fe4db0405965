"""Computes elementwise operations at compile time, on numbers and on sizes that vary."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnc_wasm.ir import scalar, sizes
from onnc_wasm.ir.dtypes import INT32, INT64, Array, DType
from onnc_wasm.ir.sizes import Size, Varying
from onnc_wasm.lower import trace

# A result may outgrow its operands by this many elements. Beyond that, computing it at run time
# is cheaper than downloading it.
GROWTH_LIMIT = 1 << 16
# Joining a constant to itself doubles it at each node. Operands count together only up to this.
JOINED_LIMIT = 1 << 24
# Bounding a product of sizes takes twice as long with each factor that varies.
MAX_FACTORS = 6


def is_worth_folding(result_size: int, operands: Sequence[Array]) -> bool:
    counts = [operand.size for operand in operands]
    return result_size <= GROWTH_LIMIT + min(sum(counts), max([JOINED_LIMIT, *counts]))


def fold(operation: str, operands: Sequence[Array], dtype: DType) -> Array | None:
    """The result, or None if it has to wait for run time."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    if not is_worth_folding(math.prod(shape), operands):
        return None
    if any(operand.dtype == object for operand in operands):
        return _fold_sizes(operation, operands, dtype)
    return compute(operation, operands, dtype)


def compute(operation: str, operands: Sequence[Array], dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        if operation in scalar.CONVERSIONS:
            return scalar.CONVERSIONS[operation](operands[0], dtype)
        return np.asarray(scalar.OPERATIONS[operation].compute(*operands)).astype(dtype, copy=False)


def settle(array: Array, dtype: DType) -> Array:
    """Plain numbers, unless the array holds a size that varies."""
    if array.dtype == object and any(isinstance(item, Varying) for item in array.flat):
        return array
    return array.astype(dtype, copy=False)


def _less(a: Size, b: Size) -> bool | None:
    return True if trace.known_low(b - a) >= 1 else False if trace.known_low(a - b) >= 0 else None


def _equal(a: Size, b: Size) -> bool | None:
    return True if a == b else False if _less(a, b) or _less(b, a) else None


def _product(a: Size, b: Size) -> Size | None:
    factors = sum(len(size.terms[0][0]) for size in (a, b) if isinstance(size, Varying))
    if factors > MAX_FACTORS:
        return None
    if (
        isinstance(product := a * b, Varying)
        and min(lows := (trace.known_low(a), trace.known_low(b))) >= 0
    ):
        trace.builder_of(product).learn(product, math.prod(lows))
    return product


def _on_counts(operation: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size | None]:
    """Truncating and flooring agree where nothing is negative."""

    def compute(a: Size, b: Size) -> Size | None:
        return operation(a, b) if trace.known_low(a) >= 0 and _is_divisor(b) else None

    return compute


def _is_divisor(size: Size) -> bool:
    if trace.known_low(size) == 0 < sizes.high(size):
        trace.require(1, size, sizes.high(size), "", "division_by_zero")
    return trace.known_low(size) > 0


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": _product,
    "neg": operator.neg,
    "abs": lambda a: sizes.maximum(a, -a),
    "div": _on_counts(operator.floordiv),
    "fmod": _on_counts(operator.mod),
    "mod": lambda a, b: a % b if _is_divisor(b) else None,
    "min": sizes.minimum,
    "max": sizes.maximum,
    "at_most": sizes.minimum,
    "at_least": sizes.maximum,
    "equal": _equal,
    "less": _less,
    "less_equal": lambda a, b: _less(a, b + 1),
    "where": lambda condition, a, b: a if condition else b,
    "cast": lambda a: a,
}


def _fold_sizes(operation: str, operands: Sequence[Array], dtype: DType) -> Array | None:
    if operation not in _ON_SIZES or (operation == "cast" and dtype not in (INT32, INT64)):
        return None
    on_arrays = np.frompyfunc(_ON_SIZES[operation], len(operands), 1)
    result = np.asarray(on_arrays(*(operand.astype(object) for operand in operands)), object)
    return None if any(item is None for item in result.flat) else settle(result, dtype)
