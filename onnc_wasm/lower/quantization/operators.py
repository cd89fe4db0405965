"""ONNX's quantisation operators."""

from dataclasses import replace
from typing import Any

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import dtypes
from onnc_wasm.ir.dtypes import FLOAT32, HALVES, INT32, UINT8, UINT32, DType
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, broadcast_shape, constant, stretch, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.quantization import products
from onnc_wasm.lower.quantization.parameters import (
    BYTES,
    QuantizationParameters,
    nearest,
    scale_factors,
    zero_points,
)
from onnc_wasm.lower.quantization.values import NodeValue, QuantizedTensor, outline, quantize
from onnc_wasm.lower.spatial.windows import per_channel
from onnc_wasm.reader.tensors import dtype_of

_QUANTIZED = {*BYTES, dtypes.INT16, dtypes.UINT16, *dtypes.SMALL_TYPES}


@operator("QuantizeLinear", since=10)
def quantize_linear(
    x: NodeValue,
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
    target = QuantizationParameters.over(outline(x), dtype, scale, zero, axis, block_size)
    division = division if division in HALVES else FLOAT32
    return quantize(x, replace(target, precision=division, saturates=bool(saturate)))


@operator("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor | QuantizedTensor:
    if x.dtype not in {*_QUANTIZED, INT32}:
        raise Error(f"{x.dtype.name} is not a quantised type")
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    if dtype not in dtypes.FLOATS:
        raise Error(f"values cannot be dequantised to {dtype.name}")
    parameters = QuantizationParameters.over(x, x.dtype, scale, zero, axis, block_size)
    result = QuantizedTensor(x, parameters, dtype)
    return result.dequantize().cast(dtype) if dtype == dtypes.FLOAT64 else result


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As in onnxruntime, a tensor of zeros gets the scale 1, where the definition divides by 0."""
    if x.dtype != FLOAT32:
        raise Error(f"its input is {x.dtype.name}, not float32")

    def greatest_bits(dtype: DType, initial: int) -> Tensor:
        found = reshape(reduce("max", x.bitcast(dtype), range(x.rank)), ())
        return apply("max", found, constant(np.array(initial), dtype)).bitcast(FLOAT32)

    # Positive floats order like their bits as signed integers, and the sizes of negative ones like
    # their bits as unsigned. Integers reduce in vectors, with no care for NaN.
    high, low = greatest_bits(INT32, 0), greatest_bits(UINT32, 1 << 31)
    scale = where(high.equal(low), 1, (high - low) / 255)
    zero = nearest(-low / scale, constant(0, INT32), UINT8)
    return quantize(x, output(scale, zero)), scale, zero


@operator("ConvInteger", since=10)
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **window: Any
) -> Tensor:
    one = constant(1, FLOAT32)
    image, filters = operand(x, one, x_zero), _filters(w, one, w_zero)
    return products.convolve(image, filters, wraps=True, **window).integers()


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
    y = products.convolve(operand(x, x_scale, x_zero), _filters(w, w_scale, w_zero), **window)
    y = y if bias is None else replace(y, bias=per_channel(bias, outline(y)))
    return quantize(y, output(y_scale, y_zero))


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    one = constant(1, FLOAT32)
    left, right = matrix(a, one, a_zero, summed=-1), matrix(b, one, b_zero, summed=-2)
    return products.matmul(left, right, wraps=True).integers()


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
    left, right = matrix(a, a_scale, a_zero, summed=-1), matrix(b, b_scale, b_zero, summed=-2)
    return quantize(products.matmul(left, right), output(y_scale, y_zero))


def operand(values: Tensor | None, scale: Tensor | None, zero: Tensor | None) -> QuantizedTensor:
    """Bytes with one scale and one zero point."""
    if values is None or scale is None:
        raise Error("an operand or its scale is missing")
    dtype = _byte_type("an operand", values.dtype)
    return QuantizedTensor(values, QuantizationParameters.per_tensor(dtype, scale, zero))


def output(scale: Tensor, zero: Tensor | None, default: DType = UINT8) -> QuantizationParameters:
    dtype = _byte_type("its output", default if zero is None else zero.dtype)
    return QuantizationParameters.per_tensor(dtype, scale, zero)


def matrix(values: Tensor, scale: Tensor, zero: Tensor | None, summed: int) -> QuantizedTensor:
    """A vector of scales or zero points runs along the axis of the matrix that is not summed."""
    if values.rank < 2 or (scale.size == 1 and (zero is None or zero.size == 1)):
        return operand(values, scale, zero)
    dtype, shape = _byte_type("an operand", values.dtype), list(values.shape)
    shape[summed] = 1
    parts = [scale_factors(scale), zero_points(dtype, zero)]
    parts = [part.unsqueeze([2 + summed]) if part.rank == 1 else part for part in parts]
    parts = [stretch(part, tuple(shape)).unexpand() for part in parts]
    common = broadcast_shape(part.shape for part in parts)
    scale, zero = (part.expand(common) for part in parts)
    return QuantizedTensor(values, QuantizationParameters(dtype, scale, zero))


def _filters(w: Tensor, scale: Tensor, zero: Tensor | None) -> QuantizedTensor:
    return QuantizedTensor(w, QuantizationParameters.over(w, w.dtype, scale, zero, axis=0))


def _byte_type(name: str, dtype: DType) -> DType:
    if dtype not in BYTES:
        raise Error(f"{name} is {dtype.name}, not int8 or uint8")
    return dtype
