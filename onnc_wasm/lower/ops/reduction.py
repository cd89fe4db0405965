"""The Reduce family, and the running reductions CumSum and CumProd."""

import functools
import math
from collections.abc import Callable, Sequence

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT64, INT64, INTEGERS
from onnc_wasm.ir.primitives import Combine, identity
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.reductions import mean, place_of, reduce
from onnc_wasm.lower.algebra.routines import running
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import known_ints

_Compute = Callable[[Tensor, Sequence[int]], Tensor]


def reduction(name: str, compute: _Compute) -> None:
    @operator(name)
    def lower(
        x: Tensor,
        axes: Tensor | Sequence[int] = (),
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = [x.axis(axis) for axis in known_ints(axes)]
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.rank))
        result = compute(x, chosen)
        return result if keepdims else result.squeeze(chosen)


def arg_reduction(name: str, extreme: Combine) -> None:
    @operator(name)
    def lower(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = x.axis(axis)
        trace.require(1, x.shape[axis], sizes.LARGEST, f"axis {axis} is empty")
        places = place_of(extreme, x, axis, last=bool(select_last_index)).cast(INT64)
        return places if keepdims else places.squeeze([axis])


def in_floats(compute: _Compute) -> _Compute:
    """Integers are computed as float64, and the result is truncated."""

    def through_floats(x: Tensor, axes: Sequence[int]) -> Tensor:
        return compute(x.cast(FLOAT64) if x.dtype in INTEGERS else x, axes).cast(x.dtype)

    return through_floats


def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    greatest = reduce("max", x, axes)
    shift = where(apply("abs", greatest) < math.inf, greatest, 0)
    return apply("log", reduce("add", apply("exp", x - shift), axes)) + shift


reduction("ReduceSum", functools.partial(reduce, "add"))
reduction("ReduceProd", functools.partial(reduce, "mul"))
reduction("ReduceMin", functools.partial(reduce, "min"))
reduction("ReduceMax", functools.partial(reduce, "max"))
reduction("ReduceMean", mean)
reduction("ReduceSumSquare", lambda x, axes: reduce("add", x * x, axes))
reduction("ReduceL1", lambda x, axes: reduce("add", apply("abs", x), axes))
reduction("ReduceL2", in_floats(lambda x, axes: apply("sqrt", reduce("add", x * x, axes))))
reduction("ReduceLogSum", in_floats(lambda x, axes: apply("log", reduce("add", x, axes))))
reduction("ReduceLogSumExp", in_floats(log_sum_exp))
arg_reduction("ArgMin", "min")
arg_reduction("ArgMax", "max")


def cumulative(name: str, since: int, combine: Combine) -> None:
    @operator(name, since=since)
    def lower(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = x.axis(known_ints(arrange.reshape(axis, ()))[0])
        if reverse:
            x = arrange.flip(x, along)
        if exclusive:
            start = constant(identity(combine, x.dtype), x.dtype)
            lead = start.expand(arrange.with_extent(x.shape, along, 1))
            x = arrange.concat([lead, x], along).narrow(along, 0, x.shape[along])
        totals = running(combine, x, along)
        return arrange.flip(totals, along) if reverse else totals


cumulative("CumSum", 11, "add")
cumulative("CumProd", 26, "mul")
