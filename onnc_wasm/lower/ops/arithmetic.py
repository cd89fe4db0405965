"""Arithmetic, comparisons, logic and mathematical functions, element by element."""

import functools
import math

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir.dtypes import BOOL, FLOAT64, FLOATS, INT64, INTEGERS
from onnc_wasm.lower.algebra.tensor import Tensor, apply, broadcast_shape, constant, stretch, where
from onnc_wasm.lower.nodes.registry import operator

# Up to here a power costs less as a product, and is as accurate.
MAX_FACTORS = 8


def line_up(a: Tensor, b: Tensor, broadcast: int, axis: int | None) -> Tensor:
    """Before opset 7, `axis` says where the axes of `b` start among those of `a`."""
    if not broadcast:
        return b
    if axis is not None and b.size != 1:
        trailing = a.rank - a.axis(axis) - b.rank
        if trailing < 0:
            raise Error(f"attribute 'axis' of {axis} leaves no room for the shape {list(b.shape)}")
        b = b.unsqueeze(range(b.rank, b.rank + trailing))
    return stretch(b, a.shape)


def binary(name: str, operation: str) -> None:
    @operator(name)
    def lower(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        return apply(operation, a, line_up(a, b, broadcast, axis))


def variadic(name: str, operation: str) -> None:
    @operator(name)
    def lower(*terms: Tensor) -> Tensor:
        return functools.reduce(functools.partial(apply, operation), terms)


binary("Add", "add")
binary("Sub", "sub")
binary("Mul", "mul")
binary("Div", "div")
binary("Equal", "equal")
binary("Less", "less")
binary("LessOrEqual", "less_equal")
binary("And", "and")
binary("Or", "or")
binary("Xor", "xor")
binary("BitwiseAnd", "and")
binary("BitwiseOr", "or")
binary("BitwiseXor", "xor")
variadic("Sum", "add")
variadic("Min", "min")
variadic("Max", "max")
operator("GreaterOrEqual")(Tensor.__ge__)
operator("Not")(Tensor.__invert__)
operator("BitwiseNot")(Tensor.__invert__)
operator("Where")(where)


@operator("Mean")
def mean(*terms: Tensor) -> Tensor:
    return functools.reduce(Tensor.__add__, terms) / len(terms)


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return apply("fmod" if fmod else "mod", a, b)


@operator("Pow")
def pow_(base: Tensor, exponent: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
    exponent = line_up(base, exponent, broadcast, axis)
    if base.dtype in INTEGERS:
        # The exponent may have a fraction, or be too wide for the base's type.
        wide = FLOAT64 if exponent.dtype in FLOATS else INT64
        return apply("pow", base.cast(wide), exponent.cast(wide)).cast(base.dtype)
    single = exponent.unexpand()
    if single.size == 1 and single.is_constant:
        shape = broadcast_shape([base.shape, exponent.shape])
        return stretch(power(base, float(single.array.item())), shape)
    return apply("pow", base, exponent.cast(base.dtype))


def power(base: Tensor, exponent: float) -> Tensor:
    """Of floats. Products and roots vectorise, and need no libm."""
    if exponent in (-0.5, -1, -2):
        return 1 / power(base, -exponent)
    if exponent == 0.5:
        # Unlike the root, the power is positive at -0 and at minus infinity.
        return where(base.equal(-math.inf), math.inf, apply("sqrt", base + 0))
    if exponent in range(1, MAX_FACTORS + 1):
        return functools.reduce(Tensor.__mul__, [base] * int(exponent))
    return apply("pow", base, exponent)


@operator("Greater")
def greater(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
    return a > line_up(a, b, broadcast, axis)


@operator("BitShift")
def bit_shift(x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return apply(f"shift_{direction.lower()}", x, places)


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
