"""The Gather and Scatter families."""

from dataclasses import replace

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import BOOL
from onnc_wasm.ir.primitives import Combine
from onnc_wasm.lower import arrange, indexing, trace
from onnc_wasm.lower.registry import operator
from onnc_wasm.lower.tensor import Tensor, stretch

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
    result = arrange.variable(x)
    target = _by_element(result, indices, axis)
    indexing.scatter(target, [indices], stretch(updates, indices.shape), _combine(reduction, x))
    return result


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise Error(f"attribute 'batch_dims' cannot be {batch_dims} for these ranks")
    return indexing.gather(*_by_coordinates(x, indices, batch_dims))


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    result = arrange.variable(x)
    target, coordinates = _by_coordinates(result, indices, 0)
    shape = (*indices.shape[:-1], *x.shape[len(coordinates) :])
    indexing.scatter(target, coordinates, stretch(updates, shape), _combine(reduction, x))
    return result


def _combine(reduction: str, x: Tensor) -> Combine | None:
    if reduction not in _COMBINES:
        raise Error(f"attribute 'reduction' cannot be {reduction!r}")
    if x.dtype == BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return _COMBINES[reduction]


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


def _by_coordinates(x: Tensor, indices: Tensor, batch: int) -> tuple[Tensor, list[Tensor]]:
    """`x` with the indexed axes last, and an index for each. The other axes are the result's."""
    depth = indices.shape[-1] if indices.rank else None
    if not isinstance(depth, int) or not 1 <= depth <= x.rank - batch:
        raise Error(f"the indices {list(indices.shape)} do not fit the data {list(x.shape)}")
    slices, listed = range(batch + depth, x.rank), indices.rank - 1
    moved = x.permute([*range(batch), *slices, *range(batch, batch + depth)])
    indices = indices.unsqueeze(range(listed, listed + len(slices)))
    return moved.unsqueeze(range(batch, listed)), [indices.pick(-1, i) for i in range(depth)]
