"""Convolutions."""

import math
from collections.abc import Sequence
from typing import Any

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.spatial import windows
from onnc_wasm.lower.spatial.convolution import convolve
from onnc_wasm.lower.spatial.transposed import (
    TransposedWindow,
    convolve_phases,
    has_equal_phases,
    overlap_add,
    transpose_window,
)
from onnc_wasm.lower.spatial.windows import kernel_of, per_channel
from onnc_wasm.lower.static.known import known_ints, known_sizes


@operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **window: Any,
) -> Tensor:
    sliding = windows.slide(x.shape[2:], kernel_of(x, weights, kernel_shape), **window)
    y = convolve(x, weights, sliding, group)
    return y if bias is None else y + per_channel(bias, y)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **window: Any,
) -> Tensor:
    """One matrix product gives each pixel's window, with no work spent on the gaps of a stride."""
    kernel = kernel_of(x, weights, kernel_shape)
    batch, _, *places = x.shape
    transposed = transpose_window(tuple(places), kernel, **window)
    (channels, outputs), taps = weights.shape[:2], math.prod(kernel)
    complaint = f"weights {list(weights.shape)} in {group} group(s) do not fit {list(x.shape)}"
    if group < 1 or channels % group != 0:
        raise Error(complaint)
    trace.require_equal(channels, x.shape[1], complaint)
    if group == 1 and has_equal_phases(transposed.window):
        return convolve_phases(x, weights, bias, transposed)
    inputs, pixels = channels // group, batch * sizes.product(places)
    rows = reshape(x.move_axis(1, -1), (pixels, group, inputs))
    filters = reshape(weights.move_axis(1, -1), (group, inputs, taps * outputs))
    if inputs == 1:
        blocks = rows.unsqueeze([1]) * reshape(filters, (group, taps, outputs)).move_axis(0, 1)
    else:
        product = matmul(rows.move_axis(1, 0), filters)
        blocks = reshape(product, (group, pixels, taps, outputs)).move_axis(0, 2)
    y = overlap_add(reshape(blocks, (batch, *places, *kernel, group * outputs)), transposed)
    return y if bias is None else y + per_channel(bias, y)


@operator("Col2Im")
def col2im(x: Tensor, image_shape: Tensor, block_shape: Tensor, **window: Any) -> Tensor:
    space, kernel = known_sizes(image_shape), known_ints(block_shape)
    complaint = f"the input {list(x.shape)} does not fit the image {list(space)}"
    if x.rank != 3 or not space:
        raise Error(complaint)
    sliding = windows.slide(space, kernel, **window)
    trace.require_equal(x.shape[2], sizes.product(sliding.places), complaint)
    channels = x.shape[1] // math.prod(kernel)
    columns = reshape(x.move_axis(2, 1), (x.shape[0], *sliding.places, channels, *kernel))
    return overlap_add(
        columns.move_axis(1 + len(space), -1), TransposedWindow(sliding.window, space)
    )
