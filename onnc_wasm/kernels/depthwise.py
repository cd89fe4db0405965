"""The call for a convolution in groups of one channel, or of four."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Argument, KernelCall
from onnc_wasm.ir.primitives import Conv, views_in
from onnc_wasm.kernels.arguments import float_routine
from onnc_wasm.kernels.context import Context
from onnc_wasm.kernels.layers import filter_matrices, layer_call
from onnc_wasm.kernels.packing import packed

# As in float/depthwise.c.
BAND_CHANNELS = 16
TURN_PIXELS = 4
# A band should stay in the first-level cache.
BAND_FLOATS = 1 << 13


def fits(conv: Conv) -> bool:
    groups, outputs, *_, inputs = conv.weights.shape
    side_by_side = all(view.strides[4] == 4 for view in views_in((conv.output, conv.epilogue)))
    in_fours = (
        groups != 1 and inputs == outputs == 4 and side_by_side and conv.window.strides[2] <= 2
    )
    return conv.is_flat and (conv.is_depthwise or in_fours)


def calls(conv: Conv, context: Context) -> list[KernelCall]:
    matrices, copying = filter_matrices(conv.weights)
    if conv.is_depthwise:
        matrices = matrices.permute((0, 3, 2, 1))
    weights, packing = packed(matrices, context)

    (_, tall, wide), (_, down, across) = conv.window.kernel, conv.window.strides
    _, row_gap, column_gap = conv.window.dilations
    height, width = map(sizes.high, conv.output.shape[2:4])
    width += -width % TURN_PIXELS
    line = BAND_CHANNELS * ((width - 1) * across + (wide - 1) * column_gap + 1)
    reach = (tall - 1) * row_gap + 1
    # Bands overlap by nearly the kernel's reach, so a low one would mostly copy that.
    rows = min(max((BAND_FLOATS // line - reach) // down + 1, 2 * reach), height)
    tuning: dict[str, Argument] = {
        "compute": f"onnc_depthwise_{_inner_loop(conv)}",
        "band_rows": rows,
        "run_length": conv.source.shape[5],
        "run_step": conv.source.strides[5],
    }
    scratch_floats = line * ((rows - 1) * down + reach)
    call = layer_call(
        conv, float_routine("depthwise"), "depthwise", weights, tuning, scratch_floats
    )
    return [*copying, *packing, call]


def _inner_loop(conv: Conv) -> str:
    taps, stride, dilation = conv.window.kernel[2], conv.window.strides[2], conv.window.dilations[2]
    if not conv.is_depthwise:
        return f"fours_by_{stride}"
    return f"{taps}_by_{stride}" if taps in (3, 5) and stride <= 2 and dilation == 1 else "any"
