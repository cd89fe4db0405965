"""The call for a product of floats with weights that stay packed."""

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Argument, KernelCall
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.ir.integer import PackedMatMul
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import labels, policy
from onnc_wasm.kernels.context import Context
from onnc_wasm.kernels.integer import routine
from onnc_wasm.kernels.packing import STRIP, strips

# The kernel unpacks two strips at a time, and the float product goes two or three at a time.
COLUMN_UNIT = 6 * STRIP
STAGED_FLOATS = 1 << 14


def call(product: PackedMatMul, context: Context) -> KernelCall:
    (rows, columns), depth = product.output.shape, sizes.high(product.left.shape[1])
    staged_columns = max(STAGED_FLOATS // depth // COLUMN_UNIT, 1) * COLUMN_UNIT

    def stored(view: View) -> View:
        return context.once(("strip pairs", view), lambda: View.of(_strip_pairs(view.array)))

    def words() -> View:
        return View.of(_strip_pairs(_words(product.codes.array, product.bits)))

    centred = (product.zeros.array == 1 << (product.bits - 1)).all()
    arguments: dict[str, Argument] = {
        "left": product.left,
        "codes": context.once(("words", product.codes, product.bits), words),
        "scales": stored(product.scales),
        "zeros": None if centred else stored(product.zeros),
        "output_row": product.output.strides[0],
        "left_row": product.left.strides[0],
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "block": product.block,
        "bits": product.bits,
        "staged_columns": staged_columns,
    }
    flops = 2 * product.output.size * depth
    return KernelCall(
        routine("packed_matmul", "float/gemm"),
        {"output": product.output},
        arguments,
        f"matmul {labels.by(rows, depth, columns)} with {product.bits}-bit weights",
        flops,
        policy.is_parallel(flops),
        scratch_bytes=0 if rows == 1 else 4 * depth * staged_columns,
    )


def _words(codes: Array, bits: int) -> Array:
    """Joins each 4 or 8 rows into one of 32-bit words."""
    per_word = 32 // bits
    words = np.zeros((-(-len(codes) // per_word), codes.shape[1]), np.uint32)
    for field in range(per_word):
        rows = codes[field::per_word]
        words[: len(rows)] |= rows.astype(np.uint32) << field * bits
    return words


def _strip_pairs(matrix: Array) -> Array:
    return strips(np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % (2 * STRIP)))))
