"""If, Loop and Scan."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL, INT64, NOT_A_TENSOR
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import flip, pad, reshape
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant
from onnc_wasm.lower.control import loops, stored
from onnc_wasm.lower.control.branches import choose, flag, merged, with_one_rank
from onnc_wasm.lower.control.loops import Body, Iteration, Results
from onnc_wasm.lower.nodes.containers import (
    Container,
    is_optional,
    is_sequence,
    optional,
    sequence,
)
from onnc_wasm.lower.nodes.registry import Subgraph, operator
from onnc_wasm.lower.static.known import known_sizes
from onnc_wasm.lower.trace import Builder


@operator("If")
def if_(
    condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph, builder: Builder
) -> list[Tensor]:
    return choose(builder, condition, then_branch, else_branch)


@operator("Loop")
def loop(*inputs: Tensor | None, body: Subgraph, builder: Builder) -> list[Tensor]:
    """With a trip count and no condition, the body's condition is ignored, as the standard says."""
    trips, condition, *rest = (*inputs, None, None)[: max(len(inputs), 2)]
    initial = _present(rest)
    _check_outputs(body, 1 + len(initial))
    is_counted = trips is not None and condition is None

    def iterate(index: Size, state: Sequence[Tensor]) -> Iteration:
        # The body only ever sees a condition that holds.
        holds = constant(True, BOOL).expand(() if condition is None else (1,) * condition.rank)
        goes_on, *results = body(constant(index, INT64), holds, *state)
        rows = [with_one_rank(builder, row) for row in results[len(state) :]]
        going = None if is_counted else merged(builder, goes_on, lambda x: [flag(x)])[0]
        return Iteration(results[: len(state)], rows, going)

    count, starts = _trip_count(trips), None if condition is None else flag(condition)
    holds_containers = any(x.dtype == NOT_A_TENSOR for x in initial)
    unrolled = loops.unroll(builder, count, initial, iterate, starts) if holds_containers else None
    state, stacks = unrolled or _loop_at_run_time(builder, count, initial, iterate, starts)
    return [*state, *stacks]


def _loop_at_run_time(
    builder: Builder, count: Size, initial: Sequence[Tensor], body: Body, starts: Tensor | None
) -> Results:
    def packed(state: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(state, initial, strict=True)
        state = [merged(builder, x, partial(_as_carried, first))[0] for x, first in pairs]
        return [with_one_rank(builder, x) for x in state]

    def unpacked(state: Sequence[Tensor]) -> list[Tensor]:
        return list(map(partial(_as_given, builder), initial, state))

    def iterate(index: Size, state: Sequence[Tensor]) -> Iteration:
        iteration = body(index, unpacked(state))
        return replace(iteration, state=packed(iteration.state))

    state, stacks = loops.repeat_with_sequences(builder, count, packed(initial), iterate, starts)
    return unpacked(state), stacks


def _as_carried(first: Tensor, value: Tensor) -> list[Tensor]:
    """An optional tensor is carried as a sequence of at most one, an optional sequence as that."""
    if not is_optional(first):
        return [value]
    items = value.items if is_optional(value) else (value,)
    if any(map(is_sequence, first.items)) != any(map(is_sequence, items)):
        raise Error("an iteration fills or empties an optional sequence, which is not supported")
    return list(items) if any(map(is_sequence, items)) else [sequence(None, items)]


def _as_given(builder: Builder, first: Tensor, value: Tensor) -> Tensor:
    if not (is_optional(first) and is_sequence(value)):
        return value
    if any(map(is_sequence, first.items)):
        return optional(value)
    if isinstance(value, Container):
        return optional(*value.items)
    is_empty = constant(value.length, INT64).equal(0)
    return choose(
        builder, is_empty, lambda: [optional()], lambda: [optional(stored.read(value, 0))]
    )[0]


def _trip_count(trips: Tensor | None) -> Size:
    if trips is None:
        return sizes.LARGEST
    if trips.dtype != INT64:
        raise Error(f"the trip count is {trips.dtype}, not int64")
    trips = reshape(trips, ())
    if trips.is_known:
        return sizes.clamp(known_sizes(trips)[0], 0, sizes.LARGEST)
    return trace.found_size(apply("min", apply("max", trips, 0), sizes.LARGEST), 0, sizes.LARGEST)


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    builder: Builder,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Tensor]:
    carried = _state_count(inputs, num_scan_inputs)
    _check_outputs(body, carried)
    axes = _one_each("scan_input_axes", scan_input_axes, num_scan_inputs)
    directions = _one_each("scan_input_directions", scan_input_directions, num_scan_inputs)
    sequences = [
        _directed(x.move_axis(x.axis(axis), 0), direction)
        for x, axis, direction in zip(_present(inputs[carried:]), axes, directions, strict=True)
    ]
    length = _common_length(sequences)

    def iterate(index: Size, state: Sequence[Tensor]) -> Iteration:
        results = body(*state, *(x.pick(0, index) for x in sequences))
        results = [with_one_rank(builder, result) for result in results]
        return Iteration(results[:carried], results[carried:])

    state, stacks = loops.repeat(builder, length, _present(inputs[:carried]), iterate)
    axes = _one_each("scan_output_axes", scan_output_axes, len(stacks))
    directions = _one_each("scan_output_directions", scan_output_directions, len(stacks))
    return state + [
        _directed(stack, direction).move_axis(0, stack.axis(axis))
        for stack, axis, direction in zip(stacks, axes, directions, strict=True)
    ]


@operator("Scan", since=8)
def scan_in_batches(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    builder: Builder,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Tensor]:
    """At opset 8 every input has a batch axis first, and sequences may end early."""
    carried = _state_count(inputs, num_scan_inputs)
    batch = _common_length(_present(inputs))
    longest = _common_length([x.pick(0, 0) for x in inputs[carried:]])
    _one_each("directions", directions, num_scan_inputs)
    if lengths is not None:
        lengths = reshape(lengths, [batch])

    def one_sample(index: Size, _: Sequence[Tensor]) -> Iteration:
        length = longest
        if lengths is not None:
            length = trace.found_size(lengths.pick(0, index), 0, longest)
            trace.require(0, length, longest, "a length is too great", "size_out_of_range")
        sample = [x.pick(0, index) for x in inputs]
        sample[carried:] = (x.narrow(0, 0, length) for x in sample[carried:])
        results = scan(
            *sample,
            body=body,
            builder=builder,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = [_zero_filled(stack, longest) for stack in results[carried:]]
        return Iteration((), results[:carried] + padded)

    return loops.repeat(builder, batch, (), one_sample)[1]


def _zero_filled(stack: Tensor, length: Size) -> Tensor:
    others = [0] * (stack.rank - 1)
    return pad(stack, [0, *others], [length - stack.shape[0], *others], constant(0, stack.dtype))


def _directed(sequence: Tensor, direction: int) -> Tensor:
    if direction not in (0, 1):
        raise Error(f"a direction must be 0 or 1, not {direction}")
    return flip(sequence, 0) if direction else sequence


def _common_length(sequences: Sequence[Tensor]) -> Size:
    first, *others = (x.shape[x.axis(0)] for x in sequences)
    for other in others:
        trace.require_equal(first, other, f"its inputs have the lengths {first} and {other}")
    return first


def _state_count(inputs: Sequence[Tensor], num_scan_inputs: int) -> int:
    if not 1 <= num_scan_inputs <= len(inputs):
        raise Error(f"attribute 'num_scan_inputs' must be 1..{len(inputs)}, not {num_scan_inputs}")
    return len(inputs) - num_scan_inputs


def _one_each(name: str, values: Sequence[int] | None, count: int) -> Sequence[int]:
    if values is not None and len(values) != count:
        raise Error(f"attribute {name!r} must hold {count} value(s), not {len(values)}")
    return (0,) * count if values is None else values


def _present(inputs: Sequence[Tensor | None]) -> list[Tensor]:
    if any(x is None for x in inputs):
        raise Error("one of its inputs is missing")
    return [x for x in inputs if x is not None]


def _check_outputs(body: Subgraph, min_count: int) -> None:
    if len(body.graph.outputs) < min_count:
        raise Error(
            f"its body must have at least {min_count} output(s), not {len(body.graph.outputs)}"
        )
