"""Resize and Upsample: what size each axis gets. `spatial.resampling` finds the values."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, INT64
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.slicing import distinct_axes
from onnc_wasm.lower.spatial.resampling import Method, Scaling, resample
from onnc_wasm.lower.static.known import known_numbers, known_shape, known_sizes


@operator("Upsample", since=7)
@operator("Resize")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    scalings = _by_scales(x, range(x.rank), scales)
    mode = "linear" if mode == "bilinear" else mode
    return resample(x, scalings, Method(mode, "asymmetric", rounding=None))


@operator("Upsample")
def upsample_image(
    x: Tensor, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Tensor:
    return upsample(x, (1, 1, height_scale, width_scale), mode=mode)


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    chosen = distinct_axes(x, axes or range(x.rank))
    given = [tensor for tensor in (scales, lengths) if tensor is not None and tensor.size != 0]
    if len(given) != 1:
        raise Error("it must have either 'scales' or 'sizes'")
    if given[0] is scales:
        scalings = _by_scales(x, chosen, given[0])
    else:
        scalings = _by_lengths(x, chosen, known_sizes(given[0]), keep_aspect_ratio_policy)
    regions = {}
    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None or roi.size != 2 * len(chosen):
            raise Error(f"its input 'roi' must hold {2 * len(chosen)} numbers")
        corners = reshape(roi.cast(FLOAT64), (2, len(chosen)))
        regions = {axis: corners.pick(1, index) for index, axis in enumerate(chosen)}
    method = Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
        regions,
    )
    return resample(x, scalings, method)


def _by_scales(
    x: Tensor, axes: Sequence[int], scales: Tensor | Sequence[float]
) -> dict[int, Scaling]:
    factors = known_numbers(scales) if isinstance(scales, Tensor) else scales
    if len(factors) != len(axes) or not all(
        isinstance(f, Tensor) or 0 < f < 2**31 for f in factors
    ):
        shown = ["?" if isinstance(factor, Tensor) else factor for factor in factors]
        raise Error(f"'scales' must hold {len(axes)} positive numbers, not {shown}")
    return {axis: _scaled(x.shape[axis], f) for axis, f in zip(axes, factors, strict=True)}


def _scaled(extent: Size, factor: float | Tensor) -> Scaling:
    """ONNX's shape inference rounds the product to float32, and then down."""

    def rounded() -> Size:
        return known_shape((constant([extent], FLOAT32) * factor).cast(INT64))[0]

    if isinstance(factor, Tensor):
        return Scaling(extent, rounded(), factor, 1)
    numerator, denominator = _simplest_fraction(factor).as_integer_ratio()
    is_exact = denominator & (denominator - 1) == 0
    length = extent * numerator // denominator if is_exact else rounded()
    return Scaling(extent, length, numerator, denominator)


def _simplest_fraction(factor: float) -> Fraction:
    """What a float32 stands for: 0.6 is 3/5, so that ties fall where its author saw them."""
    fractions = (Fraction(factor).limit_denominator(1 << bits) for bits in range(32))
    return next((f for f in fractions if np.float32(float(f)) == np.float32(factor)), Fraction(0))


def _by_lengths(
    x: Tensor, axes: Sequence[int], lengths: Sequence[Size], policy: str
) -> dict[int, Scaling]:
    if len(lengths) != len(axes) or min(map(sizes.high, lengths)) < 0:
        raise Error(f"'sizes' must hold {len(axes)} sizes, not {list(lengths)}")
    pairs = [(x.shape[axis], length) for axis, length in zip(axes, lengths, strict=True)]
    for extent, length in pairs:
        complaint = f"an axis cannot go from {extent} to {length}"
        trace.require(
            0, length, sizes.LARGEST * sizes.minimum(extent, 1), complaint, "size_out_of_range"
        )
    if policy == "stretch":
        return {axis: Scaling(n, m, m, n) for axis, (n, m) in zip(axes, pairs, strict=True)}
    check_choice("keep_aspect_ratio_policy", policy, ("not_larger", "not_smaller"))
    fixed = [(n, m) for n, m in pairs if isinstance(n, int) and isinstance(m, int) and n]
    if len(fixed) != len(pairs):
        extents, wanted = (constant(side, FLOAT32) for side in zip(*pairs, strict=True))
        ratio = reduce("min" if policy == "not_larger" else "max", wanted / extents, [0])
        found = known_shape(apply("floor", ratio * extents + 0.5).cast(INT64))
        return {
            a: Scaling(x.shape[a], n, ratio.pick(0, 0), 1) for a, n in zip(axes, found, strict=True)
        }
    scale = (min if policy == "not_larger" else max)(Fraction(m, n) for n, m in fixed)
    return {
        axis: Scaling(n, math.floor(n * scale + Fraction(1, 2)), *scale.as_integer_ratio())
        for axis, (n, _) in zip(axes, fixed, strict=True)
    }
