"""Activation functions."""

import math

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.reductions import place_of, places_along, reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, clamp, stretch, where
from onnc_wasm.lower.nodes.registry import operator

_FLOAT32_MAX = float(np.finfo(FLOAT32).max)
_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875
# A minimax fit, highest power first, to the log of the normal distribution's tail beyond 0..14.
# The tail is within 3e-7 everywhere, and within a relative 2e-4 up to 5.5.
_LOG_TAIL = (
    *(-6.84047459e-07, 3.13610213e-05, -0.000563514894, 0.00562543068),
    *(-0.0369729197, -0.318081681, -0.797914119, -0.69314659),
)


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return apply("at_least", x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return where(x < 0, x * alpha, x)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    """Before opset 7 a vector of slopes runs along the channels."""
    if opset < 7 and slope.rank == 1 and x.rank > 2:
        slope = slope.unsqueeze(range(1, x.rank - 1))
    return where(x < 0, x * stretch(slope, x.shape), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clamp(x * alpha + beta, 0, 1)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, apply("expm1", x) * alpha, x)


@operator("Celu", since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """ONNX's definition of it departs from its formula where `alpha` is negative."""
    return where(x < 0, apply("expm1", x / alpha) * alpha, x)


@operator("Selu", since=6)
def selu(x: Tensor, *, alpha: float = _SELU_ALPHA, gamma: float = _SELU_GAMMA) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@operator("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """ONNX's definitions add 1 to nearly -1 where x is negative, which leaves few digits."""
    if approximate == "tanh":
        return x * apply("sigmoid", x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
    if approximate != "none":
        raise Error(f"attribute 'approximate' cannot be {approximate!r}")
    if x.dtype != FLOAT32:
        return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)
    size = apply("at_most", apply("abs", x), 14)
    exponent = size * _LOG_TAIL[0]
    for coefficient in _LOG_TAIL[1:-1]:
        exponent = (exponent + coefficient) * size
    return relu(x) - size * apply("exp", exponent + _LOG_TAIL[-1])


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return apply("at_least", x, 0) + log_of_one_plus(apply("exp", -apply("abs", x)))


@operator("Mish", since=18)
def mish(x: Tensor) -> Tensor:
    """tanh(softplus(x)) is n / (n + 2) with n = e^x (e^x + 2), and rounds to 1 from 20 on."""
    grown = apply("exp", apply("at_most", x, 20))
    n = grown * (grown + 2)
    return x * (n / (n + 2))


def log_of_one_plus(x: Tensor) -> Tensor:
    """For finite x from 0 up. The second term puts back what rounding `1 + x` lost."""
    rounded = x + 1
    return apply("log", rounded) + (x - (rounded - 1)) / rounded


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return apply("sigmoid", x)


@operator("Tanh")
def tanh(x: Tensor) -> Tensor:
    return apply("tanh", x)


@operator("Clip")
def clip_by_attributes(
    x: Tensor, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX
) -> Tensor:
    return clamp(x, min, max)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    for operation, bound in (("at_least", low), ("at_most", high)):
        if bound is not None:
            x = apply(operation, x, reshape(bound, ()))
    return x


def softmax_axes(x: Tensor, axis: int | None, opset: int) -> range:
    """Before opset 13 the default axis is 1, and all axes from it on count as one."""
    if opset < 13:
        return range(x.axis(1 if axis is None else axis), x.rank)
    first = x.axis(-1 if axis is None else axis)
    return range(first, first + 1)


@operator("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    axes = softmax_axes(x, axis, opset)
    powers = apply("exp", x - reduce("max", x, axes))
    return powers * (1 / reduce("add", powers, axes))


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    axes = softmax_axes(x, axis, opset)
    shifted = x - reduce("max", x, axes)
    # Summing the greatest terms, which are 1, apart keeps the digits of a result near 0.
    is_greatest = shifted.equal(0)
    ties = reduce("add", is_greatest.cast(x.dtype), axes) - 1
    others = reduce("add", where(is_greatest, 0, apply("exp", shifted)), axes)
    return shifted - log_of_one_plus(others + ties)


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    axes = softmax_axes(x, axis, opset)
    count = sizes.product(x.shape[axis] for axis in axes)
    rows = reshape(x, (*x.shape[: axes.start], count, *x.shape[axes.stop :]))
    chosen = places_along(rows, axes.start).equal(place_of("max", rows, axes.start))
    return reshape(chosen.cast(x.dtype), x.shape)
