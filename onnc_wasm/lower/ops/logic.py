"""Comparisons, logic and operations on bits."""

from onnc_wasm.errors import Error
from onnc_wasm.lower.algebra.tensor import Tensor, apply, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.arithmetic import binary, line_up

binary("Equal", "equal")
binary("Less", "less")
binary("LessOrEqual", "less_equal")
binary("And", "and")
binary("Or", "or")
binary("Xor", "xor")
binary("BitwiseAnd", "and")
binary("BitwiseOr", "or")
binary("BitwiseXor", "xor")
operator("Where")(where)


@operator("Greater")
def greater(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
    return a > line_up(a, b, broadcast, axis)


@operator("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@operator("Not")
@operator("BitwiseNot")
def invert(x: Tensor) -> Tensor:
    return ~x


@operator("BitShift")
def bit_shift(x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise Error(f"attribute 'direction' cannot be {direction!r}")
    return apply(f"shift_{direction.lower()}", x, places)
