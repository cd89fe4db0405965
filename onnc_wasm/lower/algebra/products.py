"""Matrix products, in the forms that the MatMul primitive takes."""

from dataclasses import replace

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.primitives import MatMul
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.ir.view import merge_axes
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import copy, reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, broadcast_shape, stretch

BATCH_AXES = 2


def product_shape(left: Shape, right: Shape) -> Shape:
    """Of numpy's `matmul`: leading axes broadcast, and a vector stands for a row or a column."""
    complaint = f"the shapes {list(left)} and {list(right)} cannot be multiplied"
    if not left or not right:
        raise Error(complaint)
    depth, *columns = right[-2:]
    trace.require_equal(left[-1], depth, complaint)
    return (*broadcast_shape([left[:-2], right[:-2]]), *left[-2:-1], *columns)


def check_gemm(a: Shape, b: Shape, opset: int) -> None:
    if len(b) != 2 or (len(a) != 2 and opset < 29):
        raise Error(f"A and B must be matrices, not {list(a)} and {list(b)}")


def matmul(left: Tensor, right: Tensor) -> Tensor:
    if left.rank == 1 and right.rank > 0:
        return matmul(left.unsqueeze([0]), right).pick(-min(right.rank, 2), 0)
    if right.rank == 1 and left.rank > 0:
        return matmul(left, right.unsqueeze([1])).pick(-1, 0)
    *batch, rows, columns = product_shape(left.shape, right.shape)
    depth = left.shape[-1]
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
