"""Repeats a computation at run time, carrying state from turn to turn and stacking results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL
from onnc_wasm.ir.primitives import Block, Loop, Require, SetSize, walk
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.lower.algebra import trace
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant
from onnc_wasm.lower.control.carried import Carried, Ranges, widened


@dataclass(frozen=True)
class Turn:
    """What one turn gives."""

    state: Sequence[Tensor]
    rows: Sequence[Tensor] = ()  # Each is stacked with those of the other turns.
    goes_on: Tensor | None = None


Body: TypeAlias = Callable[[Size, Sequence[Tensor]], Turn]
Results: TypeAlias = tuple[list[Tensor], list[Tensor]]  # The last state, and the stacked rows.


@dataclass(frozen=True)
class _Draft:
    """A body as lowered for some ranges of the state's sizes, not yet part of the program."""

    index: Symbol
    before: Block
    block: Block
    state: list[Carried]
    turn: Turn

    @property
    def needs_memory_for_each_turn(self) -> bool:
        views = (view for step in walk(self.block) for view in step.primitive.writes)
        extents = (extent for view in views for extent in view.shape)
        return (
            bool(self.turn.rows)
            or any(carried.varies for carried in self.state)
            or any(self.index in sizes.symbols(extent) for extent in extents)
        )


def repeat(
    count: Size, initial: Sequence[Tensor], body: Body, starts: Tensor | None = None
) -> Results:
    """Takes `count` turns, or fewer if `starts` or a turn's `goes_on` is false."""
    if count == 1 and _always(starts):
        turn = body(0, initial)
        return list(turn.state), [row.unsqueeze([0]) for row in turn.rows]
    return _finish(_draft(sizes.high(count), initial, body), count, starts)


def repeat_unbounded(
    count: Size, initial: Sequence[Tensor], body: Body, starts: Tensor | None = None
) -> Results:
    """`repeat`, for a count with no useful bound. The user's limit serves if memory needs one."""
    limit = trace.options().loop_limit
    draft = _draft(limit, initial, body)
    if draft.needs_memory_for_each_turn:
        trace.note(f"it has room for {limit} turns; --loop-limit N changes that")
    else:
        limit = sizes.LARGEST - 1
        draft = _draft(limit, initial, body)
    guard: Block = []
    with trace.inside(guard):
        trace.emit(Require(0, draft.index.size, limit - 1, "loop_limit"))
    draft.block[:0] = guard
    return _finish(draft, sizes.minimum(count, limit + 1), starts, may_stop=True)


def _draft(most_turns: int, initial: Sequence[Tensor], body: Body) -> _Draft:
    """Lowers the body again and again, until the state has room for the shapes that it takes."""
    ranges: list[Ranges] = [{} for _ in initial]
    while True:
        index = trace.new_symbol(0, max(most_turns - 1, 0))
        before: Block = []
        block: Block = []
        with trace.inside(before):
            state = [Carried(*pair) for pair in zip(initial, ranges, strict=True)]
        with trace.inside(block):
            current = [carried.read() for carried in state]
            turn = body(index.size, current)
        wider = [
            widened(*each, most_turns) for each in zip(ranges, current, turn.state, strict=True)
        ]
        if wider == ranges:
            return _Draft(index, before, block, state, turn)
        ranges = wider


def _finish(draft: _Draft, count: Size, starts: Tensor | None, may_stop: bool = False) -> Results:
    index, turn = draft.index, draft.turn
    trace.extend(draft.before)
    state, following = list(draft.state), list(turn.state)
    condition = None
    if not (_always(starts) and _always(turn.goes_on)):
        state.append(Carried(_or_true(starts), {}))
        following.append(_or_true(turn.goes_on))
        condition, may_stop = state[-1].read(), True

    room = index.high + 1 if may_stop else count
    stacks = [_stack(row, room, draft) for row in turn.rows]
    with trace.inside(draft.block):
        # All of the next state is worked out from this one before any of this one changes.
        buffers = {carried.buffer for carried in state}
        following = [c.detach(value, buffers) for c, value in zip(state, following, strict=True)]
        for carried, value in zip(state, following, strict=True):
            carried.write(value)
    trace.emit(Loop(index, count, condition, draft.block))
    if may_stop and stacks:
        turns = trace.found_size(index.size, 0, sizes.high(room))
        stacks = [stack.narrow(0, 0, turns) for stack in stacks]
    return [carried.read() for carried in draft.state], stacks


def _stack(row: Tensor, room: Size, draft: _Draft) -> Tensor:
    """Has each turn put its `row` into a new tensor with `room` for that many."""
    steps = (step.primitive for step in walk(draft.block))
    local = {draft.index, *(step.symbol for step in steps if isinstance(step, SetSize))}

    def settled(extent: Size) -> Size:
        if local.isdisjoint(sizes.symbols(extent)):
            return extent
        # The first turn decides this size, and the later ones must agree.
        symbol = trace.new_symbol(0, sizes.high(extent))
        trace.emit(SetSize(symbol, 0))
        with trace.inside(draft.block):
            trace.emit(Require(0, draft.index.size * (symbol.size - extent), 0, "size_mismatch"))
            trace.emit(SetSize(symbol, extent))
        return symbol.size

    order = (0, *(axis + 1 for axis in row.order))
    stack = Tensor.empty(row.dtype, (room, *map(settled, row.shape)), order)
    with trace.inside(draft.block):
        assign(replace(stack.pick(0, draft.index.size), shape=row.shape), row)
    return stack


def _always(condition: Tensor | None) -> bool:
    return condition is None or (condition.is_constant and bool(condition.array))


def _or_true(condition: Tensor | None) -> Tensor:
    return constant(True, BOOL) if condition is None else condition
