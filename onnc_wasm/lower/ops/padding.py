"""Pad, in all its modes."""

from collections.abc import Sequence

from onnc_wasm import limits
from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, constant
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import known_ints, known_sizes


@operator("Pad", since=2)
def pad(
    x: Tensor,
    pads: Tensor | Sequence[int],
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """Negative amounts crop, before anything is added. They may reach into the other side's."""
    check_choice("mode", mode, ("constant", "edge", "reflect", "wrap"))
    amounts = known_sizes(pads)
    padded = range(x.rank) if axes is None else [x.axis(axis) for axis in known_ints(axes)]
    if len(amounts) != 2 * len(padded):
        raise Error(f"'pads' must hold {2 * len(padded)} amounts, not {len(amounts)}")
    before: list[Size] = [0] * x.rank
    after: list[Size] = [0] * x.rank
    for axis, lead, trail in zip(padded, amounts, amounts[len(padded) :], strict=False):
        extent, start = x.shape[axis], sizes.maximum(-lead, 0)
        length = lead + extent + trail
        limits.check_shape("a padded axis", [sizes.low(length)])
        trace.require(0, length, sizes.LARGEST, f"'pads' crop more than the shape {list(x.shape)}")
        kept = trace.named(sizes.maximum(extent - start - sizes.maximum(-trail, 0), 0))
        x = x.narrow(axis, 0 if kept == 0 else start, kept)
        before[axis] = trace.named(sizes.clamp(lead, 0, sizes.maximum(length, 0)))
        after[axis] = length - before[axis] - kept
    if mode == "constant":
        filler = value if isinstance(value, Tensor) else constant(value or 0, x.dtype)
        return arrange.pad(x, before, after, arrange.reshape(filler, ()))
    for axis in padded:
        x = _continue(x, axis, before[axis], after[axis], mode)
    return x


def _continue(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    extent = x.shape[axis]

    def border(first: Size, count: Size) -> Tensor:
        if count == 0:
            return x.narrow(axis, 0, 0)
        least = sizes.minimum(count, 1)
        trace.require(
            least, extent, max(sizes.high(extent), 1), "an empty axis cannot be continued"
        )
        places = arange(count) + first
        if mode == "edge":
            places = apply("min", apply("max", places, 0), extent - 1)
        elif mode == "wrap":
            places = apply("mod", places, extent)
        else:
            period = sizes.maximum(2 * (extent - 1), 1)
            places = apply("mod", places, period)
            places = apply("min", places, period - places)
        return take(x, places, axis)

    return arrange.concat([border(-before, before), x, border(extent, after)], axis)
