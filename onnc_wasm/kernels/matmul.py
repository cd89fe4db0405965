"""Float matrix products, and the packing of B into the panels that float/gemm.h describes."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import FLOAT32, Array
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
from onnc_wasm.kernels.packed import halves_calls
from onnc_wasm.kernels.selection import Selection, calls_for

HEADER = "float/matmul.h"


@calls_for.register
def matmul_calls(product: MatMul, selection: Selection) -> list[KernelCall]:
    if narrow := halves_calls(product, selection):
        return narrow
    outer, inner, m, n = product.output.shape
    k, prologue = product.left.shape[3], product.prologue
    b, packing = pack(product.right, selection)
    packs_a = prologue is not None or not product.left.is_contiguous_along(3)
    mc = policy.packed_rows(m, k) if packs_a else 0
    arguments: Struct = {
        "a": matrices(product.left),
        "b": {"data": b, "batch_strides": b.strides[:2]},
        "batch": (outer, inner),
        "m": m,
        "n": n,
        "k": k,
        "epilogue": epilogue(product.epilogue, product.output),
        "mc": mc,
    }
    if prologue:
        scale, shift = matrices(prologue.scale), matrices(prologue.shift)
        arguments["prologue"] = {"scale": scale, "shift": shift, "low": prologue.low}
    flops = 2 * product.output.size * k
    call = KernelCall(
        Routine("matmul", HEADER),
        {"output": matrices(product.output)},
        arguments,
        f"matmul {gemm_label(outer * inner, m, k, n)}",
        flops,
        policy.is_parallel_product(flops, k * n),
        scratch_bytes=4 * mc * k,
        overwrites=overwritable_residual(product.epilogue, product.output, product.left),
    )
    return [*packing, call]


def pack(b: View, selection: Selection) -> tuple[View, list[KernelCall]]:
    """`[P, Q, K, N]` as `[P, Q, panel, K, lane]`, and the calls that each run needs to fill it."""
    lanes = selection.target.lanes
    repeats = [axis for axis in (0, 1) if b.strides[axis] == 0]
    b = b.squeeze(repeats).unsqueeze(repeats)
    if b.is_constant:
        return selection.once(("panels", b), lambda: constant_panels(b.array, selection)), []
    outer, inner, k, n = b.shape
    result = View.empty(FLOAT32, (outer, inner, sizes.ceil_div(n, lanes), k, lanes))
    arguments: Struct = {"source": matrices(b), "batch": (outer, inner), "k": k, "n": n}
    routine, parallel = Routine("pack", HEADER), policy.is_parallel_loop(b.size)
    return result, [KernelCall(routine, {"output": result}, arguments, "pack", 0, parallel)]


def constant_panels(weights: Array, selection: Selection) -> View:
    result = selection.packed(panels(weights, lanes := selection.target.lanes))
    result.buffer.channels = (weights.shape[-2], lanes)
    return result


def filter_matrices(weights: View, selection: Selection) -> tuple[View, list[KernelCall]]:
    """A convolution's B, `[1, group, tap and input, output]`, and the copy that it may need."""
    groups, outputs, *patch = weights.shape
    shape = (1, groups, outputs, sizes.product(patch))
    b, copying = weights.try_reshape(shape), []
    if b is None and weights.is_constant:
        b = selection.once(("dense", weights), lambda: View.of(weights.array)).try_reshape(shape)
    elif b is None:
        dense = View.empty(FLOAT32, weights.shape)
        b, copying = dense.try_reshape(shape), [map_call(Map(dense, weights), selection.target)]
    assert b is not None
    return b.move_axis(2, 3), copying
