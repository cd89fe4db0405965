"""Recovers sizes from arithmetic that polynomials cannot follow, such as `int(height * 0.5)`.

Such arithmetic has been emitted as steps. Working those out for every value that their sizes can
take gives a table, with the very roundings that a run would make. Either a formula fits the
table exactly, or the table bounds a size that the run will find.
"""

import itertools
import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT64, Array, DType
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Map, StoreSizes
from onnc_wasm.ir.sizes import Size, Varying
from onnc_wasm.ir.view import View
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import fold

MAX_ELEMENTS = 64  # Anything longer is data, not a shape.
MAX_OPERATIONS = 200
MAX_TABLE_ENTRIES = 1 << 22
MAX_DIVISOR = 256


@dataclass(frozen=True)
class _Term:
    """One element: a size or a number, or an operation on other terms."""

    dtype: DType
    value: Varying | Literal | str
    arguments: tuple["_Term", ...] = ()

    @property
    def sources(self) -> list[Varying]:
        own = [self.value] if isinstance(self.value, Varying) else []
        return list(dict.fromkeys([*own, *(s for term in self.arguments for s in term.sources)]))


class _Opaque(Exception):
    """The element depends on more than sizes and constants."""


Index: TypeAlias = tuple[int, ...]


def sizes_behind(tensor: View) -> tuple[Size, ...] | None:
    """The elements of an integer tensor, if they are computed from sizes and constants alone."""
    try:
        terms = {index: _Reader().element(tensor, index) for index in _indices(tensor)}
        return tuple(
            _found(term, _at(tensor, index)) if (size := _as_size(term)) is None else size
            for index, term in terms.items()
        )
    except _Opaque:
        return None


class _Reader:
    """Follows an element back through the steps that wrote it."""

    def __init__(self) -> None:
        self._budget = MAX_OPERATIONS

    def element(self, formula: Formula, index: Index) -> _Term:
        self._budget -= 1
        if self._budget < 0:
            raise _Opaque
        if isinstance(formula, Literal):
            return _Term(formula.dtype, formula)
        if isinstance(formula, Apply):
            arguments = tuple(self.element(argument, index) for argument in formula.arguments)
            return _Term(formula.dtype, formula.operation, arguments)
        if not isinstance(formula, View) or formula.symbols or formula.buffer.mutable:
            raise _Opaque
        place = sizes.high(_at(formula, index).offset)
        if (data := formula.buffer.data) is not None:
            return _given(data[place], formula.dtype)
        writes = [
            (writer, at)
            for writer in trace.builder_of(formula).writers[formula.buffer]
            for at in _indices(writer.writes[0])
            if _at(writer.writes[0], at).offset == place
        ]
        match writes:
            case [(StoreSizes(values=values), _)]:
                return _given(values[place], formula.dtype)
            case [(Map(formula=written), at)]:
                return self.element(written, at)
        raise _Opaque


def _given(value: object, dtype: DType) -> _Term:
    return _Term(dtype, value if isinstance(value, Varying) else Literal.of(value, dtype))


def _indices(view: View) -> list[Index]:
    if view.symbols or sizes.high(view.size) > MAX_ELEMENTS:
        raise _Opaque
    return list(itertools.product(*(range(sizes.high(extent)) for extent in view.shape)))


def _at(view: View, index: Index) -> View:
    for place in index:
        view = view.pick(0, place)
    return view


def _as_size(term: _Term) -> Size | None:
    if isinstance(term.value, Varying):
        return term.value
    if term.dtype == INT64 and term.value in ("add", "sub", "mul"):
        left, right = map(_as_size, term.arguments)
        if left is not None and right is not None:
            return {"add": left + right, "sub": left - right, "mul": left * right}[str(term.value)]
    table, sources = _table(term), term.sources
    if table.min() == table.max():
        return int(table.min())
    return _fit(table, sources[0]) if len(sources) == 1 else None


def _found(term: _Term, element: View) -> Size:
    table = _table(term)
    return trace.found_size(element, int(table.min()), int(table.max()))


def _table(term: _Term) -> Array:
    """The term's value, with an axis for each of its sources."""
    spans = [range(sizes.low(source), sizes.high(source) + 1) for source in term.sources]
    if math.prod(span.stop - span.start for span in spans) > MAX_TABLE_ENTRIES:
        raise _Opaque
    axes = np.meshgrid(*(np.arange(s.start, s.stop) for s in spans), indexing="ij", copy=False)
    grid = dict(zip(term.sources, axes, strict=True))

    def evaluate(part: _Term) -> Array:
        if isinstance(part.value, str):
            operands = [np.atleast_1d(evaluate(argument)) for argument in part.arguments]
            return fold.compute(part.value, operands, part.dtype)
        if isinstance(part.value, Literal):
            return np.asarray(part.value.value)
        return np.asarray(grid[part.value], part.dtype)

    try:
        table = evaluate(term).astype(INT64)
    except Error:
        raise _Opaque from None  # Some combination of sizes divides by zero.
    if table.min() != table.max() and max(-int(table.min()), table.max()) > sizes.LARGEST:
        raise _Opaque
    return table


def _fit(table: Array, source: Varying) -> Size | None:
    """`(factor * source + shift) // divisor`, if that gives every entry."""
    values = np.arange(sizes.low(source), sizes.high(source) + 1)
    slope = (table[-1] - table[0]) / (len(table) - 1)
    for divisor in range(1, MAX_DIVISOR + 1):
        factor: int = round(slope * divisor)
        if np.ptp(table[:1024] * divisor - factor * values[:1024]) >= divisor:
            continue  # Most candidates fail early on.
        shifts = table * divisor - factor * values
        low, high = int(shifts.max()), int(shifts.min()) + divisor - 1
        if low <= high:
            return (source * factor + min(max(low, 0), high)) // divisor
    return None
