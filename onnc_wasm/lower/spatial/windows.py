"""Convolution and pooling of `[batch, channel, *space]` tensors, computed channels-last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, INT8, UINT8, DType
from onnc_wasm.ir.integer import IntegerPool
from onnc_wasm.ir.primitives import Conv, MatMul, Pool, Window, identity
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import copy, pad, reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, constant, stretch

# The kernels take this many spatial axes. Images with fewer get leading axes of size 1.
SPATIAL_AXES = 3
AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Sliding:
    """A window, and how many places it takes along each spatial axis."""

    window: Window
    places: Shape
    pads_after: Shape  # As declared; with ceil_mode the last window may reach further.

    @property
    def rank(self) -> int:
        return len(self.places)

    def passes_padding(self, space: Shape) -> bool:
        """Whether ceil_mode may let the last window reach beyond the declared padding."""
        return not all(map(sizes.at_most, self.overhang(space), self.pads_after))

    def overhang(self, space: Shape) -> Shape:
        """How far the last window reaches past the end of each axis."""
        window = self.window
        return tuple(
            sizes.maximum((places - 1) * stride + (kernel - 1) * dilation + 1 - before - extent, 0)
            for places, stride, kernel, dilation, before, extent in zip(
                self.places,
                window.strides,
                window.kernel,
                window.dilations,
                window.pads,
                space,
                strict=True,
            )
        )


def per_channel(values: Tensor, image: Tensor) -> Tensor:
    """Lines a vector up with axis 1."""
    return stretch(values, image.shape[1:2]).unsqueeze(range(1, image.rank - 1))


def kernel_of(x: Tensor, weights: Tensor, kernel_shape: Sequence[int] | None) -> tuple[int, ...]:
    kernel = tuple(extent for extent in weights.shape[2:] if isinstance(extent, int))
    if x.rank < 3 or weights.rank != x.rank or len(kernel) != x.rank - 2:
        raise Error(f"weights {list(weights.shape)} do not fit the input {list(x.shape)}")
    if kernel_shape and tuple(kernel_shape) != kernel:
        raise Error(
            f"attribute 'kernel_shape' is {list(kernel_shape)}, not the {list(kernel)} of W"
        )
    return kernel


def space_of(x: Tensor) -> Shape:
    if x.rank < 3:
        raise Error(f"its input must have batch, channel and spatial axes, not {list(x.shape)}")
    return x.shape[2:]


def slide(
    space: Shape,
    kernel_shape: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Sliding:
    """Reads ONNX's window attributes, which a lowering passes on as `**window`."""
    rank, kernel = len(space), kernel_shape
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    for name, values in (("kernel_shape", kernel), ("strides", strides), ("dilations", dilations)):
        if len(values) != rank or min(values, default=0) < 1:
            raise Error(f"attribute {name!r} must hold {rank} positive sizes, not {list(values)}")
    pads = pads or (0,) * (2 * rank)
    if len(pads) != 2 * rank or min(map(sizes.low, pads)) < 0:
        raise Error(f"attribute 'pads' must hold {2 * rank} sizes from 0 up, not {list(pads)}")
    check_choice("auto_pad", auto_pad, AUTO_PADS)

    def along(axis: int) -> tuple[Size, Size, Size]:
        extent, stride = space[axis], strides[axis]
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        if auto_pad.startswith("SAME"):
            places = sizes.ceil_div(extent, stride)
            padding = sizes.maximum((places - 1) * stride + reach - extent, 0)
            before = (padding + (auto_pad == "SAME_LOWER")) // 2
            return before, places, padding - before
        before, after = (0, 0) if auto_pad == "VALID" else (pads[axis], pads[rank + axis])
        slack = extent + before + after - reach
        places = slack // stride + 1
        if ceil_mode:
            # A window that would start in the end padding is dropped.
            starts_inside = sizes.ceil_div(extent + before, stride)
            places = sizes.minimum(sizes.ceil_div(slack, stride) + 1, starts_inside)
        complaint = f"the window {list(kernel)} does not fit in the size {list(space)}"
        trace.require(1, places, max(sizes.high(places), 1), complaint, "size_out_of_range")
        return before, places, after

    before, places, after = zip(*map(along, range(rank)), strict=True)
    return Sliding(Window(tuple(kernel), tuple(strides), tuple(dilations), before), places, after)


def patches(image: Tensor, sliding: Sliding, fill: float) -> Tensor:
    """What each window sees: `[batch, channel, *places, *kernel]`."""
    window = sliding.window
    after = sliding.overhang(image.shape[2:])
    image = pad(image, (0, 0, *window.pads), (0, 0, *after), constant(fill, image.dtype))
    steps = image.strides[2:]
    return replace(
        image,
        shape=(*image.shape[:2], *sliding.places, *window.kernel),
        strides=(
            *image.strides[:2],
            *(step * stride for step, stride in zip(steps, window.strides, strict=True)),
            *(step * dilation for step, dilation in zip(steps, window.dilations, strict=True)),
        ),
    )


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
    if not _has_kernels(image.dtype, sliding) or weights.dtype != FLOAT32 or weights.size == 0:
        return _convolve_plainly(image, weights, sliding, groups)
    weights, sliding = _without_idle_taps(image.shape[2:], weights, sliding)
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
    weights = _spatial(weights.move_axis(1, -1))
    return source, reshape(weights, (groups, outputs, *weights.shape[1:]))


def pool(image: Tensor, sliding: Sliding, kind: Literal["max", "sum", "average"]) -> Tensor:
    """Padding takes no part, and does not count towards an average."""
    of_bytes = image.dtype in (INT8, UINT8) and kind == "max" and sliding.rank <= SPATIAL_AXES
    if of_bytes or _has_kernels(image.dtype, sliding):
        batch, channels = image.shape[:2]
        result = Tensor.empty(image.dtype, (batch, *spatial_places(sliding), channels))
        primitive = IntegerPool if of_bytes else Pool
        trace.emit(primitive(result, channels_last(image), spatial_window(sliding.window), kind))
        return channels_first(result, sliding.rank)
    if kind == "average":
        ones = constant(1, image.dtype).expand((1, 1, *image.shape[2:]))
        return pool(image, sliding, "sum") / pool(ones, sliding, "sum")
    combine: Literal["max", "add"] = "max" if kind == "max" else "add"
    seen = patches(image, sliding, identity(combine, image.dtype))
    kernel_axes = range(image.rank, seen.rank)
    return reduce(combine, seen, kernel_axes).squeeze(kernel_axes)


def channels_last(image: Tensor) -> Tensor:
    """`[batch, depth, height, width, channel]`, with each pixel's channels side by side."""
    moved = _spatial(image.move_axis(1, -1))
    return moved if moved.is_contiguous_along(-1) else copy(moved)


def channels_first(image: Tensor, rank: int) -> Tensor:
    return image.squeeze(range(1, 1 + SPATIAL_AXES - rank)).move_axis(-1, 1)


def _has_kernels(dtype: DType, sliding: Sliding) -> bool:
    return dtype == FLOAT32 and sliding.rank <= SPATIAL_AXES


def _spatial(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(range(1, 1 + SPATIAL_AXES - (tensor.rank - 2)))


def _padded(values: tuple[Size, ...], filler: int) -> Shape:
    return (filler,) * (SPATIAL_AXES - len(values)) + values


def spatial_places(sliding: Sliding) -> Shape:
    return _padded(sliding.places, 1)


def spatial_window(window: Window) -> Window:
    ones = (1,) * (SPATIAL_AXES - len(window.kernel))
    kernel, strides = ones + window.kernel, ones + window.strides
    return Window(kernel, strides, ones + window.dilations, _padded(window.pads, 0))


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
