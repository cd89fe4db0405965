"""Operators that cut parts out of a tensor. The parts are views."""

from collections.abc import Sequence

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import clamped_sizes, known_ints, known_sizes


def distinct_axes(x: Tensor, axes: Tensor | Sequence[int]) -> list[int]:
    chosen = [x.axis(axis) for axis in known_ints(axes)]
    if len(set(chosen)) != len(chosen):
        raise Error(f"the axes {chosen} repeat")
    return chosen


@operator("Slice")
@operator("DynamicSlice")
def slice_(
    x: Tensor,
    starts: Tensor | Sequence[int],
    ends: Tensor | Sequence[int],
    axes: Tensor | Sequence[int] | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    reach = max(map(sizes.high, x.shape), default=0) + 1
    firsts, lasts = (clamped_sizes(places, -reach, reach) for places in (starts, ends))
    chosen = distinct_axes(x, range(len(firsts)) if axes is None else axes)
    strides = (1,) * len(firsts) if steps is None else known_sizes(steps)
    if not len(firsts) == len(lasts) == len(chosen) == len(strides):
        raise Error("'starts', 'ends', 'axes' and 'steps' must be of one length")
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        x = _slice_along(x, axis, start, end, step)
    return x


def _slice_along(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> Tensor:
    extent, backwards = x.shape[axis], sizes.clamp(-step, 0, 1)
    sign = 1 - 2 * backwards
    trace.require(1, step * sign, 2**63, "a step cannot be 0", "size_out_of_range")
    start = trace.named(_clamp(_from_start(start, extent), 0, extent - backwards))
    end = trace.named(_clamp(_from_start(end, extent), -backwards, extent - backwards))
    # A longer step takes one element just the same, and would not fit a stride.
    length = sizes.minimum(step * sign, sizes.clamp(sizes.high(extent), 1, sizes.LARGEST))
    distance = (end - start) * sign
    count = sizes.ceil_div(_clamp(distance, 0, max(sizes.high(distance), 0)), length)
    if not isinstance(step, int):  # Its sign hides from the algebra that the count fits the axis.
        count = sizes.clamp(count, 0, extent)
    return x.narrow(
        axis, 0 if count == 0 else start, trace.named(count), trace.named(length * sign)
    )


def _clamp(place: Size, first: Size, last: Size) -> Size:
    """`sizes.clamp`, with what the checks so far have shown."""
    place = place if trace.known_low(place - first) >= 0 else sizes.maximum(place, first)
    return place if trace.known_low(last - place) >= 0 else sizes.minimum(place, last)


def _from_start(place: Size, extent: Size) -> Size:
    """A negative place counts from the end."""
    if isinstance(place, int) and abs(place) >= sizes.LARGEST - 1:
        return extent if place > 0 else -1  # No axis is that long, even one with no known bound.
    is_negative = 0 if trace.known_low(place) >= 0 else sizes.clamp(-place, 0, 1)
    return place + is_negative * extent


@operator("Split", since=2)
def split(
    x: Tensor,
    split: Tensor | Sequence[int] | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    declared_outputs: int,
) -> list[Tensor]:
    axis = x.axis(axis)
    extent = x.shape[axis]
    lengths = () if split is None else known_sizes(split)
    if lengths and num_outputs is not None:
        raise Error("it cannot have both 'split' and attribute 'num_outputs'")
    if (len(lengths) or num_outputs or declared_outputs) != declared_outputs:
        raise Error(f"it has {declared_outputs} outputs for {len(lengths) or num_outputs} parts")
    if num_outputs:
        full = sizes.ceil_div(extent, num_outputs)
        lengths = (*[full] * (num_outputs - 1), extent - full * (num_outputs - 1))
    return split_into(x, axis, lengths or [extent // declared_outputs] * declared_outputs)


def split_into(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    complaint = f"the size {x.shape[axis]} cannot be split into {list(lengths)}"
    trace.require_equal(x.shape[axis], sizes.total(lengths), complaint)
    parts: list[Tensor] = []
    start: Size = 0
    for length in lengths:
        trace.require(0, length, max(sizes.high(length), 0), complaint)
        parts.append(x.narrow(axis, start, length))
        start += length
    return parts
