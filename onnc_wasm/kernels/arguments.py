"""The structs that several of the runtime's kernels take, and the labels of their calls."""

from typing import TypeAlias

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Activation, Argument, KernelCall, Routine
from onnc_wasm.ir.dtypes import INT8, Array
from onnc_wasm.ir.integer import IntegerConv
from onnc_wasm.ir.primitives import Conv, Epilogue, Window, pixel_stride, views_in
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.kernels import policy

Struct: TypeAlias = dict[str, Argument]


def matrices(view: View | None) -> Argument:
    """An `onnc_matrices`, of up to four axes, or of an image with a row for each pixel."""
    if view is None:
        return None
    strides: tuple[Size | None, ...] = view.strides
    if view.rank > 4:
        strides = (*view.strides[4:-1], pixel_stride(view), view.strides[-1])
    *batch, row, column = (0, 0, *strides)[-4:]
    return {"data": view, "batch_strides": tuple(batch), "row_stride": row, "column_stride": column}


def panels(matrix: Array, lanes: int) -> Array:
    """`[..., K, N]` as the `[..., panel, K, lane]` of float/gemm.h."""
    *batch, k, n = matrix.shape
    result = np.zeros((*batch, -(-n // lanes), k, lanes), matrix.dtype)
    for lane in range(lanes):
        columns = matrix[..., lane::lanes].swapaxes(-1, -2)
        result[..., : columns.shape[-2], :, lane] = columns
    return result


def epilogue(stages: Epilogue, output: View) -> Struct:
    """An `onnc_epilogue`."""
    rounding: Struct = {}
    if output.dtype.itemsize == 1:
        limits, zero_point = np.iinfo(output.dtype), stages.zero_point
        bounds = limits.min - zero_point, limits.max - zero_point
        if stages.output_scale is None:  # Rounding keeps order, so saturation can do the clamp.
            bounds = np.clip(np.rint([stages.low, stages.high]), *bounds).astype(int).tolist()
        rounding = {"zero_point": zero_point, "min": bounds[0], "max": bounds[1]}
    return {
        "offset": matrices(stages.offset),
        "scale": matrices(stages.scale),
        "bias": matrices(stages.bias),
        "residual": matrices(stages.residual),
        "low": stages.low,
        "high": stages.high,
        "activation": None if stages.activation is None else Activation(stages.activation),
        "type": f"ONNC_{output.dtype.name.upper()}",
        "output_scale": stages.output_scale,
        **rounding,
    }


def lies_like(view: View, output: View) -> bool:
    return (
        (view.strides, view.offset, view.dtype.itemsize)
        == (output.strides, output.offset, output.dtype.itemsize)
        and view.covers_buffer
        and output.covers_buffer
    )


def overwritable_residual(stages: Epilogue, output: View, source: View) -> tuple[Buffer, ...]:
    """Kernels read each element of a residual before they write that of the output."""
    residual = stages.residual
    if residual is None or not lies_like(residual, output):
        return ()
    others = views_in((source, stages.offset, stages.scale, stages.bias))
    return () if any(view.buffer is residual.buffer for view in others) else (residual.buffer,)


def windows_of(source: View, zero_point: View | None, window: Window, output: View) -> Struct:
    """The `onnc_source` and `onnc_geometry` of a convolution or a pooling."""
    values: Struct = {"data": source, "group_stride": source.strides[4]}
    if source.dtype.itemsize == 1:
        values |= {"zero_point": zero_point, "is_signed": source.dtype == INT8}
    geometry: Struct = {
        "batch": source.shape[0],
        "input": source.shape[1:4],
        "output": output.shape[1:4],
        "kernel": window.kernel,
        "stride": window.strides,
        "dilation": window.dilations,
        "pad": window.pads,
        "image_stride": source.strides[0],
        "input_stride": source.strides[1:4],
    }
    return {"source": values, "geometry": geometry}


def layer_call(
    conv: Conv | IntegerConv,
    routine: Routine,
    label: str,
    weights: View,
    tuning: Struct,
    scratch_bytes: Size,
) -> KernelCall:
    """Calls a kernel that takes an `onnc_layer`."""
    output, stages = conv.output, conv.epilogue
    groups, outputs = output.shape[4:]
    if isinstance(conv, Conv):
        inputs, zero_point = conv.weights.shape[5], None
    else:
        inputs, zero_point = conv.source.shape[5], conv.source_zero
        if conv.is_depthwise:  # That kernel takes a column for each group.
            output = output.move_axis(4, 5)
            stages = stages.replace_views(lambda view: view.move_axis(4, 5))
    layer: Struct = {
        **windows_of(conv.source, zero_point, conv.window, output),
        "weights": weights,
        "groups": groups,
        "inputs": inputs,
        "outputs": outputs,
        "epilogue": epilogue(stages, output),
    }
    return KernelCall(
        routine,
        {"output": matrices(output)},
        {"layer": layer, **tuning},
        label,
        layer_flops(conv),
        policy.is_parallel(layer_flops(conv)),
        scratch_bytes,
        overwritable_residual(stages, output, conv.source),
    )


def layer_flops(conv: Conv | IntegerConv) -> Size:
    return 2 * sizes.product(conv.output.shape[:4]) * conv.weights.size


def layer_label(conv: Conv) -> str:
    def sides(extents: sizes.Shape) -> str:
        return _by(*(extents[1:] if extents[0] == 1 else extents))

    groups, outputs, *_, inputs = conv.weights.shape
    stride = max(conv.window.strides)
    return (
        sides(conv.window.kernel)
        + (f"/{stride}" if stride > 1 else "")
        + f" {groups * inputs}>{groups * outputs} at {sides(conv.output.shape[1:4])}"
    )


def gemm_label(batch: Size, m: Size, k: Size, n: Size) -> str:
    return ("" if batch == 1 else f"{_by(batch)} x ") + _by(m, k, n)


def _by(*extents: Size) -> str:
    return "x".join(str(n) if isinstance(n, int) else f"({n})" for n in extents)
