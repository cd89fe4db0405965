"""Float convolution: depthwise, by Winograd's method, or as a product of patches."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.primitives import Conv, views_in
from onnc_wasm.kernels import depthwise, policy, winograd, winograd1d
from onnc_wasm.kernels.arguments import layer_call, layer_label
from onnc_wasm.kernels.matmul import filter_matrices, pack
from onnc_wasm.kernels.selection import Selection, calls_for


@calls_for.register
def conv_calls(conv: Conv, selection: Selection) -> list[KernelCall]:
    if conv.is_flat and (conv.is_depthwise or _groups_fill_vectors(conv, selection.target.lanes)):
        return depthwise.calls(conv, selection)
    if selection.winograd and (tile := policy.winograd_tile(conv, selection.target)):
        return winograd.calls(conv, tile, selection)
    if selection.winograd and (choice := policy.winograd_line(conv, selection.target)):
        return [winograd1d.call(conv, *choice, selection)]
    b, copying = filter_matrices(conv.weights, selection)
    weights, packing = pack(b, selection)
    k = b.shape[2]
    mc = policy.packed_rows(sizes.product(conv.output.shape[:4]), k)
    routine, label = Routine("conv", "float/conv.h"), f"conv {layer_label(conv)}"
    return [*copying, *packing, layer_call(conv, routine, label, weights, {"mc": mc}, 4 * mc * k)]


def _groups_fill_vectors(conv: Conv, lanes: int) -> bool:
    groups, outputs, *_, inputs = conv.weights.shape
    adjacent = all(view.strides[4] == lanes for view in views_in((conv.output, conv.epilogue)))
    return groups != 1 and inputs == outputs == lanes and adjacent and conv.window.strides[2] <= 2
