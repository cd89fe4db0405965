"""Windows that slide over `[batch, channel, *space]` tensors, and pooling, channels-last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, INT8, UINT8, DType
from onnc_wasm.ir.integer import IntegerPool
from onnc_wasm.ir.primitives import Pool, Window, identity
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import copy, pad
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


def pool(image: Tensor, sliding: Sliding, kind: Literal["max", "sum", "average"]) -> Tensor:
    """Padding takes no part, and does not count towards an average."""
    of_bytes = image.dtype in (INT8, UINT8) and kind == "max" and sliding.rank <= SPATIAL_AXES
    if of_bytes or has_kernels(image.dtype, sliding):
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
    moved = with_spatial_axes(image.move_axis(1, -1))
    return moved if moved.is_contiguous_along(-1) else copy(moved)


def channels_first(image: Tensor, rank: int) -> Tensor:
    return image.squeeze(range(1, 1 + SPATIAL_AXES - rank)).move_axis(-1, 1)


def has_kernels(dtype: DType, sliding: Sliding) -> bool:
    return dtype == FLOAT32 and sliding.rank <= SPATIAL_AXES


def with_spatial_axes(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(range(1, 1 + SPATIAL_AXES - (tensor.rank - 2)))


def _padded(values: tuple[Size, ...], filler: int) -> Shape:
    return (filler,) * (SPATIAL_AXES - len(values)) + values


def spatial_places(sliding: Sliding) -> Shape:
    return _padded(sliding.places, 1)


def spatial_window(window: Window) -> Window:
    ones = (1,) * (SPATIAL_AXES - len(window.kernel))
    kernel, strides = ones + window.kernel, ones + window.strides
    return Window(kernel, strides, ones + window.dilations, _padded(window.pads, 0))
