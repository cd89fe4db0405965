"""The calls for a convolution by Winograd's method, which float/winograd.c explains.

That kernel takes stride 1, and 3x3 at stride 2. At any other stride s, each s x s block of pixels
is first made one pixel of s * s times the channels, and likewise for the filters.
"""

import itertools
from dataclasses import replace

import numpy as np

from onnc_wasm.artifact.variants import CACHE_LINE
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.formula import Apply, Literal
from onnc_wasm.ir.primitives import Conv, Map, Window
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import Struct, layer_call, layer_flops, layer_label
from onnc_wasm.kernels.matmul import constant_panels, filter_matrices
from onnc_wasm.kernels.nests import map_call
from onnc_wasm.kernels.selection import Selection

HEADER = "float/winograd.h"
# Enough tiles to pay for each pass over the weights, and columns for each pass over the tiles.
BLOCK_TILES = 40
BLOCK_COLUMNS = 96


def calls(conv: Conv, tile: int, selection: Selection) -> list[KernelCall]:
    if spare := -sizes.high(conv.weights.shape[1]) % selection.target.lanes:
        return _with_spare_outputs(conv, spare, tile, selection)
    unstrided, blocking = _unstrided(conv)
    _, outputs, _, taps, _, inputs = map(sizes.high, unstrided.weights.shape)
    stride = unstrided.window.strides[2]
    side = -(-taps // stride)
    columns, points = min(outputs, BLOCK_COLUMNS), tile + side - 1
    key = ("winograd", tile, conv.window.strides, conv.weights)
    weights = selection.once(key, lambda: _transformed(conv, unstrided, points, selection))

    batch, _, height, width = map(sizes.high, conv.output.shape[:4])
    _, row_gap, gap = conv.window.dilations
    tiles = policy.winograd_tiles(height, row_gap, tile) * policy.winograd_tiles(width, gap, tile)
    tiles = min(batch * tiles, BLOCK_TILES)
    tuning: Struct = {
        "tile": tile,
        "points": points,
        "block_tiles": tiles,
        "block_columns": columns,
        "read": f"onnc_winograd_read_{points}",
        "write": f"onnc_winograd_write_{points}_to_{tile}",
    }
    planes = points**2 * (4 * tiles * (stride**2 * inputs + columns) + 2 * CACHE_LINE)
    scratch_bytes = planes + 4 * (max(inputs, columns) + columns)
    routine, label = Routine("winograd", HEADER), f"winograd F({tile},{side}) {layer_label(conv)}"
    call = layer_call(unstrided, routine, label, weights, tuning, scratch_bytes)
    copying = [map_call(copy, selection.target) for copy in blocking]
    return [*copying, replace(call, flops=layer_flops(conv))]


def _with_spare_outputs(
    conv: Conv, spare: int, tile: int, selection: Selection
) -> list[KernelCall]:
    """The kernel writes whole vectors. A loop drops the spare channels and does the epilogue."""
    outputs, margins = conv.weights.shape[1], [(0, 0), (0, spare), *[(0, 0)] * 4]
    weights = selection.once(
        ("spare outputs", conv.weights), lambda: View.of(np.pad(conv.weights.array, margins))
    )
    sums = View.empty(FLOAT32, (*conv.output.shape[:5], outputs + spare))
    *copying, call = calls(Conv(sums, conv.source, weights, conv.window), tile, selection)
    rest = Map(conv.output, conv.epilogue.applied_to(sums.narrow(5, 0, outputs)))
    return [*copying, call, map_call(rest, selection.target)]


def _unstrided(conv: Conv) -> tuple[Conv, list[Map]]:
    """An equal one that the kernel takes, whose weights may have only their shape; its copies."""
    stride = conv.window.strides[2]
    if stride == 1 or policy.is_polyphase(conv):
        return conv, []
    side = -(-conv.window.kernel[2] // stride)
    space = tuple(extent + side - 1 for extent in conv.output.shape[2:4])
    source, blocking = blocked(conv.source, stride, conv.window.pads[1:], space)
    weights = View.empty(FLOAT32, (*conv.weights.shape[:3], side, side, source.shape[5]))
    window = Window((1, side, side), (1, 1, 1), (1, 1, 1), (0, 0, 0))
    return replace(conv, source=source, weights=weights, window=window), blocking


def blocked(
    image: View, stride: int, pads: Shape, space: Shape, padding: View | None = None
) -> tuple[View, list[Map]]:
    """A padded image, shaped as a convolution's source, as `space` blocks of pixels."""
    batch, _, _, _, groups, channels = image.shape
    blocks = View.empty(image.dtype, (batch, 1, *space, groups, stride, stride, channels))
    filling = padding and Apply(image.dtype, "cast", (padding.expand(blocks.shape),))
    copies = [Map(blocks, filling or Literal.of(0, FLOAT32))]
    for phases in itertools.product(range(stride), repeat=2):
        target, source = blocks.pick(6, phases[1]).pick(5, phases[0]), image
        for axis, phase, pad, extent in zip((2, 3), phases, pads, space, strict=True):
            first = sizes.ceil_div(pad - phase, stride)
            end = sizes.minimum(sizes.ceil_div(image.shape[axis] + pad - phase, stride), extent)
            count = sizes.maximum(end - first, 0)
            target = target.narrow(axis, first, count)
            source = source.narrow(axis, first * stride + phase - pad, count, stride)
        copies.append(Map(target, source))
    merged = blocks.try_reshape((*blocks.shape[:5], stride * stride * channels))
    assert merged is not None
    return merged, [copy for copy in copies if copy.output.size != 0]


def _transformed(conv: Conv, unstrided: Conv, points: int, selection: Selection) -> View:
    """The weights as the kernel reads them. Only the plain filters are in the weight file."""
    groups, outputs, _, taps, _, inputs = map(sizes.high, conv.weights.shape)
    lanes = selection.target.lanes
    packed = constant_panels(filter_matrices(conv.weights, selection)[0].array, selection)
    filters = packed.try_reshape((groups * outputs // lanes, 1, taps, taps, 1, inputs * lanes))
    assert filters is not None
    side, stride = unstrided.window.kernel[2], unstrided.window.strides[2]
    if (block := conv.window.strides[2] // stride) > 1:
        filters, blocking = blocked(filters, block, (0, 0), (side, side))
        inputs *= block * block
        for copy in blocking:
            selection.at_load(map_call(copy, selection.target))
    result = View.empty(FLOAT32, [groups * (stride * (points - 1) + 1) ** 2 * inputs * outputs])
    arguments: Struct = {
        "filters": filters,
        "taps": side,
        "stride": stride,
        "points": points,
        "groups": groups,
        "inputs": inputs,
        "outputs": outputs,
        "block_columns": min(outputs, BLOCK_COLUMNS),
    }
    routine = Routine("winograd_filters", HEADER)
    selection.at_load(
        KernelCall(routine, {"output": result}, arguments, "winograd filters", parallel=True)
    )
    return result
