"""Buffers, and strided views of them.

Transposing, slicing, broadcasting and most reshaping only make another view. That is how
channels-last data passes through operators that speak of channels first.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import Array, DType
from onnc_wasm.ir.sizes import Shape, Size, Symbol


class Misfit(Error):
    """Shapes that can never fit together: every run that got this far would fail."""


@dataclass(eq=False)
class Buffer:
    """`size` elements of memory.

    Each element is written once, before any is read, unless the buffer is `mutable`. A constant
    has flat `data`, whose dtype is `object` if it holds sizes that vary.
    """

    dtype: DType
    size: Size
    data: Array | None = None
    mutable: bool = False
    # Set on a product's weights: they are `[run, depth, lane]`, with a channel in each run's lane.
    channels: tuple[int, int] | None = None
    # Set on 16-bit floats: a buffer of float32 with each value at the same place.
    widened: Buffer | None = None
    builder: Any = field(default=None, repr=False)  # The `lower.trace.Builder` of its program.

    @property
    def capacity(self) -> int:
        """The bytes that the largest size needs, or for an open size, a typical one."""
        return max(sizes.typical(self.size), 0) * self.dtype.itemsize


@dataclass(frozen=True)
class View:
    """Element `index` lies at `offset + dot(index, strides)`. Axes of size 1 have stride 0."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0

    def __post_init__(self) -> None:
        limits.check_rank("a tensor", len(self.shape))
        if 1 in self.shape:
            strides = (0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
            object.__setattr__(self, "strides", tuple(strides))

    @classmethod
    def empty(cls, dtype: DType, shape: Iterable[Size], order: Sequence[int] | None = None) -> Self:
        """All of a new buffer, with its axes in `order` from outermost to innermost."""
        shape = tuple(shape)
        if any(sizes.high(extent) < 0 for extent in shape):
            raise Error(f"the shape {list(shape)} has a negative size")
        return cls(Buffer(dtype, sizes.product(shape)), shape, dense_strides(shape, order))

    @classmethod
    def of(cls, array: Array, dtype: DType | None = None) -> Self:
        """A constant. An array of sizes needs the `dtype` that they stand for."""
        buffer = Buffer(dtype or array.dtype, array.size, np.ravel(array))
        return cls(buffer, array.shape, dense_strides(array.shape))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @functools.cached_property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def plain(self) -> View:
        """As steps hold it, with nothing that a subclass adds."""
        return View(self.buffer, self.shape, self.strides, self.offset)

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:
        parts = (*self.shape, *self.strides, self.offset)
        return frozenset(s for n in parts if not isinstance(n, int) for s in sizes.symbols(n))

    @property
    def is_known(self) -> bool:
        """Whether `array` is at hand, be it of numbers or of sizes that vary."""
        return self.buffer.data is not None and not self.symbols

    @property
    def is_constant(self) -> bool:
        """Whether `array` is at hand and holds plain numbers."""
        return self.is_known and self.array.dtype != object

    @property
    def array(self) -> Array:
        data = self.buffer.data
        assert data is not None
        # numpy cannot describe every one-byte type of ml_dtypes to itself.
        plain = data.view(np.uint8) if data.itemsize == 1 else data
        array = np.lib.stride_tricks.as_strided(
            plain[sizes.high(self.offset) :],
            [sizes.high(extent) for extent in self.shape],
            [sizes.high(stride) * data.itemsize for stride in self.strides],
            writeable=False,
        )
        return array if plain is data else array.view(data.dtype)

    @functools.cached_property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost in memory. Those of stride 0 keep their places."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride != 0]
        ranked = iter(sorted(moving, key=lambda axis: -magnitude(self.strides[axis])))
        return tuple(next(ranked) if axis in moving else axis for axis in range(self.rank))

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie side by side in row-major order."""
        return self.size == 0 or self.strides == dense_strides(self.shape)

    @functools.cached_property
    def covers_buffer(self) -> bool:
        """Whether it sees each element of its buffer exactly once."""
        return (
            self.offset == 0 and self.size == self.buffer.size and self.permute(self.order).is_dense
        )

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def permute(self, axes: Iterable[int]) -> Self:
        axes = tuple(axes)
        if sorted(axes) != list(range(self.rank)):
            raise Error(f"{list(axes)} is not a permutation of {self.rank} axes")
        shape, strides = (tuple(of[axis] for axis in axes) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def move_axis(self, source: int, target: int) -> Self:
        axes = list(range(self.rank))
        axes.insert(target % self.rank, axes.pop(source))
        return self.permute(axes)

    def narrow(self, axis: int, start: Size, count: Size, step: Size = 1) -> Self:
        """`count` places along an axis. Where sizes vary, the caller sees that they fit."""
        shape, strides = list(self.shape), list(self.strides)
        ends = (start, start + (count - 1) * step)
        strays = any(sizes.high(end) < 0 or sizes.at_most(shape[axis], end) for end in ends)
        # The body of a loop that never runs may pick from an empty axis.
        if strays and sizes.low(count) > 0 and shape[axis] != 0:
            raise Misfit(f"{count} place(s) from {start} do not fit in the size {shape[axis]}")
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = count, strides[axis] * step
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def pick(self, axis: int, index: Size) -> Self:
        """One place along an axis, without that axis."""
        return self.narrow(axis, index, 1).squeeze([axis % self.rank])

    def squeeze(self, axes: Iterable[int]) -> Self:
        """Drops axes, staying at their first place."""
        kept = sorted(set(range(self.rank)) - set(axes))
        shape, strides = (tuple(of[axis] for axis in kept) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def unsqueeze(self, axes: Iterable[int]) -> Self:
        """Adds axes of size 1, numbered as in the result."""
        shape, strides = list(self.shape), list(self.strides)
        for axis in sorted(axes):
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def expand(self, shape: Iterable[Size]) -> Self:
        """Repeats axes of size 1, and adds leading ones."""
        shape = tuple(shape)
        if shape == self.shape:
            return self
        pairs = zip(reversed(self.shape), reversed(shape), strict=False)
        if len(shape) < self.rank or any(have not in (1, want) for have, want in pairs):
            raise Error(f"the shape {list(self.shape)} does not broadcast to {list(shape)}")
        return replace(self, shape=shape, strides=(0,) * (len(shape) - self.rank) + self.strides)

    def unexpand(self) -> Self:
        """Shrinks the axes that only repeat to size 1."""
        pairs = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=tuple(1 if s == 0 and n != 0 else n for n, s in pairs))

    def try_reshape(self, shape: Iterable[Size]) -> Self | None:
        """The same elements in the same row-major order, if strides can express that."""
        shape = tuple(shape)
        if self.size == 0:
            return replace(self, shape=shape, strides=dense_strides(shape)) if 0 in shape else None
        (merged,) = merge_axes([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides: list[Size] = []
        left: Size | None = 1
        stride: Size = 0
        for extent in reversed(shape):
            if left == 1 and extent != 1 and runs:
                left, stride = runs.pop()
            strides.append(stride)
            left, stride = sizes.exact_quotient(left or 0, extent), stride * extent
            if left is None:
                return None
        if runs or left != 1:
            return None
        return replace(self, shape=shape, strides=tuple(reversed(strides)))


def magnitude(size: Size) -> int:
    return max(-sizes.low(size), sizes.high(size))


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    strides: list[Size] = [0] * len(shape)
    stride: Size = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = 0 if shape[axis] == 1 else stride
        stride = stride * shape[axis]
    return tuple(strides)


def leading_order(tensors: Sequence[View]) -> tuple[int, ...]:
    """The memory order for a result: that of the fullest operand, so that layouts carry on."""

    def fullness(tensor: View) -> tuple[int, bool]:
        return sum(stride != 0 for stride in tensor.strides), tensor.buffer.data is None

    return max(tensors, key=fullness).order


def merge_axes(views: Sequence[View]) -> list[View]:
    """Views of one shape with as few axes as walk all of them in the same row-major order."""
    shape: list[Size] = []
    columns: list[list[Size]] = []
    for axis, extent in enumerate(views[0].shape):
        if extent == 1:
            continue
        column = [view.strides[axis] for view in views]
        if columns and columns[-1] == [stride * extent for stride in column]:
            shape[-1], columns[-1] = shape[-1] * extent, column
        else:
            shape.append(extent)
            columns.append(column)
    return [
        replace(view, shape=tuple(shape), strides=tuple(column[i] for column in columns))
        for i, view in enumerate(views)
    ]
