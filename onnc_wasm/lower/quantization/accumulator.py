"""Exact integer sums with a scale: what the integer kernels compute, and how they store it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from onnc_wasm import limits
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, INT32, Array, DType
from onnc_wasm.ir.primitives import Epilogue
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant
from onnc_wasm.lower.quantization.parameters import BYTES, QuantizationParameters, nearest

MAX_SUM = 2**31 - 1
# The relative error that counts as none: a few roundings of a float32.
ROUNDING = 1e-6

# Emits a kernel that stores the given type. The epilogue's views hold a value for each channel.
PendingKernel: TypeAlias = Callable[[DType, Epilogue], Tensor]


@dataclass(frozen=True)
class Accumulator:
    """The floats `clamp((sums + bias) * scale, low, high)`. `bias` and `scale` broadcast.

    No sum is further from 0 than `bound`: one number, or one for each place along `channel_axis`.
    """

    sums: Tensor | PendingKernel
    shape: Shape
    scale: Tensor
    bound: Array | int
    channel_axis: int = -1
    bias: Tensor | None = None
    low: float = -math.inf
    high: float = math.inf
    dtype: DType = FLOAT32

    def integers(self) -> Tensor:
        """The sums. Each use of a pending kernel emits it."""
        return self.sums if isinstance(self.sums, Tensor) else self.sums(INT32, Epilogue())

    def clamped(self, low: float, high: float) -> Accumulator:
        low, high = (min(max(bound, low), high) for bound in (self.low, self.high))
        return replace(self, low=low, high=high)

    def dequantize(self) -> Tensor:
        return self._clamp(self._total() * self.scale, constant(1, FLOAT32))

    def quantize(self, target: QuantizationParameters) -> Tensor:
        is_clamped = (self.low, self.high) != (-math.inf, math.inf)
        is_plain = target.dtype in BYTES and target.is_per_tensor
        if not is_plain or (is_clamped and not target.scalars):
            return target.quantize(self.dequantize())
        multipliers = self.scale / target.scale
        if not isinstance(self.sums, Tensor) and (
            epilogue := self._requantization(multipliers, target)
        ):
            return self.sums(target.dtype, epilogue)
        steps = self._clamp(self._total() * multipliers, target.scale)
        return nearest(steps, target.zero, target.dtype)

    def _clamp(self, x: Tensor, unit: Tensor) -> Tensor:
        x = x if self.low == -math.inf else apply("at_least", x, self.low / unit)
        return x if self.high == math.inf else apply("at_most", x, self.high / unit)

    def _total(self) -> Tensor:
        """The sum with the bias is exact, and rounded once."""
        if self.bias is None:
            return self.integers().cast(FLOAT32)
        bias = self._per_channel(self.bias)
        dtype = FLOAT64 if bias is None or self._excess(bias).any() else INT32
        return (self.integers().cast(dtype) + self.bias.cast(dtype)).cast(FLOAT32)

    def _requantization(
        self, multipliers: Tensor, target: QuantizationParameters
    ) -> Epilogue | None:
        factors = self._per_channel(multipliers)
        bias = self._per_channel(constant(0, INT32) if self.bias is None else self.bias)
        if not target.scalars or factors is None or bias is None or not np.isfinite(factors).all():
            return None
        # Rounding keeps order, so clamping before it is the same as clamping after.
        zero, ends = target.scalars[1], target.quantize(constant([self.low, self.high], FLOAT32))
        low, high = (int(end) - zero for end in ends.array)
        # The kernel adds in 32 bits. A dead channel's bias can be too large for that, but then it
        # dwarfs the sums, and a smaller one with a larger multiplier may give the same results.
        excess = self._excess(bias)
        bias = bias - np.sign(bias) * excess
        grown = factors * (1 + excess / np.maximum(np.abs(bias), 1))
        centre, reach = bias * grown, self.bound * abs(grown)
        saturates = (centre + reach <= low) | (centre - reach >= high)
        if not (saturates | (self.bound * abs(grown - factors) <= 255 * ROUNDING)).all():
            return None
        offset, scale = constant(bias, INT32), constant(grown, FLOAT32)
        return Epilogue(offset=offset, scale=scale, low=low, high=high, zero_point=zero)

    def _excess(self, bias: Array) -> Array:
        """How far each channel's bias and sum together could pass 32 bits."""
        return np.asarray(np.maximum(np.abs(bias) + self.bound - MAX_SUM, 0))

    def _per_channel(self, values: Tensor) -> Array | None:
        """As float64, if they are constants that vary by channel at most."""
        compact, count = values.unexpand(), self.shape[self.channel_axis]
        compact = compact.unsqueeze(range(len(self.shape) - compact.rank))
        if not (compact.is_constant and isinstance(count, int) and count <= limits.MAX_TABLE):
            return None
        if compact.size != compact.shape[self.channel_axis]:
            return None
        return np.broadcast_to(compact.array.ravel().astype(FLOAT64), count)
