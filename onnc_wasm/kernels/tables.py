"""Lookups in an embedding that is also the weights of a product, so that it is stored once.

The table's rows are then the columns of some panels. They are matched by their contents, since a
file may hold the two apart, and the product may keep them in fewer bits.
"""

from functools import partial

import numpy as np

from onnc_wasm.ir.dtypes import BOOL, FLOAT32, INT64, UINT8, Array, DType
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Gather, Map
from onnc_wasm.ir.view import View
from onnc_wasm.kernels.selection import Panels, Selection

# A smaller table takes fewer bytes than the calls that would replace it.
MIN_TABLE_BYTES = 1 << 12
_PANELS_AT_A_TIME = 256


def from_panels(gather: Gather, selection: Selection) -> list[Map | Gather] | None:
    source, (indices, *others) = gather.source.unexpand(), gather.indices
    axes = [axis for axis in range(source.rank - 1) if source.shape[axis] != 1]
    if others or len(axes) != 1 or indices.strides[axes[0]] != 0 or not source.is_constant:
        return None
    table = source.array.reshape(-1, source.array.shape[-1]).T
    for panels in selection.panels if table.nbytes >= MIN_TABLE_BYTES else ():
        if (flip := _flip(panels, table)) is not None:
            output = gather.output.move_axis(axes[0], -1)
            return _lookup(output, indices.squeeze(axes), len(table), panels, flip)
    return None


def _flip(panels: Panels, table: Array) -> int | None:
    """The bits in which each of the table's bytes differs from the panels'. None for no match."""
    stored, (rows, width) = panels.view.array, table.shape
    count, depth, lanes, group = stored.shape
    is_bytes = table.itemsize == stored.itemsize == 1
    are_floats = table.dtype == FLOAT32 and stored.itemsize > 1
    if count != -(-rows // lanes) or depth * group < width or not (is_bytes or are_floats):
        return None
    flip = int(table[:1].view(UINT8)[0, 0] ^ stored.view(UINT8).flat[0]) if is_bytes else 0
    for first in range(0, count, _PANELS_AT_A_TIME):
        wanted = np.ascontiguousarray(table[first * lanes :][: _PANELS_AT_A_TIME * lanes])
        part = stored[first : first + _PANELS_AT_A_TIME].swapaxes(1, 2).reshape(-1, depth * group)
        part = np.ascontiguousarray(part[: len(wanted), :width])
        found = part.view(UINT8) ^ flip if is_bytes else part.astype(FLOAT32) * panels.scale
        if found.tobytes() != wanted.tobytes():
            return None
    return flip


def _lookup(
    output: View, indices: View, rows: int, panels: Panels, flip: int
) -> list[Map | Gather]:
    count, depth, lanes, group = panels.view.array.shape
    number = partial(Literal.of, dtype=INT64)
    given = _apply(INT64, "cast", indices)
    wrapped = _apply(INT64, "add", given, number(rows))
    row = _apply(INT64, "where", _apply(BOOL, "less", given, number(0)), wrapped, given)
    is_inside = _apply(
        BOOL,
        "and",
        _apply(BOOL, "less_equal", number(0), row),
        _apply(BOOL, "less", row, number(rows)),
    )
    own_panel = _apply(INT64, "shift_right", row, number(lanes.bit_length() - 1))
    panel, lane = View.empty(INT64, indices.shape), View.empty(INT64, indices.shape)

    column = View.empty(panels.view.dtype, (*indices.shape, depth, group))
    leading, trailing = range(indices.rank), (indices.rank, indices.rank + 1)
    source = panels.view.permute((1, 3, 0, 2)).unsqueeze(leading)
    places = tuple(each.unsqueeze(trailing).expand(column.shape) for each in (panel, lane))
    values = column.try_reshape((*indices.shape, depth * group))
    assert values is not None
    return [
        # The last panel may have columns to spare, which must fault too.
        Map(panel, _apply(INT64, "where", is_inside, own_panel, number(count))),
        Map(lane, _apply(INT64, "and", row, number(lanes - 1))),
        Gather(column, source.expand((*column.shape, count, lanes)), places),
        Map(output, _decoded(values.narrow(-1, 0, output.shape[-1]), output.dtype, panels, flip)),
    ]


def _decoded(values: View, dtype: DType, panels: Panels, flip: int) -> Formula:
    if dtype == FLOAT32:
        widened = _apply(FLOAT32, "cast", values)
        return _apply(FLOAT32, "mul", widened, Literal.of(panels.scale, FLOAT32))
    flipped = _apply(UINT8, "xor", _apply(UINT8, "bitcast", values), Literal.of(flip, UINT8))
    return _apply(dtype, "bitcast", flipped)


def _apply(dtype: DType, operation: str, *arguments: Formula) -> Formula:
    changes_nothing = operation in ("cast", "bitcast") and arguments[0].dtype == dtype
    return arguments[0] if changes_nothing else Apply(dtype, operation, arguments)
