"""Sequences in memory: those whose length, or whose order, only a run can tell."""

from dataclasses import replace

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT64
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import dense_strides
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import concat, contiguous, reshape
from onnc_wasm.lower.algebra.tensor import Tensor, constant
from onnc_wasm.lower.nodes.containers import (
    AnySequence,
    ItemType,
    StoredSequence,
    sequence,
)
from onnc_wasm.lower.trace import Builder


def item_types(*sequences: AnySequence) -> list[ItemType]:
    def of(item: Tensor) -> ItemType:
        # Any other size may have changed by the time that the item is read.
        shape = (n if all(s.given for s in sizes.symbols(n)) else None for n in item.shape)
        return ItemType(item.dtype, tuple(shape))

    types: list[ItemType] = []
    for each in sequences:
        types += [each.item] if isinstance(each, StoredSequence) else map(of, each.items)
    return types


def can_be_stored(types: list[ItemType]) -> bool:
    return len({(each.dtype, len(each.shape)) for each in types}) == 1


def common_type(types: list[ItemType]) -> ItemType:
    if not can_be_stored(types):
        raise Error("the tensors of a sequence that a run arranges must have one type and rank")
    axes = zip(*(each.shape for each in types), strict=True)
    return ItemType(types[0].dtype, tuple(n[0] if len(set(n)) == 1 else None for n in axes))


def store(builder: Builder, given: AnySequence, item: ItemType) -> StoredSequence:
    """`item` is a type that all its items have."""
    builder.make_open()
    if isinstance(given, StoredSequence):
        return replace(given, item=item)
    rows: list[list[Size]] = []
    end: Size = 0
    for each in given.items:
        rows.append([end, *each.shape])
        end += each.size
    flat = [reshape(each, [each.size]) for each in given.items]
    data = contiguous(concat(flat, 0)) if flat else Tensor.of(np.zeros(0, item.dtype))
    table = constant(np.array(rows, object).reshape(-1, 1 + len(item.shape)), INT64)
    builder.own(data, table)
    return StoredSequence.holding(data, table, item)


def read(given: StoredSequence, place: Size) -> Tensor:
    row = given.table.pick(0, place)
    start, *shape = (
        trace.found_size(row.pick(0, column), 0) if known is None else known
        for column, known in enumerate((None, *given.item.shape))
    )
    data = given.data
    return Tensor(data.buffer, tuple(shape), dense_strides(tuple(shape)), data.offset + start)


def insert(builder: Builder, given: AnySequence, place: Size, item: Tensor) -> AnySequence:
    """Wherever its row goes, an item's values go last, where a loop adds them without a copy."""
    if isinstance(place, int) and not isinstance(given, StoredSequence):
        return sequence(item.dtype, (*given.items[:place], item, *given.items[place:]))
    given = store(builder, given, common_type(item_types(given, sequence(item.dtype, [item]))))
    data, table = given.data, given.table
    trace.require(0, data.size + item.size, sizes.LARGEST, "it is too large", "size_out_of_range")
    row = constant([[data.size, *item.shape]], INT64)
    rows = [table.narrow(0, 0, place), row, table.narrow(0, place, given.length - place)]
    data, table = contiguous(concat([data, reshape(item, [item.size])], 0)), concat(rows, 0)
    builder.own(data, table)
    return replace(given, data=data, table=table)


def erase(builder: Builder, given: AnySequence, place: Size) -> AnySequence:
    """The values stay, with no row that names them."""
    if isinstance(place, int) and not isinstance(given, StoredSequence):
        return replace(given, items=(*given.items[:place], *given.items[place + 1 :]))
    given = store(builder, given, common_type(item_types(given)))
    table, after = given.table, given.length - place - 1
    table = concat([table.narrow(0, 0, place), table.narrow(0, place + 1, after)], 0)
    return replace(given, table=table)
