"""The quantised operators that onnxruntime's tools write, in the domain `com.microsoft`.

Most are a standard operator between a dequantisation and a quantisation, and are lowered as that.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOATS, INT32, INT64, SMALL_FLOATS, UINT8, Array, DType
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange, indexing
from onnc_wasm.lower.algebra.products import check_gemm, matmul
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, stretch
from onnc_wasm.lower.nodes import registry, schema
from onnc_wasm.lower.quantization import operators, products, rules, values
from onnc_wasm.lower.quantization.operators import matrix, operand, output
from onnc_wasm.lower.quantization.parameters import QuantizationParameters
from onnc_wasm.lower.quantization.values import NodeValue, QuantizedTensor, as_tensor, quantize
from onnc_wasm.lower.spatial import windows
from onnc_wasm.lower.static.known import known_array
from onnc_wasm.reader.model import OnnxNode

_OPSET = 17
_UINT4: DType = np.dtype(ml_dtypes.uint4)
# What bitsandbytes' codes stand for: FP4's sign, exponent and mantissa, and NF4's normal quantiles.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]

contributed = functools.partial(registry.operator, domain="com.microsoft")
contributed("QuantizeLinear")(operators.quantize_linear)
contributed("DequantizeLinear")(operators.dequantize_linear)


def _standard(
    node: OnnxNode, name: str, *inputs: Tensor | QuantizedTensor, **attributes: Any
) -> NodeValue:
    """Lowers an operator of ONNX's own, as a part of `node`."""
    opset = attributes.pop("opset", _OPSET)
    if not isinstance(opset, int) or not 0 < opset <= onnx.defs.onnx_opset_version():
        raise Error(f"attribute 'opset' cannot be {opset!r}")
    node = replace(node, domain="", operator=name, opset=opset, attributes=attributes)
    lowering = registry.find(node)
    assert lowering is not None
    schema.check(node, [values.outline(x) for x in inputs])
    builder = trace.builder_of(*(x if isinstance(x, Tensor) else x.values for x in inputs))
    return rules.lower_node(builder, node, inputs, functools.partial(lowering, builder, node))[0]


def lower_as(node: OnnxNode, *inputs: Tensor | None) -> list[Tensor]:
    """Checks and lowers a node that is a part of another."""
    lowering = registry.find(node)
    assert lowering is not None
    schema.check(node, inputs)
    return lowering(trace.builder_of(*(x for x in inputs if x is not None)), node, inputs)


def _qlinear(name: str, count: int) -> None:
    """Its `count` operands each come with a scale and a zero point, and then the output's do."""

    @contributed(f"QLinear{name}")
    def lower(*inputs: Tensor | None, node: OnnxNode, **attributes: Any) -> Tensor:
        conditions = [x for x in inputs[:1] if x is not None and name == "Where"]
        scale, zero, *extra = (*inputs[len(conditions) + 3 * count :], None, None)
        if scale is None or len(extra) > 2:
            raise Error("its output's scale is missing, or is not in its place")
        parts = _operands(inputs[len(conditions) :][: 3 * count])
        attributes = {"axis": -1} | attributes if name == "Softmax" else attributes
        channels_last = name.endswith("Pool") and attributes.pop("channels_last", 0)
        if channels_last and len(parts[0].shape) > 2:
            parts = [replace(x, values=x.values.move_axis(-1, 1)) for x in parts]
        real = _standard(node, name, *conditions, *parts, **attributes)
        y = quantize(real, output(scale, zero, parts[0].values.dtype))
        return y.move_axis(1, -1) if channels_last and y.rank > 2 else y


for _name in ("GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax"):
    _qlinear(_name, 1)
for _name in ("Add", "Mul", "Where"):
    _qlinear(_name, 2)


@contributed("QLinearAveragePool")
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """onnxruntime defines it, and departs from AveragePool in two ways.

    What ceil_mode adds beyond the padding counts as padding. And where SAME has pixels to spare,
    it pads by a negative amount.
    """
    x = x.move_axis(-1, 1) if channels_last and x.rank > 2 else x
    window: dict[str, Any] = {"strides": strides, "pads": pads, "auto_pad": auto_pad}
    sliding = windows.slide(windows.space_of(x), kernel_shape, ceil_mode=ceil_mode, **window)
    for axis, places in enumerate(sliding.places if auto_pad.startswith("SAME") else ()):
        extent = x.shape[2 + axis]
        spare = extent - (places - 1) * sliding.window.strides[axis] - kernel_shape[axis]
        cropped = sizes.maximum(spare - (auto_pad == "SAME_LOWER"), 0) // 2
        x = x.narrow(2 + axis, cropped, extent - cropped)
    mean = products.average(operand(x, x_scale, x_zero), sliding, bool(count_include_pad))
    y = quantize(mean, output(y_scale, y_zero, x.dtype))
    return y.move_axis(1, -1) if channels_last else y


@contributed("QLinearConcat")
def qlinear_concat(
    y_scale: Tensor, y_zero: Tensor, *triples: Tensor | None, axis: int, node: OnnxNode
) -> Tensor:
    joined = _standard(node, "Concat", *_operands(triples), axis=axis)
    return quantize(joined, output(y_scale, y_zero))


@contributed("QGemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_gemm(a.shape, b.shape, _OPSET)
    left = operand(a.move_axis(0, 1) if transA else a, a_scale * alpha, a_zero)
    right = matrix(b.move_axis(0, 1) if transB else b, b_scale, b_zero, summed=-2)
    y = products.matmul(left, right)
    y = y if bias is None else replace(y, bias=stretch(bias, y.shape))
    return y.dequantize() if y_scale is None else quantize(y, output(y_scale, y_zero))


@contributed("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """onnxruntime multiplies the result by `a_scale`, so a vector runs along its columns."""
    left = matrix(a, constant(1, FLOAT32), a_zero, summed=-1)
    sums = products.matmul(left, matrix(b, b_scale, b_zero, summed=-2))
    factor = arrange.reshape(a_scale, ()) if a_scale.size == 1 else stretch(a_scale, sums.shape)
    y = replace(sums, scale=factor * sums.scale).dequantize()
    return y if bias is None else y + stretch(bias, y.shape)


@contributed("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, scale, zero = operators.dynamic_quantize_linear(a)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero, b_zero, bias)


@contributed("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
    node: OnnxNode,
) -> Tensor:
    """`accuracy_level` says how coarsely `a` may be rounded: 1 not at all, 4 to 8 bits."""
    if not 0 <= accuracy_level <= 4:
        raise Error(f"attribute 'accuracy_level' cannot be {accuracy_level}")
    if weight_prepacked or not 2 <= bits <= 8:
        name, value = ("weight_prepacked", weight_prepacked) if weight_prepacked else ("bits", bits)
        raise Error(f"attribute {name!r} cannot be {value}")
    if min(K, N, block_size) < 1 or block_size % 8:
        raise Error(f"attributes 'K', 'N' and 'block_size' cannot be {K}, {N} and {block_size}")
    blocks = -(-K // block_size)
    dtype = _UINT4 if bits <= 4 else UINT8
    stored = _rows("B", packed, UINT8, N, blocks * block_size * bits // 8)
    steps = _fields(stored, bits)[:, :K]
    codes = arrange.reshape(packed, stored.shape).move_axis(0, 1) if bits in (4, 8) else None
    if groups is not None and (order := _by_groups(groups, K, block_size)) is not None:
        trace.require_equal(a.shape[a.axis(-1)], K, f"the rows of {list(a.shape)} are not {K} long")
        a, steps = indexing.take(a, constant(order, INT64), a.rank - 1), steps[:, order]
        codes = None
    if zeros is None:
        zero = constant(1 << bits - 1, INT32).expand((N, blocks))
    elif zeros.dtype in FLOATS:
        zero = Tensor.of(_rows("zero_points", zeros, FLOAT32, N, blocks))
    else:
        fields = _fields(_rows("zero_points", zeros, UINT8, N, -(-blocks * bits // 8)), bits)
        zero = constant(fields[:, :blocks], INT32)
    scale = Tensor.of(_rows("scales", scales, FLOAT32, N, blocks))
    parameters = QuantizationParameters(dtype, scale, zero, 1, block_size)
    weights = QuantizedTensor(Tensor.of(steps.view(dtype)), parameters).permute([1, 0])
    if a.dtype == FLOAT32 and (block := products.packed_block(weights)):
        activation_bits = {1: None, 4: 8}.get(accuracy_level, 16)
        y = products.weight_only_matmul(a, weights, block, activation_bits, codes=codes)
    else:
        y = as_tensor(_standard(node, "MatMul", a, weights))
    return y if bias is None else y + stretch(bias, y.shape)


@contributed("MatMulBnb4")
def matmul_bnb4(
    a: Tensor,
    packed: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Blocks run on from one column to the next. Where they split a word, each run widens all."""
    if quant_type not in (0, 1) or not transB:  # The latter is for gradients.
        name, value = ("quant_type", quant_type) if transB else ("transB", transB)
        raise Error(f"attribute {name!r} cannot be {value}")
    if min(K, N, block_size) < 1 or block_size % 2:
        raise Error(f"attributes 'K', 'N' and 'block_size' cannot be {K}, {N} and {block_size}")
    block_size = min(block_size, N * K + N * K % 2)
    blocks, levels = -(-N * K // block_size), _NF4 if quant_type else _FP4
    codes = _rows("B", packed, UINT8, (N * K + 1) // 2)
    codes = np.pad(codes, (0, blocks * block_size // 2 - len(codes)))
    scales = Tensor.of(_rows("absmax", absmax, FLOAT32, blocks, 1))
    if a.dtype == FLOAT32 and (block := math.gcd(K, block_size)) % 8 == 0:
        steps = np.stack([codes >> 4, codes & 15], 1).ravel()[: N * K].reshape(N, K)
        scale = Tensor.of(scales.array.repeat(block_size // block)[: N * K // block].reshape(N, -1))
        zero = constant(8, INT32).expand(scale.shape)
        own = QuantizationParameters(_UINT4, scale, zero, 1, block)
        coded = QuantizedTensor(Tensor.of(steps.view(_UINT4)), own).permute([1, 0])
        return products.weight_only_matmul(a, coded, block, None, constant(levels, FLOAT32))
    pairs = constant([(high, low) for high in levels for low in levels], FLOAT32)
    found = indexing.take(pairs, values.hidden(Tensor.of(codes)), 0)
    flat = arrange.reshape(arrange.reshape(found, (blocks, block_size)) * scales, [found.size])
    weights = arrange.reshape(flat.narrow(0, 0, N * K), (N, K))
    return matmul(a, weights.move_axis(0, 1))


@contributed("GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    node: OnnxNode,
) -> Tensor:
    """As for Gather, an index out of range is a fault. onnxruntime gives zeros for it."""

    def picked(table: Tensor | QuantizedTensor) -> Tensor:
        return as_tensor(_standard(node, "Gather", table, indices, axis=gather_axis))

    def unpacked(packed: Tensor) -> Tensor:
        if packed.dtype != UINT8 or packed.rank == 0:
            raise Error(f"{packed.dtype.name}{list(packed.shape)} holds no packed numbers")
        shifts = constant(np.arange(0, 8, bits), UINT8)
        fields = apply("shift_right", packed.unsqueeze([packed.rank]), shifts) & (1 << bits) - 1
        return arrange.reshape(fields, (*packed.shape[:-1], packed.shape[-1] * 8 // bits))

    axis = data.axis(quantize_axis)
    # Packed rows are picked first, so that the table stays as the file has it.
    parts = (part for part in (scales, zeros) if part is not None)
    by_rows = data.dtype == UINT8 and data.axis(gather_axis) < axis == data.rank - 1
    by_rows &= all(part.shape[:-1] == data.shape[:-1] for part in parts)
    if by_rows:
        data, scales, zeros = picked(data), picked(scales), None if zeros is None else picked(zeros)
        axis += indices.rank - 1
    if data.dtype == UINT8:
        if bits not in (2, 4, 8):
            raise Error(f"attribute 'bits' cannot be {bits}")
        data = unpacked(data)
        if zeros is None:
            zeros = constant(1 << bits - 1, UINT8)
        elif (zeros := unpacked(zeros)).rank == scales.rank:
            zeros = zeros.narrow(-1, 0, sizes.minimum(zeros.shape[-1], scales.shape[-1]))
    if data.dtype in SMALL_FLOATS and scales.rank == data.rank:
        block_size = block_size or sizes.high(data.shape[axis])
        scales = stretch(scales, arrange.with_extent(data.shape, axis, scales.shape[axis]))
    table = operators.dequantize_linear(data, scales, zeros, axis=axis, block_size=block_size)
    return as_tensor(table) if by_rows else picked(table)


def _operands(triples: Sequence[Tensor | None]) -> list[QuantizedTensor]:
    if not triples or len(triples) % 3:
        raise Error("each part must come with a scale and a zero point")
    return [operand(*triples[start : start + 3]) for start in range(0, len(triples), 3)]


def _by_groups(groups: Tensor, depth: int, block_size: int) -> Array | None:
    """The order of the summed axis in which each group is a block, unless it has that already."""
    indices = known_array(groups).ravel()[:depth]
    if not np.array_equal(np.sort(indices), np.arange(depth) // block_size):
        raise Error(f"input 'g_idx' must put the {depth} rows into groups of {block_size}")
    return None if (np.diff(indices) >= 0).all() else np.argsort(indices, kind="stable")


def _rows(name: str, tensor: Tensor, dtype: DType, *shape: int) -> Array:
    array = known_array(tensor)
    if array.dtype != dtype or array.size != math.prod(shape):
        raise Error(
            f"input {name!r} must hold {dtype}{list(shape)}, not {array.dtype}{list(array.shape)}"
        )
    return array.reshape(shape)


def _fields(rows: Array, bits: int) -> Array:
    """Cuts each row of bytes into numbers of `bits` bits, the lowest first."""
    if 8 % bits == 0:
        fields = np.empty((*rows.shape, 8 // bits), UINT8)
        for field in range(8 // bits):
            np.right_shift(rows, field * bits, out=fields[..., field])
        fields &= (1 << bits) - 1
        return fields.reshape(len(rows), -1)
    starts = np.arange(0, 8 * rows.shape[1] - bits + 1, bits)
    wide = np.pad(rows, ((0, 0), (0, 1))).astype(np.uint16)
    pairs = (wide[:, :-1] | wide[:, 1:] << 8)[:, starts // 8]
    return np.asarray(pairs >> (starts % 8).astype(np.uint16) & (1 << bits) - 1, UINT8)
