"""Reads and writes at places that tensors give."""

from collections.abc import Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INTEGERS
from onnc_wasm.ir.primitives import Combine, Gather, Interpolate, Scatter
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import fold
from onnc_wasm.lower.algebra.arrange import with_extent
from onnc_wasm.lower.algebra.tensor import (
    Tensor,
    broadcast_shape,
    check_storable,
    constant,
    stretch,
)


def gather(source: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """`result[i] = source[i, indices[0][i], ...]`: the indices run along the last axes.

    The other axes of `source` and those of the indices broadcast together.
    """
    rank = source.rank - len(indices)
    extents = source.shape[rank:]
    shape = broadcast_shape([source.shape[:rank], *(index.shape for index in indices)])
    source = stretch(source, shape + extents)
    indices = _checked(indices, shape, extents)
    size = sizes.product(shape)
    if source.is_known and all(index.is_constant for index in indices) and isinstance(size, int):
        operands = [tensor.unexpand().array for tensor in (source, *indices)]
        if fold.is_worth_folding(size, operands):
            places = np.indices(source.array.shape[: len(shape)], sparse=True)
            return constant(source.array[*places, *(i.array for i in indices)], source.dtype)
    check_storable(source.dtype)
    result = Tensor.empty(source.dtype, shape, _result_order(source, indices))
    trace.emit(Gather(result, source, indices))
    return result


def take(source: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's `take`: the axes of `indices` replace one of `source`."""
    if indices.is_known and indices.size == 1 and indices.dtype in INTEGERS:
        index, extent = indices.array.item(), source.shape[axis]
        if isinstance(index, int) or sizes.low(index) >= 0:
            complaint = f"the index {index} is out of range for the size {extent}"
            trace.require(-extent, index, extent - 1, complaint, "index_out_of_range")
            picked = source.pick(axis, index + extent if sizes.high(index) < 0 else index)
            return picked.unsqueeze(range(axis, axis + indices.rank))
    trailing = source.rank - axis - 1
    source = source.move_axis(axis, -1).unsqueeze(range(axis, axis + indices.rank))
    return gather(source, [indices.unsqueeze(range(indices.rank, indices.rank + trailing))])


def interpolate(source: Tensor, indices: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Weighted means of float32 along an axis. `indices` and `weights` are `[place, tap]`."""
    shape = with_extent(source.shape, axis, indices.shape[0])
    result = Tensor.empty(source.dtype, shape, source.order)

    def by_tap(table: Tensor) -> tuple[Tensor, ...]:
        taps = (table.pick(1, tap) for tap in range(sizes.high(table.shape[1])))
        return tuple(tap.unsqueeze(range(1, source.rank - axis)).expand(shape) for tap in taps)

    lines = source.move_axis(axis, -1).unsqueeze([axis]).expand((*shape, source.shape[axis]))
    places = _checked(by_tap(indices), shape, lines.shape[-1:] * sizes.high(indices.shape[1]))
    trace.emit(Interpolate(result, lines, places, by_tap(weights)))
    return result


def scatter(
    target: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: Combine | None = None
) -> None:
    """`target[i, indices[0][i], ...] = updates[i]`, into a view of an `arrange.variable`."""
    assert target.buffer.mutable
    if updates.dtype != target.dtype:
        raise Error(f"the types {target.dtype} and {updates.dtype} do not match")
    extents = target.shape[target.rank - len(indices) :]
    places = _checked(indices, updates.shape, extents)
    trace.emit(Scatter(stretch(target, updates.shape + extents), updates, places, combine))


def _checked(indices: Sequence[Tensor], shape: Shape, extents: Shape) -> tuple[Tensor, ...]:
    for index, extent in zip(indices, extents, strict=True):
        if index.dtype not in INTEGERS:
            raise Error(f"the indices are {index.dtype}, not integers")
        if sizes.product(shape) == 0:
            continue
        if extent == 0:
            raise Error("an empty axis cannot be indexed")
        if index.unexpand().is_constant:
            values = index.unexpand().array
            for value in (int(values.min()), int(values.max())):
                if not -sizes.high(extent) <= value < sizes.high(extent):
                    raise Error(f"the index {value} is out of range for the size {extent}")
    return tuple(stretch(index, shape) for index in indices)


def _result_order(source: Tensor, indices: Sequence[Tensor]) -> list[int]:
    """The source's order, with the axes that an index runs along where the indexed axis was."""
    rank = source.rank - len(indices)
    order: list[int] = []
    for axis in source.order:
        if axis >= rank:
            order += [a for a in range(rank) if indices[axis - rank].strides[a] != 0]
        elif source.strides[axis] != 0:
            order.append(axis)
    return list(dict.fromkeys([*(axis for axis in range(rank) if axis not in order), *order]))
