"""Floats that are exact integer sums times a scale: what the integer kernels give."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, INT32, Array
from onnc_wasm.ir.primitives import Epilogue
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant
from onnc_wasm.lower.quantized import ledger
from onnc_wasm.lower.quantized.grid import BYTES, Grid, nearest
from onnc_wasm.lower.quantized.stored import stored_form

# How far a bias's scale may be from the product of the operands' scales: a few roundings.
_SAME_SCALE = 1e-6
MAX_SUM = 2**31 - 1


@dataclass(frozen=True)
class Sums:
    """`clamp((sums + bias) * scale, low, high)`. `bias` and `scale` broadcast to the sums.

    No sum is further from 0 than `bound`, which is one number or has one for each channel.
    `requantized` runs the kernel again in such a way that it stores 8-bit values. It takes a bias
    and a multiplier for each place along the axis `channels`.
    """

    sums: Tensor
    scale: Tensor
    bound: Array | int
    channels: int = -1
    requantized: Callable[[Epilogue, Grid], Tensor] | None = None
    bias: Tensor | None = None
    low: float = -math.inf
    high: float = math.inf

    def real(self) -> Tensor:
        """Before any clamp."""
        return ledger.remember(self._total() * self.scale, self)

    def plus(self, bias: Tensor | None, lined_up: Callable[[Tensor], Tensor]) -> Tensor:
        """Adds a float bias, as integers if it was made from them at the sums' own scale."""
        if bias is None:
            return self.real()
        form = stored_form(bias)
        if form and form.values.dtype == INT32 and form.grid.block == 1:
            scale, zero = (
                lined_up(part.expand(bias.shape)) for part in (form.grid.scale, form.grid.zero)
            )
            if _close(scale, self.scale) and _close(zero, constant(0, INT32)):
                return replace(self, bias=lined_up(form.values)).real()
        return self.real() + lined_up(bias)

    def clamped(self, low: float, high: float) -> Sums:
        def bounded(value: float) -> float:
            return min(max(value, low), high)

        return replace(self, low=bounded(self.low), high=bounded(self.high))

    def quantize(self, grid: Grid) -> Tensor | None:
        if grid.dtype not in BYTES or not grid.is_single:
            return None
        multipliers = self.scale / grid.scale
        if self.requantized and (requantization := self._requantization(multipliers, grid)):
            return self.requantized(requantization, grid)
        steps = self._total() * multipliers
        if (self.low, self.high) != (-math.inf, math.inf):
            if not grid.numbers:
                return None
            steps = apply("at_least", steps, self.low / grid.scale)
            steps = apply("at_most", steps, self.high / grid.scale)
        return nearest(steps, grid.zero, grid.dtype)

    def _total(self) -> Tensor:
        """The sum with the bias is exact, and rounded once."""
        if self.bias is None:
            return self.sums.cast(FLOAT32)
        bias = self._per_channel(self.bias)
        fits = bias is not None and (np.abs(bias.astype(FLOAT64)) + self.bound <= MAX_SUM).all()
        dtype = INT32 if fits else FLOAT64
        return (self.sums.cast(dtype) + self.bias.cast(dtype)).cast(FLOAT32)

    def _requantization(self, multipliers: Tensor, grid: Grid) -> Epilogue | None:
        factors = self._per_channel(multipliers)
        bias = self._per_channel(constant(0, INT32) if self.bias is None else self.bias)
        if not grid.numbers or factors is None or bias is None or not np.isfinite(factors).all():
            return None
        # The kernel adds in 32 bits. A dead channel's bias can be too large for that, but then it
        # dwarfs the sums: a smaller one and a larger multiplier give the same, within rounding.
        size = np.abs(bias.astype(FLOAT64))
        excess = np.maximum(size + self.bound - MAX_SUM, 0)
        if (excess * self.bound > _SAME_SCALE * (size - excess) * abs(size - self.bound)).any():
            return None
        factors = (factors * (1 + excess / np.maximum(size - excess, 1))).astype(FLOAT32)
        bias = (bias - np.sign(bias) * excess).astype(INT32)
        # Rounding keeps order, so clamping before it is the same as clamping after.
        low, high = map(int, grid.quantize(constant([self.low, self.high], FLOAT32)).array)
        zero = grid.numbers[1]
        offset, scale = Tensor.of(bias), Tensor.of(factors)
        return Epilogue(
            offset=offset, scale=scale, low=low - zero, high=high - zero, zero_point=zero
        )

    def _per_channel(self, values: Tensor) -> Array | None:
        compact, count = values.unexpand(), self.sums.shape[self.channels]
        compact = compact.unsqueeze(range(self.sums.rank - compact.rank))
        if not (compact.is_constant and isinstance(count, int)):
            return None
        if compact.size != compact.shape[self.channels]:
            return None
        return np.broadcast_to(compact.array.ravel(), count)


def _close(a: Tensor, b: Tensor) -> bool:
    a, b = a.unexpand(), b.unexpand()
    return a.is_constant and b.is_constant and np.allclose(a.array, b.array, _SAME_SCALE, 0)
