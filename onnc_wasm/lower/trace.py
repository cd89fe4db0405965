"""Collects the steps that lowerings emit.

Each buffer and each symbol knows the `Builder` of its program, so `a + b` needs no other context.
"""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import (
    Block,
    Fault,
    Origin,
    Primitive,
    Require,
    SetSize,
    Step,
    StoreSizes,
    Subject,
)
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.ir.view import Buffer, Misfit, View
from onnc_wasm.lower.budget import Budget
from onnc_wasm.lower.options import Options

_T = TypeVar("_T")
_LONG_FORMULA = 24
_NAMES_SHOWN = 3


class MustGrow(Exception):
    """Has the model lowered again from its start, for memory that grows."""


@dataclass
class _Fixpoint:
    assumptions: dict[Hashable, Any] = field(default_factory=dict)
    visits: Counter[tuple[Origin, ...]] = field(default_factory=Counter)
    revised: bool = False


class Builder:
    """One program while it is lowered.

    Work on constants alone may start before it meets a program. It then gets a builder with no
    `options`, whose steps the program adopts when it first uses a result.
    """

    def __init__(self, options: Options | None = None) -> None:
        self.options, self._is_program = options or Options(), options is not None
        self.steps: Block = []
        self.block = self.steps  # Where steps go: a branch or a loop's body, while in one.
        self.origins: tuple[Origin, ...] = ()
        self.notes: list[str] = []
        self.notes_by_node: dict[str, dict[str, None]] = defaultdict(dict)  # A text's nodes.
        self.reproducible = False  # As for `Graph`.
        self.weight_blocks: frozenset[int] = frozenset()  # Likewise.
        self.budget = Budget()
        self.inputs: dict[str, View] = {}
        self.words: dict[str, int] = {}  # The strings that the model knows, and their indices.
        self.writers: dict[Buffer, list[Primitive]] = defaultdict(list)
        self.observer: Callable[[Any, Sequence[View]], None] | None = None  # Sees nodes' results.
        self.subject: Subject | None = None  # Of the checks that are emitted now.
        # Whether a run that fails a check can start again in a version that assumes nothing, and
        # whether anything has been assumed for speed.
        self.speculates, self.has_speculated = True, False
        self.grows = False  # Whatever the sizes of its inputs.
        self.appended: set[View] = set()  # The results of loops that only add to their state.
        self.has_varying_ranks = False
        # For each buffer of the state: what concatenates parts that start with it, if it can.
        self.state: dict[Buffer, Callable[[Any, int], Any]] = {}
        self._known: ChainMap[Hashable, Any] = ChainMap()
        self._adopter = self
        self._numbers = itertools.count()
        self._fixpoint: _Fixpoint | None = None

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self.block, self._known
        self.block, self._known = block, self._known.new_child()
        try:
            yield
        finally:
            self.block, self._known = outer

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """What `make` emits serves the rest of the block, and the blocks within it."""
        if key not in self._known:
            self._known[key] = make()
        return cast(_T, self._known[key])

    def recall(self, key: Hashable) -> Any:
        """What `once` has made for here, if anything."""
        return self._known.get(key)

    def facts(self) -> Iterator[tuple[Hashable, Any]]:
        """All that `recall` would give here."""
        return iter(self._known.items())

    def low(self, size: Size) -> int:
        """The least that a size can be here, given the checks so far."""
        varying, offset = sizes.split_constant(size)
        return max(int(self._known.get(varying, sizes.low(varying))) + offset, sizes.low(size))

    def learn(self, size: Size, low: int) -> None:
        varying, offset = sizes.split_constant(size)
        self._known[varying] = max(self.low(size), low) - offset

    @property
    def is_open(self) -> bool:
        """Whether memory is certain to grow, so that loops need no limit."""
        extents = (n for view in self.inputs.values() for n in view.shape)
        return self.grows or any(map(sizes.is_open, extents))

    @property
    def is_in_a_loop(self) -> bool:
        return self._fixpoint is not None

    def make_open(self) -> None:
        if not self.is_open:
            raise MustGrow

    @contextmanager
    def on_behalf_of(self, *origins: Origin, subject: Subject | None = None) -> Iterator[None]:
        outer = self.origins, self.subject
        self.origins, self.subject = tuple(dict.fromkeys(origins)), subject or self.subject
        try:
            yield
        finally:
            self.origins, self.subject = outer

    def note(self, text: str) -> None:
        """Tells the user of something assumed about the node at hand."""
        self.notes.append(": ".join([*map(str, self.origins), text]))

    def all_notes(self) -> tuple[str, ...]:
        def listed(names: list[str]) -> str:
            others = len(names) - _NAMES_SHOWN
            return ", ".join(map(repr, names[:_NAMES_SHOWN])) + f" and {others} more" * (others > 0)

        shared = (f"{text}: {listed(list(names))}" for text, names in self.notes_by_node.items())
        return (*dict.fromkeys(self.notes), *shared)

    def finish(self) -> None:
        """Each buffer knows its builder, which must not keep the others alive."""
        self.writers.clear()
        self._known.clear()

    def emit(self, primitive: Primitive) -> None:
        reads, writes = primitive.reads, primitive.writes
        self.own(*reads, *writes)
        if writes and all(view.size == 0 for view in writes):
            return
        self.budget.charge_constants(reads)
        primitive = primitive.replace_views(self._in_memory)
        self.block.append(Step(primitive, self.origins))
        for view in writes:
            self.writers[view.buffer].append(primitive)

    def check(self, check: Require) -> None:
        self.once(check, lambda: self.emit(replace(check, subject=self.subject)))

    def own(self, *views: View) -> None:
        for view in views:
            self._adopt(view.buffer.builder or self)
            view.buffer.builder = self

    def new_symbol(self, low: int, high: Size) -> Symbol:
        """A size that the run will find. The `#` keeps its name apart from the model's own."""
        name, low = f"#{next(self._numbers)}", max(low, -sizes.LARGEST)
        if sizes.is_open(high):
            return Symbol(name, low, sizes.LARGEST, False, self, sizes.typical(high))
        return Symbol(name, low, min(sizes.high(high), sizes.LARGEST), False, self)

    def inputs_behind(self, view: View) -> list[str]:
        """The model's inputs from whose values those of `view` are computed."""
        sources, pending = {view.buffer}, [view.buffer]
        while pending:
            read = {v.buffer for step in self.writers[pending.pop()] for v in step.reads} - sources
            sources |= read
            pending += read
        return [name for name, port in self.inputs.items() if port.buffer in sources]

    def assuming(self, first: _T, attempt: Callable[[_T, Callable[[_T], None]], Any]) -> Any:
        """Repeats `attempt(assumption, revise)` until it leaves its assumption as it is.

        Within another such attempt it is made just once, and the outermost repeats for all. So
        the work grows with the depth of nesting, and not as its power.
        """
        if (fixpoint := self._fixpoint) is None:
            return self._until_settled(lambda: self.assuming(first, attempt))
        fixpoint.visits[self.origins] += 1
        key = self.origins, fixpoint.visits[self.origins]

        def revise(assumption: _T) -> None:
            fixpoint.revised |= assumption != fixpoint.assumptions[key]
            fixpoint.assumptions[key] = assumption

        return attempt(fixpoint.assumptions.setdefault(key, first), revise)

    def _until_settled(self, attempt: Callable[[], _T]) -> _T:
        self._fixpoint = fixpoint = _Fixpoint()
        noted = len(self.notes)
        try:
            while True:
                fixpoint.visits, fixpoint.revised = Counter(), False
                del self.notes[noted:]
                draft: Block = []
                try:
                    with self.inside(draft):
                        result = attempt()
                except Error:
                    if not fixpoint.revised:  # Else it may only follow from a stale assumption.
                        raise
                if not fixpoint.revised:
                    self.block += draft
                    return result
        finally:
            self._fixpoint = None

    def _adopt(self, other: Builder) -> None:
        if (other := other._current) is self:
            return
        other._adopter = self
        # Constant values serve every block. A variable must be set anew in each iteration.
        varies = any(buffer.mutable for buffer in other.writers)
        with self.inside(self.block if varies else self.steps):
            for step in other.steps:
                self.emit(step.primitive)

    @property
    def _current(self) -> Builder:
        return self if self._adopter is self else self._adopter._current

    def _in_memory(self, view: View) -> View:
        """A plain view. Sizes exist only in the compiler until a step needs them in memory."""
        buffer = view.buffer
        if buffer.data is not None and _holds_sizes(view):
            memory = View.empty(view.dtype, [buffer.size])
            self.emit(StoreSizes(memory, tuple(buffer.data)))
            buffer = memory.buffer
        return View(buffer, view.shape, view.strides, view.offset)


def builder_of(*values: View | Size) -> Builder:
    """The builder of the program that these belong to."""
    found = [builder._current for value in values for builder in _builders(value) if builder]
    chosen = max(found, key=lambda builder: builder._is_program, default=None) or Builder()
    for builder in found:
        chosen._adopt(builder)
    return chosen


def emit(primitive: Primitive) -> None:
    builder_of(*primitive.reads, *primitive.writes).emit(primitive)


def found_size(value: Size | View, low: int, high: Size = sizes.LARGEST) -> Size:
    """A size that holds `value` from here on; the run ends if that is out of its bounds."""
    builder = builder_of(value)
    symbol = builder.new_symbol(low, high)
    builder.emit(SetSize(symbol, value, builder.subject))
    return symbol.size


def named(size: Size) -> Size:
    """A symbol for a long formula of open data, which each product of sizes would multiply out."""
    from_data = any(not each.given and each.high == sizes.LARGEST for each in sizes.symbols(size))
    if isinstance(size, int) or not from_data or len(str(size)) < _LONG_FORMULA:
        return size
    return builder_of(size).once(("named", size), lambda: found_size(size, known_low(size), size))


def require(
    low: Size, size: Size, high: Size, complaint: str, fault: Fault = "size_mismatch"
) -> None:
    """Checks `low <= size <= high`: now if it can never hold, at run time if it may not."""
    if sizes.at_most(size + 1, low) or sizes.at_most(high + 1, size):
        raise Misfit(complaint)
    if known_low(size - low) < 0 or not sizes.at_most(size, high):
        (builder := builder_of(low, size, high)).check(Require(low, size, high, fault))
        builder.learn(size - low, 0)


def known_low(size: Size) -> int:
    """`sizes.low`, with what the checks so far have shown."""
    return size if isinstance(size, int) else builder_of(size).low(size)


def speculate(low: int, size: Size, high: int = sizes.LARGEST) -> bool:
    """Whether to go on as if `low <= size <= high`, which for an open size is only likely."""
    if low <= known_low(size) and sizes.high(size) <= high:
        return True
    builder = builder_of(size)
    if not (builder.speculates and sizes.is_open(size) and sizes.low(size) <= high):
        return False
    builder.has_speculated = True
    require(low, size, high, "")
    return True


def require_equal(a: Size, b: Size, complaint: str) -> None:
    require(a, b, a, complaint)


def _builders(value: View | Size) -> Iterator[Builder | None]:
    if not isinstance(value, View):
        yield from (symbol.builder for symbol in sizes.symbols(value))
        return
    yield value.buffer.builder
    yield from (symbol.builder for symbol in value.symbols)
    if value.buffer.data is not None and _holds_sizes(value):
        yield from (builder for size in value.buffer.data for builder in _builders(size))


def _holds_sizes(view: View) -> bool:
    return view.buffer.data is not None and view.buffer.data.dtype == object
