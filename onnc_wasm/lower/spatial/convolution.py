"""Convolution of `[batch, channel, *space]` tensors, computed channels-last."""

import functools
import operator
from dataclasses import replace

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.primitives import Conv, MatMul, Window
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import copy, reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.spatial.windows import (
    Sliding,
    channels_first,
    channels_last,
    has_kernels,
    patches,
    spatial_places,
    spatial_window,
    with_spatial_axes,
)

# Narrower kernels are left to Winograd's method, and wider ones would not add up in one loop.
WIDE_KERNELS, MAX_FEW_OUTPUTS = range(6, 16), 4


def fit_channels(image: Tensor, weights: Tensor, groups: int) -> Tensor:
    """The image, which must have the channels that the weights take, spelled as they spell them."""
    (batch, channels), (filters, inputs) = image.shape[:2], weights.shape[:2]
    complaint = (
        f"weights {list(weights.shape)} in {groups} group(s) do not fit the input "
        f"{list(image.shape)}"
    )
    if groups < 1 or filters % groups != 0:
        raise Error(complaint)
    trace.require_equal(channels, inputs * groups, complaint)
    return replace(image, shape=(batch, inputs * groups, *image.shape[2:]))


def convolve(image: Tensor, weights: Tensor, sliding: Sliding, groups: int) -> Tensor:
    """`weights` is `[output channel, input channel of the group, *kernel]`."""
    image, batch, filters = fit_channels(image, weights, groups), image.shape[0], weights.shape[0]
    if not has_kernels(image.dtype, sliding) or weights.dtype != FLOAT32 or weights.size == 0:
        return _convolve_plainly(image, weights, sliding, groups)
    weights, sliding = _without_idle_taps(image.shape[2:], weights, sliding)
    if groups == 1 and _has_few_outputs(weights, sliding.window):
        return _convolve_by_columns(image, weights, sliding)
    source, weights = by_groups(image, weights, groups)
    result = Tensor.empty(FLOAT32, (batch, *spatial_places(sliding), *weights.shape[:2]))
    convolution = Conv(result, source, weights, spatial_window(sliding.window))
    trace.emit(_as_product(convolution) or convolution)
    return channels_first(reshape(result, (*result.shape[:-2], filters)), sliding.rank)


def by_groups(image: Tensor, weights: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """The source and the weights of a `Conv`."""
    batch, (filters, inputs) = image.shape[0], weights.shape[:2]
    outputs = filters // groups
    if inputs == 1 and groups > 1 and outputs != 1:
        # With each channel repeated for its filters, this is a plain depthwise convolution.
        repeated = image.unsqueeze([2]).expand((batch, groups, outputs, *image.shape[2:]))
        image = reshape(
            copy(repeated, (0, *range(3, repeated.rank), 1, 2)), (batch, filters, *image.shape[2:])
        )
        groups, outputs = sizes.high(filters), 1

    source = channels_last(image)
    source = reshape(source, (*source.shape[:-1], groups, inputs))
    weights = with_spatial_axes(weights.move_axis(1, -1))
    return source, reshape(weights, (groups, outputs, *weights.shape[1:]))


def _without_idle_taps(space: Shape, weights: Tensor, sliding: Sliding) -> tuple[Tensor, Sliding]:
    """On a small image or at a large dilation, a kernel's outer taps may meet only padding."""
    window = sliding.window
    kernel, pads, dilations = list(window.kernel), list(window.pads), list(window.dilations)
    for axis, (before, gap) in enumerate(zip(window.pads, window.dilations, strict=True)):
        if not (isinstance(before, int) and weights.is_constant):
            continue
        travel = (sizes.high(sliding.places[axis]) - 1) * window.strides[axis]
        first = min(max(-((travel - before) // gap), 0), before // gap)
        end = min((sizes.high(space[axis]) - 1 + before) // gap + 1, kernel[axis])
        # Zeros times weights that are not finite would be NaN.
        if 0 < end - first < kernel[axis] and np.isfinite(weights.array).all():
            weights = weights.narrow(2 + axis, first, end - first)
            kernel[axis], pads[axis] = end - first, before - first * gap
            dilations[axis] = gap if kernel[axis] > 1 else 1
    trimmed = Window(tuple(kernel), window.strides, tuple(dilations), tuple(pads))
    return weights, replace(sliding, window=trimmed)


def _has_few_outputs(weights: Tensor, window: Window) -> bool:
    """Whether it is a last layer, with long patches and outputs that fill no register tile."""
    outputs, inputs = map(sizes.high, weights.shape[:2])
    is_wide = window.kernel[-1] in WIDE_KERNELS and window.strides[-1] == 1
    return is_wide and weights.is_constant and outputs <= MAX_FEW_OUTPUTS and inputs >= 4 * outputs


def _convolve_by_columns(image: Tensor, weights: Tensor, sliding: Sliding) -> Tensor:
    """Each column of the kernel gets output channels of its own. Those are shifted and added."""
    window, outputs = sliding.window, weights.shape[0]
    (*rest, taps), (*others, width), gap = window.kernel, sliding.places, window.dilations[-1]
    columns = reshape(weights.move_axis(-1, 0), (taps * outputs, *weights.shape[1:-1], 1))
    narrow = replace(window, kernel=(*rest, 1), dilations=(*window.dilations[:-1], 1))
    places = (*others, width + (taps - 1) * gap)
    sums = convolve(image, columns, replace(sliding, window=narrow, places=places), 1)
    parts = (sums.narrow(1, i * outputs, outputs).narrow(-1, i * gap, width) for i in range(taps))
    return functools.reduce(operator.add, parts)


def _as_product(conv: Conv) -> MatMul | None:
    """A 1x1 convolution that visits every pixel is a matrix product for each group."""
    window, pixels = conv.window, conv.source.shape[:4]
    pointwise = window.kernel == window.strides == (1, 1, 1) and window.pads == (0, 0, 0)
    if not pointwise or conv.is_depthwise or pixels != conv.output.shape[:4]:
        return None
    output, left = (
        image.try_reshape((1, sizes.product(pixels), *image.shape[4:]))
        for image in (conv.output, conv.source)
    )
    if output is None or left is None:
        return None
    right = conv.weights.squeeze([2, 3, 4]).unsqueeze([0]).move_axis(2, 3)
    return MatMul(output.move_axis(1, 2), left.move_axis(1, 2), right)


def _convolve_plainly(image: Tensor, weights: Tensor, sliding: Sliding, groups: int) -> Tensor:
    """For any type and rank. Fusion turns it into one loop nest."""
    (batch, _), (filters, inputs), rank = image.shape[:2], weights.shape[:2], sliding.rank
    seen = patches(image, sliding, 0)
    seen = reshape(seen, (batch, groups, 1, inputs, *seen.shape[2:]))
    weights = reshape(weights, (groups, filters // groups, inputs, *[1] * rank, *weights.shape[2:]))
    summed = [3, *range(4 + rank, seen.rank)]
    total = reduce("add", seen * weights, summed).squeeze(summed)
    return reshape(total, (batch, filters, *sliding.places))
