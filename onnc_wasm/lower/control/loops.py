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
from onnc_wasm.lower.control.carried import Carried, Room
from onnc_wasm.lower.static.known import known_array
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

    def attempt(assumed: _Assumption, revise: Callable[[_Assumption], None]) -> Results:
        # The user's limit serves where memory needs a bound and the count has none.
        limit = sizes.LARGEST - 1 if assumed.needs_memory is False else builder.options.loop_limit
        limit = sizes.high(count) if is_bounded else limit
        index = builder.new_symbol(0, count if is_open else max(limit - 1, 0))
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
        return [carried.result(room) for carried, room in zip(state, rooms, strict=True)], stacks

    results: Results = builder.assuming(_Assumption(), attempt)
    return results


def unroll(
    builder: Builder, count: Size, initial: Sequence[Tensor], body: Body, starts: Tensor | None
) -> Results:
    """Lowers each iteration by itself, as a loop that carries a sequence needs."""
    if not isinstance(count, int):
        raise Error("it carries a sequence, so its trip count must be static")
    limit = builder.options.loop_limit
    state, rows, goes_on = initial, [], starts
    for index in range(limit + 1):
        if index == count or (goes_on is not None and not known_array(goes_on)):
            break
        if index == limit:
            raise Error(f"it takes over {limit} iterations; --loop-limit N changes that")
        iteration = body(index, state)
        state, goes_on = iteration.state, iteration.goes_on
        rows.append([row.unsqueeze([0]) for row in iteration.rows])
    return list(state), [concat(column, 0) for column in zip(*rows, strict=True)]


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
