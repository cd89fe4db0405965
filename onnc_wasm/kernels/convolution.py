"""The calls for a convolution: depthwise, by Winograd's method, or as a product of patches."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.primitives import Conv
from onnc_wasm.kernels import depthwise, policy, winograd
from onnc_wasm.kernels.arguments import float_routine
from onnc_wasm.kernels.context import Context
from onnc_wasm.kernels.layers import filter_matrices, layer_call
from onnc_wasm.kernels.packing import packed


def calls(conv: Conv, context: Context) -> list[KernelCall]:
    if depthwise.fits(conv):
        return depthwise.calls(conv, context)
    if context.winograd and (tile := policy.winograd_tile(conv)):
        return winograd.calls(conv, tile, context)
    matrices, copying = filter_matrices(conv.weights)
    weights, packing = packed(matrices, context)
    depth = sizes.high(matrices.shape[2])
    rows = policy.staged_rows(depth, sizes.product(conv.output.shape[:4]))
    routine = float_routine("conv", "gemm")
    call = layer_call(conv, routine, "conv", weights, {"staged_rows": rows}, rows * depth)
    return [*copying, *packing, call]
