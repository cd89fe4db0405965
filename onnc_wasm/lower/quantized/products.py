"""Sums over 8-bit tensors, in the forms that the integer primitives take."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT16, INT32, INT64, Array, DType
from onnc_wasm.ir.integer import IntegerConv, IntegerPool
from onnc_wasm.ir.primitives import Epilogue, Window
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import products
from onnc_wasm.lower.algebra.arrange import copy, reshape
from onnc_wasm.lower.algebra.tensor import Tensor, stretch
from onnc_wasm.lower.quantized.grid import BYTES, Grid
from onnc_wasm.lower.quantized.stored import Stored
from onnc_wasm.lower.quantized.sums import MAX_SUM, Sums
from onnc_wasm.lower.spatial import windows
from onnc_wasm.lower.spatial.windows import Sliding

_ONE_TAP = Window((1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0))


def convolve(
    image: Stored, weights: Stored, sliding: Sliding, groups: int, wraps: bool = False
) -> Sums:
    """The image has a single grid, and the weights one for each filter at most."""
    _check_types(image, weights)
    bound = _bound(weights, range(1, weights.values.rank))
    dtype = _sum_type(image.values, bound, wraps)
    # This checks the shapes. Where the kernel takes over, nothing reads it.
    plain = windows.convolve(_centred(image, dtype), _centred(weights, dtype), sliding, groups)
    filters = weights.values.shape[0]
    scale, zeros = (reshape(part, [part.size]) for part in (weights.grid.scale, weights.grid.zero))
    scale = (image.grid.scale * scale).unsqueeze(range(1, 1 + sliding.rank))
    if sliding.rank > windows.SPATIAL_AXES or weights.values.size == 0 or dtype != INT32:
        return Sums(plain, scale, bound, 1)
    batch, _, *space = image.values.shape
    values = replace(image.values, shape=(batch, weights.values.shape[1] * groups, *space))
    source, kernels = windows.by_groups(values, weights.values, groups)
    count, outputs, *patch = kernels.shape
    matrices = reshape(kernels, (count, outputs, sizes.product(patch))).move_axis(1, 2)
    zeros = reshape(stretch(zeros, (filters,)), (count, 1, outputs)).expand(matrices.shape)
    window = windows.spatial_window(sliding.window)

    def run(dtype: DType, epilogue: Epilogue) -> Tensor:
        shape = (batch, *windows.spatial_places(sliding), count, outputs)
        result = Tensor.empty(dtype, shape)
        zero, epilogue = image.grid.zero, _lined_up(epilogue, [count, outputs], result)
        trace.emit(IntegerConv(result, source, zero, matrices, zeros, window, epilogue))
        return windows.channels_first(reshape(result, (*shape[:-2], filters)), sliding.rank)

    return _sums(run, scale, bound, 1)


def matmul(left: Stored, right: Stored, wraps: bool = False) -> Sums:
    """numpy's `matmul`. Neither grid varies along the axis that is summed."""
    _check_types(left, right)
    bound = _bound(right, range(right.values.rank)[-2:][:1])
    dtype = _sum_type(left.values, bound, wraps)
    plain = products.matmul(_centred(left, dtype), _centred(right, dtype))
    a, b, scale = left.values, right.values, left.grid.scale * right.grid.scale
    if min(a.rank, b.rank) == 1 and scale.rank >= 2:
        scale = scale.pick(-1 if b.rank == 1 else -2, 0)
    if left.grid.zero.unexpand().size != 1 or b.rank == 1 or b.size == 0 or dtype != INT32:
        return Sums(plain, scale, bound)
    zero = reshape(left.grid.zero.unexpand(), ())
    depth, columns = b.shape[-2:]
    a = replace(a, shape=(*a.shape[:-1], depth))
    if all(extent == 1 for extent in b.shape[:-2]):
        batch: Shape = b.shape[:-2]
        rows = sizes.product(a.shape[:-1])
    else:
        batch, rows = (plain.shape[:-1], 1) if a.rank == 1 else (plain.shape[:-2], a.shape[-2])
        a = stretch(a, (*batch, rows, depth))
    count = sizes.product(batch)
    a = reshape(a, (count, rows, depth))
    source = _as_image(a if a.is_contiguous_along(2) else copy(a))
    matrices = reshape(stretch(b, (*batch, depth, columns)), (count, depth, columns))
    zeros = reshape(stretch(right.grid.zero, (*batch, 1, columns)), (count, 1, columns))
    zeros = zeros.expand(matrices.shape)

    def run(dtype: DType, epilogue: Epilogue) -> Tensor:
        result = Tensor.empty(dtype, (count, rows, columns))
        output = _as_image(result)
        epilogue = _lined_up(epilogue, [columns], output)
        trace.emit(IntegerConv(output, source, zero, matrices, zeros, _ONE_TAP, epilogue))
        return reshape(result, plain.shape)

    return _sums(run, scale, bound, -1)


def average(
    image: Stored, sliding: Sliding, counts_pads: bool, epilogue: Epilogue, dtype: DType
) -> Tensor:
    """Where padding counts, the multiplier has been divided by the size of the window."""
    batch, channels = image.values.shape[:2]
    result = Tensor.empty(dtype, (batch, *windows.spatial_places(sliding), channels))
    source, window = windows.channels_last(image.values), windows.spatial_window(sliding.window)
    kind: Literal["sum", "average"] = "sum" if counts_pads else "average"
    epilogue = _lined_up(epilogue, [1], result)
    trace.emit(IntegerPool(result, source, window, kind, image.grid.zero, epilogue))
    return windows.channels_first(result, sliding.rank)


def _sums(
    run: Callable[[DType, Epilogue], Tensor],
    scale: Tensor,
    bound: Array | int,
    channels: int,
) -> Sums:
    builder = trace.builder_of(sums := run(INT32, Epilogue()))
    origins = builder.origins

    def requantized(epilogue: Epilogue, grid: Grid) -> Tensor:
        with builder.on_behalf_of(*origins, *builder.origins):
            return run(grid.dtype, epilogue)

    return Sums(sums, scale, bound, channels, requantized)


def _lined_up(epilogue: Epilogue, channels: list[sizes.Size], output: Tensor) -> Epilogue:
    """From a list of values for the channels to views like the output."""
    return epilogue.replace_views(
        lambda values: reshape(Tensor.of(values.array), channels).expand(output.shape)
    )


def _as_image(matrices: Tensor) -> Tensor:
    """One line of pixels, with a group for each matrix."""
    return matrices.move_axis(0, 1).unsqueeze([0, 1, 2])


def _centred(operand: Stored, dtype: DType) -> Tensor:
    return operand.unfolded().cast(dtype) - operand.grid.zero.cast(dtype)


def _bound(weights: Stored, summed: range) -> Array | int:
    """No byte is more than 255 from its zero point."""
    values, zero = weights.values, weights.grid.zero
    if not (values.is_constant and zero.is_constant and values.rank - len(summed) == 1):
        return 255 * 255 * sizes.high(sizes.product(values.shape[axis] for axis in summed))
    magnitudes = np.abs(values.array - zero.array.astype(INT16))
    return np.asarray(255 * magnitudes.sum(tuple(summed), INT64))


def _sum_type(values: Tensor, bound: Array | int, wraps: bool) -> DType:
    """ConvInteger and MatMulInteger are defined in 32 bits. All others are in real numbers."""
    if wraps or np.all(bound <= MAX_SUM):
        return INT32
    trace.builder_of(values).note("its sums could pass 32 bits, so a slower loop takes them in 64")
    return INT64


def _check_types(*operands: Stored) -> None:
    for operand in operands:
        if operand.values.dtype not in BYTES:
            raise Error(f"an operand is {operand.values.dtype.name}, not int8 or uint8")
