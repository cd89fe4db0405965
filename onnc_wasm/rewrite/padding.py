"""Turns a Pad with zeros into the padding of the convolution after it, as Keras models need."""

from dataclasses import replace

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.formula import Literal
from onnc_wasm.ir.primitives import Conv, Map, Step
from onnc_wasm.ir.view import View, merge_axes
from onnc_wasm.rewrite.uses import Uses

_ZERO = Literal.of(0, FLOAT32)


def fuse_padding(uses: Uses) -> None:
    """Run it once copies are elided, when a Pad is one copy among fills."""
    for step in uses.steps:
        if isinstance(step.primitive, Conv):
            _fuse(uses, step, step.primitive)


def _fuse(uses: Uses, step: Step, conv: Conv) -> None:
    buffer = conv.source.buffer
    writers = list(uses.writers[buffer])
    if not (uses.is_temporary(buffer) and conv.source.covers_buffer and len(writers) > 1):
        return
    reads = [view for reader in uses.readers[buffer] for view in reader.primitive.reads]
    if sum(view.buffer is buffer for view in reads) > 1:
        return
    others = [w.primitive for w in writers if getattr(w.primitive, "formula", None) != _ZERO]
    match others:
        case [Map(interior, View() as image)] if not image.buffer.mutable:
            fused = _unpadded(conv, interior, image)
            if (
                fused
                and fused.has_valid_layout()
                and all(uses.in_same_block(w, step) for w in writers)
            ):
                for writer in writers:
                    uses.merge(writer, step, fused)


def _unpadded(conv: Conv, interior: View, image: View) -> Conv | None:
    """Reads `image` itself, if `interior` is a box in the source that leaves out only margins."""
    box, pads, offset = conv.source, list(conv.window.pads), interior.offset
    extents = dict(zip(interior.strides, interior.shape, strict=True))
    for axis in box.order:
        if 1 <= axis <= 3 and (stride := box.strides[axis]) != 0:
            start, offset = sizes.divide(offset, stride)
            count = extents.get(stride, 1)
            if sizes.low(start) < 0 or not sizes.at_most(start + count, box.shape[axis]):
                return None  # The interior runs on into the next row.
            box = box.narrow(axis, start, count)
            pads[axis - 1] += start
    order = box.order
    if merge_axes([box.permute(order)]) != merge_axes([interior.permute(interior.order)]):
        return None
    source = image.permute(interior.order).try_reshape(box.permute(order).shape)
    if source is None:
        return None
    source = source.permute(map(order.index, range(box.rank)))
    return replace(conv, source=source, window=replace(conv.window, pads=tuple(pads)))
