"""Operators on sequences and optionals."""

from dataclasses import replace

import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL, INT64
from onnc_wasm.limits import MAX_SEQUENCE_LENGTH
from onnc_wasm.lower.algebra.arrange import concat, reshape
from onnc_wasm.lower.algebra.tensor import Tensor, constant, normalize_axis
from onnc_wasm.lower.nodes.containers import Container, optional, sequence
from onnc_wasm.lower.nodes.registry import Subgraph, operator
from onnc_wasm.lower.ops.slicing import split_into
from onnc_wasm.lower.static.known import known_ints, known_sizes
from onnc_wasm.reader.tensors import dtype_of


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Container:
    return sequence(dtype_of(dtype))


@operator("SequenceConstruct")
def sequence_construct(*items: Tensor) -> Container:
    return sequence(items[0].dtype, items)


@operator("SequenceLength")
def sequence_length(given: Container) -> Tensor:
    return constant(len(given.items), INT64)


@operator("SequenceAt")
def sequence_at(given: Container, position: Tensor) -> Tensor:
    return given.items[_place(given, position)]


@operator("SequenceInsert")
def sequence_insert(given: Container, item: Tensor, position: Tensor | None = None) -> Container:
    if given.element not in (None, item.dtype):
        raise Error(f"a sequence of {given.element} cannot hold {item.dtype}")
    items = list(given.items)
    items.insert(len(items) if position is None else _place(given, position, room=1), item)
    return sequence(item.dtype, items)


@operator("SequenceErase")
def sequence_erase(given: Container, position: Tensor | None = None) -> Container:
    items = list(given.items)
    del items[_place(given, constant(-1, INT64) if position is None else position)]
    return replace(given, items=tuple(items))


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Container:
    axis = x.axis(axis)
    if split is not None and split.rank > 0:
        return sequence(x.dtype, split_into(x, axis, known_sizes(split)))
    extent, (length,) = x.shape[axis], (1,) if split is None else known_ints(split)
    if length < 1:
        raise Error(f"its input 'split' cannot be {length}")
    count = sizes.ceil_div(extent, length)
    if not isinstance(count, int):
        raise Error(f"the sequence's length would be {count}, and it must be static")
    if count > MAX_SEQUENCE_LENGTH:
        raise Error(
            f"the sequence would hold {count:,} tensors; the most is {MAX_SEQUENCE_LENGTH:,}"
        )
    parts = split_into(x, axis, [sizes.minimum(length, extent - i * length) for i in range(count)])
    dropped = [axis] if split is None and not keepdims else []
    return sequence(x.dtype, (part.squeeze(dropped) for part in parts))


@operator("ConcatFromSequence")
def concat_from_sequence(given: Container, *, axis: int, new_axis: int = 0) -> Tensor:
    if not given.items:
        raise Error("its sequence is empty")
    axis = normalize_axis(axis, given.items[0].rank + bool(new_axis))
    return concat([item.unsqueeze([axis] if new_axis else []) for item in given.items], axis)


@operator("SequenceMap")
def sequence_map(first: Container, *others: Tensor, body: Subgraph) -> list[Container]:
    count = len(first.items)
    columns = [x.items if isinstance(x, Container) else (x,) * count for x in (first, *others)]
    if any(len(column) != count for column in columns):
        raise Error("its sequences differ in length")
    rows = [body(*row) for row in zip(*columns, strict=True)]
    if not rows:
        return [sequence(None) for _ in body.graph.outputs]
    return [sequence_construct(*column) for column in zip(*rows, strict=True)]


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
        raise Error("its optional is empty")
    return _contents(given)[0]


def _contents(given: Tensor) -> tuple[Tensor, ...]:
    return given.items if isinstance(given, Container) and given.kind == "optional" else (given,)


def _place(given: Container, position: Tensor, room: int = 0) -> int:
    (place,), count = known_ints(reshape(position, ())), len(given.items)
    if not -count <= place < count + room:
        raise Error(f"the position {place} is out of range for a sequence of {count}")
    return place
