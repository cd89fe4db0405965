"""Sizes that may vary at run time: integer polynomials over symbols with bounds.

Polynomials are kept in one canonical form, so `==` proves two sizes equal. `!=` proves nothing.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

# A module holds each symbol in 32 bits. One with no lesser bound is open.
LARGEST = 2**31 - 1
# What is computed from an open symbol is open too, unless it stays this small.
MAX_CLOSED = 1 << 16
# Bounding a size takes twice as long with each quotient, minimum or maximum that it looks into.
MAX_SPLITS = 3


@dataclass(frozen=True)
class Symbol:
    """A size in `low..high`. The host sets a `given` one before a run; the run finds the others."""

    name: str
    low: int
    high: int
    given: bool = True
    builder: Any = field(default=None, repr=False)  # Of its program, as for a buffer.
    # If it is open, the value for which kernels are chosen and buffers ordered.
    nominal: int = field(default=128, compare=False)
    like: str | None = None  # The symbol of an earlier input that the file gives the same name.

    @property
    def size(self) -> Varying:
        return _of_atom(self)

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Irreducible:
    """An operation on two sizes that no polynomial expresses."""

    operation: Literal["floor_div", "min", "max", "broadcast"]
    left: Size
    right: Size
    low: int
    high: int

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    # Atoms nest deeply, and are sorted and hashed all the time.
    @functools.cached_property
    def _text(self) -> str:
        return f"{self.operation}({self.left}, {self.right})"

    @functools.cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(dict.fromkeys([*symbols(self.left), *symbols(self.right)]))


Atom: TypeAlias = Symbol | Irreducible
Monomial: TypeAlias = tuple[Atom, ...]
_Terms: TypeAlias = dict[Monomial, int]


@dataclass(frozen=True)
class Varying:
    """A sum of coefficients times products of atoms, highest degree first. Never a constant."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, (Varying, int, np.integer)):
            return NotImplemented  # A tensor on the right takes over.
        return self if other == 0 else _collect([*self.terms, *_terms(other).items()])

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, (Varying, int, np.integer)):
            return NotImplemented
        if not isinstance(other, Varying):
            return Varying(tuple((a, c * int(other)) for a, c in self.terms)) if other else 0
        pairs = itertools.product(self.terms, _terms(other).items())
        return _collect((tuple(sorted(a + b, key=str)), c * d) for (a, c), (b, d) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_div(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floor_div(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __str__(self) -> str:
        def term(atoms: Monomial, coefficient: int) -> str:
            factors = [coefficient] if coefficient != 1 or not atoms else []
            return "*".join(map(str, [*factors, *atoms]))

        return " + ".join(itertools.starmap(term, self.terms)).replace("+ -", "- ")

    __repr__ = __str__

    @functools.cached_property
    def bounds(self) -> tuple[int, int]:
        return _bounds(self, MAX_SPLITS)


Size: TypeAlias = int | Varying
Shape: TypeAlias = tuple[Size, ...]


def low(size: Size) -> int:
    return size.bounds[0] if isinstance(size, Varying) else size


def high(size: Size) -> int:
    return size.bounds[1] if isinstance(size, Varying) else size


def is_open(size: Size) -> bool:
    """Whether it has no bound that memory could be planned for."""
    ends = (end for symbol in symbols(size) for end in (-symbol.low, symbol.high))
    return high(size) > MAX_CLOSED and LARGEST in ends


def typical(size: Size, values: Mapping[Symbol, int] | None = None) -> int:
    """Its bound, or if it is open, its value at nominal sizes. `values` come before both."""
    if not (values or is_open(size)):
        return high(size)
    usual = {each: each.nominal if each.high == LARGEST else each.high for each in symbols(size)}
    return max(evaluate(size, {**usual, **(values or {})}), 0 if values else 1)


def planned(size: Size) -> Size:
    """What to make room for: its bound, unless it is open."""
    return size if is_open(size) else high(size)


def bounds_of(shape: Iterable[Size]) -> list[int]:
    """What can be held against a limit before a run: for an open size, the least."""
    return [low(size) if is_open(size) else high(size) for size in shape]


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` is certain."""
    return low(b - a) >= 0


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def total(sizes: Iterable[Size]) -> Size:
    result: Size = 0
    for size in sizes:
        result = result + size
    return result


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b) or at_most(b, a):
        return a if at_most(a, b) else b
    a, b = sorted((a, b), key=str)
    return _of_atom(Irreducible("min", a, b, min(low(a), low(b)), min(high(a), high(b))))


def maximum(a: Size, b: Size) -> Size:
    if at_most(a, b) or at_most(b, a):
        return b if at_most(a, b) else a
    a, b = sorted((a, b), key=str)
    return _of_atom(Irreducible("max", a, b, max(low(a), low(b)), max(high(a), high(b))))


def greatest(sizes: Iterable[Size]) -> Size:
    """Of sizes that are not negative."""
    return functools.reduce(maximum, dict.fromkeys([0, *sizes]))


def clamp(size: Size, lower: Size, upper: Size) -> Size:
    return minimum(maximum(size, lower), upper)


def broadcast(a: Size, b: Size, *, ordered: bool = False) -> Size:
    """`a`, or `b` where that is 1. Unless `ordered`, they are known to broadcast together."""

    def members(size: Size) -> set[Size]:
        match _terms(size).popitem() if len(_terms(size)) == 1 else None:
            case ((Irreducible("broadcast", left, right),), 1):
                return members(left) | {right}
        return {size}

    def pair(left: Size, right: Size) -> Size:
        ends = min(low(left), low(right)), max(high(left), high(right))
        return _of_atom(Irreducible("broadcast", left, right, *ends))

    return functools.reduce(pair, (a, b) if ordered else sorted(members(a) | members(b), key=str))


def divide(a: Size, b: Size) -> tuple[Size, Size]:
    """Polynomial long division: `a == quotient * b + remainder`. `b` is not the constant 0."""
    if isinstance(a, int) and isinstance(b, int):
        return divmod(a, b)
    lead_atoms, lead = next(iter(_terms(b).items()))
    quotient: Size = 0
    while True:
        for atoms, coefficient in _terms(a).items():
            if Counter(lead_atoms) <= Counter(atoms) and coefficient // lead:
                others = tuple((Counter(atoms) - Counter(lead_atoms)).elements())
                step = _collect([(others, coefficient // lead)])
                quotient, a = quotient + step, a - step * b
                break
        else:
            return quotient, a


def split_constant(size: Size) -> tuple[Size, int]:
    constant = _terms(size).get((), 0)
    return size - constant, constant


def unsigned(size: Size) -> Size:
    """The same one of `size` and `-size`, whichever is given."""
    return -size if next(iter(_terms(size).values()), 0) < 0 else size


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b` where that is certain to be whole."""
    if b == 0:
        return None
    quotient, remainder = divide(a, b)
    return quotient if remainder == 0 else None


def vanishes_with(size: Size, other: Size) -> bool:
    """Whether it is certainly 0 whenever the other is."""

    def factors(of: Size) -> set[Size]:
        if not isinstance(of, Varying) or len(of.terms) != 1:
            return {of}
        found: set[Size] = set()
        for atom in of.terms[0][0]:
            if isinstance(atom, Irreducible) and atom.operation == "broadcast":
                found |= factors(atom.left) | factors(atom.right)
            else:
                found.add(_of_atom(atom))
        return found

    return size == 0 or {each for each in factors(other) if low(each) < 1} <= factors(size)


def symbols(size: Size) -> Iterator[Symbol]:
    for atoms in _terms(size):
        for atom in atoms:
            yield from (atom,) if isinstance(atom, Symbol) else atom.symbols


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return values[atom]
        left, right = evaluate(atom.left, values), evaluate(atom.right, values)
        if atom.operation == "floor_div":
            return left // max(right, 1)
        if atom.operation == "broadcast":
            return right if left == 1 else left
        return min(left, right) if atom.operation == "min" else max(left, right)

    return sum(c * math.prod(map(of_atom, atoms)) for atoms, c in _terms(size).items())


def _bounds(size: Size, splits: int) -> tuple[int, int]:
    if not isinstance(size, Varying):
        return size, size
    # Counting each atom up from its lower bound lets terms cancel: a*b - b is not negative when
    # a >= 1, which bounding the two terms apart would miss.
    shifted: Counter[Monomial] = Counter()
    for atoms, coefficient in size.terms:
        choices = ((True, False) if atom.low else (True,) for atom in atoms)
        for kept in itertools.product(*choices):
            lows = (atom.low for atom, keep in zip(atoms, kept, strict=True) if not keep)
            shifted[tuple(itertools.compress(atoms, kept))] += coefficient * math.prod(lows)
    base = shifted.pop((), 0)
    spans = [c * math.prod(a.high - a.low for a in atoms) for atoms, c in shifted.items()]
    lowest, highest = base + sum(s for s in spans if s < 0), base + sum(s for s in spans if s > 0)
    if splits and min(spans) < 0 < max(spans) and (inner := _bounds_within(size, splits - 1)):
        return max(lowest, inner[0]), min(highest, inner[1])
    return lowest, highest


def _bounds_within(size: Varying, splits: int) -> tuple[int, int] | None:
    """Looks into one term, so that `7 * (h // 7)` or `min(h, 3)` may cancel against `h`."""
    # The longest first, since it may hold the others.
    for atoms, factor in sorted(size.terms, key=lambda term: -sum(len(str(a)) for a in term[0])):
        match atoms:
            case (Irreducible("floor_div", dividend, int(divisor)) as atom,):
                rest = size - factor * _of_atom(atom)
                lowest, highest = _bounds(rest * divisor + factor * dividend, splits)
                dropped = factor * (divisor - 1)  # At most, with the remainder.
                lowest, highest = lowest - max(dropped, 0), highest - min(dropped, 0)
                return -(-lowest // divisor), highest // divisor
            case (Irreducible("min" | "max" as operation, left, right) as atom,):
                rest = size - factor * _of_atom(atom)
                first, second = (_bounds(rest + factor * side, splits) for side in (left, right))
                choose = min if (operation == "min") == (factor > 0) else max
                return choose(first[0], second[0]), choose(first[1], second[1])
    return None


def _terms(size: Size) -> _Terms:
    if isinstance(size, Varying):
        return dict(size.terms)
    return {(): int(size)} if size else {}


def _of_atom(atom: Atom) -> Varying:
    return Varying((((atom,), 1),))


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: _Terms = {}
    for atoms, coefficient in terms:
        sums[atoms] = sums.get(atoms, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if all(not atoms for atoms, _ in kept):
        return sums.get((), 0)
    return Varying(tuple(sorted(kept, key=lambda term: (-len(term[0]), *map(str, term[0])))))


def _floor_div(a: Size, b: Size) -> Size:
    """A divisor that varies is a count: where it is below 1 at run time, 1 stands in for it."""
    if isinstance(b, Varying):
        exact = exact_quotient(a, b)
        return _irreducible_quotient(a, b) if exact is None else exact
    if b < 0:
        return _floor_div(-a, -b)
    whole, rest = divide(a, b)
    common = math.gcd(b, *(c for atoms, c in _terms(rest).items() if atoms))
    rest, b = divide(rest, common)[0], b // common
    if isinstance(rest, Varying) and 2 * rest.terms[0][1] > b:
        # One spelling for both, so that `h + (7 - h % 7) % 7` is plainly `7 * ((h + 6) // 7)`.
        return whole - _floor_div(b - 1 - rest, b)
    for atoms, coefficient in _terms(rest).items():
        match atoms:
            case (Irreducible("floor_div", inner, int(c)) as atom,) if coefficient == 1:
                # (x // c + y) // b == (x + c*y) // (c*b), so chains of strides stay flat.
                return whole + _floor_div(inner + (rest - _of_atom(atom)) * c, c * b)
    return whole + _irreducible_quotient(rest, b)


def _irreducible_quotient(a: Size, b: Size) -> Size:
    ends = [x // max(y, 1) for x in (low(a), high(a)) for y in (low(b), high(b))]
    if min(ends) == max(ends):
        return ends[0]
    return _of_atom(Irreducible("floor_div", a, b, min(ends), max(ends)))
