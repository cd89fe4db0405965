"""Averages pixels before a 1x1 convolution rather than after, where that leaves fewer of them.

Both are linear, so their order does not change the result.
"""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.primitives import Epilogue, MatMul, Pool
from onnc_wasm.ir.view import View
from onnc_wasm.rewrite.uses import Uses


def average_first(uses: Uses) -> None:
    for step in uses.steps:
        pool = step.primitive
        if not (isinstance(pool, Pool) and pool.kind == "average"):
            continue
        producer = uses.sole_producer(pool.source.buffer, step)
        product = producer and producer.primitive
        if producer and isinstance(product, MatMul) and (swapped := _swapped(product, pool)):
            uses.rewrite(producer, swapped[0])
            uses.rewrite(step, swapped[1])
            producer.origins, step.origins = step.origins, producer.origins


def _swapped(product: MatMul, pool: Pool) -> tuple[Pool, MatMul] | None:
    epilogue, places = product.epilogue, pool.output.shape[:4]
    rows, depth = sizes.product(places), product.left.shape[3]
    if (
        not (epilogue.is_linear and epilogue.residual is None and product.prologue is None)
        or product.output.shape[:2] != (1, 1)
        or pool.source.shape[4] != product.output.shape[3]
        or pool.source.try_reshape(product.output.shape) != product.output
        or sizes.high(rows) >= sizes.high(product.output.shape[2])
    ):
        return None
    image = product.left.try_reshape((*pool.source.shape[:4], depth))
    output = pool.output.try_reshape((1, 1, rows, pool.output.shape[4]))
    if image is None or output is None or not image.is_contiguous_along(4):
        return None
    pooled = View.empty(FLOAT32, (*places, depth))
    left = pooled.try_reshape((1, 1, rows, depth))
    assert left is not None
    bias = None if epilogue.bias is None else epilogue.bias.narrow(2, 0, rows)
    return (
        Pool(pooled, image, pool.window, pool.kind),
        MatMul(output, left, product.right, Epilogue(bias)),
    )
