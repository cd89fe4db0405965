"""Finds SiLU and GELU in a formula. Spelled out, each would take three passes over a block."""

import math
from collections import Counter
from dataclasses import replace

from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.formula import Apply, Formula, Literal

GATES = frozenset({"silu", "gelu"})  # Functions of float/elementary.h, and no operations of the IR.


def with_gates(formula: Formula) -> Formula:
    if not isinstance(formula, Apply):
        return formula
    if formula.dtype == FLOAT32 and (gated := _as_gate(formula)):
        formula = gated
    return replace(formula, arguments=tuple(map(with_gates, formula.arguments)))


def _as_gate(product: Apply) -> Apply | None:
    """`x * sigmoid(x)`, or `x * (1 + erf(x / sqrt(2))) / 2`, with the factors in any order."""
    factors, scale = _factors(product)
    for gate in factors:
        match gate:
            case Apply(_, "sigmoid", (x,)):
                name, share = "silu", 1.0
            case Apply(
                _, "add", (Apply(_, "erf", (scaled,)), one) | (one, Apply(_, "erf", (scaled,)))
            ):
                if one != Literal.of(1, FLOAT32) or (unscaled := _unscaled(scaled)) is None:
                    continue
                name, share, x = "gelu", 0.5, unscaled
            case _:
                continue
        own, own_scale = _factors(x)
        if factors == own + Counter([gate]) and scale == share * own_scale:
            return Apply(FLOAT32, name, (x,))
    return None


def _unscaled(formula: Formula) -> Formula | None:
    """The x of `x / sqrt(2)`, with that constant right to the last place or two."""
    match formula:
        case Apply(_, "div", (x, Literal() as root)) if _is_near(root, math.sqrt(2)):
            return x
        case Apply(_, "mul", (x, Literal() as root) | (Literal() as root, x)):
            return x if _is_near(root, math.sqrt(0.5)) else None
    return None


def _is_near(literal: Literal, value: float) -> bool:
    return math.isclose(literal.value, value, rel_tol=1e-7)


def _factors(formula: Formula) -> tuple[Counter[Formula], float]:
    """Those that vary, and the product of the rest."""
    match formula:
        case Literal():
            return Counter(), float(formula.value)
        case Apply(_, "mul", (left, right)):
            (first, a), (second, b) = _factors(left), _factors(right)
            return first + second, a * b
        case Apply(_, "div", (left, Literal() as divisor)) if divisor.value != 0:
            factors, scale = _factors(left)
            return factors, scale / float(divisor.value)
    return Counter([formula]), 1.0
