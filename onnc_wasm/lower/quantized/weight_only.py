"""Products of floats with quantised weights."""

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, INT16, INT32, SMALL_INTEGERS, UINT8, Array
from onnc_wasm.ir.integer import PackedMatMul
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import copy, reshape
from onnc_wasm.lower.algebra.codes import limits_of
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.quantized.stored import Stored


def matmul(left: Tensor, weights: Stored, shape: sizes.Shape) -> Tensor | None:
    """The product, of a known `shape`, if the weights suit the kernel that unpacks them."""
    values, grid = weights.values, weights.grid
    if not (weights.stays_packed and values.rank == 2 and left.dtype == FLOAT32):
        return None
    if not (weights.is_bytes or values.dtype in SMALL_INTEGERS) or grid.zero.dtype != INT32:
        return None
    if not (grid.scale.is_constant and grid.zero.is_constant):
        return None
    depth, columns = values.array.shape
    bits = 8 if weights.is_bytes else 4
    per_word = 32 // bits
    if grid.varies_only_along(1, 2):
        block = depth + -depth % per_word
    elif grid.axis == 0 and grid.block % per_word == 0:
        block = grid.block
    else:
        return None

    def unsigned(array: Array) -> Tensor:
        is_signed = limits_of(values.dtype).min < 0
        return Tensor.of((array.astype(INT16) + (is_signed << bits - 1)).astype(UINT8))

    blocks = (-(-depth // block), columns)
    codes, zeros = unsigned(values.array), unsigned(np.broadcast_to(grid.zero.array, blocks))
    rows = reshape(left, (sizes.product(left.shape[:-1]), depth))
    rows = rows if rows.is_contiguous_along(1) else copy(rows)
    result = Tensor.empty(FLOAT32, (rows.shape[0], columns))
    trace.emit(PackedMatMul(result, rows, codes, zeros, grid.scale.expand(blocks), block, bits))
    return reshape(result, shape)
