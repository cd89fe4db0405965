"""Resamples a tensor to new sizes, one axis after another.

Places and weights are tensors. They fold into tables where the sizes are fixed, and are computed
at run time where those vary.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import dtypes, sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT32
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower.algebra.arrange import repeat
from onnc_wasm.lower.algebra.indexing import interpolate, take
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, clamp, constant, where
from onnc_wasm.lower.static.known import known_shape


@dataclass(frozen=True)
class Scaling:
    """An axis goes from `extent` to `length`, at a scale of `numerator / denominator`."""

    extent: Size
    length: Size
    numerator: Size | Tensor  # A float32 tensor where only the run knows the scale.
    denominator: Size

    @property
    def shrinks(self) -> bool:
        """Whether it may."""
        up = self.numerator
        return isinstance(up, Tensor) or not sizes.at_most(self.denominator, up)


@dataclass(frozen=True)
class Method:
    """Resize's attributes. Without a `rounding`, growing rounds down and shrinking up."""

    mode: str
    transformation: str
    rounding: str | None
    cubic_coefficient: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0.0
    regions: Mapping[int, Tensor] = field(default_factory=dict)  # A start and an end, by axis.


def resample(x: Tensor, scalings: Mapping[int, Scaling], method: Method) -> Tensor:
    check_choice("mode", method.mode, ("nearest", "linear", "cubic"))
    dtype = x.dtype
    if method.mode != "nearest" and dtype not in FLOATS:
        exact = apply("round", resample(x.cast(FLOAT64), scalings, method))
        return clamp(exact, *dtypes.extremes(dtype)).cast(dtype)
    repeats: list[Size] = [1] * x.rank
    strays = []
    # Inner axes go first, since their gathers are the slow ones and the tensor mostly grows.
    for axis in (axis for axis in reversed(x.order) if axis in scalings):
        scaling = scalings[axis]
        if count := _repeats(scaling, method, axis):
            repeats[axis] = count
            continue
        places = _places(scaling, method, axis).cast(FLOAT64)
        if method.mode == "nearest":
            x = take(x, _nearest(places, scaling, method), axis)
        else:
            x = _interpolate(x, axis, places, scaling, method)
        if axis in method.regions:
            outside = (places < 0) | (places > scaling.extent - 1)
            strays.append(outside.unsqueeze(range(1, x.rank - axis)))
    x = repeat(x, repeats, each=True)
    for outside in strays:
        x = where(outside, method.extrapolation, x)
    return x


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' kernel, at a distance from 0 up."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _repeats(scaling: Scaling, method: Method, axis: int) -> int | None:
    """How often each element comes, if the axis is only repeated. That needs no gather."""
    if isinstance(scaling.numerator, Tensor):
        return None
    count = sizes.exact_quotient(scaling.numerator, scaling.denominator)
    if not isinstance(count, int) or count < 1 or axis in method.regions:
        return None
    if count > 1 and (method.mode != "nearest" or method.transformation == "align_corners"):
        return None
    # The pattern of a whole scale is periodic, so a short axis shows all of it.
    sample = Scaling(3, 3 * count, count, 1)
    places = _places(sample, method, axis)
    if method.mode == "nearest":
        places = _nearest(places, sample, method)
    repeated = places.is_constant and np.array_equal(places.array, np.arange(3).repeat(count))
    return count if repeated else None


def _places(scaling: Scaling, method: Method, axis: int) -> Tensor:
    """Where each output lies in the input. One division of whole numbers keeps ties exact."""
    extent, length, up, down = (
        scaling.extent,
        scaling.length,
        scaling.numerator,
        scaling.denominator,
    )
    # A scale that the run computes has no exact value. Its ties fall as float32 has them.
    dtype = up.dtype if isinstance(up, Tensor) else FLOAT64
    output = arange(length).cast(dtype)
    several = constant(length, dtype) > 1
    match method.transformation:
        case "asymmetric":
            return output * down / up
        case "half_pixel":
            return (output + 0.5) * down / up - 0.5
        case "pytorch_half_pixel":
            return where(several, (output + 0.5) * down / up - 0.5, 0)
        case "half_pixel_symmetric":
            return ((2 * output + (1 - length)) * down + (extent - 1) * up) / (2 * up)
        case "tf_half_pixel_for_nn":
            return (2 * output + 1) * down / (2 * up)
        case "align_corners":
            return where(several, output * (extent - 1) / (length - 1), 0)
        case "tf_crop_and_resize":
            start, end = (
                method.regions[axis].pick(0, i).cast(dtype) * (extent - 1) for i in (0, 1)
            )
            return where(several, start + output * (end - start) / (length - 1), (start + end) / 2)
    raise Error(f"attribute 'coordinate_transformation_mode' cannot be {method.transformation!r}")


def _nearest(places: Tensor, scaling: Scaling, method: Method) -> Tensor:
    match method.rounding or ("ceil" if scaling.shrinks else "floor"):
        case "ceil" if not method.rounding and isinstance(scale := scaling.numerator, Tensor):
            whole = where(scale < 1, apply("ceil", places), apply("floor", places))
        case "floor" | "ceil" as direction:
            whole = apply(direction, places)
        case "round_prefer_floor":
            whole = apply("ceil", places - 0.5)
        case "round_prefer_ceil":
            whole = apply("floor", places + 0.5)
        case other:
            raise Error(f"attribute 'nearest_mode' cannot be {other!r}")
    return clamp(whole, 0, scaling.extent - 1).cast(INT32)


def _interpolate(x: Tensor, axis: int, places: Tensor, scaling: Scaling, method: Method) -> Tensor:
    radius = 1 if method.mode == "linear" else 2
    reach: Size = radius
    sharpness = constant(1, FLOAT64)
    if method.antialias and scaling.shrinks:
        # The kernel widens as the axis shrinks.
        up, down = scaling.numerator, scaling.denominator
        if isinstance(up, Tensor):
            up = up.cast(FLOAT64)
            (widened,) = known_shape(apply("ceil", radius / up.unsqueeze([0])).cast(INT32))
        else:
            widened = sizes.ceil_div(radius * down, up)
        reach = sizes.maximum(widened, reach)
        sharpness = apply("at_most", sharpness * up / down, 1)
    places = places.unsqueeze([1])
    taps = apply("floor", places) + (arange(2 * reach) + (1 - reach)).cast(FLOAT64)
    distance = apply("abs", taps - places) * sharpness
    if method.mode == "linear":
        weights = apply("at_least", 1 - distance, 0)
    else:
        weights = cubic(distance, method.cubic_coefficient)
    inside = clamp(taps, 0, scaling.extent - 1)
    if method.exclude_outside:
        weights = where(inside.equal(taps), weights, 0)
    if method.exclude_outside or method.antialias:
        weights = weights / reduce("add", weights, [1])
    indices, weights = inside.cast(INT32), weights.cast(x.dtype)
    if x.dtype == FLOAT32 and reach in (1, 2) and not x.is_constant:
        return interpolate(x, indices, weights, axis)
    terms = take(x, indices, axis) * weights.unsqueeze(range(2, x.rank - axis + 1))
    return reduce("add", terms, [axis + 1]).pick(axis + 1, 0)
