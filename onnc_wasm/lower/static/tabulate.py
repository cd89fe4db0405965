"""Recovers sizes from arithmetic that polynomials cannot follow, such as `int(height * 0.5)`.

Such arithmetic has been emitted as steps. Working those out for every value that their sizes can
take gives a table, with the very roundings that a run would make. Either a formula fits the
table exactly, or the table bounds a size that the run will find. What comes from data, or from
sizes with too many values, is found by the run as an open size.
"""

import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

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

_KEEP_SIGN = {"add", "mul", "div", "mod", "min", "max", "sqrt", "floor", "ceil", "round", "cast"}


@dataclass(frozen=True)
class _Term:
    """One element: a size, a number, an element of data, or an operation on other terms."""

    dtype: DType
    value: Varying | Literal | View | str
    arguments: tuple["_Term", ...] = ()

    @property
    def leaves(self) -> list[Varying | View]:
        own = [self.value] if isinstance(self.value, Varying | View) else []
        return list(dict.fromkeys([*own, *(s for term in self.arguments for s in term.leaves)]))


Index: TypeAlias = tuple[int, ...]


def number_behind(element: View) -> float | None:
    """The value of a tensor of rank 0, if that is computed from constants alone."""
    term = _Reader().element(element, ())
    return None if term.leaves else float(_evaluate(term, {}).item())


def formula_behind(element: View) -> Size | None:
    """The value of an integer of rank 0, if it is a formula of sizes."""
    return _as_size(_Reader().element(element, ()))


def size_behind(element: View, low: int = -sizes.LARGEST, high: int = sizes.LARGEST) -> Size:
    """The value of an integer of rank 0. The same arithmetic gives the same size each time."""
    term = _Reader().element(element, ())
    if (size := _as_size(term)) is not None:
        return size

    def find() -> Size:
        if (table := _table(term)) is not None:
            return trace.found_size(element, int(table.min()), int(table.max()))
        return trace.found_size(element, 0 if _is_a_count(term) else low, high)

    changes = any(isinstance(leaf, View) and leaf.buffer.mutable for leaf in term.leaves)
    return find() if changes else trace.builder_of(element).once((term, low, high), find)


def condition_behind(element: View) -> tuple[Hashable, bool]:
    """What a bool of rank 0 tests, and whether it negates that. A size is tested for being 0."""
    term, negates = _Reader().element(element, ()), False
    while term.value == "not":
        term, negates = term.arguments[0], not negates
    if term.value == "equal" and term.arguments[0].dtype.kind == "i":
        left, right = map(_as_size, term.arguments)
        if left is not None and right is not None and isinstance(left - right, Varying):
            return sizes.unsigned(left - right), negates
    return term, negates


class _Reader:
    """Follows an element back through the steps that wrote it."""

    def __init__(self) -> None:
        self._budget = MAX_OPERATIONS

    def element(self, formula: Formula, index: Index) -> _Term:
        self._budget -= 1
        if isinstance(formula, Literal):
            return _Term(formula.dtype, formula)
        if isinstance(formula, Apply):
            arguments = tuple(self.element(argument, index) for argument in formula.arguments)
            return _Term(formula.dtype, formula.operation, arguments)
        assert isinstance(formula, View)
        buffer, place = formula.buffer, _at(formula, index).offset
        if self._budget > 0 and isinstance(place, int) and not buffer.mutable:
            if buffer.data is not None:
                return _given(buffer.data[place], formula.dtype)
            writers = trace.builder_of(formula).writers[buffer]
            written = [view for writer in writers for view in writer.writes]
            if all(not v.symbols and sizes.high(v.size) <= MAX_ELEMENTS for v in written):
                match [(w, at) for w in writers for at in _indices_of(w.writes[0], place)]:
                    case [(StoreSizes(values=values), _)]:
                        return _given(values[place], formula.dtype)
                    case [(Map(formula=source), at)]:
                        return self.element(source, at)
        return _Term(formula.dtype, View(buffer, (), (), place))


def _given(value: object, dtype: DType) -> _Term:
    return _Term(dtype, value if isinstance(value, Varying) else Literal.of(value, dtype))


def _indices_of(view: View, place: int) -> list[Index]:
    indices = itertools.product(*(range(sizes.high(extent)) for extent in view.shape))
    return [index for index in indices if _at(view, index).offset == place]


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
    if (table := _table(term)) is None:
        return None
    if table.min() == table.max():
        return int(table.min())
    source, *others = term.leaves
    return _fit(table, source) if isinstance(source, Varying) and not others else None


def _table(term: _Term) -> Array | None:
    """The term's value, with an axis for each size that it is computed from."""
    sources = [leaf for leaf in term.leaves if isinstance(leaf, Varying)]
    spans = [range(sizes.low(source), sizes.high(source) + 1) for source in sources]
    if sources != term.leaves or math.prod(s.stop - s.start for s in spans) > MAX_TABLE_ENTRIES:
        return None
    axes = np.meshgrid(*(np.arange(s.start, s.stop) for s in spans), indexing="ij", copy=False)
    try:
        table = _evaluate(term, dict(zip(sources, axes, strict=True))).astype(INT64)
    except Error:
        return None  # Some combination of sizes divides by zero.
    fits = table.min() == table.max() or max(-int(table.min()), table.max()) <= sizes.LARGEST
    return table if fits else None


def _is_a_count(term: _Term) -> bool:
    """Whether it comes from sizes by operations that give nothing below 0."""
    if isinstance(term.value, str):
        keeps_sign = term.value in _KEEP_SIGN and all(map(_is_a_count, term.arguments))
        return keeps_sign or (term.value == "max" and any(map(_is_a_count, term.arguments)))
    if isinstance(term.value, Literal):
        return bool(term.value.value >= 0)
    return isinstance(term.value, Varying) and sizes.low(term.value) >= 0


def _evaluate(term: _Term, values: Mapping[Any, Array]) -> Array:
    if isinstance(term.value, str):
        operands = [np.atleast_1d(_evaluate(argument, values)) for argument in term.arguments]
        return fold.compute(term.value, operands, term.dtype)
    if isinstance(term.value, Literal):
        return np.asarray(term.value.value)
    return np.asarray(values[term.value], term.dtype)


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
