"""Float matrix products, and the packing of B into the panels that float/gemm.h describes."""

from dataclasses import replace

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import FLOAT32, Array
from onnc_wasm.ir.primitives import Map, MatMul
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import matmul16, policy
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
    if selection.products == "int16" and (rounded := matmul16.calls(product, selection)):
        return rounded
    if narrow := halves_calls(product, selection):
        return narrow
    left, right, m = product.left, product.right, product.output.shape[2]
    is_dense = left.is_contiguous_along(3) and (
        right.strides[3] == 1 or right.is_contiguous_along(2)
    )
    if right.is_constant or product.prologue or not is_dense:
        return _in_panels(product, 1, selection)
    # Where only the run tells, each way is called, and one of them with nothing to do.
    packs = sizes.clamp(m - policy.MAX_UNPACKED_ROWS, 0, 1)
    calls = _in_panels(product, packs, selection) if packs != 0 else []
    if packs != 1:
        routine = Routine("gemv", "float/gemv.h")
        calls.append(_call(product, routine, 1 - packs, {"b": matrices(right)}))
    return calls


def _in_panels(product: MatMul, times: Size, selection: Selection) -> list[KernelCall]:
    (m, k), prologue = product.left.shape[2:], product.prologue
    b, packing = pack(product.right, selection, times)
    packs_a = prologue is not None or not product.left.is_contiguous_along(3)
    mc = policy.packed_rows(m, k) if packs_a else 0
    arguments: Struct = {"b": {"data": b, "batch_strides": b.strides[:2]}, "mc": mc}
    if prologue:
        scale, shift = matrices(prologue.scale), matrices(prologue.shift)
        arguments["prologue"] = {"scale": scale, "shift": shift, "low": prologue.low}
    call = _call(product, Routine("matmul", HEADER), times, arguments)
    return [*packing, replace(call, scratch_bytes=4 * mc * k)]


def _call(product: MatMul, routine: Routine, times: Size, own: Struct) -> KernelCall:
    """Which is made once or, as `times` says, not at all."""
    (outer, inner, m, n), k = product.output.shape, product.left.shape[3]
    arguments: Struct = {"a": matrices(product.left), "batch": (outer * times, inner), **own}
    arguments |= {"m": m, "n": n, "k": k, "epilogue": epilogue(product.epilogue, product.output)}
    flops = 2 * product.output.size * k
    return KernelCall(
        routine,
        {"output": matrices(product.output)},
        arguments,
        f"matmul {gemm_label(outer * inner, m, k, n)}",
        flops * times,
        policy.is_parallel_product(flops, k * n),
        overwrites=overwritable_residual(product.epilogue, product.output, product.left),
    )


def pack(b: View, selection: Selection, times: Size = 1) -> tuple[View, list[KernelCall]]:
    """`[P, Q, K, N]` as `[P, Q, panel, K, lane]`, and the calls that each run needs to fill it."""
    lanes = selection.target.lanes
    repeats = [axis for axis in (0, 1) if b.strides[axis] == 0]
    b = b.squeeze(repeats).unsqueeze(repeats)
    if b.is_constant:
        return selection.once(("panels", b), lambda: constant_panels(b.array, selection)), []
    outer, inner, k, n = b.shape
    result = View.empty(FLOAT32, (outer, inner, sizes.ceil_div(n, lanes), k, lanes))
    arguments: Struct = {"source": matrices(b), "batch": (outer * times, inner), "k": k, "n": n}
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
