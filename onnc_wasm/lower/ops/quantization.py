"""ONNX's quantisation operators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import (
    CODES,
    FLOAT32,
    FLOATS,
    HALVES,
    INT16,
    INT32,
    UINT8,
    UINT16,
    UINT32,
    DType,
)
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, broadcast_shape, constant, stretch, where
from onnc_wasm.lower.nodes import halves
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.convolution import kernel_of, per_channel
from onnc_wasm.lower.quantized import ledger, products
from onnc_wasm.lower.quantized.grid import BYTES, Grid, nearest, scale_factors, zero_points
from onnc_wasm.lower.quantized.stored import Stored
from onnc_wasm.lower.quantized.sums import Sums
from onnc_wasm.lower.spatial import windows
from onnc_wasm.reader.tensors import dtype_of

_QUANTIZED = {*BYTES, INT16, UINT16, *CODES}


@operator("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else UINT8 if zero is None else zero.dtype
    if dtype not in _QUANTIZED:
        raise Error(f"values cannot be quantised to {dtype.name}")
    division = dtype_of(precision) if precision else scale.dtype
    if precision and division not in {FLOAT32, *HALVES}:
        raise Error(f"attribute 'precision' cannot be {division.name}")
    grid = Grid.over(x, dtype, scale, zero, axis, block_size)
    grid = replace(grid, precision=division if division in HALVES else FLOAT32)
    return ledger.quantize(halves.widen(x).cast(FLOAT32), replace(grid, saturates=bool(saturate)))


@operator("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if x.dtype not in {*_QUANTIZED, INT32}:
        raise Error(f"{x.dtype.name} is not a quantised type")
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    if dtype not in FLOATS:
        raise Error(f"values cannot be dequantised to {dtype.name}")
    real = Stored(x, Grid.over(x, x.dtype, scale, zero, axis, block_size)).real()
    return halves.narrow(real, dtype) if dtype in HALVES else real.cast(dtype)


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As in onnxruntime, a tensor of zeros gets the scale 1, where the definition divides by 0."""
    if x.dtype != FLOAT32:
        raise Error(f"its input is {x.dtype.name}, not float32")

    def greatest_bits(dtype: DType, least: int) -> Tensor:
        found = reshape(reduce("max", x.bitcast(dtype), range(x.rank)), ())
        return apply("max", found, constant(np.array(least), dtype)).bitcast(FLOAT32)

    # Positive floats order like their bits as signed integers, and the sizes of negative ones like
    # their bits as unsigned. Integers reduce in vectors, with no care for NaN.
    high, low = greatest_bits(INT32, 0), greatest_bits(UINT32, 1 << 31)
    scale = where(high.equal(low), 1, (high - low) / 255)
    zero = nearest(-low / scale, constant(0, INT32), UINT8)
    return ledger.quantize(x, Grid.single(UINT8, scale, zero)), scale, zero


def convolution(
    x: Stored,
    weights: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    wraps: bool = False,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Sums:
    kernel, space = kernel_of(x.values, weights, kernel_shape), x.values.shape[2:]
    sliding = windows.slide(
        space, kernel, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    )
    filters = Stored(weights, Grid.over(weights, weights.dtype, scale, zero, axis=0))
    return products.convolve(x, filters, sliding, group, wraps)


@operator("ConvInteger", since=10)
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **window: Any
) -> Tensor:
    one = constant(1, FLOAT32)
    return convolution(single(x, one, x_zero), w, one, w_zero, wraps=True, **window).sums


@operator("QLinearConv", since=10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    sums = convolution(single(x, x_scale, x_zero), w, w_scale, w_zero, **window)
    if bias is not None:
        sums = replace(sums, bias=per_channel(bias, sums.sums))
    return requantized(sums.real(), y_scale, y_zero)


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    one = constant(1, FLOAT32)
    return products.matmul(by_rows(a, one, a_zero), by_columns(b, one, b_zero), wraps=True).sums


@operator("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sums = products.matmul(by_rows(a, a_scale, a_zero), by_columns(b, b_scale, b_zero))
    return requantized(sums.real(), y_scale, y_zero)


def single(values: Tensor, scale: Tensor, zero: Tensor | None) -> Stored:
    return Stored(values, Grid.single(values.dtype, scale, zero))


def requantized(
    real: Tensor, scale: Tensor, zero: Tensor | None, otherwise: DType = UINT8
) -> Tensor:
    dtype = otherwise if zero is None else zero.dtype
    if dtype not in BYTES:
        raise Error(f"its output is {dtype.name}, not int8 or uint8")
    return ledger.quantize(real, Grid.single(dtype, scale, zero))


def by_rows(a: Tensor, scale: Tensor, zero: Tensor | None) -> Stored:
    return _matrix_operand(a, scale, zero, summed=-1)


def by_columns(b: Tensor, scale: Tensor, zero: Tensor | None) -> Stored:
    return _matrix_operand(b, scale, zero, summed=-2)


def _matrix_operand(values: Tensor, scale: Tensor, zero: Tensor | None, summed: int) -> Stored:
    """A vector of scales or zero points runs along the axis of the matrix that is not summed."""
    if values.rank < 2 or (scale.size == 1 and (zero is None or zero.size == 1)):
        return single(values, scale, zero)
    shape = list(values.shape)
    shape[summed] = 1
    parts = [scale_factors(scale), zero_points(values.dtype, zero)]
    parts = [part.unsqueeze([2 + summed]) if part.rank == 1 else part for part in parts]
    parts = [stretch(part, tuple(shape)).unexpand() for part in parts]
    common = broadcast_shape(part.shape for part in parts)
    return Stored(values, Grid(values.dtype, parts[0].expand(common), parts[1].expand(common)))
