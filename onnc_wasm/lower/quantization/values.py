"""What passes between nodes: a tensor, or floats that have not been computed from integers yet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, HALVES, SMALL_INTEGERS, UINT8, DType
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange, indexing
from onnc_wasm.lower.algebra.tensor import Tensor, apply, assign, constant
from onnc_wasm.lower.nodes import halves
from onnc_wasm.lower.quantization.accumulator import Accumulator
from onnc_wasm.lower.quantization.parameters import BYTES, QuantizationParameters

# Constants of up to this many values become floats at compile time. Larger ones stay packed.
MAX_FOLDED = 4096


@dataclass(frozen=True)
class QuantizedTensor:
    """The floats that `values` stand for. `dtype` is their type in the model."""

    values: Tensor
    parameters: QuantizationParameters
    dtype: DType = FLOAT32

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def is_bytes(self) -> bool:
        return self.values.dtype in BYTES

    @property
    def stays_packed(self) -> bool:
        values = self.values
        small = values.dtype.itemsize == 1
        return small and values.is_constant and sizes.high(values.size) > MAX_FOLDED

    def unfolded(self) -> Tensor:
        """The values, for arithmetic that must leave large constants packed."""
        return self._unpacked(hidden, adjacent=False) if self.stays_packed else self.values

    def dequantize(self) -> Tensor:
        """Each reader takes its own, which then fuses into its loop and is never stored."""
        return self.parameters.dequantize(self.unfolded())

    def quantize(self, target: QuantizationParameters) -> Tensor:
        own = self.parameters
        same = target.scalars and (target.dtype, target.scalars) == (own.dtype, own.scalars)
        return self.values if same else target.quantize(self.dequantize())

    def permute(self, axes: list[int]) -> QuantizedTensor:
        values, own = self.values.permute(axes), self.parameters
        if not own.is_per_tensor:
            scale, zero = own.scale.permute(axes), own.zero.permute(axes)
            own = replace(own, scale=scale, zero=zero, axis=axes.index(own.axis))
        return QuantizedTensor(values, own)

    def take(self, indices: Tensor, axis: int) -> QuantizedTensor | None:
        """numpy's `take`, of values and parameters alike."""
        own = self.parameters
        if own.block != 1 and own.axis == axis:
            return None

        def taken(part: Tensor) -> Tensor:
            if part.rank == 0:
                return part
            if part.shape[axis] == 1:
                return part.squeeze([axis]).unsqueeze(range(axis, axis + indices.rank))
            return indexing.take(part, indices, axis)

        if self.stays_packed and axis == 0:
            values = self._unpacked(lambda rows: indexing.take(rows, indices, 0), adjacent=True)
        else:
            values = indexing.take(self.values, indices, axis)
        moved = own.axis + (indices.rank - 1) * (own.axis > axis)
        own = replace(own, scale=taken(own.scale), zero=taken(own.zero), axis=moved)
        return QuantizedTensor(values, own)

    def _unpacked(self, choose_rows: Callable[[Tensor], Tensor], *, adjacent: bool) -> Tensor:
        """Rows of the constant values, which lie two to a byte if they fit.

        A byte holds `adjacent` values, as a product's does, or else one from each half of the row,
        which unpacks faster.
        """
        values = self.values
        if values.dtype not in SMALL_INTEGERS or values.rank < 2:
            return choose_rows(values)
        codes = values.array.view(UINT8).reshape(len(values.array), -1)
        codes = np.pad(codes, ((0, 0), (0, 1))) if codes.shape[1] % 2 else codes
        low, high = (codes[:, ::2], codes[:, 1::2]) if adjacent else np.split(codes, 2, axis=1)
        rows = choose_rows(Tensor.of(low & 15 | high << 4))
        leading = rows.shape[:-1]
        shifts = constant([0, 4] if adjacent else [[0], [4]], UINT8)
        pairs = apply("shift_right", rows.unsqueeze([len(leading) + adjacent]), shifts)
        joined = arrange.reshape(pairs & 15, (*leading, 2 * rows.shape[-1]))
        kept = joined.narrow(-1, 0, sizes.product(values.shape[1:]))
        return arrange.reshape(kept, (*leading, *values.shape[1:])).bitcast(values.dtype)


@dataclass(frozen=True)
class Deferred:
    """The result of a node that can be lowered in 8 bits only once its output's scale is known."""

    shape: Shape
    dequantize: Callable[[], Tensor]
    quantize: Callable[[QuantizationParameters], Tensor]
    dtype: DType = FLOAT32


Quantized: TypeAlias = QuantizedTensor | Accumulator | Deferred
NodeValue: TypeAlias = Tensor | Quantized


def dequantize(value: NodeValue) -> Tensor:
    """Any floats, as lowerings compute with them: halves as float32."""
    return halves.widen(value) if isinstance(value, Tensor) else value.dequantize()


def quantize(value: NodeValue, target: QuantizationParameters) -> Tensor:
    if isinstance(value, Tensor):
        result = target.quantize(halves.widen(value).cast(FLOAT32))
    else:
        result = value.quantize(target)
    # A float's last bit can move a rounded value by a step, so all engines must agree on it.
    trace.builder_of(result).reproducible |= not result.is_constant
    return result


def with_type(value: NodeValue, dtype: DType) -> NodeValue:
    """A result that was computed in float32, where the model may have halves."""
    if dtype not in HALVES or value.dtype != FLOAT32:
        return value
    return halves.narrow(value, dtype) if isinstance(value, Tensor) else replace(value, dtype=dtype)


def as_tensor(value: NodeValue) -> Tensor:
    """With the type that it has in the model."""
    if isinstance(value, Tensor):
        return value
    real = value.dequantize()
    return halves.narrow(real, value.dtype) if value.dtype in HALVES else real


def map_tensor(change: Callable[[Tensor], Tensor], value: NodeValue) -> NodeValue:
    """Applies a change that keeps every element to a tensor, or to a quantised one's values."""
    if isinstance(value, QuantizedTensor) and (changed := change(value.values)) is not value.values:
        return replace(value, values=changed)
    return change(value) if isinstance(value, Tensor) else value


def outline(value: NodeValue) -> Tensor:
    """For what reads only a type and a shape, or asks whether it is a constant. Emits nothing."""
    folds = (
        isinstance(value, QuantizedTensor)
        and value.values.is_constant
        and value.parameters.is_constant
        and sizes.high(value.values.size) <= MAX_FOLDED
    )
    is_at_hand = folds or isinstance(value, Tensor)
    return as_tensor(value) if is_at_hand else Tensor.empty(value.dtype, value.shape)


def hidden(values: Tensor) -> Tensor:
    """A copy that hides a constant from folding. Fusion removes it again."""
    result = Tensor.empty(values.dtype, values.shape, values.order)
    assign(result, values)
    return result
