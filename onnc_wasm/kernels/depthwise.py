"""The call for a depthwise convolution, which float/depthwise.c explains."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.primitives import Conv
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import Struct, layer_call, layer_label
from onnc_wasm.kernels.matmul import filter_matrices, pack
from onnc_wasm.kernels.selection import Selection

# The taps in a row and the strides that have inner loops of their own.
COMMON_ROWS = (3, 1), (3, 2), (5, 1), (5, 2), (7, 1)


def calls(conv: Conv, selection: Selection, *, drains: bool = False) -> list[KernelCall]:
    """The last is the convolution. One that `drains` has room in scratch for a band's results."""
    b, copying = filter_matrices(conv.weights, selection)
    weights, packing = pack(b.permute((0, 3, 2, 1)) if conv.is_depthwise else b, selection)

    (_, tall, wide), across = conv.window.kernel, conv.window.strides[2]
    _, row_gap, column_gap = conv.window.dilations
    height, width = map(sizes.planned, conv.output.shape[2:4])
    channels = sizes.planned(sizes.product(conv.output.shape[4:]))
    tile, slice_channels = selection.target.depthwise_tile
    tiled = sizes.maximum(sizes.ceil_div(width, tile), 1) * tile
    pixels = (tiled - 1) * across + (wide - 1) * column_gap + 1
    lines = sizes.clamp(sizes.planned(conv.source.shape[2]), 1, (tall - 1) * row_gap + 1)
    rows = policy.depthwise_band(conv, drains=drains)
    tuning: Struct = {
        "compute": f"onnc_depthwise_{_inner_loop(conv)}",
        "band_rows": rows,
        "ring_lines": lines,
        "line_pixels": pixels,
        "run_length": conv.source.shape[5],
        "channel_stride": conv.source.strides[5],
    }
    rings = 1 if sizes.at_most(height, rows) else sizes.ceil_div(channels, slice_channels)
    band = rows * width * channels if drains else 0
    scratch_bytes = 4 * ((rings * lines * pixels + tall) * slice_channels + band)
    routine, label = Routine("depthwise", "float/depthwise.h"), f"depthwise {layer_label(conv)}"
    return [*copying, *packing, layer_call(conv, routine, label, weights, tuning, scratch_bytes)]


def _inner_loop(conv: Conv) -> str:
    taps, stride, dilation = conv.window.kernel[2], conv.window.strides[2], conv.window.dilations[2]
    if not conv.is_depthwise:
        return f"grouped_by_{stride}"
    if (taps, stride) in COMMON_ROWS and dilation == 1:
        return f"{taps}_by_{stride}"
    return "long" if stride == dilation == 1 else "any"
