"""The calls for a convolution: depthwise, by Winograd's method, or as a product of patches."""

from dataclasses import replace

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Argument, Call, Routine
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.primitives import Conv, Map, pixel_stride
from onnc_wasm.ir.view import View
from onnc_wasm.lower.kernels import policy
from onnc_wasm.lower.kernels.arguments import (
    finish,
    float_routine,
    geometry,
    overwritable_residual,
)
from onnc_wasm.lower.kernels.context import Context
from onnc_wasm.lower.kernels.nests import map_call
from onnc_wasm.lower.kernels.packing import packed

# These mirror float/depthwise.c and float/winograd.c.
DEPTHWISE_CHANNELS = 16
DEPTHWISE_PIXELS = 4
PLANE_GAP = 16

DEPTHWISE_BAND_BYTES = 1 << 15
WINOGRAD_TILES = 30
WINOGRAD_COLUMNS = 96


def calls(conv: Conv, context: Context) -> list[Call]:
    is_flat = conv.source.shape[1] == conv.output.shape[1] == conv.window.kernel[0] == 1
    if conv.is_depthwise and is_flat and conv.window.pads[0] == 0:
        return _depthwise(conv, context)
    if context.options.winograd and (tile := policy.winograd_tile(conv)):
        return _winograd(conv, tile, context)
    return _direct(conv, context)


def _direct(conv: Conv, context: Context) -> list[Call]:
    matrices, copying = _filter_matrices(conv.weights)
    weights, packing = packed(matrices, context)
    depth = matrices.shape[2]
    rows = policy.staged_rows(depth, sizes.product(conv.output.shape[:4]))
    call = _call(conv, float_routine("conv", "gemm"), "conv", weights, {"staged_rows": rows})
    return [*copying, *packing, replace(call, scratch_bytes=4 * rows * sizes.high(depth))]


def _depthwise(conv: Conv, context: Context) -> list[Call]:
    matrices, copying = _filter_matrices(conv.weights)
    weights, packing = packed(matrices.permute((0, 3, 2, 1)), context)
    (_, tall, wide), (_, down, across) = conv.window.kernel, conv.window.strides
    _, row_gap, column_gap = conv.window.dilations
    height, width = map(sizes.high, conv.output.shape[2:4])
    width += -width % DEPTHWISE_PIXELS
    line_bytes = 4 * DEPTHWISE_CHANNELS * ((width - 1) * across + (wide - 1) * column_gap + 1)
    reach = (tall - 1) * row_gap + 1
    rows = min(max((DEPTHWISE_BAND_BYTES // line_bytes - reach) // down + 1, 2 * reach), height)
    call = _call(conv, float_routine("depthwise"), "depthwise", weights, {"band_rows": rows})
    scratch_bytes = line_bytes * ((rows - 1) * down + reach)
    return [*copying, *packing, replace(call, scratch_bytes=scratch_bytes)]


def _winograd(conv: Conv, tile: int, context: Context) -> list[Call]:
    groups, outputs, _, side, _, inputs = map(sizes.high, conv.weights.shape)
    points = (tile + side - 1) ** 2
    columns = min(outputs, WINOGRAD_COLUMNS)
    shape: dict[str, Argument] = {"tile": tile, "block_columns": columns}

    def transformed() -> View:
        filters, _ = packed(_filter_matrices(conv.weights)[0], context)
        result = View.empty(FLOAT32, [groups * points * inputs * outputs])
        sides = {"side": side, "groups": groups, "inputs": inputs, "outputs": outputs}
        routine = Routine("winograd_filters", "float/kernels.h", ("float/winograd_filters.c",))
        arguments = {"filters": filters, **shape, **sides}
        context.at_load(Call(routine, {"output": result}, arguments, "winograd filters"))
        return result

    weights = context.once(("winograd", tile, conv.weights), transformed)
    batch, _, height, width = map(sizes.high, conv.output.shape[:4])
    tiles = min(batch * -(-height // tile) * -(-width // tile), WINOGRAD_TILES)
    name, routine = f"winograd F({tile},{side})", float_routine("winograd", "gemm")
    call = _call(conv, routine, name, weights, {**shape, "block_tiles": tiles})
    planes = points * (tiles * (inputs + columns) + 2 * PLANE_GAP)
    return [replace(call, scratch_bytes=4 * (planes + max(inputs, columns) + columns))]


def _filter_matrices(weights: View) -> tuple[View, list[Call]]:
    """`[1, group, tap and input channel, output channel]`, and the copy that it may need."""
    groups, outputs, *patch = weights.shape
    shape = (1, groups, outputs, sizes.product(patch))
    matrices, copying = weights.try_reshape(shape), []
    if matrices is None and weights.is_constant:
        matrices = View.of(weights.array).try_reshape(shape)
    elif matrices is None:
        dense = View.empty(FLOAT32, weights.shape)
        matrices, copying = dense.try_reshape(shape), [map_call(Map(dense, weights))]
    assert matrices is not None
    return matrices.move_axis(2, 3), copying


def _call(
    conv: Conv, routine: Routine, name: str, weights: View, tuning: dict[str, Argument]
) -> Call:
    groups, outputs, *_, inputs = conv.weights.shape
    layer: dict[str, Argument] = {
        "source": conv.source,
        "source_group": conv.source.strides[4],
        "weights": weights,
        "geometry": geometry(conv.source, conv.output, conv.window),
        "groups": groups,
        "inputs": inputs,
        "outputs": outputs,
        "bias": _pixels(conv.epilogue.bias),
        "residual": _pixels(conv.epilogue.residual),
        "finish": finish(conv.epilogue),
    }
    flops = 2 * sizes.product(conv.output.shape[:4]) * conv.weights.size
    return Call(
        routine,
        {"output": _pixels(conv.output)},
        {"layer": layer, **tuning},
        f"{name} {_describe(conv)}",
        flops,
        policy.spreads(flops),
        overwrites=overwritable_residual(conv.epilogue, conv.output, conv.source),
    )


def _pixels(view: View | None) -> Argument:
    """An `onnc_pixels`."""
    if view is None:
        return None
    return {"data": view, "pixel": pixel_stride(view), "group": view.strides[4]}


def _describe(conv: Conv) -> str:
    def sides(extents: sizes.Shape) -> str:
        return "x".join(map(str, extents[1:] if extents[0] == 1 else extents))

    groups, outputs, *_, inputs = conv.weights.shape
    stride = max(conv.window.strides)
    return (
        sides(conv.window.kernel)
        + (f"/{stride}" if stride > 1 else "")
        + f" {groups * inputs}>{groups * outputs} at {sides(conv.output.shape[1:4])}"
    )
