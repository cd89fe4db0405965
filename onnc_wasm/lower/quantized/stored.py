"""Floats that a tensor of a quantised type holds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import SMALL_INTEGERS, UINT8
from onnc_wasm.lower.algebra import arrange, indexing
from onnc_wasm.lower.algebra.tensor import Tensor, apply, assign, constant
from onnc_wasm.lower.quantized import ledger
from onnc_wasm.lower.quantized.grid import BYTES, Grid

# Constants of up to this many values become floats at compile time. Larger ones stay packed.
MAX_FOLDED = 4096


@dataclass(frozen=True)
class Stored:
    values: Tensor
    grid: Grid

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
        return self._unpacked(_hidden) if self.stays_packed else self.values

    def real(self) -> Tensor:
        """Each reader takes its own, which then fuses into its loop and is never stored."""
        return ledger.remember(self.grid.dequantize(self.unfolded()), self)

    def quantize(self, grid: Grid) -> Tensor | None:
        same = grid.numbers is not None and grid.numbers == self.grid.numbers
        return self.values if same and grid.dtype == self.grid.dtype else None

    def permute(self, axes: list[int]) -> Stored:
        grid = self.grid
        if not grid.is_single:
            scale, zero = grid.scale.permute(axes), grid.zero.permute(axes)
            grid = replace(grid, scale=scale, zero=zero, axis=axes.index(grid.axis))
        return Stored(self.values.permute(axes), grid)

    def take(self, indices: Tensor, axis: int) -> Stored | None:
        """numpy's `take`, of values and grid alike."""
        grid = self.grid
        if grid.block != 1 and grid.axis == axis:
            return None

        def taken(part: Tensor) -> Tensor:
            if part.rank == 0:
                return part
            if part.shape[axis] == 1:
                return part.squeeze([axis]).unsqueeze(range(axis, axis + indices.rank))
            return indexing.take(part, indices, axis)

        if self.stays_packed and axis == 0:
            values = self._unpacked(lambda rows: indexing.take(rows, indices, 0))
        else:
            values = indexing.take(self.values, indices, axis)
        moved = grid.axis + (indices.rank - 1) * (grid.axis > axis)
        grid = replace(grid, scale=taken(grid.scale), zero=taken(grid.zero), axis=moved)
        return Stored(values, grid)

    def _unpacked(self, choose_rows: Callable[[Tensor], Tensor]) -> Tensor:
        """Rows of the constant values, which lie two to a byte if they fit."""
        values = self.values
        if values.dtype not in SMALL_INTEGERS or values.rank < 2:
            return choose_rows(values)
        rows = choose_rows(self._nibbles)
        leading = rows.shape[:-1]
        halves = apply("shift_right", rows.unsqueeze([len(leading)]), constant([[0], [4]], UINT8))
        joined = arrange.reshape(halves & 15, (*leading, 2 * rows.shape[-1]))
        kept = joined.narrow(-1, 0, sizes.product(values.shape[1:]))
        return arrange.reshape(kept, (*leading, *values.shape[1:])).bitcast(values.dtype)

    @functools.cached_property
    def _nibbles(self) -> Tensor:
        """The first half of each row lies in the low nibbles, and the second in the high."""
        array = self.values.array
        rows = array.view(UINT8).reshape(len(array), -1) & 15
        low, high = np.split(np.pad(rows, ((0, 0), (0, rows.shape[1] % 2))), 2, axis=1)
        return Tensor.of(low | high << 4)


def stored_form(real: Tensor | None) -> Stored | None:
    form = ledger.form_of(real)
    return form if isinstance(form, Stored) else None


def _hidden(values: Tensor) -> Tensor:
    """A copy that hides a constant from folding. Fusion removes it again."""
    result = Tensor.empty(values.dtype, values.shape, values.order)
    assign(result, values)
    return result
