"""Mathematical functions of one tensor, element by element."""

import math

from onnc_wasm.ir.dtypes import BOOL, FLOAT64, INTEGERS
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, where
from onnc_wasm.lower.nodes.registry import operator


def unary(name: str) -> None:
    @operator(name)
    def lower(x: Tensor) -> Tensor:
        return apply(name.lower(), x)


for _name in (
    *("Abs", "Neg", "Ceil", "Floor", "Round", "Sqrt", "Exp", "Expm1", "Log", "Log1p"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
):
    unary(_name)


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    return apply("erf", x.cast(FLOAT64) if x.dtype in INTEGERS else x).cast(x.dtype)


@operator("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator("Sign")
def sign(x: Tensor) -> Tensor:
    """Zeros and NaN stay as they are."""
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


@operator("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return ~x.equal(x)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return apply("abs", x).equal(math.inf)
    if detect_negative or detect_positive:
        return x.equal(math.inf if detect_positive else -math.inf)
    return constant(False, BOOL).expand(x.shape)
