"""Products of floats with weights that stay in 4, 8 or 16 bits."""

import itertools
import math
from dataclasses import replace

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8, Array, DType
from onnc_wasm.ir.integer import ACTIVATION_BLOCK, PackedMatMul
from onnc_wasm.ir.primitives import Map, MatMul
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import (
    Struct,
    epilogue,
    gemm_label,
    matrices,
    overwritable_residual,
    panels,
)
from onnc_wasm.kernels.nests import map_call
from onnc_wasm.kernels.selection import Selection, calls_for

UNPACKED_FLOATS = 1 << 15
CACHED_ROWS = 240
# In an `onnc_activation_block`. Scratch has twice as many vectors for each block of K.
BLOCK_WORDS = 2 + ACTIVATION_BLOCK // 2


@calls_for.register
def packed_calls(product: PackedMatMul, selection: Selection) -> list[KernelCall]:
    lanes, bits = selection.target.lanes, product.bits
    unit = ACTIVATION_BLOCK if product.activation_bits else 32 // bits

    def stored(view: View) -> View:
        return selection.once(("blocks", view), lambda: selection.packed(panels(view.array, lanes)))

    def words() -> View:
        return selection.packed(_in_words(product.codes.array, UINT8, unit * bits // 8, lanes), 4)

    codes = selection.once(("words", product.codes, bits, unit), words)
    centred = (product.zeros.unexpand().array == 1 << (bits - 1)).all()
    b: Struct = {
        "codes": codes,
        "scales": stored(product.scales),
        "levels": product.levels,
        "zero_points": None if centred else stored(product.zeros),
        "words": codes.shape[1],
        "blocks": product.scales.shape[0],
        "block": product.block + -product.block % unit,
    }
    if product.activation_bits:
        return _in_integers(product, b, selection)
    return [_in_floats(product, b, "levels" if product.levels else f"uint{bits}", bits, selection)]


def halves_calls(product: MatMul, selection: Selection) -> list[KernelCall] | None:
    """A product that may be bound by memory keeps its weights in 16 bits, if they all fit."""
    left, right = product.left, product.right
    streams = policy.streams_weights(left.shape[2], right.size)
    if not (streams and right.is_constant and left.shape[:2] == (1, 1)):
        return None
    weights = right.array[0, 0]
    dtype = next((each for each in (BFLOAT16, FLOAT16) if _fits(weights, each)), None)
    if dtype is None or not selection.keeps_halves:
        return None
    # Some processors multiply a subnormal slowly, so float16 is stored as large as it can be.
    largest = max(weights.max(), -weights.min())
    shift = 16 - math.frexp(largest)[1] if dtype == FLOAT16 else 0

    def words() -> View:
        packed = _in_words(weights, dtype, 2, selection.target.lanes, 2.0**shift)
        return selection.packed(packed, 2, 2.0**-shift)

    codes = selection.once(("halves", right), words)
    b: Struct = {"codes": codes, "words": codes.shape[1], "block": len(weights)}
    b["factor"] = 2.0 ** (112 - shift) if dtype == FLOAT16 else 0.0
    product, staging = with_plain_rows(product, selection)
    return [*staging, _in_floats(product, b, dtype.name, 16, selection)]


def with_plain_rows(product: MatMul, selection: Selection) -> tuple[MatMul, list[KernelCall]]:
    """With dense rows on the left and no prologue, and the call that this may take."""
    left = product.left
    if not product.prologue and left.is_contiguous_along(3):
        return product, []
    formula = product.prologue.applied_to(left) if product.prologue else left
    product = replace(product, left=View.empty(FLOAT32, left.shape), prologue=None)
    return product, [map_call(Map(product.left, formula), selection.target)]


def _fits(weights: Array, dtype: DType) -> bool:
    """Other weights show themselves in the first row."""
    with np.errstate(all="ignore"):
        parts = [weights[0], *np.array_split(weights, 16)]
        return all(np.isfinite(part).all() and (part.astype(dtype) == part).all() for part in parts)


def _in_floats(
    product: PackedMatMul | MatMul, b: Struct, codes: str, bits: int, selection: Selection
) -> KernelCall:
    m, k = product.left.shape[-2], sizes.high(product.left.shape[-1])
    # The float product goes two or three panels at a time.
    unit = 6 * selection.target.lanes
    nc = max(UNPACKED_FLOATS // k // unit, 1) * unit
    wide_nc = nc if sizes.high(m) <= CACHED_ROWS else 4 * nc
    arguments: Struct = {
        "a": product.left,
        "b": b,
        "row": f"onnc_row_by_{codes}",
        "unpack": f"onnc_unpack_{codes}",
        "a_stride": product.left.strides[-2],
        "k": k,
        "nc": nc,
        "wide_nc": wide_nc,
        "cached_rows": CACHED_ROWS,
    }
    routine = Routine("packed_matmul", "float/packed.h")
    return product_call(
        product, routine, arguments, f"with {bits}-bit weights", 4 * k * (1 if m == 1 else wide_nc)
    )


def _in_integers(product: PackedMatMul, b: Struct, selection: Selection) -> list[KernelCall]:
    left, header = product.left, "float/nbits.h"
    m, k = left.shape[0], sizes.high(left.shape[1])
    blocks = -(-k // ACTIVATION_BLOCK)
    rounded = View.empty(INT32, (m, blocks, BLOCK_WORDS))
    form: Struct = {"format": f"ONNC_W{product.bits}A{product.activation_bits}"}
    rounding = KernelCall(
        Routine("quantize_blocks", header),
        {"output": rounded},
        {"a": left, "a_stride": left.strides[0], "m": m, "k": k, **form},
        f"quantize blocks to {product.activation_bits} bits",
        parallel=policy.is_parallel_loop(left.size),
    )
    arguments: Struct = {"a": rounded, "b": b, "k": blocks * ACTIVATION_BLOCK, **form}
    scratch_bytes = blocks * 2 * BLOCK_WORDS * selection.target.vector_bytes
    routine = Routine("nbits_matmul", header)
    how = f"with {product.bits}-bit weights"
    return [rounding, product_call(product, routine, arguments, how, scratch_bytes)]


def product_call(
    product: PackedMatMul | MatMul, routine: Routine, own: Struct, how: str, scratch_bytes: int
) -> KernelCall:
    output, stages = product.output, product.epilogue
    (m, n), k = output.shape[-2:], product.left.shape[-1]
    flops = 2 * output.size * k
    return KernelCall(
        routine,
        {"output": matrices(output)},
        {**own, "m": m, "n": n, "epilogue": epilogue(stages, output)},
        f"matmul {gemm_label(1, m, k, n)} {how}",
        flops,
        policy.is_parallel_product(flops, k * n),
        scratch_bytes,
        overwritable_residual(stages, output, product.left),
    )


def _in_words(matrix: Array, dtype: DType, unit: int, lanes: int, factor: float = 1) -> Array:
    """`[panel, word, lane and field]`, after filling up to a `unit` of rows. A word has 32 bits."""
    fields, (k, n) = 4 // dtype.itemsize, matrix.shape
    words = np.zeros((-(-n // lanes), (k + -k % unit) // fields, lanes, fields), dtype)
    for lane, field in itertools.product(range(lanes), range(fields)):
        part = matrix[field::fields, lane::lanes].T
        words[: part.shape[0], : part.shape[1], lane, field] = (
            part if factor == 1 else part * factor
        )
    return words.reshape(*words.shape[:2], -1)
