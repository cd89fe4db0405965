"""Operators on sequences and optionals."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL, INT64
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Misfit
from onnc_wasm.limits import MAX_SEQUENCE_LENGTH
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import concat, fitted, reshape, with_extent
from onnc_wasm.lower.algebra.routines import running
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant, normalize_axis
from onnc_wasm.lower.control import loops, stored
from onnc_wasm.lower.control.branches import choose, with_one_rank
from onnc_wasm.lower.control.loops import Iteration
from onnc_wasm.lower.nodes.containers import (
    AnySequence,
    Container,
    StoredSequence,
    is_optional,
    is_sequence,
    optional,
    sequence,
)
from onnc_wasm.lower.nodes.registry import Subgraph, operator
from onnc_wasm.lower.ops.slicing import split_into
from onnc_wasm.lower.static.known import known_sizes
from onnc_wasm.lower.static.tabulate import MAX_ELEMENTS
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.tensors import dtype_of


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Container:
    return sequence(dtype_of(dtype))


@operator("SequenceConstruct")
def sequence_construct(*items: Tensor) -> Container:
    return sequence(items[0].dtype, items)


@operator("SequenceLength")
def sequence_length(given: AnySequence) -> Tensor:
    return constant(given.length, INT64)


@operator("SequenceAt")
def sequence_at(given: AnySequence, position: Tensor, *, builder: Builder) -> Tensor:
    return _item(builder, given, _place(given, position))


@operator("SequenceInsert")
def sequence_insert(
    given: AnySequence, item: Tensor, position: Tensor | None = None, *, builder: Builder
) -> AnySequence:
    if given.element is not None and given.element != item.dtype:
        raise Error(f"a sequence of {given.element} cannot hold {item.dtype}")
    place = given.length if position is None else _place(given, position, room=1)
    return stored.insert(builder, given, place, item)


@operator("SequenceErase")
def sequence_erase(
    given: AnySequence, position: Tensor | None = None, *, builder: Builder
) -> AnySequence:
    place = _place(given, constant(-1, INT64) if position is None else position)
    return stored.erase(builder, given, place)


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1, builder: Builder
) -> Tensor:
    axis = x.axis(axis)
    if split is not None and split.rank > 0:
        return _split_by_list(builder, x, axis, reshape(split, [split.size]))
    (length,) = (1,) if split is None else known_sizes(split)
    # The standard ignores `keepdims` beside a `split`. PyTorch's `unbind` and onnxruntime do not.
    return _split_evenly(builder, x, axis, length, [axis] if length == 1 and not keepdims else [])


def _split_evenly(
    builder: Builder, x: Tensor, axis: int, length: Size, dropped: Sequence[int] = ()
) -> Tensor:
    """The last part may be shorter."""
    extent, complaint = x.shape[axis], f"its input 'split' cannot be {length}"
    trace.require(1, length, max(sizes.high(length), 1), complaint, "size_out_of_range")
    is_even = sizes.exact_quotient(extent, length) is not None

    def part(index: Size) -> list[Tensor]:
        count = length if is_even else sizes.minimum(length, extent - index * length)
        return [x.narrow(axis, index * length, count).squeeze(dropped)]

    count = sizes.ceil_div(extent, length)
    if isinstance(count, int) and count <= MAX_SEQUENCE_LENGTH:
        return sequence(x.dtype, (part(index)[0] for index in range(count)))
    return _collect(builder, count, part, 1)[0]


def _split_by_list(builder: Builder, x: Tensor, axis: int, lengths: Tensor) -> Tensor:
    (count,), extent = lengths.shape, x.shape[axis]
    if lengths.is_known or (isinstance(count, int) and count <= MAX_ELEMENTS):
        return sequence(x.dtype, split_into(x, axis, known_sizes(lengths)))
    complaint = f"its parts do not add up to the size {extent}"
    if (each := lengths.unexpand()).is_constant and (length := known_sizes(each)[0]) != 0:
        # PyTorch splits by a list of ones, and later nodes need to know the parts' size.
        trace.require_equal(extent, count * length, complaint)
        whole = replace(x, shape=with_extent(x.shape, axis, count * length))
        return _split_evenly(builder, whole, axis, length)
    ends = running("add", concat([constant([0], INT64), lengths.cast(INT64)], 0), 0)
    trace.require_equal(extent, trace.found_size(ends.pick(0, count), 0), complaint)

    def part(index: Size) -> list[Tensor]:
        start, length = (trace.found_size(of.pick(0, index), 0) for of in (ends, lengths))
        trace.require(0, start + length, extent, complaint)
        return [x.narrow(axis, start, length)]

    return _collect(builder, count, part, 1)[0]


@operator("ConcatFromSequence")
def concat_from_sequence(
    given: AnySequence, *, axis: int, new_axis: int = 0, builder: Builder
) -> Tensor:
    trace.require(1, given.length, sizes.LARGEST, "its sequence is empty", "size_out_of_range")
    first = _item(builder, given, 0)
    axis = normalize_axis(axis, first.rank + bool(new_axis))
    added = [axis] if new_axis else []
    if isinstance(given, Container):
        return concat([item.unsqueeze(added) for item in given.items], axis)

    each = 1 if new_axis else given.item.shape[axis]
    ends = running("add", given.table.pick(1, 1 + axis), 0) if each is None else None

    def end_of(index: Size) -> Size:
        return (
            (index + 1) * (each or 0) if ends is None else trace.found_size(ends.pick(0, index), 0)
        )

    shape = with_extent(first.unsqueeze(added).shape, axis, end_of(given.length - 1))
    result = Tensor.empty(first.dtype, shape)
    builder.own(result)

    def put(index: Size, _: Sequence[Tensor]) -> Iteration:
        item = stored.read(given, index).unsqueeze(added)
        count = item.shape[axis]
        place = result.narrow(axis, end_of(index) - count, count)
        assign(place, fitted("each tensor", item, place.shape))
        return Iteration(())

    loops.repeat(builder, given.length, (), put)
    return result


@operator("SequenceMap")
def sequence_map(
    first: AnySequence, *others: Tensor, body: Subgraph, builder: Builder
) -> Sequence[Tensor]:
    inputs, count = (first, *others), first.length
    for other in filter(is_sequence, others):
        trace.require_equal(count, other.length, "its sequences differ in length")

    def row(index: Size) -> list[Tensor]:
        results = body(*(_item(builder, x, index) if is_sequence(x) else x for x in inputs))
        return [with_one_rank(builder, result) for result in results]

    if not isinstance(count, int):
        return _collect(builder, count, row, len(body.graph.outputs))
    if count == 0:
        return [sequence(None) for _ in body.graph.outputs]
    return [sequence_construct(*column) for column in zip(*map(row, range(count)), strict=True)]


@operator("Optional")
def optional_(item: Tensor | None = None, *, type: onnx.TypeProto | None = None) -> Container:
    """`type` says what an empty one would hold, which nothing can ask."""
    return optional() if item is None else optional(item)


@operator("OptionalHasElement")
def optional_has_element(given: Tensor | None = None) -> Tensor:
    return constant(given is not None and bool(_contents(given)), BOOL)


@operator("OptionalGetElement")
def optional_get_element(given: Tensor) -> Tensor:
    if not _contents(given):
        raise Misfit("its optional is empty")
    return _contents(given)[0]


def _contents(given: Tensor) -> tuple[Tensor, ...]:
    return given.items if is_optional(given) else (given,)


def _place(given: AnySequence, position: Tensor, room: int = 0) -> Size:
    """A negative position counts from the end."""
    (place,), count = known_sizes(reshape(position, ())), given.length
    complaint = f"the position {place} is out of range for a sequence of {count}"
    if count + room == 0:
        raise Misfit(complaint)
    trace.require(-count, place, count + room - 1, complaint, "index_out_of_range")
    if trace.known_low(place) >= 0 or sizes.high(place) < 0:
        return place + count * (sizes.high(place) < 0)
    return trace.found_size(place + count * sizes.clamp(-place, 0, 1), 0, count)


def _item(builder: Builder, given: AnySequence, place: Size) -> Tensor:
    if isinstance(given, StoredSequence):
        return stored.read(given, place)
    if isinstance(place, int):
        return given.items[place]

    def among(start: int, end: int) -> list[Tensor]:
        if (middle := (start + end) // 2) == start:
            return [given.items[start]]
        is_early = constant(place, INT64) < middle
        return choose(builder, is_early, lambda: among(start, middle), lambda: among(middle, end))

    if not given.items:
        raise Misfit("its sequence is empty")
    return among(0, given.length)[0]


def _collect(
    builder: Builder, count: Size, row: Callable[[Size], Sequence[Tensor]], width: int
) -> list[Tensor]:
    """A sequence for each place in the rows."""

    def iterate(index: Size, state: Sequence[Tensor]) -> Iteration:
        pairs = zip(filter(is_sequence, state), row(index), strict=True)
        return Iteration([stored.insert(builder, so_far, so_far.length, x) for so_far, x in pairs])

    return loops.repeat_with_sequences(builder, count, [sequence(None)] * width, iterate)[0]
