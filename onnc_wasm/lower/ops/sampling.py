"""Operators that read an image between its pixels, at places that a tensor gives."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT64, FLOATS, INT32
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.indexing import gather
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, clamp, constant, stretch, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.spatial import windows
from onnc_wasm.lower.spatial.resampling import cubic
from onnc_wasm.lower.spatial.windows import kernel_of, per_channel

_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # As they were called before opset 20.

# Along one axis: the pixels that each sample mixes, and their weights, in a new last axis.
_Taps = tuple[Tensor, Tensor]


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    mode, rank = _MODES.get(mode, mode), x.rank - 2
    check_choice("mode", mode, ("nearest", "linear", "cubic"))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if rank < 1 or grid.rank != x.rank or grid.shape[-1] != rank:
        raise Error(f"the grid {list(grid.shape)} does not fit the input {list(x.shape)}")
    image = x if x.dtype in FLOATS else x.cast(FLOAT64)
    grid = stretch(grid, (x.shape[0], *grid.shape[1:]))

    def taps_along(axis: int) -> _Taps:
        extent, unit = x.shape[2 + axis], grid.pick(-1, rank - 1 - axis) + 1
        places = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        bring_in = functools.partial(_brought_in, extent, padding_mode, bool(align_corners))
        # A cubic pads each of its taps; the other modes move the sample itself.
        if mode != "cubic":
            return _inside(*_taps(bring_in(places), mode), extent)
        pixels, weights = _taps(places, mode)
        return _inside(bring_in(pixels), weights, extent)

    pixels = image.move_axis(1, -1).unsqueeze(range(1, 1 + rank))
    return _mix(pixels, [taps_along(axis) for axis in range(rank)]).move_axis(-1, 1).cast(x.dtype)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    **attributes: Any,
) -> Tensor:
    """Samples what each window sees, and multiplies that by the weights."""
    kernel = kernel_of(x, weights, kernel_shape)
    if min(group, offset_group) < 1:
        raise Error("attributes 'group' and 'offset_group' must be positive")
    (batch, channels), space, filters = x.shape[:2], x.shape[2:], weights.shape[0]
    sliding = windows.slide(space, kernel, **attributes)
    window, rank = sliding.window, sliding.rank
    samples = (batch, offset_group, *kernel, *sliding.places)
    offsets = reshape(offsets, (*samples[:-rank], rank, *sliding.places))

    def taps_along(axis: int) -> _Taps:
        starts = arange(sliding.places[axis]) * window.strides[axis] - window.pads[axis]
        steps = (arange(kernel[axis]) * window.dilations[axis]).unsqueeze(range(1, 1 + rank))
        regular = (steps + starts).cast(x.dtype).unsqueeze(range(1 + rank, 2 * rank - axis))
        return _inside(*_taps(offsets.pick(2 + rank, axis) + regular, "linear"), space[axis])

    pixels = reshape(x, (batch, offset_group, channels // offset_group, *space)).move_axis(2, -1)
    seen = _mix(pixels.unsqueeze(range(2, 2 + 2 * rank)), list(map(taps_along, range(rank))))
    if mask is not None:
        seen = seen * reshape(mask, (*samples, 1))
    depth, count = channels // group * math.prod(kernel), sizes.product(sliding.places)
    columns = reshape(seen.move_axis(-1, 2), (batch, group, depth, count))
    y = matmul(reshape(weights, (group, filters // group, depth)), columns)
    y = reshape(y, (batch, filters, *sliding.places))
    return y if bias is None else y + per_channel(bias, y)


def _taps(places: Tensor, mode: str) -> _Taps:
    places = places.unsqueeze([places.rank])
    if mode == "nearest":
        return apply("round", places), constant(1, places.dtype)
    steps = constant([0, 1] if mode == "linear" else [-1, 0, 1, 2], places.dtype)
    pixels = apply("floor", places) + steps
    distance = apply("abs", pixels - places)
    return pixels, 1 - distance if mode == "linear" else cubic(distance, -0.75)


def _brought_in(extent: Size, padding: str, on_corners: bool, places: Tensor) -> Tensor:
    if padding == "reflection":
        edge = 0 if on_corners else -0.5
        span = sizes.maximum(extent - 1, 1) if on_corners else extent
        folded = apply("mod", places - edge, 2 * span)
        places = apply("min", folded, 2 * span - folded) + edge
    return places if padding == "zeros" else clamp(places, 0, extent - 1)


def _inside(pixels: Tensor, weights: Tensor, extent: Size) -> _Taps:
    """Pixels outside the image count as 0."""
    inside = (pixels >= 0) & (pixels <= extent - 1)
    return where(inside, pixels, 0).cast(INT32), where(inside, weights, 0)


def _mix(pixels: Tensor, taps: Sequence[_Taps]) -> Tensor:
    """From `[..., *space, channel]` to `[..., channel]`, where `...` is the samples' shape."""
    rank, first = len(taps), taps[0][0].rank - 1
    tap_axes = range(first, first + rank)

    def crossed(table: Tensor, axis: int) -> Tensor:
        return table.unsqueeze({*tap_axes, first + rank} - {first + axis})

    indices = [crossed(pixel, axis) for axis, (pixel, _) in enumerate(taps)]
    factors = (crossed(weight, axis) for axis, (_, weight) in enumerate(taps))
    weights = functools.reduce(Tensor.__mul__, factors).cast(pixels.dtype)
    values = gather(pixels.move_axis(-1, first).unsqueeze(tap_axes), indices)
    # A pixel that takes no part must not spread its NaN.
    return reduce("add", where(weights.equal(0), 0, values * weights), tap_axes).squeeze(tap_axes)
