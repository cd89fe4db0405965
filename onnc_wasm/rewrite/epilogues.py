"""Patterns that move the elementwise steps after a product or convolution into it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir.dtypes import FLOAT32, Array
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Conv, Map, MatMul
from onnc_wasm.ir.rebase import rebase
from onnc_wasm.ir.view import View
from onnc_wasm.rewrite.engine import Pass

Product: TypeAlias = Conv | MatMul

# A folded shift is added in another order, or scaled apart from the value that it should cancel.
# Either rounds off up to 2^-24 of the shift, so it may be only this many times an input's share.
MAX_SHIFT = 256

operations = Pass()
activations = Pass()


def keeps_digits(shift: Array, gain: Callable[[], Array]) -> bool:
    """`gain` gives the greatest result that inputs of size 1 can have."""
    size = np.abs(shift)
    return bool((size <= MAX_SHIFT).all() or (size / MAX_SHIFT <= np.maximum(gain(), 1)).all())


@operations.fusion(Product, Map)
def absorb_clamp(product: Product, after: Map) -> Product | None:
    """Relu and Clip cost nothing while a result is still in registers."""
    epilogue = product.epilogue
    match _operation_on(product, after):
        case (_, _, Literal() as bound) if math.isnan(bound.value):
            return None
        case (moved, "at_least" | "max", Literal() as bound) if epilogue.high == math.inf:
            return _with_epilogue(moved, low=max(epilogue.low, float(bound.value)))
        case (moved, "at_most" | "min", Literal() as bound):
            return _with_epilogue(moved, high=min(epilogue.high, float(bound.value)))
    return None


@operations.fusion(Product, Map)
def fold_constant(product: Product, after: Map) -> Product | None:
    """A shift goes into the bias and a factor into the weights, so BatchNormalization vanishes."""
    epilogue, found = product.epilogue, _operation_on(product, after)
    if found is None or not epilogue.is_linear:
        return None
    product, operation, operand = found
    values = _per_channel(product, operand)
    bias = _per_channel(product, epilogue.bias or Literal.of(0, FLOAT32))
    if values is None or bias is None:
        return None
    with np.errstate(all="ignore"):
        if operation in ("add", "sub"):
            return _with_bias(product, bias + values if operation == "add" else bias - values)
        if operation not in ("mul", "div") or epilogue.residual is not None:
            return None
        factors = values if operation == "mul" else 1 / values
        scaled = _with_scaled_weights(product, factors)
        return _with_bias(scaled, bias * factors) if scaled and epilogue.bias else scaled


@operations.fusion(Product, Map)
def absorb_addend(product: Product, after: Map) -> Product | None:
    """A sum can start from a bias or a residual as well as from zero."""
    epilogue = product.epilogue
    match _operation_on(product, after):
        case (moved, "add", View() as addend) if epilogue.is_linear:
            if _per_channel(product, addend) is not None:
                return None  # `fold_constant` had a reason to leave it.
            if epilogue.bias is None and _varies_only_by_channel(product, addend):
                return _with_epilogue(moved, bias=addend)
            return None if epilogue.residual else _with_epilogue(moved, residual=addend)
    return None


@activations.fusion(Product, Map)
def absorb_activation(product: Product, after: Map) -> Product | None:
    """Any formula of the result alone, such as GELU, is applied while its tile is in the cache."""
    aligned = _aligned(product, after)
    if aligned is None or formulas.views(aligned.formula) != [product.output]:
        return None
    moved = replace(product, output=aligned.output)
    return _with_epilogue(moved, activation=formulas.abstract(aligned.formula))


def _aligned(product: Product, after: Map) -> Map | None:
    """`after`, with its views indexed like the product's result."""
    result, *others = {view for view in after.reads if view.buffer is product.output.buffer}
    if others or not result.covers_buffer or product.epilogue.activation is not None:
        return None
    output = after.output
    if output.buffer.mutable or output.dtype != FLOAT32 or not isinstance(after.formula, Apply):
        return None
    moved = {view: rebase(product.output, result, view) for view in (output, *after.reads)}
    return None if None in moved.values() else after.replace_views(moved.__getitem__)


def _operation_on(product: Product, after: Map) -> tuple[Product, str, Formula] | None:
    """The product as it writes in place of `after`, which is one operation, and its operand."""
    match _aligned(product, after):
        case Map(output, Apply(_, operation, (first, second))):
            if operation in ("add", "mul") and second == product.output:
                first, second = second, first
            if first == product.output != second:
                return replace(product, output=output), operation, second
    return None


def _with_epilogue(product: Product, **changes: Any) -> Product | None:
    fused = replace(product, epilogue=replace(product.epilogue, **changes))
    return fused if fused.has_valid_layout() else None


def _with_scaled_weights(product: Product, factors: Array) -> Product | None:
    weights = product.weights if isinstance(product, Conv) else product.right
    if not (weights.unexpand().is_constant and product.has_valid_layout()):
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
    return _with_epilogue(product, bias=View.of(values).expand(product.output.shape))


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
