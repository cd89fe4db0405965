"""Products of floats with weights that stay in 4 or 8 bits."""

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.ir.integer import PackedMatMul
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import (
    Struct,
    epilogue,
    gemm_label,
    matrices,
    overwritable_residual,
)
from onnc_wasm.kernels.matmul import panels
from onnc_wasm.kernels.selection import Selection, calls_for

UNPACKED_FLOATS = 1 << 14


@calls_for.register
def packed_calls(product: PackedMatMul, selection: Selection) -> list[KernelCall]:
    (m, n), k = product.output.shape, sizes.high(product.left.shape[1])
    lanes = selection.target.lanes
    # The kernel unpacks two panels at a time, and the float product goes two or three at a time.
    nc = max(UNPACKED_FLOATS // k // (6 * lanes), 1) * 6 * lanes

    def panel_pairs(matrix: Array) -> View:
        return View.of(panels(np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % (2 * lanes)))), lanes))

    def stored(view: View) -> View:
        return selection.once(("panel pairs", view), lambda: panel_pairs(view.array))

    def words() -> View:
        return panel_pairs(_words(product.codes.array, product.bits))

    centred = (product.zeros.array == 1 << (product.bits - 1)).all()
    arguments: Struct = {
        "a": product.left,
        "codes": selection.once(("words", product.codes, product.bits), words),
        "scales": stored(product.scales),
        "zero_points": None if centred else stored(product.zeros),
        "a_stride": product.left.strides[0],
        "m": m,
        "n": n,
        "k": k,
        "block": product.block,
        "bits": product.bits,
        "nc": nc,
        "epilogue": epilogue(product.epilogue, product.output),
    }
    flops = 2 * product.output.size * k
    call = KernelCall(
        Routine("packed_matmul", "float/packed.h"),
        {"output": matrices(product.output)},
        arguments,
        f"matmul {gemm_label(1, m, k, n)} with {product.bits}-bit weights",
        flops,
        policy.is_parallel(flops),
        scratch_bytes=0 if m == 1 else 4 * k * nc,
        overwrites=overwritable_residual(product.epilogue, product.output, product.left),
    )
    return [call]


def _words(codes: Array, bits: int) -> Array:
    """Joins each 4 or 8 rows into one of 32-bit words."""
    per_word = 32 // bits
    words = np.zeros((-(-len(codes) // per_word), codes.shape[1]), np.uint32)
    for field in range(per_word):
        rows = codes[field::per_word]
        words[: len(rows)] |= rows.astype(np.uint32) << field * bits
    return words
