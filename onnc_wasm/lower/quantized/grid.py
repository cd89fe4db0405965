"""The real numbers that a quantised type stands for, and the arithmetic to and from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, DType
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange, codes
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, stretch

BYTES = (INT8, UINT8)

# Adding this rounds a float to an integer, ties to even, and leaves that in the low 22 bits.
_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = int(np.float32(_ROUNDER).view(INT32))


@dataclass(frozen=True)
class Grid:
    """`real = (value - zero) * scale`.

    `scale` is float32, and `zero` is as `codes.decode` gives it. Both have one shape, which is
    empty or broadcasts to the values, but that along `axis` an entry may serve a `block` of them.
    """

    dtype: DType
    scale: Tensor
    zero: Tensor
    axis: int = 0
    block: int = 1
    precision: DType = FLOAT32  # Of the division by the scale.
    saturates: bool = True  # Integers always do.

    @classmethod
    def single(cls, dtype: DType, scale: Tensor, zero: Tensor | None) -> Grid:
        """One scale and zero point for a whole tensor."""
        for name, part in (("scale", scale), ("zero point", zero)):
            if part is not None and part.size != 1:
                raise Error(f"a {name} must be one number, not of the shape {list(part.shape)}")
        zeros = zero_points(dtype, zero)
        return cls(dtype, arrange.reshape(scale_factors(scale), ()), arrange.reshape(zeros, ()))

    @classmethod
    def over(
        cls, x: Tensor, dtype: DType, scale: Tensor, zero: Tensor | None, axis: int, block: int = 0
    ) -> Grid:
        """ONNX's three granularities: for the tensor, along an axis, or in blocks along one."""
        if block < 0:
            raise Error(f"attribute 'block_size' cannot be {block}")
        if scale.size == 1 and (zero is None or zero.size == 1):
            return cls.single(dtype, scale, zero)
        axis = x.axis(axis)
        shape = x.shape[axis : axis + 1]
        if block:
            shape = arrange.with_extent(x.shape, axis, sizes.ceil_div(x.shape[axis], block))

        def fitted(name: str, part: Tensor) -> Tensor:
            if part.size != 1:
                complaint = f"the {name} must have the shape {list(shape)}, not {list(part.shape)}"
                if part.rank != len(shape):
                    raise Error(complaint)
                for have, want in zip(part.shape, shape, strict=True):
                    trace.require_equal(have, want, complaint)
            part = stretch(part, shape)
            return part if block else part.unsqueeze(set(range(x.rank)) - {axis})

        scales, zeros = scale_factors(scale), zero_points(dtype, zero)
        return cls(dtype, fitted("scale", scales), fitted("zero point", zeros), axis, block or 1)

    @property
    def is_single(self) -> bool:
        return self.scale.rank == 0

    @property
    def numbers(self) -> tuple[np.float32, int] | None:
        """The scale and zero point of a single, constant, ordinary 8-bit grid."""
        if self.dtype not in BYTES or not self.is_single:
            return None
        if not (self.scale.is_constant and self.zero.is_constant):
            return None
        scale = np.float32(self.scale.array)
        return (scale, int(self.zero.array)) if 2.0**-100 < scale < 2.0**100 else None

    def varies_only_along(self, axis: int, rank: int) -> bool:
        varying = {index for index, extent in enumerate(self.scale.shape) if extent != 1}
        return self.block == 1 and varying <= {axis % rank}

    def dequantize(self, values: Tensor) -> Tensor:
        def compute(numbers: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
            if zero.dtype == INT32 and self.dtype != INT32:
                # clang would convert narrow integers lane by lane, at a third of this speed.
                return ((numbers + (_ROUNDER_BITS - zero)).bitcast(FLOAT32) - _ROUNDER) * scale
            if not _is_zero(zero):
                exact = FLOAT64 if self.dtype == INT32 else FLOAT32
                numbers = numbers.cast(exact) - zero.cast(exact)
            return numbers.cast(FLOAT32) * scale

        return self._by_blocks(compute, codes.decode(values))

    def quantize(self, real: Tensor) -> Tensor:
        def narrowed(x: Tensor) -> Tensor:
            return x.cast(self.precision).cast(FLOAT32)

        def compute(real: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
            steps = narrowed(narrowed(real) / narrowed(scale))
            if zero.dtype == INT32:
                return nearest(steps, zero, self.dtype)
            steps = steps if _is_zero(zero) else steps + zero
            return codes.encode(steps, self.dtype, self.saturates)

        return self._by_blocks(compute, real)

    def _by_blocks(self, compute: Callable[[Tensor, Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        if self.block == 1:
            return compute(x, self.scale, self.zero)
        axis, extent = self.axis, x.shape[self.axis]
        whole = extent // self.block

        def part(first: sizes.Size, count: sizes.Size, length: sizes.Size) -> Tensor:
            values = x.narrow(axis, first * self.block, count * length)
            split = (*x.shape[:axis], count, length, *x.shape[axis + 1 :])
            scale, zero = (
                each.narrow(axis, first, count).unsqueeze([axis + 1])
                for each in (self.scale, self.zero)
            )
            return arrange.reshape(
                compute(arrange.reshape(values, split), scale, zero), values.shape
            )

        rest = extent - whole * self.block
        parts = [part(0, whole, self.block), *([part(whole, 1, rest)] if rest != 0 else [])]
        return arrange.concat(parts, axis)


def scale_factors(scale: Tensor) -> Tensor:
    return codes.decode(scale).cast(FLOAT32)


def zero_points(dtype: DType, zero: Tensor | None) -> Tensor:
    if zero is not None and zero.dtype != dtype:
        raise Error(f"the zero point is {zero.dtype.name}, and the values are {dtype.name}")
    numbers = codes.decode(constant(0, dtype) if zero is None else zero)
    # Symmetric weights come with a list of zeros, which need not be stored.
    return constant(0, numbers.dtype).expand(numbers.shape) if _is_zero(numbers) else numbers


def nearest(steps: Tensor, zero: Tensor, dtype: DType) -> Tensor:
    """`saturate(round(steps) + zero)`. NaN gives the least value."""
    limits, shift = codes.limits_of(dtype), zero.cast(FLOAT32)
    steps = apply("at_least", int(limits.min) - shift, steps)
    steps = apply("at_most", steps, int(limits.max) - shift)
    return codes.encode((steps + _ROUNDER).bitcast(INT32) + zero, dtype)


def _is_zero(tensor: Tensor) -> bool:
    compact = tensor.unexpand()
    return compact.is_constant and not compact.array.any()
