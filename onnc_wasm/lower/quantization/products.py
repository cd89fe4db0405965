"""Products and averages of quantised tensors, in the forms that the integer primitives take."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, INT16, INT32, INT64, SMALL_INTEGERS, UINT8, Array, DType
from onnc_wasm.ir.integer import ACTIVATION_BLOCK, IntegerConv, IntegerPool, PackedMatMul
from onnc_wasm.ir.primitives import Epilogue, Window
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import products
from onnc_wasm.lower.algebra.arrange import copy, reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, constant, stretch
from onnc_wasm.lower.quantization.accumulator import MAX_SUM, Accumulator
from onnc_wasm.lower.quantization.parameters import QuantizationParameters
from onnc_wasm.lower.quantization.small_types import limits_of
from onnc_wasm.lower.quantization.values import Deferred, QuantizedTensor
from onnc_wasm.lower.spatial import convolution, windows
from onnc_wasm.lower.spatial.windows import Sliding

_ONE_TAP = Window((1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0))
# How far a byte can be from its zero point.
_MAX_BYTE = 255


def convolve(
    image: QuantizedTensor,
    weights: QuantizedTensor,
    wraps: bool = False,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **window: Any,
) -> Accumulator:
    """Takes Conv's attributes. The image has one scale, and the weights one a filter at most."""
    x, w, zero = image.values, weights.values, image.parameters.zero
    sliding = windows.slide(x.shape[2:], windows.kernel_of(x, w, kernel_shape), **window)
    x = convolution.fit_channels(x, w, group)
    batch, filters = x.shape[0], w.shape[0]
    own = weights.parameters
    scale, zeros = (reshape(part, [part.size]) for part in (own.scale, own.zero))
    scale = (image.parameters.scale * scale).unsqueeze(range(1, 1 + sliding.rank))
    shape, bound = (batch, filters, *sliding.places), _bound(weights, range(1, w.rank))
    dtype = _sum_type(x, bound, wraps)
    if sliding.rank > windows.SPATIAL_AXES or w.size == 0 or dtype != INT32:
        sums = convolution.convolve(
            _centred(image, dtype), _centred(weights, dtype), sliding, group
        )
        return Accumulator(sums, shape, scale, bound, 1)
    source, kernels = convolution.by_groups(x, w, group)
    count, outputs, *patch = kernels.shape
    matrices = reshape(kernels, (count, outputs, sizes.product(patch))).move_axis(1, 2)
    zeros = reshape(stretch(zeros, (filters,)), (count, 1, outputs)).expand(matrices.shape)
    pixels, taps = (batch, *windows.spatial_places(sliding)), windows.spatial_window(sliding.window)

    def kernel(dtype: DType, epilogue: Epilogue) -> Tensor:
        result = Tensor.empty(dtype, (*pixels, count, outputs))
        epilogue = _lined_up(epilogue, [count, outputs], result)
        trace.emit(IntegerConv(result, source, zero, matrices, zeros, taps, epilogue))
        return windows.channels_first(reshape(result, (*pixels, filters)), sliding.rank)

    return Accumulator(kernel, shape, scale, bound, 1)


def matmul(left: QuantizedTensor, right: QuantizedTensor, wraps: bool = False) -> Accumulator:
    """numpy's `matmul`. No scale or zero point varies along the axis that is summed."""
    a, b, zero = left.values, right.values, left.parameters.zero.unexpand()
    shape = products.product_shape(a.shape, b.shape)
    scale = left.parameters.scale * right.parameters.scale
    if min(a.rank, b.rank) == 1 and scale.rank >= 2:
        scale = scale.pick(-1 if b.rank == 1 else -2, 0)
    bound = _bound(right, [max(b.rank - 2, 0)])
    dtype = _sum_type(a, bound, wraps)
    if zero.size != 1 or b.rank == 1 or b.size == 0 or dtype != INT32:
        sums = products.matmul(_centred(left, dtype), _centred(right, dtype))
        return Accumulator(sums, shape, scale, bound)
    depth, columns = b.shape[-2:]
    a, zero = replace(a, shape=(*a.shape[:-1], depth)), reshape(zero, ())
    if all(extent == 1 for extent in b.shape[:-2]):
        batch: Shape = b.shape[:-2]
        rows = sizes.product(a.shape[:-1])
    else:
        batch, rows = (shape[:-1], 1) if a.rank == 1 else (shape[:-2], a.shape[-2])
        a = stretch(a, (*batch, rows, depth))
    count = sizes.product(batch)
    source = _as_image(_in_rows(a, (count, rows, depth)))
    matrices = reshape(stretch(b, (*batch, depth, columns)), (count, depth, columns))
    zeros = reshape(stretch(right.parameters.zero, (*batch, 1, columns)), (count, 1, columns))
    zeros = zeros.expand(matrices.shape)

    def kernel(dtype: DType, epilogue: Epilogue) -> Tensor:
        result = Tensor.empty(dtype, (count, rows, columns))
        output = _as_image(result)
        epilogue = _lined_up(epilogue, [columns], output)
        trace.emit(IntegerConv(output, source, zero, matrices, zeros, _ONE_TAP, epilogue))
        return reshape(result, shape)

    return Accumulator(kernel, shape, scale, bound)


def packed_block(weights: QuantizedTensor) -> int | None:
    """How many rows share a scale, if the weights suit the kernel that unpacks them as it goes."""
    values, own = weights.values, weights.parameters
    if not (weights.stays_packed and values.rank == 2 and own.is_constant):
        return None
    if not (weights.is_bytes or values.dtype in SMALL_INTEGERS) or own.zero.dtype != INT32:
        return None
    depth, per_word = len(values.array), 4 if weights.is_bytes else 8
    if own.varies_only_along(1):
        return depth + -depth % per_word
    return own.block if own.axis == 0 and own.block % per_word == 0 else None


def weight_only_matmul(
    left: Tensor,
    weights: QuantizedTensor,
    block: int,
    activation_bits: int | None = None,
    levels: Tensor | None = None,
    codes: Tensor | None = None,
) -> Tensor:
    """float32 times weights that have a `packed_block`. `activation_bits` permits that rounding.

    Where a file has the `codes` as `PackedMatMul` does, they save a copy.
    """
    shape, own = products.product_shape(left.shape, weights.shape), weights.parameters
    (depth, columns), bits = weights.values.array.shape, 8 if weights.is_bytes else 4

    def unsigned(array: Array) -> Array:
        """Flipping the top bit adds half the range."""
        flip = (limits_of(own.dtype).min < 0) << bits - 1
        plain = array.view(UINT8) if array.itemsize == 1 else array.astype(UINT8)
        return np.asarray((plain ^ flip) & (1 << bits) - 1)

    if codes is None and weights.values.dtype == UINT8:
        codes = weights.values
    elif codes is None:
        each = np.pad(unsigned(weights.values.array), ((0, depth % (8 // bits)), (0, 0)))
        codes = Tensor.of(each if bits == 8 else each[::2] | each[1::2] << 4)
    if block % ACTIVATION_BLOCK and block < depth:
        activation_bits = None
    elif activation_bits and bits == 8:  # Bytes times bytes would be no faster.
        activation_bits = 16
    blocks = (-(-depth // block), columns)
    zeros = Tensor.of(unsigned(own.zero.expand(blocks).array))
    rows = _in_rows(left, (sizes.product(left.shape[:-1]), depth))
    result, scales = Tensor.empty(FLOAT32, (rows.shape[0], columns)), own.scale.expand(blocks)
    trace.emit(
        PackedMatMul(result, rows, codes, zeros, scales, block, bits, activation_bits, levels)
    )
    # A float's last bit can move a rounded value by a step, which in 8 bits would show.
    trace.builder_of(result).reproducible |= activation_bits == 8
    return reshape(result, shape)


def global_average(image: QuantizedTensor) -> Accumulator:
    own, count = image.parameters, sizes.product(image.shape[2:])
    bound = _sum_bound(_MAX_BYTE, count)
    dtype = INT32 if bound <= MAX_SUM else INT64
    sums = reduce("add", image.values.cast(dtype), range(2, image.values.rank))
    return Accumulator(sums - own.zero.cast(dtype) * count, sums.shape, own.scale / count, bound)


def average(image: QuantizedTensor, sliding: Sliding, counts_pads: bool) -> Deferred:
    """Where padding counts, each sum is divided by the size of the whole window."""
    (batch, channels), own = image.shape[:2], image.parameters
    taps = math.prod(sliding.window.kernel)
    kind: Literal["sum", "average"] = "sum" if counts_pads else "average"
    has_kernel = sliding.rank <= windows.SPATIAL_AXES and _MAX_BYTE * taps <= MAX_SUM

    def in_float() -> Tensor:
        pooled = windows.pool(image.dequantize(), sliding, kind)
        return pooled / taps if counts_pads else pooled

    def in_integers(target: QuantizationParameters) -> Tensor:
        ours, theirs = own.scalars, target.scalars
        if not (has_kernel and ours and theirs and ours[0] < 2.0**20 * float(theirs[0])):
            return target.quantize(in_float())
        multiplier = ours[0] / theirs[0] / (taps if counts_pads else 1)
        result = Tensor.empty(target.dtype, (batch, *windows.spatial_places(sliding), channels))
        scale = constant(multiplier, FLOAT32).expand(result.shape)
        epilogue = Epilogue(scale=scale, zero_point=theirs[1])
        source, window = windows.channels_last(image.values), windows.spatial_window(sliding.window)
        trace.emit(IntegerPool(result, source, window, kind, own.zero, epilogue))
        return windows.channels_first(result, sliding.rank)

    return Deferred((batch, channels, *sliding.places), in_float, in_integers)


def _lined_up(epilogue: Epilogue, channels: list[sizes.Size], output: Tensor) -> Epilogue:
    """From a list of values for the channels to views like the output."""
    return epilogue.replace_views(
        lambda values: reshape(Tensor.of(values.array), channels).expand(output.shape)
    )


def _in_rows(tensor: Tensor, shape: Shape) -> Tensor:
    rows = reshape(tensor, shape)
    return rows if rows.is_contiguous_along(-1) else copy(rows)


def _as_image(matrices: Tensor) -> Tensor:
    """One line of pixels, with a group for each matrix."""
    return matrices.move_axis(0, 1).unsqueeze([0, 1, 2])


def _centred(operand: QuantizedTensor, dtype: DType) -> Tensor:
    return operand.unfolded().cast(dtype) - operand.parameters.zero.cast(dtype)


def _bound(weights: QuantizedTensor, summed: Sequence[int]) -> Array | int:
    """Of the sums of any bytes times these weights."""
    values, zero = weights.values, weights.parameters.zero
    if not (values.is_constant and zero.is_constant and values.rank - len(summed) == 1):
        return _sum_bound(_MAX_BYTE**2, sizes.product(values.shape[axis] for axis in summed))
    magnitudes = np.abs(values.array - zero.array.astype(INT16))
    return np.asarray(_MAX_BYTE * magnitudes.sum(tuple(summed), INT64))


def _sum_bound(term: int, count: sizes.Size) -> int:
    """An open count is taken to leave the sum half of its 32 bits, and a bias the rest."""
    fitting = MAX_SUM // 2 // term
    return term * (
        fitting
        if sizes.is_open(count) and trace.speculate(0, count, fitting)
        else sizes.high(count)
    )


def _sum_type(operand: Tensor, bound: Array | int, wraps: bool) -> DType:
    """ConvInteger and MatMulInteger are defined in 32 bits. All others are in real numbers."""
    if wraps or np.all(bound <= MAX_SUM):
        return INT32
    trace.builder_of(operand).note("its sums could pass 32 bits, so a slower loop takes them in 64")
    return INT64
