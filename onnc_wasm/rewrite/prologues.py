"""Moves work into a kernel that passes its input through scratch memory anyway.

That is a scale, shift and Relu before a product, as in DenseNet and ResNet v2, and any copy that
only rearranges channels, as in ShuffleNet.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, Array
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Conv, Map, MatMul, Prologue
from onnc_wasm.ir.scalar import OPERATIONS
from onnc_wasm.ir.view import View, merge_axes
from onnc_wasm.rewrite.epilogues import keeps_digits
from onnc_wasm.rewrite.maps import seen_through
from onnc_wasm.rewrite.uses import Uses


@dataclass(frozen=True)
class _Affine:
    """`view * scale + shift`."""

    view: View
    scale: Array
    shift: Array


def fuse_prologues(uses: Uses) -> None:
    for step in uses.steps:
        consumer = step.primitive
        if not isinstance(consumer, MatMul | Conv):
            continue
        buffer = (consumer.left if isinstance(consumer, MatMul) else consumer.source).buffer
        producer = uses.sole_producer(buffer, step)
        once = sum(view.buffer is buffer for view in consumer.reads) == 1
        if not (once and producer and isinstance(before := producer.primitive, Map)):
            continue
        fused = (
            _into_product(before, consumer)
            if isinstance(consumer, MatMul)
            else _into_depthwise(before, consumer)
        )
        if fused:
            uses.merge(producer, step, fused)


def _into_depthwise(copy: Map, conv: Conv) -> Conv | None:
    if not (conv.is_depthwise and conv.is_flat and isinstance(copy.formula, View)):
        return None
    # After a shuffle, the channels come in runs as long as the copy's innermost loop.
    loops, _ = merge_axes([view.permute(copy.output.order) for view in (copy.output, copy.formula)])
    for run in (1, *loops.shape[-1:]):
        runs = sizes.exact_quotient(conv.source.shape[4], run)
        split = conv.source.try_reshape((*conv.source.shape[:4], runs, run)) if runs else None
        if split is not None and isinstance(source := seen_through(copy, split), View):
            return replace(conv, source=source)
    return None


def _into_product(before: Map, product: MatMul) -> MatMul | None:
    formula, low = seen_through(before, product.left), -math.inf
    match formula:
        case None:
            return None
        case View():
            return replace(product, left=formula)
        case Apply(_, "at_least", (inner, Literal() as bound)):
            formula, low = inner, float(bound.value)
    affine, depth = _as_affine(formula), product.left.shape[3]
    if affine is None or not affine.view.is_contiguous_along(3) or not isinstance(depth, int):
        return None
    both = np.broadcast_arrays(affine.scale, affine.shift, np.ones((1, 1, 1, depth)))[:2]
    scale, shift = (View.of(part.astype(FLOAT32)).expand(product.left.shape) for part in both)
    return replace(product, left=affine.view, prologue=Prologue(scale, shift, low))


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
