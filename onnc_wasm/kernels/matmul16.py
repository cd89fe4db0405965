"""Float matrix products in 16-bit integers: see float/matmul16.c."""

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, INT16, Array
from onnc_wasm.ir.primitives import MatMul
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import Struct
from onnc_wasm.kernels.packed import product_call, with_plain_rows
from onnc_wasm.kernels.selection import Selection

# Each doubling of a block's terms costs its values half a bit.
MAX_BLOCK = 256
# Of a block's column: below 2^16, with room for its rounding.
COLUMN_LENGTH = 65500
# Rounded rows are read once for each panel, slowly enough for the second-level cache.
ROUNDED_BYTES = 1 << 17


def calls(product: MatMul, selection: Selection) -> list[KernelCall] | None:
    (m, k), right = product.left.shape[2:], product.right
    is_plain = right.is_constant and product.output.shape[:2] == (1, 1)
    if not (is_plain and policy.gains_from_int16(m, k, right.shape[3])):
        return None
    weights, target = right.array[0, 0], selection.target
    if not np.isfinite(weights).all():
        return None
    blocks, unit, panel = -(-len(weights) // MAX_BLOCK), 2 * target.lanes, target.vector_bytes
    terms = -(-len(weights) // (blocks * unit)) * unit

    def packed() -> View:
        return View.of(_rounded(weights, scales.array, terms))

    scales = selection.once(
        ("int16 scales", right), lambda: View.of(_scales(weights, terms, panel))
    )
    rows = max(min(max(ROUNDED_BYTES // (2 * len(weights)), 48), 96, sizes.high(m)), 1)
    mc = rows + -rows % target.int8_rows
    product, staging = with_plain_rows(product, selection)
    arguments: Struct = {
        "a": product.left,
        "scales": scales,
        "codes": selection.once(("int16 codes", right), packed),
        "a_stride": product.left.strides[2],
        "k": k,
        "blocks": scales.shape[1],
        "pairs": terms // 2,
        "mc": mc,
    }
    scratch_bytes = mc * (8 * panel + blocks * (2 * terms + 4))
    routine = Routine("matmul16", "float/matmul16.h")
    return [*staging, product_call(product, routine, arguments, "in int16", scratch_bytes)]


def _blocks(weights: Array, terms: int, panel: int) -> list[Array]:
    """Each is `[panel, term, column]`."""
    parts = (weights[start : start + terms] for start in range(0, len(weights), terms))
    padded = (np.pad(part, ((0, terms - len(part)), (0, -part.shape[1] % panel))) for part in parts)
    return [part.reshape(terms, -1, panel).swapaxes(0, 1) for part in padded]


def _scales(weights: Array, terms: int, panel: int) -> Array:
    """`[panel, block, column]`."""

    def of(block: Array) -> Array:
        length = np.linalg.norm(block.astype(FLOAT64), axis=1)
        return np.asarray(np.maximum(length / COLUMN_LENGTH, np.abs(block).max(1) / 32760))

    scales = np.stack(list(map(of, _blocks(weights, terms, panel))), 1)
    return np.asarray(np.maximum(scales, np.finfo(FLOAT32).tiny), FLOAT32)


def _rounded(weights: Array, scales: Array, terms: int) -> Array:
    """`[panel, block, pair, column, term of the pair]`."""
    panels, blocks, panel = scales.shape
    codes = np.empty((panels, blocks, terms // 2, panel, 2), INT16)
    for index, block in enumerate(_blocks(weights, terms, panel)):
        rounded = np.rint(block / scales[:, index, None])
        codes[:, index] = rounded.reshape(panels, -1, 2, panel).swapaxes(2, 3)
    return codes
