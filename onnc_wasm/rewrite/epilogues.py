"""Moves the elementwise steps that follow a product or convolution into it.

Constant factors go into the weights, which is how BatchNormalization disappears.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir.dtypes import FLOAT32, Array
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Conv, Map, MatMul, Step
from onnc_wasm.ir.rebase import rebase
from onnc_wasm.ir.view import View
from onnc_wasm.rewrite.uses import Uses

Product: TypeAlias = Conv | MatMul
Absorb: TypeAlias = Callable[[Product, Formula], Product | None]

# A folded shift is added in another order, or scaled apart from the value that it should cancel.
# Either rounds off up to 2^-24 of the shift, so it may be only this many times an input's share.
MAX_SHIFT = 256


def keeps_digits(shift: Array, gain: Callable[[], Array]) -> bool:
    """`gain` gives the greatest result that inputs of size 1 can have."""
    size = np.abs(shift)
    return bool((size <= MAX_SHIFT).all() or (size / MAX_SHIFT <= np.maximum(gain(), 1)).all())


def fuse_epilogues(uses: Uses) -> None:
    """Takes single operations: run it before they vanish into longer formulas."""
    _fuse_all(uses, _absorb_operation)


def fuse_activations(uses: Uses) -> None:
    """Takes any formula of the result alone: run it once formulas are whole."""
    _fuse_all(uses, _absorb_activation)


def _fuse_all(uses: Uses, absorb: Absorb) -> None:
    for step in uses.steps:
        consumer = step.primitive
        if isinstance(consumer, Map) and isinstance(consumer.formula, Apply):
            for view in consumer.reads:
                if _fuse(uses, step, consumer, view, absorb):
                    break


def _fuse(uses: Uses, step: Step, consumer: Map, view: View, absorb: Absorb) -> bool:
    producer = uses.sole_producer(view.buffer, step)
    if producer is None or not isinstance(product := producer.primitive, Product):
        return False
    if consumer.output.buffer.mutable or consumer.output.dtype != FLOAT32:
        return False
    if product.epilogue.activation is not None or not view.covers_buffer:
        return False
    # From here on, the consumer's views are indexed like the product's result.
    moved = {}
    for each in (consumer.output, *consumer.reads):
        rebased = rebase(product.output, view, each)
        if rebased is None or (each.buffer is view.buffer and each != view):
            return False
        moved[each] = rebased
    aligned = consumer.replace_views(moved.__getitem__)
    fused = absorb(product, aligned.formula)
    if fused is None or not (fused := replace(fused, output=aligned.output)).has_valid_layout():
        return False
    uses.merge(producer, step, fused)
    return True


def _absorb_activation(product: Product, formula: Formula) -> Product | None:
    if formulas.views(formula) != [product.output]:
        return None
    activation = formulas.abstract(formula)
    return replace(product, epilogue=replace(product.epilogue, activation=activation))


def _absorb_operation(product: Product, formula: Formula) -> Product | None:
    match formula:
        case Apply(_, "add" | "mul" as operation, (other, mine)) if mine == product.output != other:
            return _absorb_operand(product, operation, other)
        case Apply(_, operation, (mine, other)) if mine == product.output != other:
            return _absorb_operand(product, operation, other)
    return None


def _absorb_operand(product: Product, operation: str, operand: Formula) -> Product | None:
    epilogue = product.epilogue
    if isinstance(operand, Literal) and not math.isnan(bound := float(operand.value)):
        if operation in ("at_least", "max") and epilogue.high == math.inf:
            return replace(product, epilogue=replace(epilogue, low=max(epilogue.low, bound)))
        if operation in ("at_most", "min"):
            return replace(product, epilogue=replace(epilogue, high=min(epilogue.high, bound)))
    if not epilogue.is_linear:
        return None
    if (values := _per_channel(product, operand)) is not None:
        with np.errstate(all="ignore"):
            return _absorb_constant(product, operation, values)
    if operation == "add" and isinstance(operand, View):
        if epilogue.bias is None and _varies_only_by_channel(product, operand):
            return replace(product, epilogue=replace(epilogue, bias=operand))
        if epilogue.residual is None:
            return replace(product, epilogue=replace(epilogue, residual=operand))
    return None


def _absorb_constant(product: Product, operation: str, values: Array) -> Product | None:
    epilogue = product.epilogue
    bias = _per_channel(product, Literal.of(0, FLOAT32) if epilogue.bias is None else epilogue.bias)
    if bias is None:
        return None
    if operation in ("add", "sub"):
        return _with_bias(product, bias + values if operation == "add" else bias - values)
    if operation not in ("mul", "div") or epilogue.residual is not None:
        return None
    factors = values if operation == "mul" else 1 / values
    scaled = _with_scaled_weights(product, factors)
    return scaled if scaled is None or epilogue.bias is None else _with_bias(scaled, bias * factors)


def _with_scaled_weights(product: Product, factors: Array) -> Product | None:
    weights = product.weights if isinstance(product, Conv) else product.right
    if not weights.unexpand().is_constant:
        return None
    if isinstance(product, Conv):
        factors = factors.transpose(4, 5, 0, 1, 2, 3)
    values = weights.unexpand().array * factors
    if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        return None
    scaled = View.of(values).expand(weights.shape)
    if isinstance(product, Conv):
        return replace(product, weights=scaled)
    return replace(product, right=scaled)


def _with_bias(product: Product, values: Array) -> Product | None:
    def gain() -> Array:
        weights = (product.weights if isinstance(product, Conv) else product.right).unexpand()
        if not weights.is_constant:
            return np.ones(())
        axes = (2, 3, 4, 5) if isinstance(product, Conv) else 2
        return np.asarray(np.abs(weights.array).sum(axes, keepdims=isinstance(product, MatMul)))

    if not keeps_digits(values, gain):
        return None
    bias = View.of(values).expand(product.output.shape)
    return replace(product, epilogue=replace(product.epilogue, bias=bias))


def _row_axes(product: Product) -> tuple[int, ...]:
    return (0, 1, 2, 3) if isinstance(product, Conv) else (2,)


def _varies_only_by_channel(product: Product, view: View) -> bool:
    return all(view.strides[axis] == 0 for axis in _row_axes(product))


def _per_channel(product: Product, operand: Formula) -> Array | None:
    """The operand's value for each channel, if it is a constant that depends on nothing else."""
    shape = product.output.shape
    channels = shape[4:] if isinstance(product, Conv) else shape[3:]
    fixed = [extent for extent in channels if isinstance(extent, int)]
    if isinstance(operand, Literal):
        values = np.asarray(operand.value)
    elif isinstance(operand, View) and _varies_only_by_channel(product, operand):
        if not operand.unexpand().is_constant:
            return None
        values = operand.unexpand().array
    else:
        return None
    if len(fixed) != len(channels):
        return None
    return np.asarray(values * np.ones([1] * (len(shape) - len(fixed)) + fixed, FLOAT32))
