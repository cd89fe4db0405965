"""Matrix products, in the forms that the MatMul primitive takes."""

from dataclasses import replace

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.primitives import MatMul
from onnc_wasm.ir.view import merge_axes
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import copy, reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, broadcast_shape, stretch

BATCH_AXES = 2


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """numpy's `matmul`: leading axes broadcast, and a vector stands for a row or a column."""
    complaint = f"the shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied"
    if min(left.rank, right.rank) == 0:
        raise Error(complaint)
    if left.rank == 1:
        return matmul(left.unsqueeze([0]), right).pick(-min(right.rank, 2), 0)
    if right.rank == 1:
        return matmul(left, right.unsqueeze([1])).pick(-1, 0)
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    trace.require_equal(depth, right.shape[-2], complaint)
    batch = broadcast_shape([left.shape[:-2], right.shape[:-2]])
    right = replace(right, shape=(*right.shape[:-2], depth, columns))

    tiled = left.dtype == right.dtype == FLOAT32 and columns != 1 and depth != 0
    if not tiled:
        # Fusion turns this into one loop nest, so the products are never stored.
        terms = left.unsqueeze([left.rank]) * right.unsqueeze([right.rank - 2])
        return reduce("add", terms, [-2]).pick(-2, 0)
    if all(extent == 1 for extent in right.shape[:-2]):
        stacked = reshape(left, [sizes.product(left.shape[:-1]), depth])
        product = _batched(stacked, right.squeeze(range(right.rank - 2)))
        return reshape(product, (*batch, rows, columns))
    return _batched(stretch(left, (*batch, rows, depth)), stretch(right, (*batch, depth, columns)))


def _batched(left: Tensor, right: Tensor) -> Tensor:
    result = Tensor.empty(FLOAT32, (*left.shape[:-1], right.shape[-1]))
    matrices = [result, left, right]
    batches = merge_axes([matrix.squeeze([left.rank - 2, left.rank - 1]) for matrix in matrices])
    if batches[0].rank > BATCH_AXES:
        return _batched(copy(left), copy(right))
    views = [
        replace(
            matrix,
            shape=batch.shape + matrix.shape[-2:],
            strides=batch.strides + matrix.strides[-2:],
        ).unsqueeze(range(BATCH_AXES - batch.rank))
        for batch, matrix in zip(batches, matrices, strict=True)
    ]
    trace.emit(MatMul(views[0], views[1], views[2]))
    return result
