"""The Gather and Scatter families."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir.dtypes import BOOL, FLOATS, INT64
from onnc_wasm.ir.primitives import Combine
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange, indexing
from onnc_wasm.lower.algebra.reductions import places_along
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, stretch, where
from onnc_wasm.lower.nodes.registry import operator

_Located = tuple[Tensor, list[Tensor]]
_COMBINES: dict[str, Combine | None] = {
    "none": None,
    "add": "add",
    "mul": "mul",
    "min": "min",
    "max": "max",
}


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.take(x, indices, x.axis(axis))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather(_by_element(x, indices, axis), [indices])


@operator("ScatterElements")
@operator("Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    updates = stretch(updates, indices.shape)
    return _scattered(x, lambda y: (_by_element(y, indices, axis), [indices]), updates, reduction)


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise Error(f"attribute 'batch_dims' cannot be {batch_dims} for these ranks")
    return indexing.gather(*_by_coordinates(x, indices, batch_dims))


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    updates = stretch(updates, (*indices.shape[:-1], *x.shape[_depth(x, indices, 0) :]))
    return _scattered(x, lambda y: _by_coordinates(y, indices, 0), updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    check_choice("mode", mode, ("linear", "circular"))
    axis = cache.axis(axis)
    if axis == 0 or update.rank != cache.rank:
        raise Error(f"{list(update.shape)} cannot go into {list(cache.shape)} along axis {axis}")
    update = stretch(update, arrange.with_extent(cache.shape, axis, update.shape[axis]))
    places = places_along(update, axis).cast(INT64)
    if starts is not None:
        places = places + stretch(starts, cache.shape[:1]).unsqueeze(range(1, cache.rank))
    if mode == "circular":
        places = apply("mod", places, cache.shape[axis])
    return scatter_elements(cache, stretch(places, update.shape), update, axis=axis)


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        raise Error("attributes 'batch_axis' and 'time_axis' must be 0 and 1, either way round")
    ends = stretch(lengths, (x.shape[batch_axis],)).unsqueeze(range(1, x.rank - batch_axis))
    times = places_along(x, time_axis).cast(INT64)
    places = where(times < ends, ends - 1 - times, times)
    return gather_elements(x, stretch(places, x.shape), axis=time_axis)


def _scattered(
    x: Tensor, locate: Callable[[Tensor], _Located], updates: Tensor, reduction: str
) -> Tensor:
    if reduction == "mean" and x.dtype != BOOL:
        wide = x.dtype if x.dtype in FLOATS else np.dtype(f"{x.dtype.kind}8")
        total = _scattered(x.cast(wide), locate, updates.cast(wide), "add")
        one = constant(1, wide)
        count = _scattered(one.expand(x.shape), locate, one.expand(updates.shape), "add")
        # Integers round down, where their division would truncate.
        total = total if wide in FLOATS else total - apply("mod", total, count)
        return (total / count).cast(x.dtype)
    check_choice("reduction", reduction, _COMBINES)
    if x.dtype == BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    result = arrange.variable(x)
    indexing.scatter(*locate(result), updates, _COMBINES[reduction])
    return result


def _by_element(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The part of `x` that the indices span, with the indexed axis last."""
    axis = x.axis(axis)
    complaint = f"the indices {list(indices.shape)} do not fit the data {list(x.shape)}"
    if indices.rank != x.rank:
        raise Error(complaint)
    for other in set(range(x.rank)) - {axis}:
        trace.require(0, indices.shape[other], x.shape[other], complaint)
    moved = x.move_axis(axis, -1).unsqueeze([axis])
    return replace(moved, shape=(*indices.shape, x.shape[axis]))


def _by_coordinates(x: Tensor, indices: Tensor, batch: int) -> _Located:
    """`x` with the indexed axes last, and an index for each. The other axes are the result's."""
    depth = _depth(x, indices, batch)
    if depth == 0:
        # No coordinates address all of `x`, as 0 does along an added axis.
        zeros = constant(0, INT64).expand((*indices.shape[:-1], 1))
        return _by_coordinates(x.unsqueeze([batch]), zeros, batch)
    slices, listed = range(batch + depth, x.rank), indices.rank - 1
    moved = x.permute([*range(batch), *slices, *range(batch, batch + depth)])
    indices = indices.unsqueeze(range(listed, listed + len(slices)))
    return moved.unsqueeze(range(batch, listed)), [indices.pick(-1, i) for i in range(depth)]


def _depth(x: Tensor, indices: Tensor, batch: int) -> int:
    depth = indices.shape[-1] if indices.rank else None
    if not isinstance(depth, int) or depth > x.rank - batch:
        raise Error(f"the indices {list(indices.shape)} do not fit the data {list(x.shape)}")
    return depth
