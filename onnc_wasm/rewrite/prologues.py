"""Patterns of what comes before a product or a convolution, or could."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, Array
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Conv, Map, MatMul, Prologue, Step
from onnc_wasm.ir.scalar import OPERATIONS
from onnc_wasm.ir.view import View, merge_axes
from onnc_wasm.rewrite.engine import Dataflow, Pass, Rewrite
from onnc_wasm.rewrite.epilogues import keeps_digits
from onnc_wasm.rewrite.maps import seen_through

staging = Pass()  # These kernels pass their input through scratch memory anyway.
padding = Pass()


@staging.fusion(Map, Conv)
def shuffle_while_staging(copy: Map, conv: Conv) -> Conv | None:
    """A depthwise kernel gathers its channels anyway, so a shuffle, as in ShuffleNet, is free."""
    if not (conv.is_depthwise and conv.is_flat and isinstance(copy.formula, View)):
        return None
    if _views_of(copy, conv) != [conv.source] or conv.source.shape[5] != 1:
        return None
    # After a shuffle, the channels come in runs as long as the copy's innermost loop.
    loops, _ = merge_axes([view.permute(copy.output.order) for view in (copy.output, copy.formula)])
    for run in (1, *loops.shape[-1:]):
        runs = sizes.exact_quotient(conv.source.shape[4], run)
        split = conv.source.try_reshape((*conv.source.shape[:4], runs, run)) if runs else None
        if split is not None and isinstance(source := seen_through(copy, split), View):
            return replace(conv, source=source)
    return None


@staging.fusion(Map, MatMul)
def scale_while_staging(before: Map, product: MatMul) -> MatMul | None:
    """A copy, or a scale, shift and Relu as in DenseNet, is done as the rows are gathered."""
    if _views_of(before, product) != [product.left] or product.prologue:
        return None
    formula, low = seen_through(before, product.left), -math.inf
    match formula:
        case None:
            return None
        case View():
            return replace(product, left=formula)
        case Apply(_, "at_least", (inner, Literal() as bound)):
            formula, low = inner, float(bound.value)
    affine, k = _as_affine(formula), product.left.shape[3]
    if affine is None or not affine.view.is_contiguous_along(3) or not isinstance(k, int):
        return None
    both = np.broadcast_arrays(affine.scale, affine.shift, np.ones((1, 1, 1, k)))[:2]
    scale, shift = (View.of(part.astype(FLOAT32)).expand(product.left.shape) for part in both)
    return replace(product, left=affine.view, prologue=Prologue(scale, shift, low))


@padding.around(Conv)
def pad_in_the_kernel(flow: Dataflow, step: Step, conv: Conv) -> Rewrite | None:
    """A convolution can imagine the zeros that a Pad before it stores, as in Keras models."""
    buffer = conv.source.buffer
    writers = list(flow.writers[buffer])
    reads = [view for reader in flow.readers[buffer] for view in reader.primitive.reads]
    is_private = flow.is_temporary(buffer) and sum(view.buffer is buffer for view in reads) == 1
    if not (is_private and conv.source.covers_buffer and len(writers) > 1):
        return None
    match [writer.primitive for writer in writers if not _fills_with_zeros(writer)]:
        case [Map(interior, View() as image)]:
            fused = _unpadded(conv, interior, image)
            return (
                Rewrite([*writers, step], [fused]) if fused and fused.has_valid_layout() else None
            )
    return None


def _views_of(producer: Map, consumer: Conv | MatMul) -> list[View]:
    return [view for view in consumer.reads if view.buffer is producer.output.buffer]


@dataclass(frozen=True)
class _Affine:
    """`view * scale + shift`."""

    view: View
    scale: Array
    shift: Array


def _as_affine(formula: Formula) -> _Affine | None:
    match formula:
        case View() if formula.dtype == FLOAT32:
            return _Affine(formula, np.ones(()), np.zeros(()))
        case Apply(_, "add" | "sub" | "mul" as operation, (rest, operand)):
            inner, values = _as_affine(rest), _per_column(operand)
            if inner is None or values is None:
                return None
            with np.errstate(all="ignore"):
                scale = inner.scale * values if operation == "mul" else inner.scale
                shift = OPERATIONS[operation].compute(inner.shift, values)
            if (abs(scale) <= np.finfo(FLOAT32).max).all() and keeps_digits(shift, scale.__abs__):
                return _Affine(inner.view, scale, shift)
    return None


def _per_column(operand: Formula) -> Array | None:
    if isinstance(operand, Literal):
        return np.asarray(operand.value)
    if isinstance(operand, View) and operand.strides[2] == 0 and operand.unexpand().is_constant:
        return operand.unexpand().array
    return None


def _fills_with_zeros(step: Step) -> bool:
    return isinstance(step.primitive, Map) and step.primitive.formula == Literal.of(0, FLOAT32)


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
