"""Computes only the last position of what is read only there, as `--last` asks.

A buffer is taken as `[outer, length, inner]`. If all its readers stay at the last place of the
middle axis, and its writers work row by row, those write just that place, and so read only that
place of their own operands. This ends by itself at a value that something needs whole, such as the
keys of an attention or the range of a dynamic quantisation.
"""

from dataclasses import replace

from onnc_wasm.ir import sizes
from onnc_wasm.ir.integer import IntegerConv, PackedMatMul
from onnc_wasm.ir.primitives import Gather, Map, MatMul, Primitive, Reduce, Step
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.rewrite.engine import Dataflow


def keep_last_rows(flow: Dataflow, length: Size) -> None:
    for step in reversed(flow.steps):
        for buffer in (view.buffer for view in step.primitive.writes[:1]):
            if flow.is_temporary(buffer) and (changed := _shortened(flow, buffer, length)):
                flow.replace(changed)


def _shortened(flow: Dataflow, buffer: Buffer, length: Size) -> dict[Step, Primitive] | None:
    """The buffer's writers and readers, over a buffer of only the last rows."""
    writers = {step: step.primitive for step in flow.writers[buffer]}
    readers = {step: step.primitive for step in flow.readers[buffer]}
    seen = [view for each in readers.values() for view in each.reads if view.buffer is buffer]
    size = sizes.exact_quotient(buffer.size, length)
    if size is None or not seen or writers.keys() & readers.keys():
        return None
    short = Buffer(buffer.dtype, size)
    strides = (stride for each in writers.values() for stride in each.writes[0].strides)
    for inner in dict.fromkeys([*strides, sizes.exact_quotient(seen[0].offset, length - 1)]):
        if inner is None or inner == 0 or sizes.exact_quotient(size, inner) is None:
            continue
        narrowed = {step: _last_rows(each, length, inner) for step, each in writers.items()}
        moved = {
            step: each and _moved(each, buffer, short, length, inner)
            for step, each in (narrowed | readers).items()
        }
        if all(moved.values()):
            return {step: each for step, each in moved.items() if each}
    return None


def _last_rows(primitive: Primitive, length: Size, inner: Size) -> Primitive | None:
    """It computes only the last of every `length` runs of `inner` results."""
    output, *others = primitive.writes
    if others or not output.unexpand().covers_buffer:
        return None
    if isinstance(primitive, Map) and output.rank == 1:
        shape = output.size // inner, inner
        primitive = primitive.replace_views(lambda view: view.try_reshape(shape) or view)
        if any(view.shape != shape for view in (*primitive.reads, *primitive.writes)):
            return None
        output = primitive.writes[0]
    axes, weights = _row_axes(primitive)
    axis = next((axis for axis in axes if output.strides[axis] == inner), None)
    if axis is None or (count := sizes.exact_quotient(output.shape[axis], length)) is None:
        return None

    def narrowed(view: View) -> View:
        is_weight = any(view is weight for weight in weights)
        return view if is_weight else view.narrow(axis, length - 1, count, length)

    return primitive.replace_views(narrowed)


def _row_axes(primitive: Primitive) -> tuple[list[int], list[View]]:
    """The axes along which results are independent, and the operands that do not have them.

    A product of two computed values stays whole, for the pattern of attention to find.
    """
    match primitive:
        case Map(output) | Gather(output):
            return list(range(output.rank)), []
        case Reduce(output, axes=axes):
            return [axis for axis in range(output.rank) if axis not in axes], []
        case MatMul(right=right) if right.is_constant and not primitive.left.is_constant:
            return [2], [right]
        case PackedMatMul():
            return [0], [primitive.codes, primitive.zeros, primitive.scales]
        case IntegerConv(output, source, window=window) if output.shape[:4] == source.shape[:4]:
            if {*window.kernel, *window.strides} == {1} and set(window.pads) == {0}:
                weights = [primitive.source_zero, primitive.weights, primitive.weight_zeros]
                return [0, 1, 2, 3], weights
    return [], []


def _moved(
    primitive: Primitive, buffer: Buffer, short: Buffer, length: Size, inner: Size
) -> Primitive | None:
    views = (view for view in (*primitive.reads, *primitive.writes) if view.buffer is buffer)
    moved = {view: _in_last_rows(view, short, length, inner) for view in views}
    if None in moved.values():
        return None
    result = primitive.replace_views(lambda view: moved.get(view, view))
    return result if result.has_valid_layout() else None


def _in_last_rows(view: View, short: Buffer, length: Size, inner: Size) -> View | None:
    """The same elements in the short buffer, if the view sees no others."""
    outer, start = sizes.divide(view.offset - (length - 1) * inner, length * inner)
    strides, end = [], start
    for extent, stride in zip(view.shape, view.strides, strict=True):
        if (blocks := sizes.exact_quotient(stride, length * inner)) is not None:
            strides.append(blocks * inner)
        elif sizes.low(stride) >= 0:
            strides.append(stride)
            end += stride * (extent - 1)
        else:
            return None
    if sizes.low(start) < 0 or not sizes.at_most(end + 1, inner):
        return None
    return replace(view, buffer=short, strides=tuple(strides), offset=outer * inner + start)
