"""Packs the right side of a product into strips of four columns, as float/gemm.h reads them."""

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Argument, KernelCall
from onnc_wasm.ir.dtypes import FLOAT32, Array
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import float_routine
from onnc_wasm.kernels.context import Context

STRIP = 4


def packed(right: View, context: Context) -> tuple[View, list[KernelCall]]:
    """`[P, Q, K, N]` as `[P, Q, strip, K, 4]`, and the calls that each run needs to fill it."""
    repeats = [axis for axis in (0, 1) if right.strides[axis] == 0]
    right = right.squeeze(repeats).unsqueeze(repeats)
    if right.is_constant:
        return context.once(("strips", right), lambda: constant_strips(right.array)), []
    outer, inner, depth, columns = right.shape
    result = View.empty(FLOAT32, (outer, inner, sizes.ceil_div(columns, STRIP), depth, STRIP))
    arguments: dict[str, Argument] = {
        "source": matrices(right),
        "batch": (outer, inner),
        "depth": depth,
        "columns": columns,
    }
    parallel = sizes.high(right.size) >= policy.MIN_PARALLEL_ELEMENTS
    return result, [
        KernelCall(float_routine("pack"), {"output": result}, arguments, "pack", 0, parallel)
    ]


def constant_strips(weights: Array) -> View:
    result = View.of(strips(weights))
    result.buffer.channels = (weights.shape[-2], STRIP)
    return result


def strips(matrix: Array) -> Array:
    *batch, depth, columns = matrix.shape
    whole, rest = divmod(columns, STRIP)
    result = np.zeros((*batch, whole + bool(rest), depth, STRIP), matrix.dtype)
    for lane in range(STRIP):
        lanes = matrix[..., lane::STRIP].swapaxes(-1, -2)
        result[..., : lanes.shape[-2], :, lane] = lanes
    return result


def matrices(view: View | None) -> Argument:
    """An `onnc_matrices`."""
    if view is None:
        return None
    return {
        "data": view,
        "batch": view.strides[:2],
        "row": view.strides[2],
        "column": view.strides[3],
    }
