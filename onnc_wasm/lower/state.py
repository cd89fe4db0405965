"""Ties outputs to the inputs that they feed on the next run.

Each axis of such an input is fixed, or follows a size of the inputs that are fed, as a batch does,
or is the state's own: it starts empty and is as long as the last run left it. Only lowering tells
which, and how much room a run needs. So a model is lowered under a `Guess` until that holds.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnc_wasm.errors import Error, about, hint
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, HALVES, NOT_A_TENSOR, STRING
from onnc_wasm.ir.primitives import Carry, Origin, Renew, Require, Subject, walk
from onnc_wasm.ir.program import State, TiedPair
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.ir.view import Buffer, Misfit, dense_strides
from onnc_wasm.lower.algebra.arrange import fitted, joined_shape, with_extent
from onnc_wasm.lower.algebra.tensor import Tensor, assign, check_storable
from onnc_wasm.lower.control import branches
from onnc_wasm.lower.control.conditions import Undecided, decided, outcomes, sides
from onnc_wasm.lower.nodes import halves, labels
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.model import OnnxModel


class WrongGuess(Exception):
    """Has the model lowered again from its start, under the guess as it now is."""


class Guess:
    def __init__(self, model: OnnxModel) -> None:
        shapes = (port.shape for name, port in model.inputs.items() if name not in model.ties)
        self.fed = {s.name: s for shape in shapes for size in shape for s in sizes.symbols(size)}
        self._names = set(self.fed)
        self.axes = {name: list(map(self._axis, model.inputs[name].shape)) for name in model.ties}
        self.rooms: dict[str, int] = {}  # The most that runs need of each capacity.
        self.copied: set[str] = set()  # What the model appends to, but does not keep that way.

    def is_own(self, axis: int | Symbol) -> bool:
        return isinstance(axis, Symbol) and axis.name not in self.fed

    def unused(self, name: str) -> str:
        while name in self._names:
            name += "'"
        return name

    def new_size(self, name: str, like: Symbol) -> Symbol:
        self._names.add(name := self.unused(name))
        return Symbol(name, 0, like.high, nominal=like.nominal)

    def _axis(self, size: Size) -> int | Symbol:
        """Axes that the file gives one name have one size."""
        if isinstance(size, int):
            return size
        (symbol,) = sizes.symbols(size)
        name = symbol.like or symbol.name
        self._names.add(name)
        return self.fed.get(name) or Symbol(name, 0, symbol.high, nominal=symbol.nominal)


@dataclass
class _Tied:
    """One input while it is lowered. A path is the outcomes of the branches that lead there."""

    name: str
    number: int
    past: Tensor
    next: Buffer
    own: dict[int, Symbol]  # By axis, as the guess has them.
    room: Size
    appends: list[tuple[dict[Hashable, bool], Size]] = field(default_factory=list)  # New lengths.
    results: list[tuple[dict[Hashable, bool], Tensor]] = field(default_factory=list)
    replacements: list[dict[Hashable, bool]] = field(default_factory=list)
    renewals: list[Renew] = field(default_factory=list)

    @property
    def axis(self) -> int | None:
        """The one along which it has room to spare."""
        return next(iter(self.own)) if len(self.own) == 1 else None

    @property
    def rows(self) -> Size:
        return self.past.size if self.axis is None else self.past.shape[self.axis]

    @property
    def is_cache(self) -> bool:
        return bool(self.appends)

    def is_start(self, tensor: Tensor, buffer: Buffer) -> bool:
        """Whether it sees the first elements along each axis, where the state has them."""
        if (tensor.buffer, tensor.offset, tensor.rank) != (buffer, 0, self.past.rank):
            return False
        return tensor.strides == self.view(tensor.shape).strides

    def view(self, shape: sizes.Shape) -> Tensor:
        """Of the next state."""
        if self.axis is None:
            return Tensor(self.next, shape, dense_strides(shape))
        return Tensor(self.next, shape, self.past.strides)


class Ties:
    """The state of one version of a model."""

    def __init__(self, builder: Builder, model: OnnxModel, guess: Guess, is_first: bool) -> None:
        """Only the version that a run tries first has a say in what the axes are."""
        self._builder, self._model, self._guess, self._is_first = builder, model, guess, is_first
        self._tied: dict[str, _Tied] = {}
        self._rooms: dict[str, Symbol] = {}
        self._growing: set[tuple[str, int]] = set()  # Axes that were taken to follow a size.
        self._copied: set[str] = set()

    def input(self, name: str) -> Tensor:
        """Halves are kept as the float32 that all arithmetic on them gives."""
        builder, axes, dtype = self._builder, self._guess.axes[name], self._model.inputs[name].dtype
        if dtype == STRING:
            raise Error(f"input {name!r} holds strings, which cannot be state")
        own = {i: s for i, s in enumerate(axes) if isinstance(s, Symbol) and self._guess.is_own(s)}
        past = Tensor.empty(FLOAT32 if dtype in HALVES else dtype, map(self._size, axes))
        check_storable(past.dtype)
        room = self._room(name, own, past) if own else past.size
        past.buffer.size = room
        if len(own) == 1:
            (axis,) = own
            past.buffer.size = sizes.product(with_extent(past.shape, axis, room))
            past = replace(past, strides=dense_strides(with_extent(past.shape, axis, room)))
        following = Buffer(past.dtype, past.buffer.size, builder=builder)
        self._tied[name] = tied = _Tied(name, len(self._tied), past, following, own, room)
        builder.own(past)
        builder.grows |= sizes.is_open(past.buffer.size)
        for buffer in (past.buffer, following):
            builder.state[buffer] = functools.partial(self._append, tied)
        return halves.narrow(past, dtype) if dtype in HALVES else past

    def carry(self, results: Mapping[str, Tensor]) -> None:
        for name, output in self._model.ties.items():
            tied, value = self._tied[name], results[output]
            subject = Subject(f"state {name!r}", ())
            with (
                about(f"output {output!r} cannot feed input {name!r}"),
                self._builder.on_behalf_of(Origin("output", output), subject=subject),
            ):
                for side in sides(value):
                    found, wanted = labels.element_type(side), self._model.inputs[name].dtype
                    if found != wanted:
                        kind = {NOT_A_TENSOR: "no tensor", STRING: "text"}.get(found, str(found))
                        raise Error(f"it is {kind}, and the input is {wanted}")
                self._carry_each_way(tied, value)

    def settle(self) -> State | None:
        """Raises `WrongGuess` if need be."""
        self._builder.state.clear()  # Which would keep the file's weights alive.
        revisions = self._free_growing, self._bind_equated, self._part_unequal
        if self._is_first and any(revise() for revise in revisions):
            raise WrongGuess
        self._guess.copied |= self._copied
        if self._widen_rooms() or self._copied:
            raise WrongGuess
        if self._is_first:
            self._refuse_unknown_sizes()
        return self._described() if self._tied else None

    def _size(self, axis: int | Symbol) -> Size:
        return axis if isinstance(axis, int) else replace(axis, builder=self._builder).size

    def _room(self, name: str, own: dict[int, Symbol], past: Tensor) -> Size:
        key = _room_name(name, own)
        if key not in self._rooms:
            rows = past.shape[next(iter(own))] if len(own) == 1 else past.size
            high = max(self._guess.rooms.get(key, 0), _bound(rows))
            low = 0 if high == sizes.LARGEST else high
            self._rooms[key] = Symbol(
                self._guess.unused(key), low, high, nominal=2 * sizes.typical(rows)
            )
        room = self._rooms[key]
        return room.low if room.low == room.high else self._size(room)

    def _append(self, tied: _Tied, parts: Sequence[Tensor], axis: int) -> Tensor | None:
        """The concatenation, if it can be written after its first part, where that lies."""
        builder, first, path = self._builder, parts[0], outcomes(self._builder)
        if axis != tied.axis or tied.name in self._guess.copied or builder.is_in_a_loop:
            return None
        ends = [end for earlier, end in tied.appends if _may_meet(earlier, path)]
        kept = first.shape[axis]
        if not tied.is_start(first, tied.next if ends else tied.past.buffer):
            return None
        if ends and (kept != ends[-1] or any(part.buffer is tied.next for part in parts[1:])):
            return None
        result = tied.view(joined_shape(parts, axis))
        self._renew(tied, tied.rows if ends else kept, result.shape[axis])
        tied.appends.append((path, result.shape[axis]))
        for part in parts[1:]:
            place = result.narrow(axis, kept, part.shape[axis])
            assign(place, replace(part, shape=place.shape))
            kept += part.shape[axis]
        return result

    def _renew(self, tied: _Tied, kept: Size, rows: Size) -> None:
        tied.renewals.append(renewal := Renew(tied.number, kept, rows))
        self._builder.emit(renewal)

    def _carry_each_way(self, tied: _Tied, value: Tensor) -> list[Tensor]:
        try:
            self._carry(tied, halves.widen(decided(self._builder, value)))
        except Undecided as undecided:
            again = functools.partial(self._carry_each_way, tied, value)
            branches.split(self._builder, undecided.condition, again)
        return []

    def _carry(self, tied: _Tied, value: Tensor) -> None:
        past, path = tied.past, outcomes(self._builder)
        if value.rank != past.rank:
            raise Misfit(f"it has the shape {list(value.shape)}, and the input {list(past.shape)}")
        lengthwise = max(tied.own, default=None)
        if any(n == 0 != past.shape[i] for i, n in enumerate(value.shape) if i != lengthwise):
            value = past  # No state could have that shape, so it only stands in for one.
        for axis, (old, new) in enumerate(zip(past.shape, value.shape, strict=True)):
            if axis not in tied.own and not isinstance(old, int) and _grows(old, new):
                self._growing.add((tied.name, axis))
                if self._is_first:
                    return
        shape = tuple(n if i in tied.own else past.shape[i] for i, n in enumerate(value.shape))
        value = self._fitted(tied, value, shape)
        if any(_may_meet(earlier, path) for earlier, _ in tied.appends):
            if not tied.is_start(value, tied.next):
                self._copied.add(tied.name)
        elif value != past:
            self._renew(tied, 0, value.size if tied.axis is None else shape[tied.axis])
            assign(tied.view(shape), value)
            tied.replacements.append(path)
        for axis, symbol in tied.own.items():
            carry = Carry(symbol.name, shape[axis])
            self._builder.once(carry, functools.partial(self._builder.emit, carry))
        tied.results.append((path, value))

    def _fitted(self, tied: _Tied, value: Tensor, shape: sizes.Shape) -> Tensor:
        try:
            subject = Subject(f"state {tied.name!r}", (value.shape,))
            with self._builder.on_behalf_of(*self._builder.origins, subject=subject):
                return fitted("it", value, shape)
        except Misfit as misfit:
            if not any(map(_grows, shape, value.shape)):
                raise
            advice = "the size of an axis that grows must be left open, or given as 0..HIGH"
            raise Misfit(f"{misfit}; {advice}") from None

    def _own_axes(self) -> dict[Symbol, list[tuple[_Tied, int]]]:
        found = defaultdict(list)
        for tied in self._tied.values():
            for axis, symbol in tied.own.items():
                found[symbol].append((tied, axis))
        return found

    def _free_growing(self) -> bool:
        """A file may give an axis that grows the name of one that is fed."""
        freed: dict[Symbol, Symbol] = {}
        for name, axis in sorted(self._growing):
            fed = self._guess.axes[name][axis]
            assert isinstance(fed, Symbol)
            if fed not in freed:
                freed[fed] = self._guess.new_size(f"{name}.{axis}", fed)
            self._guess.axes[name][axis] = freed[fed]
        return bool(freed)

    def _bind_equated(self) -> bool:
        """A batch may have a name of its own, or none, but some node checks it."""
        steps = (step.primitive for step in walk(self._builder.steps))
        checks = [
            check for check in steps if isinstance(check, Require) and check.low == check.high
        ]
        is_wrong = False
        for symbol, axes in self._own_axes().items():
            size = self._size(symbol)
            extents = (value.shape[axis] for tied, axis in axes for _, value in tied.results)
            if any(_grows(size, extent) for extent in extents):
                continue
            if (equal := next(self._equal_to(size, checks), None)) is not None:
                is_wrong = True
                for tied, axis in axes:
                    self._guess.axes[tied.name][axis] = equal
        return is_wrong

    def _equal_to(self, size: Size, checks: Sequence[Require]) -> Iterator[int | Symbol]:
        fed = {self._size(symbol): symbol for symbol in self._guess.fed.values()}
        for check in checks:
            for ours, other in ((check.size, check.low), (check.low, check.size)):
                is_known = other in fed or (isinstance(other, int) and other > 0)
                if is_known and ours in (size, sizes.broadcast(size, other, ordered=True)):
                    yield other if isinstance(other, int) else fed[other]

    def _part_unequal(self) -> bool:
        """Axes of one name keep one size only if every run leaves them equally long."""
        is_wrong = False
        for symbol, axes in self._own_axes().items():
            parts: dict[Hashable, Symbol] = {}
            for tied, axis in axes:
                key = tuple((*path.items(), value.shape[axis]) for path, value in tied.results)
                if key not in parts:
                    is_wrong |= bool(parts)
                    name = f"{tied.name}.{axis}"
                    parts[key] = self._guess.new_size(name, symbol) if parts else symbol
                self._guess.axes[tied.name][axis] = parts[key]
        return is_wrong

    def _widen_rooms(self) -> bool:
        is_wrong = False
        for tied in (tied for tied in self._tied.values() if tied.own):
            key = _room_name(tied.name, tied.own)
            needed = max((_bound(renewal.rows) for renewal in tied.renewals), default=0)
            if needed > self._rooms[key].high:
                self._guess.rooms[key] = max(self._guess.rooms.get(key, 0), needed)
                is_wrong = True
        return is_wrong

    def _refuse_unknown_sizes(self) -> None:
        for symbol, ((tied, axis), *_) in self._own_axes().items():
            if all(value.shape[axis] == tied.past.shape[axis] for _, value in tied.results):
                flag = hint("--dim", f"{symbol.name}=N")
                raise Error(
                    f"input {tied.name!r} is state, and nothing tells the size of its axis {axis}:"
                    f" give {flag}"
                )

    def _described(self) -> State:
        guess, table = self._guess, {}
        for symbol in (s for axes in guess.axes.values() for s in axes if isinstance(s, Symbol)):
            held = replace(symbol, name=guess.unused(f"state.{symbol.name}"), like=symbol.name)
            table[symbol] = symbol if guess.is_own(symbol) else held
        pairs = [
            TiedPair(
                tied.name,
                self._model.ties[tied.name],
                tied.past.buffer,
                tied.next,
                tuple(n if isinstance(n, int) else table[n] for n in guess.axes[tied.name]),
                tied.axis,
                self._rooms[_room_name(tied.name, tied.own)] if tied.own else None,
                tied.is_cache,
                may_move=any(renewal.kept != tied.rows for renewal in tied.renewals),
            )
            for tied in self._tied.values()
        ]
        appending = [path for tied in self._tied.values() for path, _ in tied.appends]
        replacing = (path for tied in self._tied.values() for path in tied.replacements)
        forgets = any(_may_meet(one, other) for one in replacing for other in appending)
        symbols = (*table.values(), *self._rooms.values())
        return State(tuple(pairs), symbols, can_truncate=bool(appending) and not forgets)


def _room_name(name: str, own: dict[int, Symbol]) -> str:
    """All that are as long as one another share a capacity."""
    return f"{next(iter(own.values())).name if len(own) == 1 else name}.room"


def _bound(size: Size) -> int:
    return sizes.LARGEST if sizes.is_open(size) else min(sizes.high(size), sizes.LARGEST)


def _grows(old: Size, new: Size) -> bool:
    return old != new and sizes.at_most(old, new)


def _may_meet(one: Mapping[Hashable, bool], other: Mapping[Hashable, bool]) -> bool:
    """Whether a run can take both paths."""
    return all(other.get(condition, holds) == holds for condition, holds in one.items())
