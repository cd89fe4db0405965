"""Repeats a computation, carrying state from one iteration to the next and stacking results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL
from onnc_wasm.ir.primitives import Block, Loop, Require, SetSize, walk
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import concat
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant
from onnc_wasm.lower.control import stored
from onnc_wasm.lower.control.carried import Carried, Room, grow_if_vast
from onnc_wasm.lower.control.conditions import Either
from onnc_wasm.lower.nodes.containers import Container, ItemType, StoredSequence, is_sequence
from onnc_wasm.lower.trace import Builder


@dataclass(frozen=True)
class Iteration:
    """What one iteration gives."""

    state: Sequence[Tensor]
    rows: Sequence[Tensor] = ()  # Each is stacked with those of the other iterations.
    goes_on: Tensor | None = None


Body: TypeAlias = Callable[[Size, Sequence[Tensor]], Iteration]
Results: TypeAlias = tuple[list[Tensor], list[Tensor]]  # The last state, and the stacked rows.


@dataclass(frozen=True)
class _Assumption:
    """What must be known to lower a body, and only shows once it is lowered."""

    rooms: Mapping[int, Mapping[int, Room]] = field(default_factory=dict)  # By state and axis.
    needs_memory: bool | None = None  # For each iteration. None is a first guess that it does.


def repeat(
    builder: Builder,
    count: Size,
    initial: Sequence[Tensor],
    body: Body,
    starts: Tensor | None = None,
) -> Results:
    """Takes `count` iterations, or fewer if `starts` or an iteration's `goes_on` is false."""
    if count == 1 and _always(starts):
        once = body(0, initial)
        return list(once.state), [row.unsqueeze([0]) for row in once.rows]
    # Where memory grows with the inputs, it grows with the iterations too.
    is_endless = sizes.high(count) == sizes.LARGEST
    is_open = builder.is_open if is_endless else sizes.is_open(count)
    is_bounded = is_open or not is_endless
    # A large count is often only a cap, on a loop that its condition ends.
    is_capped = builder.is_open and sizes.high(count) > builder.options.loop_limit

    def attempt(assumed: _Assumption, revise: Callable[[_Assumption], None]) -> Results:
        # The user's limit serves where memory needs a bound and the count has none.
        limit = sizes.LARGEST - 1 if assumed.needs_memory is False else builder.options.loop_limit
        limit = sizes.high(count) if is_bounded else limit
        last = count if is_open else sizes.LARGEST if is_capped else max(limit - 1, 0)
        index = builder.new_symbol(0, last)
        state = [Carried(builder, x, assumed.rooms.get(i, {})) for i, x in enumerate(initial)]
        block: Block = []
        with builder.inside(block):
            if not is_bounded:
                builder.emit(Require(0, index.size, limit - 1, "loop_limit"))
            current = [carried.read() for carried in state]
            iteration = body(index.size, current)
        changes = zip(state, current, iteration.state, strict=True)
        rooms = [carried.rooms_for(old, new, limit) for carried, old, new in changes]
        needs_memory = assumed.needs_memory
        if not is_bounded and (iteration.rows or any(rooms) or _has_size_of(index, block)):
            needs_memory = None if needs_memory is None else True
            builder.note(f"it has room for {limit} iterations; --loop-limit N changes that")
        elif not is_bounded:
            needs_memory = bool(needs_memory)
        revise(_Assumption({i: each for i, each in enumerate(rooms) if each}, needs_memory))
        loop = Loop(index, count if is_bounded else sizes.minimum(count, limit + 1), None, block)
        stacks = _end_iteration(builder, loop, state, iteration, starts, may_stop=not is_bounded)
        for carried, old, new in zip(state, current, iteration.state, strict=True):
            carried.append_in_place(block, old, new)
        return [carried.result(room) for carried, room in zip(state, rooms, strict=True)], stacks

    results: Results = builder.assuming(_Assumption(), attempt)
    return results


def unroll(
    builder: Builder, count: Size, initial: Sequence[Tensor], body: Body, starts: Tensor | None
) -> Results | None:
    """Lowers each iteration by itself, if that keeps the loop's sequences in the compiler."""
    limit = builder.options.loop_limit
    if not isinstance(count, int) or limit < count < sizes.LARGEST:
        return None
    state, rows, goes_on = initial, [], starts
    draft: Block = []
    with builder.inside(draft):
        for index in range(limit + 1):
            stops = goes_on is not None and goes_on.is_constant and not goes_on.array
            if index == count or stops:
                break
            varies = any(isinstance(x, StoredSequence | Either) for x in state)
            if index == limit or varies or not _always(goes_on):
                return None
            iteration = body(index, state)
            state, goes_on = iteration.state, iteration.goes_on
            rows.append([row.unsqueeze([0]) for row in iteration.rows])
    builder.block += draft
    return list(state), [concat(column, 0) for column in zip(*rows, strict=True)]


def repeat_with_sequences(
    builder: Builder,
    count: Size,
    initial: Sequence[Tensor],
    body: Body,
    starts: Tensor | None = None,
) -> Results:
    """`repeat`, which carries a sequence as its items, or if their count changes, as stored."""

    def attempt(
        assumed: list[ItemType | None], revise: Callable[[list[ItemType | None]], None]
    ) -> Results:
        types = list(map(_stored_as, assumed, initial, initial))
        first = _in_form(builder, initial, types)

        def iterate(index: Size, parts: Sequence[Tensor]) -> Iteration:
            iteration = body(index, _assembled(first, parts))
            revise(wider := list(map(_stored_as, types, initial, iteration.state)))
            if wider == types:
                parts = _parts(_in_form(builder, iteration.state, types))
            return replace(iteration, state=parts)

        parts, stacks = repeat(builder, count, _parts(first), iterate, starts)
        return _assembled(first, parts), stacks

    unstored: list[ItemType | None] = [None] * len(initial)
    results: Results = builder.assuming(unstored, attempt)
    return results


def _stored_as(assumed: ItemType | None, before: Tensor, after: Tensor) -> ItemType | None:
    """The type of its items, for a sequence that the loop has to store."""
    if is_sequence(before) != is_sequence(after):
        raise Error("an iteration changes a sequence into a tensor, or a tensor into a sequence")
    if not (is_sequence(before) and is_sequence(after)):
        return None
    is_static = isinstance(before, Container) and isinstance(after, Container)
    if assumed is None and is_static and before.length == after.length:
        return None
    return stored.common_type([*filter(None, [assumed]), *stored.item_types(before, after)])


def _in_form(
    builder: Builder, state: Sequence[Tensor], types: Sequence[ItemType | None]
) -> list[Tensor]:
    pairs = zip(state, types, strict=True)
    return [stored.store(builder, x, item) if item and is_sequence(x) else x for x, item in pairs]


def _parts(state: Sequence[Tensor]) -> list[Tensor]:
    """Plain tensors come first, where they keep their numbers from one attempt to the next."""
    parts = [value for value in state if not is_sequence(value)]
    for value in filter(is_sequence, state):
        parts += value.items if isinstance(value, Container) else (value.data, value.table)
    return parts


def _assembled(like: Sequence[Tensor], parts: Sequence[Tensor]) -> list[Tensor]:
    plain, rest = iter(parts), iter(parts[sum(not is_sequence(value) for value in like) :])

    def assembled(value: Tensor) -> Tensor:
        if isinstance(value, Container):
            return replace(value, items=tuple(next(rest) for _ in value.items))
        if isinstance(value, StoredSequence):
            return replace(value, data=next(rest), table=next(rest))
        return next(plain)

    return list(map(assembled, like))


def _end_iteration(
    builder: Builder,
    loop: Loop,
    state: Sequence[Carried],
    iteration: Iteration,
    starts: Tensor | None,
    may_stop: bool,
) -> list[Tensor]:
    """Has the body pass its state on, emits the loop, and returns the stacked rows."""
    following = list(iteration.state)
    if not (_always(starts) and _always(iteration.goes_on)):
        state = [*state, Carried(builder, _or_true(starts), {})]
        following.append(_or_true(iteration.goes_on))
        loop, may_stop = replace(loop, condition=state[-1].read()), True

    so_far = loop.index.size + 1  # Room for an open number of rows is made as they come.
    room = (so_far if sizes.is_open(so_far) else loop.index.high + 1) if may_stop else loop.count
    stacks = [_stack(builder, loop, row, room) for row in iteration.rows]
    for stack in stacks if may_stop else ():
        grow_if_vast(builder, stack.buffer)
    with builder.inside(loop.body):
        # All of the next state is worked out from this one before any of this one changes.
        buffers = {carried.buffer for carried in state}
        following = [c.detach(value, buffers) for c, value in zip(state, following, strict=True)]
        for carried, value in zip(state, following, strict=True):
            carried.write(value)
    builder.emit(loop)
    if may_stop and stacks:
        taken = trace.found_size(loop.index.size, 0, room)
        stacks = [replace(stack, shape=(taken, *stack.shape[1:])) for stack in stacks]
    return stacks


def _stack(builder: Builder, loop: Loop, row: Tensor, room: Size) -> Tensor:
    """Has each iteration put its `row` into a new tensor with `room` for that many."""
    steps = (step.primitive for step in walk(loop.body))
    local = {loop.index, *(step.symbol for step in steps if isinstance(step, SetSize))}

    def settled(extent: Size) -> Size:
        if local.isdisjoint(sizes.symbols(extent)):
            return extent
        # The first iteration decides this size, and the later ones must agree.
        symbol = builder.new_symbol(0, extent)
        builder.emit(SetSize(symbol, 0))
        with builder.inside(loop.body):
            builder.emit(
                Require(
                    0, loop.index.size * (symbol.size - extent), 0, "size_mismatch", builder.subject
                )
            )
            builder.emit(SetSize(symbol, extent))
        return symbol.size

    order = (0, *(axis + 1 for axis in row.order))
    stack = Tensor.empty(row.dtype, (room, *map(settled, row.shape)), order)
    builder.own(stack)
    with builder.inside(loop.body):
        assign(replace(stack.pick(0, loop.index.size), shape=row.shape), row)
    return stack


def _has_size_of(index: Symbol, block: Block) -> bool:
    views = (view for step in walk(block) for view in step.primitive.writes)
    return any(index in sizes.symbols(extent) for view in views for extent in view.shape)


def _always(condition: Tensor | None) -> bool:
    return condition is None or (condition.is_constant and bool(condition.array))


def _or_true(condition: Tensor | None) -> Tensor:
    return constant(True, BOOL) if condition is None else condition
