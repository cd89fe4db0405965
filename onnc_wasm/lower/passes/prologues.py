"""Moves a scale, shift and Relu into the product that follows, as in DenseNet and ResNet v2."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnc_wasm.ir.dtypes import FLOAT32, Array
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Map, MatMul, Prologue
from onnc_wasm.ir.view import View
from onnc_wasm.lower.passes.maps import seen_through
from onnc_wasm.lower.passes.uses import Uses


@dataclass(frozen=True)
class _Affine:
    """`view * scale + shift`."""

    view: View
    scale: Array
    shift: Array


def fuse_prologues(uses: Uses) -> None:
    for step in uses.steps:
        product = step.primitive
        if not isinstance(product, MatMul) or product.left.shape[3] in (0, 1):
            continue
        producer = uses.sole_producer(product.left.buffer, step)
        once = sum(view.buffer is product.left.buffer for view in product.reads) == 1
        if once and producer and isinstance(producer.primitive, Map):
            formula = seen_through(producer.primitive, product.left)
            if formula is not None and (fused := _absorb(product, formula)):
                uses.merge(producer, step, fused)


def _absorb(product: MatMul, formula: Formula) -> MatMul | None:
    low = -math.inf
    match formula:
        case Apply(_, "at_least", (inner, Literal() as bound)):
            formula, low = inner, float(bound.value)
        case View():
            return None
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
        case Apply(_, "add" | "mul" as operation, (rest, operand)):
            inner, values = _as_affine(rest), _per_column(operand)
            if inner is None or values is None or not np.isfinite(values).all():
                return None
            if operation == "add":
                return replace(inner, shift=inner.shift + values)
            return replace(inner, scale=inner.scale * values, shift=inner.shift * values)
    return None


def _per_column(operand: Formula) -> Array | None:
    if isinstance(operand, Literal):
        return np.asarray(operand.value)
    if isinstance(operand, View) and operand.strides[2] == 0 and operand.unexpand().is_constant:
        return operand.unexpand().array
    return None
