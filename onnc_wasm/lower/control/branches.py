"""Chooses between two computations at run time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL, FLOATS, INT32, INT64, NOT_A_TENSOR, STRING
from onnc_wasm.ir.primitives import Block, Fault, If, Require, SetSize, walk
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Misfit, leading_order
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant
from onnc_wasm.lower.control import stored
from onnc_wasm.lower.control.conditions import Condition, Either, Undecided, decided, either, sides
from onnc_wasm.lower.nodes import labels
from onnc_wasm.lower.nodes.containers import (
    AnySequence,
    Container,
    StoredSequence,
    is_sequence,
    sequence,
)
from onnc_wasm.lower.static.known import NeedsConstants
from onnc_wasm.lower.trace import Builder

Branch: TypeAlias = Callable[[], Sequence[Tensor]]

# Known integers up to this many are taken for a shape, which later nodes may need to know.
MAX_JOINED_SIZES = 16


def flag(condition: Tensor) -> Tensor:
    """A condition as a bool of rank 0."""
    if condition.dtype != BOOL:
        raise Error(f"the condition is {condition.dtype}, not bool")
    return reshape(condition, ())


def fail_if(builder: Builder, conditions: Tensor, fault: Fault) -> None:
    """Ends the run if any element is true."""
    any_holds = reduce("max", conditions, range(conditions.rank))
    choice = If(flag(any_holds))
    with builder.inside(choice.then):
        builder.emit(Require(0, 1, 0, fault, builder.subject))
    builder.emit(choice)


def choose(builder: Builder, condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """A condition that is known lowers only its own branch."""
    condition = flag(condition)
    if condition.is_constant:
        return list(then() if condition.array else otherwise())
    test, when_true = Condition.of(condition)
    branches = {when_true: then, not when_true: otherwise}
    if (outcome := test.outcome(builder)) is not None:
        return list(branches[outcome]())
    # Models that serve several input sizes have a branch for each, and only one may fit.
    fork = _Fork(builder, test, branches, Misfit)
    for holds, misfit in fork.failures.items():
        which = "then" if holds == when_true else "else"
        builder.note(f"a run that takes the {which} branch will fail, at {misfit}")

    def stay_apart(a: Tensor, b: Tensor) -> bool:
        are_lists = _is_a_list(a) and _is_a_list(b)
        return (are_lists and a.shape != b.shape) or _may_be_state(builder, a, b)

    return fork.results(stay_apart)


def split(builder: Builder, condition: Condition, lower: Branch) -> list[Tensor]:
    """Lowers the same thing for each outcome. What is known on both sides stays known."""
    fork = _Fork(builder, condition, {True: lower, False: lower}, Error)
    for error in fork.failures.values():
        if not isinstance(error, Misfit):
            builder.note(f"a run will fail for one of the ranks that it may meet, at {error}")
    return fork.results(
        lambda a, b: (_is_small(a) and _is_small(b)) or _may_be_state(builder, a, b)
    )


def merged(
    builder: Builder, value: Tensor, prepare: Callable[[Tensor], Sequence[Tensor]] = lambda x: [x]
) -> list[Tensor]:
    """What `prepare` makes of a value's sides, joined wherever that is possible."""
    try:
        return list(prepare(decided(builder, value)))
    except Undecided as undecided:
        condition = undecided.condition
    branches = dict.fromkeys((True, False), lambda: merged(builder, value, prepare))
    return _Fork(builder, condition, branches, ()).results(lambda *_: False)


def with_one_rank(builder: Builder, value: Tensor) -> Tensor:
    """For a body's result. If the inputs' shapes decide its rank, its loop is lowered for each."""
    (value,) = merged(builder, value)
    if not isinstance(value, Either):
        return value
    zero = value.condition.zero
    if zero is not None and all(symbol.given for symbol in sizes.symbols(zero)):
        raise Undecided(value.condition)
    raise Error("the rank of what its body gives may differ from one iteration to the next")


def as_output(builder: Builder, value: Tensor) -> tuple[Tensor, Size | None]:
    """A value whose rank varies gets leading 1s up to its greatest, and comes with its rank."""
    if any(side.dtype == NOT_A_TENSOR for side in sides(value)):
        return _taken_apart(builder, merged(builder, value)[0]), None
    if not isinstance(value, Either):
        return value, None
    highest = max(side.rank for side in sides(value))
    is_text = any(labels.element_type(side) == STRING for side in sides(value))

    def padded(side: Tensor) -> list[Tensor]:
        side = labels.as_words(builder, side) if is_text else side
        return [side.unsqueeze(range(highest - side.rank)), constant(side.rank, INT64)]

    result, rank = merged(builder, value, padded)
    return labels.labelled(result) if is_text else result, rank.array.item()


def _taken_apart(builder: Builder, value: Tensor) -> Tensor:
    """Each tensor of a sequence or an optional is an output of its own."""
    if isinstance(value, Container):
        return replace(value, items=tuple(_taken_apart(builder, item) for item in value.items))
    if isinstance(value, StoredSequence) and isinstance(count := value.length, int):
        return sequence(value.element, (stored.read(value, place) for place in range(count)))
    if not isinstance(value, StoredSequence | Either):
        return value
    steps = (step.primitive for step in walk(builder.steps))
    deciding = [view for each in steps if not each.writes for view in each.reads]
    deciding += [value.condition.emit_flag(builder)] if isinstance(value, Either) else []
    names = dict.fromkeys(name for view in deciding for name in builder.inputs_behind(view))
    integers = [name for name in names if builder.inputs[name].dtype not in FLOATS]
    raise NeedsConstants("the number of its tensors", integers)


class _Fork:
    """Both branches of a condition, lowered. One that raises `tolerated` fails at run time."""

    def __init__(
        self,
        builder: Builder,
        condition: Condition,
        branches: Mapping[bool, Branch],
        tolerated: type[Error] | tuple[()],
    ) -> None:
        self._builder, self._condition = builder, condition
        self._flag = condition.emit_flag(builder)
        self._blocks: dict[bool, Block] = {True: [], False: []}
        self._values: dict[bool, Sequence[Tensor]] = {}
        self.failures: dict[bool, Error] = {}
        for holds, branch in branches.items():
            with builder.inside(self._blocks[holds]):
                condition.decide(builder, holds)
                try:
                    self._values[holds] = branch()
                except tolerated as error:
                    if self.failures:
                        raise
                    self.failures[holds] = error

    def results(self, stay_apart: Callable[[Tensor, Tensor], bool]) -> list[Tensor]:
        """Emits the branches. Values that cannot be joined, or should not, become an `Either`."""
        if self.failures:
            return self._insist_on(*self._values)
        if len({len(values) for values in self._values.values()}) > 1:
            first, second = map(len, self._values.values())
            raise Error(f"its branches have {first} and {second} outputs")
        results = []
        for a, b in zip(self._values[True], self._values[False], strict=True):
            is_joined = self._agree(a, b) or (_can_join(a, b) and not stay_apart(a, b))
            results.append(self._join(a, b) if is_joined else either(self._condition, a, b))
        self._emit(self._blocks)
        return results

    def _insist_on(self, holds: bool) -> list[Tensor]:
        """The only branch that can work needs no block, and its condition is known from here on."""
        builder, check = self._builder, self._condition.as_check()
        if holds and check:
            trace.require_equal(check.low, check.size, "neither of its branches can be taken")
        else:
            failing: Block = []
            with builder.inside(failing):
                builder.emit(Require(0, 1, 0, "size_mismatch", builder.subject))
            self._emit({holds: [], not holds: failing})
        self._condition.decide(builder, holds)
        builder.block += self._blocks[holds]
        return list(self._values[holds])

    def _emit(self, blocks: Mapping[bool, Block]) -> None:
        """Nodes in a row share one If, within which they can fuse."""
        inverted, steps = self._condition.inverted, self._builder.block
        choice = If(self._flag, blocks[not inverted], blocks[inverted])
        last = steps[-1].primitive if steps else None
        if isinstance(last, If) and last.condition == self._flag.plain:
            last.then.extend(choice.then)
            last.otherwise.extend(choice.otherwise)
        elif any(choice.blocks):
            self._builder.emit(choice)

    def _agree(self, a: Tensor, b: Tensor) -> bool:
        """Whether `b` also serves where the condition holds, as `x` does for a squeezed `x`."""
        if (type(a), type(b), a.dtype, a.rank) != (Tensor, Tensor, b.dtype, b.rank):
            return a is b
        if a.buffer is b.buffer:
            strides = (p[1:] for p in zip(a.shape, a.strides, b.strides, strict=True) if p[0] != 1)
            pairs = [(a.offset, b.offset), *zip(a.shape, b.shape, strict=True), *strides]
        elif _is_small(a) and _is_small(b) and a.shape == b.shape and a.dtype.kind in "bi":
            pairs = list(zip(a.array.ravel().tolist(), b.array.ravel().tolist(), strict=True))
        else:
            return False
        return all(self._condition.equates(*pair) for pair in pairs)

    def _join(self, a: Tensor, b: Tensor) -> Tensor:
        """A value that each block leaves its own in."""
        if self._agree(a, b):
            return b
        if isinstance(a, Container) and isinstance(b, Container) and _have_equal_items(a, b):
            return replace(b, items=tuple(map(self._join, a.items, b.items)))
        if is_sequence(a) and is_sequence(b):
            return self._join_sequences(a, b)
        if (joined := self._join_sizes(a, b)) is not None:
            return joined
        shape = list(map(self._join_size, a.shape, b.shape))
        result = Tensor.empty(a.dtype, shape, leading_order([a, b]))
        self._builder.own(result)
        for holds, value in ((True, a), (False, b)):
            with self._builder.inside(self._blocks[holds]):
                assign(replace(result, shape=value.shape), value)
        return result

    def _join_sequences(self, a: AnySequence, b: AnySequence) -> StoredSequence:
        item = stored.common_type(stored.item_types(a, b))
        with self._builder.inside(self._blocks[True]):
            a = stored.store(self._builder, a, item)
        with self._builder.inside(self._blocks[False]):
            b = stored.store(self._builder, b, item)
        return replace(b, data=self._join(a.data, b.data), table=self._join(a.table, b.table))

    def _join_sizes(self, a: Tensor, b: Tensor) -> Tensor | None:
        if not (_is_small(a) and _is_small(b) and a.shape == b.shape and a.dtype in (INT32, INT64)):
            return None
        pairs = list(zip(a.array.ravel().tolist(), b.array.ravel().tolist(), strict=True))
        if not all(
            sizes.is_open(size) or (sizes.low(size) >= 0 and sizes.high(size) <= sizes.LARGEST)
            for pair in pairs
            if len(set(pair)) > 1
            for size in pair
        ):
            return None
        joined = np.array([self._join_size(*pair) for pair in pairs], object)
        return constant(joined.reshape(a.array.shape), a.dtype)

    def _join_size(self, a: Size, b: Size) -> Size:
        if self._condition.equates(a, b):
            return b
        low, high = min(sizes.low(a), sizes.low(b)), max(a, b, key=sizes.high)
        symbol = self._builder.new_symbol(low, high)
        for holds, size in ((True, a), (False, b)):
            with self._builder.inside(self._blocks[holds]):
                self._builder.emit(SetSize(symbol, size))
        return symbol.size


def _can_join(a: Tensor, b: Tensor) -> bool:
    if isinstance(a, Container) and isinstance(b, Container) and _have_equal_items(a, b):
        return True
    if is_sequence(a) and is_sequence(b):
        return stored.can_be_stored(stored.item_types(a, b))
    if {NOT_A_TENSOR, STRING} & {labels.element_type(a), labels.element_type(b)}:
        return False
    if a.dtype != b.dtype:
        raise Error(
            f"its branches give {a.dtype}{list(a.shape)} and {b.dtype}{list(b.shape)}"
            ", which differ in type, and its condition is not known at compile time"
        )
    return a.rank == b.rank


def _have_equal_items(a: Container, b: Container) -> bool:
    alike = (a.kind, len(a.items)) == (b.kind, len(b.items))
    return alike and all(map(_can_join, a.items, b.items))


def _may_be_state(builder: Builder, *values: Tensor) -> bool:
    """A join would copy the state, and would hide an empty tensor that stands in for it."""
    return bool(builder.state) and any(
        (value.buffer.widened or value.buffer) in builder.state or (value.size == 0 and value.rank)
        for value in values
    )


def _is_small(value: Tensor) -> bool:
    return value.is_known and sizes.high(value.size) <= MAX_JOINED_SIZES


def _is_a_list(value: Tensor) -> bool:
    """Such as a shape or axes, whose length decides a rank."""
    return _is_small(value) and value.dtype == INT64 and value.rank == 1
