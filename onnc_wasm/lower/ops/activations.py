"""Activation functions."""

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import BOOL, FLOAT32
from onnc_wasm.lower.arrange import reshape
from onnc_wasm.lower.known import known_array
from onnc_wasm.lower.reductions import reduce
from onnc_wasm.lower.registry import operator
from onnc_wasm.lower.tensor import Tensor, apply, constant, stretch, where

_FLOAT32_MAX = float(np.finfo(FLOAT32).max)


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
    return apply("at_most", apply("at_least", x * alpha + beta, 0), 1)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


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
    return apply("at_most", apply("at_least", x, min), max)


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


@operator("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    is_test: int = 0,
    seed: int = 0,
    opset: int,
) -> tuple[Tensor, Tensor]:
    """Drops nothing. Exporters of opset 6 left `is_test` unset in models meant for inference."""
    trains = training_mode is not None and known_array(training_mode).any()
    if trains and (not isinstance(ratio, Tensor) or known_array(ratio).any()):
        raise Error("input 'training_mode' is true, and random dropping is not supported")
    return x, constant(1, BOOL if opset >= 10 else x.dtype).expand(x.shape)
