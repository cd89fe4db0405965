"""The calls for the primitives of quantised models."""

import math
from dataclasses import replace

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Argument, KernelCall, Routine
from onnc_wasm.ir.dtypes import INT8, INT16, Array
from onnc_wasm.ir.integer import IntegerConv, IntegerPool, Requantization
from onnc_wasm.ir.primitives import pixel_stride
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import labels, policy
from onnc_wasm.kernels.arguments import geometry
from onnc_wasm.kernels.context import Context

# These mirror the files of int8/.
PANEL = 16
SINK_BYTES = 240
WINOGRAD_POINTS = 36
WINOGRAD_SUM_LIMIT = 1 << 25

# Staged rows are read once for each panel, slowly enough for the second-level cache.
STAGED_BYTES = 1 << 17
WINOGRAD_TILES = 16
# Winograd's weights are 8 times as large. On a smaller image, reading them takes the time saved.
WINOGRAD_MIN_PIXELS = 100
WINOGRAD_MIN_INPUTS = 16


def routine(name: str, *needs: str) -> Routine:
    files = (f"int8/{name}.c", *(f"{file}.c" for file in needs))
    return Routine(f"int8_{name}", "int8/kernels.h", files)


def conv_calls(conv: IntegerConv, context: Context) -> list[KernelCall]:
    if conv.is_depthwise:
        return _depthwise(conv, context)
    if context.winograd and _suits_winograd(conv):
        return [_winograd(conv, context)]
    return _direct(conv, context)


def pool_call(pool: IntegerPool) -> KernelCall:
    arguments: dict[str, Argument] = {
        "source": _source(pool.source, pool.source_zero),
        "geometry": geometry(pool.source, pool.output, pool.window),
        "channels": pool.output.shape[4],
        "kind": f"ONNC_INT8_POOL_{pool.kind.upper()}",
    }
    operations = pool.output.size * math.prod(pool.window.kernel)
    call = KernelCall(routine("pool"), {}, arguments, f"int8 {pool.kind} pool", operations)
    return _storing(call, pool.output, pool.requantization)


def _direct(conv: IntegerConv, context: Context) -> list[KernelCall]:
    weights, packing = _panels(conv.weights, conv.weight_zeros, context)
    row_bytes = 2 * _even(sizes.high(conv.weights.shape[1]))
    pixels = sizes.high(sizes.product(conv.output.shape[:4]))
    rows = _even(max(min(max(STAGED_BYTES // row_bytes, 50), 96, pixels), 1))
    is_product = conv.window.kernel == (1, 1, 1)
    name, kernel = "matmul" if is_product else "conv", routine("conv", "int8/gemm")
    call = _call(conv, kernel, name, weights, {"staged_rows": rows})
    return [*packing, replace(call, scratch_bytes=rows * row_bytes)]


def _depthwise(conv: IntegerConv, context: Context) -> list[KernelCall]:
    matrix, zeros = (view.permute((2, 1, 0)) for view in (conv.weights, conv.weight_zeros))
    weights, packing = _wide_panels(matrix, zeros, context)
    _, taps, channels = map(sizes.high, matrix.shape)
    scratch_bytes = -(-channels // PANEL) * (SINK_BYTES + PANEL) + 16 * (taps + 1)
    call = _call(conv, routine("depthwise"), "depthwise", weights, {})
    return [*packing, replace(call, scratch_bytes=scratch_bytes)]


def _suits_winograd(conv: IntegerConv) -> bool:
    window, inputs = conv.window, conv.source.shape[5]
    _, depth, height, width, groups, _ = map(sizes.high, conv.output.shape)
    if (
        (window.kernel, window.strides, window.dilations) != ((1, 3, 3), (1, 1, 1), (1, 1, 1))
        or (depth, conv.source.shape[1], groups) != (1, 1, 1)
        or inputs % 8 != 0
        or sizes.high(inputs) < WINOGRAD_MIN_INPUTS
        or min(height, width) < 4
        or height * width < WINOGRAD_MIN_PIXELS
        or (weights := _narrow(conv.weights, conv.weight_zeros)) is None
    ):
        return False
    return bool(255 * np.abs(weights.astype(INT16)).sum(axis=1).max() < WINOGRAD_SUM_LIMIT)


def _winograd(conv: IntegerConv, context: Context) -> KernelCall:
    inputs = sizes.high(conv.source.shape[5])

    def transformed() -> View:
        filters, _ = _panels(conv.weights, conv.weight_zeros, context)
        panels = filters.shape[1]
        result = View.empty(INT16, [panels * WINOGRAD_POINTS * inputs * PANEL])
        arguments: dict[str, Argument] = {"filters": filters, "inputs": inputs, "panels": panels}
        kernel = routine("winograd_filters")
        context.at_load(KernelCall(kernel, {"output": result}, arguments, "int8 winograd filters"))
        return result

    weights = context.once(("int8 winograd", conv.weights, conv.weight_zeros), transformed)
    kernel, tiles = routine("winograd", "int8/gemm"), WINOGRAD_TILES
    call = _call(conv, kernel, "winograd F(4,3)", weights, {"block_tiles": tiles})
    point_bytes = tiles * (4 * PANEL + 2 * inputs) + 4 * PANEL
    return replace(call, scratch_bytes=WINOGRAD_POINTS * point_bytes + inputs + PANEL)


def _panels(matrices: View, zeros: View, context: Context) -> tuple[View, list[KernelCall]]:
    """The panels of int8/gemm.h, and the calls that each run needs to fill them."""
    if (weights := _narrow(matrices, zeros)) is None:
        return _wide_panels(matrices, zeros, context)

    def interleaved() -> View:
        count, depth, columns = weights.shape
        padded = np.pad(weights, ((0, 0), (0, depth % 2), (0, -columns % PANEL)))
        pairs = padded.reshape(count, _even(depth) // 2, 2, -1, PANEL)
        return View.of(pairs.transpose(0, 3, 1, 4, 2))

    return context.once(("int8 panels", matrices, zeros), interleaved), []


def _narrow(matrices: View, zeros: View) -> Array | None:
    """Constant weights less their zero points, if they still fit 8 bits."""
    if not (matrices.is_constant and zeros.is_constant):
        return None
    weights = matrices.array - zeros.unexpand().array.astype(INT16)
    return weights.astype(INT8) if weights.min() >= -128 and weights.max() <= 127 else None


def _wide_panels(matrices: View, zeros: View, context: Context) -> tuple[View, list[KernelCall]]:
    count, depth, columns = matrices.shape
    shape = (count, sizes.ceil_div(columns, PANEL), sizes.ceil_div(depth, 2), PANEL, 2)
    result = View.empty(INT16, shape)
    arguments: dict[str, Argument] = {
        "source": matrices,
        "zeros": zeros,
        "is_signed": matrices.dtype == INT8,
        "matrices": count,
        "depth": depth,
        "columns": columns,
        "step": matrices.strides,
        "zero_step": zeros.strides,
    }
    parallel = sizes.high(matrices.size) >= policy.MIN_PARALLEL_ELEMENTS
    call = KernelCall(routine("pack"), {"output": result}, arguments, "int8 pack", 0, parallel)
    if not (matrices.is_constant and zeros.is_constant):
        return result, [call]

    def at_load() -> View:
        context.at_load(replace(call, parallel=False))
        return result

    return context.once(("int16 panels", matrices, zeros), at_load), []


def _call(
    conv: IntegerConv, kernel: Routine, name: str, weights: View, tuning: dict[str, Argument]
) -> KernelCall:
    groups, depth, outputs = conv.weights.shape
    inputs, pixels = conv.source.shape[5], sizes.product(conv.output.shape[:4])
    layer: dict[str, Argument] = {
        "source": _source(conv.source, conv.source_zero) | {"group": conv.source.strides[4]},
        "weights": weights,
        "wide": weights.dtype == INT16,
        "geometry": geometry(conv.source, conv.output, conv.window),
        "groups": groups,
        "inputs": inputs,
        "outputs": outputs,
    }
    label = f"int8 {name} {labels.products(groups, pixels, depth, outputs)}"
    call = KernelCall(kernel, {}, {"layer": layer, **tuning}, label, 2 * pixels * conv.weights.size)
    return _storing(call, conv.output, conv.requantization)


def _source(values: View, zero: View | None) -> dict[str, Argument]:
    """An `onnc_int8_source`."""
    return {"data": values, "zero": zero, "is_signed": values.dtype == INT8}


def _storing(call: KernelCall, output: View, requantization: Requantization | None) -> KernelCall:
    """The call with its `onnc_int8_pixels` and `onnc_int8_finish`."""
    pixels = {"data": output, "pixel": pixel_stride(output), "group": output.strides[4]}
    arguments = dict(call.arguments)
    if requantization:
        arguments["finish"] = {
            "bias": _with_spare(requantization.bias),
            "multipliers": _with_spare(requantization.multipliers),
            "zero": requantization.zero,
            "low": requantization.low,
            "high": requantization.high,
            "is_signed": output.dtype == INT8,
        }
    parallel = policy.is_parallel(call.flops)
    return replace(call, outputs={"output": dict(pixels)}, arguments=arguments, parallel=parallel)


def _with_spare(channels: View) -> View:
    return View.of(np.pad(channels.array, (0, PANEL - 1)))


def _even(count: int) -> int:
    return count + count % 2
