"""The Gelu family, and products that are fused with a transposition or an activation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.tensor import Tensor, apply
from onnc_wasm.lower.ops.activations import gelu
from onnc_wasm.lower.ops.contrib.attention import parts
from onnc_wasm.lower.ops.contrib.normalization import plus
from onnc_wasm.lower.quantization.contrib import contributed, lower_as
from onnc_wasm.reader.model import OnnxNode

# What may follow a product, with the attributes that its parameters stand for.
_ACTIVATIONS = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}


@contributed("Gelu")
@contributed("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(plus(x, bias))


@contributed("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(plus(x, bias), approximate="tanh")


@contributed("GemmFastGelu")
def gemm_fast_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(matmul(x, weights), bias)


@contributed("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * apply("sigmoid", x if alpha == 1 else x * alpha)


@contributed("BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    if sizes.high((width := x.shape[x.axis(-1)]) % 2):
        raise Error(f"the last axis of {list(x.shape)} cannot be halved")
    values, gates = parts(plus(x, bias), [width // 2] * 2)
    return values * gelu(gates)


@contributed("BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return plus(x, bias, skip)


@contributed("FusedMatMul")
@contributed("TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def turned(x: Tensor, matrices: int, batch: int) -> Tensor:
        x = x.move_axis(0, -2) if batch and x.rank > 1 else x
        return x.move_axis(-1, -2) if matrices and x.rank > 1 else x

    y = matmul(turned(a, transA, transBatchA), turned(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


@contributed("FusedGemm")
def fused_gemm(
    *inputs: Tensor | None, activation: str = "", node: OnnxNode, **attributes: Any
) -> Tensor:
    names = [name for name in attributes if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): attributes.pop(name) for name in names}
    return _activated(node, _part(node, "Gemm", inputs, attributes), activation, parameters)


@contributed("FusedConv")
def fused_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    node: OnnxNode,
    **window: Any,
) -> Tensor:
    names = _ACTIVATIONS.get(activation, ())
    if activation in _ACTIVATIONS and len(activation_params) < len(names):
        raise Error(f"attribute 'activation_params' must hold {len(names)} for {activation}")
    y = plus(_part(node, "Conv", [x, weights, bias], window), residual)
    return _activated(node, y, activation, dict(zip(names, activation_params, strict=False)))


@contributed("NhwcConv")
def nhwc_conv(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, node: OnnxNode, **window: Any
) -> Tensor:
    image, filters = (each.move_axis(-1, each.axis(1)) for each in (x, weights))
    return _part(node, "Conv", [image, filters, bias], window).move_axis(1, -1)


def _activated(node: OnnxNode, x: Tensor, name: str, parameters: dict[str, Any]) -> Tensor:
    if name and name not in _ACTIVATIONS:
        raise Error(f"attribute 'activation' cannot be {name!r}")
    if name == "Softsign":  # It has no lowering, only ONNX's definition.
        return x / (apply("abs", x) + 1)
    return _part(node, name, [x], parameters, 6 if name == "Clip" else 14) if name else x


def _part(
    node: OnnxNode,
    operator: str,
    inputs: Sequence[Tensor | None],
    attributes: dict[str, Any],
    opset: int = 14,
) -> Tensor:
    """A standard operator, so that it is checked as one."""
    part = replace(node, domain="", operator=operator, opset=opset, attributes=attributes)
    return lower_as(part, *inputs)[0]
