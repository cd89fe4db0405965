"""Windows the other way round: each place adds a window of values into a larger image."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT32
from onnc_wasm.ir.primitives import Window
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import flip, repeat, reshape, variable
from onnc_wasm.lower.algebra.indexing import scatter
from onnc_wasm.lower.algebra.tensor import Tensor, arange, constant, stretch
from onnc_wasm.lower.spatial.convolution import convolve
from onnc_wasm.lower.spatial.windows import AUTO_PADS, Sliding, per_channel


@dataclass(frozen=True)
class TransposedWindow:
    """A window, and the size of the image that it slides over."""

    window: Window
    space: Shape


def transpose_window(
    places: Shape,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
) -> TransposedWindow:
    """Reads ConvTranspose's attributes."""
    rank = len(places)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads, extra = pads or (0,) * (2 * rank), output_padding or (0,) * rank
    # Some exporters put the batch and the channels first.
    wanted = output_shape[2:] if output_shape and len(output_shape) == rank + 2 else output_shape
    for name, values, count, low in (
        ("kernel_shape", kernel, rank, 1),
        ("strides", strides, rank, 1),
        ("dilations", dilations, rank, 1),
        ("pads", pads, 2 * rank, 0),
        ("output_padding", extra, rank, 0),
        ("output_shape", wanted or (1,) * rank, rank, 1),
    ):
        if len(values) != count or min(values) < low:
            raise Error(
                f"attribute {name!r} must hold {count} sizes from {low} up, not {list(values)}"
            )
    check_choice("auto_pad", auto_pad, AUTO_PADS)

    def along(axis: int) -> tuple[Size, Size]:
        full = _covered(places[axis], kernel[axis], strides[axis], dilations[axis]) + extra[axis]
        if wanted or auto_pad.startswith("SAME"):
            extent = wanted[axis] if wanted else places[axis] * strides[axis]
            cut = sizes.maximum(full - extent, 0)
            return (cut + (auto_pad != "SAME_UPPER")) // 2, extent
        before, after = (0, 0) if auto_pad == "VALID" else (pads[axis], pads[rank + axis])
        extent = full - before - after
        trace.require(1, extent, full, "attribute 'pads' leaves no output", "size_out_of_range")
        return before, extent

    before, space = zip(*map(along, range(rank)), strict=True)
    return TransposedWindow(Window(tuple(kernel), tuple(strides), tuple(dilations), before), space)


def has_equal_phases(window: Window) -> bool:
    """Along one axis, with each output under the same number of windows, and that more than 1."""
    (taps, *others), stride = window.kernel, window.strides[0]
    return not others and window.dilations == (1,) and taps % stride == 0 and taps > stride


def convolve_phases(
    x: Tensor, weights: Tensor, bias: Tensor | None, transposed: TransposedWindow
) -> Tensor:
    """The outputs within one stride are the channels of a plain convolution."""
    (stride,), (before,), (extent,) = (
        transposed.window.strides,
        transposed.window.pads,
        transposed.space,
    )
    (inputs, outputs, _), taps = weights.shape, transposed.window.kernel[0] // stride
    phases = flip(reshape(weights, (inputs, outputs, taps, stride)), 2).permute((3, 1, 0, 2))
    places = sizes.ceil_div(before + extent, stride)
    sliding = Sliding(Window((taps,), (1,), (1,), (taps - 1,)), (places,), (0,))
    y = convolve(x, reshape(phases, (stride * outputs, inputs, taps)), sliding, 1)
    if bias is not None:
        y = y + per_channel(repeat(stretch(bias, (outputs,)), [stride], each=False), y)
    pixels = reshape(y.move_axis(1, -1), (x.shape[0], places * stride, outputs))
    return pixels.narrow(1, before, extent).move_axis(-1, 1)


def overlap_add(blocks: Tensor, transposed: TransposedWindow) -> Tensor:
    """From `[batch, *places, *kernel, channel]` to `[batch, channel, *space]`, channels last."""
    window, rank = transposed.window, len(transposed.space)
    batch, places, channels = blocks.shape[0], blocks.shape[1 : 1 + rank], blocks.shape[-1]
    covered = tuple(map(_covered, places, window.kernel, window.strides, window.dilations))
    ends = (before + extent for before, extent in zip(window.pads, transposed.space, strict=True))
    canvas = (batch, *map(sizes.maximum, covered, ends), channels)
    if window.kernel == window.strides and set(window.dilations) == {1} and canvas[1:-1] == covered:
        # The windows tile the image, so nothing is added.
        pairs = (axis for first in range(1, 1 + rank) for axis in (first, first + rank))
        image = reshape(blocks.permute([0, *pairs, blocks.rank - 1]), canvas).move_axis(-1, 1)
    else:
        image = variable(constant(0, blocks.dtype).expand(canvas)).move_axis(-1, 1)
        targets = [_targets(window, axis, places) for axis in range(rank)]
        scatter(image.unsqueeze(range(1, 1 + 2 * rank)), targets, blocks, "add")
    for axis, (before, extent) in enumerate(zip(window.pads, transposed.space, strict=True)):
        image = image.narrow(2 + axis, before, extent)
    return image


def _covered(places: Size, kernel: int, stride: int, dilation: int) -> Size:
    return (places - 1) * stride + (kernel - 1) * dilation + 1


def _targets(window: Window, axis: int, places: Shape) -> Tensor:
    """Where along one axis each value of `[..., *places, *kernel, channel]` goes."""
    rank = len(places)
    starts = arange(places[axis], INT32) * window.strides[axis]
    offsets = arange(window.kernel[axis], INT32) * window.dilations[axis]
    table = starts.unsqueeze(range(1, 1 + rank)) + offsets
    return table.unsqueeze(range(table.rank, table.rank + rank - axis))
