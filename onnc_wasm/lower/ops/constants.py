"""Operators that make tensors from nothing."""

import math
from collections.abc import Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, Array
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange
from onnc_wasm.lower.control.branches import fail_if
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import known_shape, known_sizes


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    forms = (
        (None, (value, sparse_value)),
        (FLOAT32, (value_float, value_floats)),
        (INT64, (value_int, value_ints)),
        (np.dtype(str), (value_string, value_strings)),
    )
    given = [np.asarray(v, dtype) for dtype, values in forms for v in values if v is not None]
    if len(given) != 1:
        raise Error(f"it must have one value attribute, not {len(given)}")
    return Tensor.of(given[0])


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    filler = Tensor.of(np.zeros((), FLOAT32) if value is None else value)
    return reshape(filler, ()).expand(known_shape(shape))


@operator("Range")
def range_(
    start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1, builder: trace.Builder
) -> Tensor:
    """Halves are always stepped in float32, whatever `stash_type` allows."""
    start, limit, delta = (reshape(bound, ()) for bound in (start, limit, delta))
    if delta.is_constant and delta.array == 0:
        raise Error("its input 'delta' is 0")
    count: sizes.Size
    if start.dtype in FLOATS:
        # As in onnxruntime and numpy: a float32 quotient could round down to a whole number.
        steps = (limit.cast(FLOAT64) - start.cast(FLOAT64)) / delta.cast(FLOAT64)
        if steps.is_constant and not math.isfinite(steps.array):
            raise Error("the range is not finite")
        if not delta.is_constant:
            fail_if(builder, delta.equal(0), "division_by_zero")
        (count,) = known_sizes(apply("max", apply("ceil", steps), 0).cast(INT64))
    else:
        (first,), (last,), (step,) = map(known_sizes, (start, limit, delta))
        sign = 1 if trace.known_low(step) >= 0 else sizes.clamp(step, -1, 1)
        trace.require(1, step * sign, 2**63, "its input 'delta' is 0", "division_by_zero")
        count = sizes.ceil_div((last - first) * sign, step * sign)
    if sizes.bounds_of([count])[0] > sizes.LARGEST:
        raise Error(f"the range may have {sizes.high(count)} elements, which is too many")
    count = count if trace.known_low(count) >= 0 else sizes.maximum(count, 0)
    return arange(count).cast(start.dtype) * delta + start
