"""The call for a convolution along one axis by Winograd's method: see float/winograd1d.c."""

from onnc_wasm.artifact.variants import CACHE_LINE
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.primitives import Conv
from onnc_wasm.ir.view import View
from onnc_wasm.kernels.arguments import Struct, layer_call, layer_label
from onnc_wasm.kernels.matmul import constant_panels, filter_matrices
from onnc_wasm.kernels.policy import LINE_TILE
from onnc_wasm.kernels.selection import Selection

HEADER = "float/winograd1d.h"
# Enough tiles to pay for each pass over the weights, and columns for each pass over the tiles.
BLOCK_TILES = 60
BLOCK_COLUMNS = 128


def call(conv: Conv, points: int, segments: int, selection: Selection) -> KernelCall:
    groups, outputs, _, _, taps, inputs = map(sizes.high, conv.weights.shape)
    lanes = selection.target.lanes
    panels, stride = -(-outputs // lanes), conv.window.strides[2]
    cut: Struct = {"taps": taps, "stride": stride, "points": points, "segments": segments}
    row = stride * inputs

    def transformed() -> View:
        filters = constant_panels(filter_matrices(conv.weights, selection)[0].array, selection)
        result = View.empty(FLOAT32, [points * groups * panels * segments * row * lanes])
        arguments: Struct = {"filters": filters, "cut": cut, "panels": groups * panels}
        arguments["inputs"] = inputs
        routine, label = Routine("winograd1d_filters", HEADER), "winograd filters"
        selection.at_load(KernelCall(routine, {"output": result}, arguments, label, parallel=True))
        return result

    weights = selection.once(("winograd1d", points, stride, conv.weights), transformed)
    tiles = min(-(-sizes.high(conv.output.shape[3]) // LINE_TILE), BLOCK_TILES)
    columns = min(panels * lanes, BLOCK_COLUMNS)
    tuning: Struct = {
        "read": f"onnc_line_read_{points}",
        "write": f"onnc_line_write_{points}",
        "cut": cut,
        "block_tiles": tiles,
        "block_columns": columns,
    }
    plane_bytes = 4 * ((tiles + segments - 1) * row + tiles * columns) + 2 * CACHE_LINE
    label = f"winograd F({LINE_TILE},{points - LINE_TILE + 1}) {layer_label(conv)}"
    routine, scratch_bytes = Routine("winograd1d", HEADER), points * plane_bytes + 4 * inputs
    return layer_call(conv, routine, label, weights, tuning, scratch_bytes)
