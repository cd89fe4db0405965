"""Scales and zero points, and the arithmetic to and from the real numbers that they define."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, Array, DType
from onnc_wasm.ir.scalar import ROUNDER
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, stretch
from onnc_wasm.lower.quantization.small_types import decode, encode, limits_of

BYTES = (INT8, UINT8)

_ROUNDER_BITS = int(np.float32(ROUNDER).view(INT32))


@dataclass(frozen=True)
class QuantizationParameters:
    """`real = (value - zero) * scale`.

    `scale` is float32, and `zero` is as `decode` gives it. Both have one shape, which is empty or
    broadcasts to the values, but that along `axis` an entry may serve a `block` of them.
    """

    dtype: DType
    scale: Tensor
    zero: Tensor
    axis: int = 0
    block: int = 1
    precision: DType = FLOAT32  # Of the division by the scale.
    saturates: bool = True  # Integers always do.

    @classmethod
    def per_tensor(cls, dtype: DType, scale: Tensor, zero: Tensor | None) -> QuantizationParameters:
        for name, part in (("scale", scale), ("zero point", zero)):
            if part is not None and part.size != 1:
                raise Error(f"a {name} must be one number, not of the shape {list(part.shape)}")
        zeros = zero_points(dtype, zero)
        return cls(dtype, arrange.reshape(scale_factors(scale), ()), arrange.reshape(zeros, ()))

    @classmethod
    def over(
        cls, x: Tensor, dtype: DType, scale: Tensor, zero: Tensor | None, axis: int, block: int = 0
    ) -> QuantizationParameters:
        """ONNX's three granularities: for the tensor, along an axis, or in blocks along one."""
        if block < 0:
            raise Error(f"attribute 'block_size' cannot be {block}")
        if scale.size == 1 and (zero is None or zero.size == 1):
            return cls.per_tensor(dtype, scale, zero)
        axis = x.axis(axis)
        shape = x.shape[axis : axis + 1]
        if block:
            shape = arrange.with_extent(x.shape, axis, sizes.ceil_div(x.shape[axis], block))

        def fitted(name: str, part: Tensor) -> Tensor:
            part = stretch(part, shape) if part.size == 1 else arrange.fitted(name, part, shape)
            return part if block else part.unsqueeze(set(range(x.rank)) - {axis})

        scales = fitted("the scale", scale_factors(scale))
        zeros = fitted("the zero point", zero_points(dtype, zero))
        return cls(dtype, scales, zeros, axis, block or 1)

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.rank == 0

    @property
    def is_constant(self) -> bool:
        return self.scale.is_constant and self.zero.is_constant

    @property
    def scalars(self) -> tuple[np.float32, int] | None:
        """The scale and zero point, if they are of the plain kind that the 8-bit kernels take."""
        if self.dtype not in BYTES or not (self.is_per_tensor and self.is_constant):
            return None
        scale = np.float32(self.scale.array)
        return (scale, int(self.zero.array)) if 2.0**-100 < scale < 2.0**100 else None

    def varies_only_along(self, axis: int) -> bool:
        varying = {index for index, extent in enumerate(self.scale.shape) if extent != 1}
        return self.block == 1 and varying <= {axis}

    def dequantize(self, values: Tensor) -> Tensor:
        def compute(numbers: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
            if zero.dtype == INT32 and self.dtype != INT32:
                # clang would convert narrow integers lane by lane, at a third of this speed.
                return ((numbers + (_ROUNDER_BITS - zero)).bitcast(FLOAT32) - ROUNDER) * scale
            if not is_zero(zero):
                exact = FLOAT64 if self.dtype == INT32 else FLOAT32
                numbers = numbers.cast(exact) - zero.cast(exact)
            return numbers.cast(FLOAT32) * scale

        return self._by_blocks(compute, decode(values))

    def quantize(self, real: Tensor) -> Tensor:
        def narrowed(x: Tensor) -> Tensor:
            return x.cast(self.precision).cast(FLOAT32)

        def compute(real: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
            steps = narrowed(narrowed(real) / narrowed(scale))
            if zero.dtype == INT32:
                return nearest(steps, zero, self.dtype)
            return encode(steps if is_zero(zero) else steps + zero, self.dtype, self.saturates)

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
    return decode(scale).cast(FLOAT32)


def zero_points(dtype: DType, zero: Tensor | None) -> Tensor:
    if zero is not None and zero.dtype != dtype:
        raise Error(f"the zero point is {zero.dtype.name}, and the values are {dtype.name}")
    numbers = decode(constant(0, dtype) if zero is None else zero)
    # Symmetric weights come with a list of zeros, which need not be stored.
    return constant(0, numbers.dtype).expand(numbers.shape) if is_zero(numbers) else numbers


def nearest(steps: Tensor, zero: Tensor, dtype: DType) -> Tensor:
    """`saturate(round(steps) + zero)`. NaN gives the least value."""
    limits, shift = limits_of(dtype), zero.cast(FLOAT32)
    steps = apply("at_least", int(limits.min) - shift, steps)
    steps = apply("at_most", steps, int(limits.max) - shift)
    return encode((steps + ROUNDER).bitcast(INT32) + zero, dtype)


def symmetric_int8(weights: Array, axes: tuple[int, ...], min_scale: Any) -> tuple[Array, Array]:
    """Float weights as int8 values, with a scale for each channel: each place along `axes`."""
    others = tuple(set(range(weights.ndim)) - set(axes))
    scales = np.maximum(np.abs(weights).max(others) / 127, min_scale, dtype=FLOAT32)
    scales = np.expand_dims(scales, others)
    return np.rint(weights / scales).astype(INT8), scales


def is_zero(tensor: Tensor) -> bool:
    compact = tensor.unexpand()
    return compact.is_constant and not compact.array.any()
