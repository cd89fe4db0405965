"""Rearranges tensors: as views where strides allow, else by copies that keep the layout."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.ir.view import Misfit, leading_order, magnitude
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import fold
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant


def copy(tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """The same values in a new buffer, with the axes in `order` from outermost to innermost."""
    order = range(tensor.rank) if order is None else order
    if _folds(tensor.size, [tensor]):
        dense = Tensor.of(tensor.permute(order).array, tensor.dtype)
        return dense.permute(np.argsort(order).tolist())
    result = Tensor.empty(tensor.dtype, tensor.shape, order)
    assign(result, tensor)
    return result


def contiguous(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_dense else copy(tensor)


def variable(initial: Tensor) -> Tensor:
    """A copy that may be written again."""
    result = Tensor.empty(initial.dtype, initial.shape, initial.order)
    result.buffer.mutable = True
    assign(result, initial)
    return result


def reshape(tensor: Tensor, shape: Sequence[Size]) -> Tensor:
    shape = tuple(shape)
    complaint = f"the shape {list(tensor.shape)} cannot become {list(shape)}"
    if any(sizes.high(extent) < 0 for extent in shape):
        raise Error(complaint)
    trace.require_equal(tensor.size, sizes.product(shape), complaint)
    view = tensor.try_reshape(shape)
    if view is None and tensor.size == sizes.product(shape):
        view = copy(tensor, _order_for_reshape(tensor, shape)).try_reshape(shape)
        if view is not None and not (view.is_known or tensor.buffer.mutable):
            trace.builder_of(view).once((unreshaped, view), lambda: tensor)
    if view is None:
        # The sizes are equal only by the check above, which polynomials do not show.
        dense = contiguous(tensor)
        view = replace(Tensor.empty(dense.dtype, shape), buffer=dense.buffer, offset=dense.offset)
    return view


def unreshaped(tensor: Tensor) -> Tensor:
    """What a reshape had to copy to make this tensor, or else the tensor itself."""
    source: Tensor | None = trace.builder_of(tensor).recall((unreshaped, tensor))
    return tensor if source is None else source


def fitted(name: str, tensor: Tensor, shape: Shape) -> Tensor:
    """The tensor, which must have `shape`, with its sizes spelled as that spells them."""
    complaint = f"{name} must have the shape {list(shape)}, not {list(tensor.shape)}"
    if tensor.rank != len(shape):
        raise Misfit(complaint)
    for have, want in zip(tensor.shape, shape, strict=True):
        trace.require_equal(have, want, complaint)
    return replace(tensor, shape=shape)


def flip(tensor: Tensor, axis: int) -> Tensor:
    extent = tensor.shape[axis]
    return tensor if extent == 0 else tensor.narrow(axis, extent - 1, extent, -1)


def flatten(tensor: Tensor, axis: int) -> Tensor:
    """A matrix whose rows are the axes before `axis`."""
    halves = tensor.shape[:axis], tensor.shape[axis:]
    return reshape(tensor, [sizes.product(half) for half in halves])


def joined_shape(parts: Sequence[Tensor], axis: int) -> Shape:
    first = parts[0]
    for part in parts:
        complaint = (
            f"{first.dtype}{list(first.shape)} and {part.dtype}{list(part.shape)} "
            f"cannot be joined along axis {axis}"
        )
        if (part.rank, part.dtype) != (first.rank, first.dtype):
            raise Error(complaint)
        for other in set(range(first.rank)) - {axis}:
            trace.require_equal(first.shape[other], part.shape[other], complaint)
    return with_extent(first.shape, axis, sizes.total(part.shape[axis] for part in parts))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, shape = parts[0], joined_shape(parts, axis)
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    if len(parts) == 1:
        return parts[0]
    if _folds(sizes.product(shape), parts):
        return constant(np.concatenate([part.array for part in parts], axis), first.dtype)
    append = trace.builder_of(parts[0]).state.get(parts[0].buffer)
    if append and isinstance(appended := append(parts, axis), Tensor):
        return appended
    result = Tensor.empty(first.dtype, shape, leading_order(parts))
    start: Size = 0
    for part in parts:
        place = result.narrow(axis, start, part.shape[axis])
        assign(place, replace(part, shape=place.shape))
        start += part.shape[axis]
    return result


def pad(tensor: Tensor, before: Sequence[Size], after: Sequence[Size], value: Tensor) -> Tensor:
    """Surrounds a tensor with one value. No amount is negative."""
    for axis in reversed(tensor.order):
        if before[axis] != 0 or after[axis] != 0:
            lead, trail = (
                value.expand(with_extent(tensor.shape, axis, amount[axis]))
                for amount in (before, after)
            )
            tensor = concat([lead, tensor, trail], axis)
    return tensor


def repeat(tensor: Tensor, counts: Sequence[Size], *, each: bool) -> Tensor:
    """Repeats `each` element along every axis, or else the axis as a whole. Keeps the layout."""
    added = range(int(each), 2 * tensor.rank, 2)
    paired = tensor.unsqueeze(added)
    extents = list(paired.shape)
    extents[int(each) :: 2] = counts
    paired = paired.expand(extents)
    shape = [extent * count for extent, count in zip(tensor.shape, counts, strict=True)]
    order = [2 * axis + half for axis in tensor.order for half in (0, 1)]
    view = paired.try_reshape(shape)
    return reshape(copy(paired, order), shape) if view is None else view


def with_extent(shape: Shape, axis: int, extent: Size) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _folds(size: Size, operands: Sequence[Tensor]) -> bool:
    return (
        isinstance(size, int)
        and all(operand.is_known for operand in operands)
        and fold.is_worth_folding(size, [operand.unexpand().array for operand in operands])
    )


def _order_for_reshape(tensor: Tensor, shape: Shape) -> list[int]:
    """Axes that the reshape mixes must be row-major together; such groups keep their order."""
    ends = set(itertools.accumulate(shape, operator.mul))
    groups: list[list[int]] = [[]]
    for axis, end in enumerate(itertools.accumulate(tensor.shape, operator.mul)):
        groups[-1].append(axis)
        if end in ends:
            groups.append([])

    def finest_stride(group: list[int]) -> float:
        strides = (magnitude(tensor.strides[axis]) for axis in group)
        return min(filter(None, strides), default=np.inf)

    return [axis for group in sorted(groups, key=finest_stride, reverse=True) for axis in group]
