"""Values whose rank or kind only a run can tell, and the conditions on which they hang."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT64, NOT_A_TENSOR
from onnc_wasm.ir.primitives import Require
from onnc_wasm.ir.sizes import Size, Varying
from onnc_wasm.ir.view import Buffer
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.tensor import Tensor, constant
from onnc_wasm.lower.static.tabulate import condition_behind
from onnc_wasm.lower.trace import Builder


@dataclass(frozen=True)
class Condition:
    """Equal to any other that the same arithmetic decides. A size holds where it is 0."""

    test: Hashable
    # It holds where this is true, or if `inverted`, false. A size needs none.
    flag: Tensor | None = field(default=None, compare=False)
    inverted: bool = field(default=False, compare=False)

    @staticmethod
    def of(flag: Tensor) -> tuple[Condition, bool]:
        """Also whether it holds where the flag is true."""
        test, inverted = condition_behind(flag)
        is_size = isinstance(test, Varying)
        return Condition(test) if is_size else Condition(test, flag, inverted), not inverted

    @property
    def zero(self) -> Varying | None:
        return self.test if isinstance(self.test, Varying) else None

    def emit_flag(self, builder: Builder) -> Tensor:
        if self.flag is not None:
            return self.flag
        return builder.once(("flag", self), lambda: constant(self.zero, INT64).equal(0))

    def outcome(self, builder: Builder) -> bool | None:
        """Whether it holds, if the branches and checks that lead here tell."""
        outcome: bool | None = builder.recall(self)
        return outcome

    def decide(self, builder: Builder, holds: bool) -> None:
        builder.once(self, lambda: holds)
        if holds and (check := self.as_check()):
            builder.once(check, lambda: None)  # So that a Squeeze does not ask again.

    def as_check(self) -> Require | None:
        if self.zero is None:
            return None
        size, offset = sizes.split_constant(self.zero)
        return Require(-offset, size, -offset, "size_mismatch")

    def equates(self, a: Size, b: Size) -> bool:
        """Whether the sizes are equal wherever it holds."""
        zero = self.zero
        return a == b or (zero is not None and sizes.exact_quotient(a - b, zero) is not None)


class Undecided(Exception):
    """Has the node at hand lowered once for each outcome of a condition."""

    def __init__(self, condition: Condition) -> None:
        super().__init__()
        self.condition = condition


@dataclass(frozen=True, kw_only=True)
class Either(Tensor):
    """Passes from node to node as a tensor does. Only the side that the run took has values."""

    condition: Condition
    then: Tensor
    otherwise: Tensor


def either(condition: Condition, then: Tensor, otherwise: Tensor) -> Either:
    nothing = Buffer(NOT_A_TENSOR, 1)
    return Either(nothing, (), (), condition=condition, then=then, otherwise=otherwise)


def sides(value: Tensor) -> Iterator[Tensor]:
    if isinstance(value, Either):
        yield from sides(value.then)
        yield from sides(value.otherwise)
    else:
        yield value


def decided(builder: Builder, value: Tensor) -> Tensor:
    """The side that is taken here."""
    while isinstance(value, Either):
        value = value.then if _holds(builder, value.condition) else value.otherwise
    return value


def outcomes(builder: Builder) -> dict[Hashable, bool]:
    """Of the branches that lead here."""
    return {key: holds for key, holds in builder.facts() if isinstance(key, Condition)}


def is_one(size: Size) -> bool:
    if isinstance(size, int) or not trace.known_low(size) <= 1 <= sizes.high(size):
        return size == 1
    return _holds(trace.builder_of(size), Condition(sizes.unsigned(size - 1)))


def _holds(builder: Builder, condition: Condition) -> bool:
    if (outcome := condition.outcome(builder)) is None:
        raise Undecided(condition)
    return outcome
