"""Float convolution: depthwise, by Winograd's method, or as a product of patches."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.primitives import Conv, views_in
from onnc_wasm.kernels import policy, winograd, winograd1d
from onnc_wasm.kernels.arguments import Struct, layer_call, layer_label
from onnc_wasm.kernels.matmul import filter_matrices, pack
from onnc_wasm.kernels.selection import Selection, calls_for

# The band of a depthwise convolution should stay in the first-level cache.
BAND_FLOATS = 1 << 13


@calls_for.register
def conv_calls(conv: Conv, selection: Selection) -> list[KernelCall]:
    if conv.is_flat and (conv.is_depthwise or _groups_fill_vectors(conv, selection.target.lanes)):
        return _depthwise(conv, selection)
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


def _depthwise(conv: Conv, selection: Selection) -> list[KernelCall]:
    b, copying = filter_matrices(conv.weights, selection)
    weights, packing = pack(b.permute((0, 3, 2, 1)) if conv.is_depthwise else b, selection)

    (_, tall, wide), (_, down, across) = conv.window.kernel, conv.window.strides
    _, row_gap, column_gap = conv.window.dilations
    tile_pixels, band_channels = selection.target.depthwise_tile
    height, width = map(sizes.planned, conv.output.shape[2:4])
    width = sizes.ceil_div(width, tile_pixels) * tile_pixels
    line = band_channels * ((width - 1) * across + (wide - 1) * column_gap + 1)
    reach = (tall - 1) * row_gap + 1
    # Bands overlap by nearly the kernel's reach, so a low one would mostly copy that.
    fitting = (BAND_FLOATS // sizes.maximum(line, 1) - reach) // down + 1
    rows = sizes.minimum(sizes.maximum(fitting, 2 * reach), sizes.maximum(height, 1))
    tuning: Struct = {
        "compute": f"onnc_depthwise_{_inner_loop(conv)}",
        "band_rows": rows,
        "run_length": conv.source.shape[5],
        "channel_stride": conv.source.strides[5],
    }
    routine, label = Routine("depthwise", "float/depthwise.h"), f"depthwise {layer_label(conv)}"
    scratch_bytes = 4 * line * ((rows - 1) * down + reach)
    return [*copying, *packing, layer_call(conv, routine, label, weights, tuning, scratch_bytes)]


def _inner_loop(conv: Conv) -> str:
    taps, stride, dilation = conv.window.kernel[2], conv.window.strides[2], conv.window.dilations[2]
    if not conv.is_depthwise:
        return f"grouped_by_{stride}"
    is_common = (taps, stride) in ((3, 1), (3, 2), (5, 1), (5, 2), (7, 1)) and dilation == 1
    return f"{taps}_by_{stride}" if is_common else "any"
