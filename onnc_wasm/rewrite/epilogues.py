"""Patterns that move the elementwise steps after a product or convolution into it.

An 8-bit product takes only steps that come in the order of its epilogue, and rounds after each as
they would. So it gives the same bits fused or not.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.integer import IntegerConv, PackedMatMul, as_quantization
from onnc_wasm.ir.primitives import Conv, Epilogue, Map, MatMul, Step
from onnc_wasm.ir.view import View
from onnc_wasm.rewrite import maps
from onnc_wasm.rewrite.engine import Dataflow, Pass, Rewrite

FloatProduct: TypeAlias = Conv | MatMul | PackedMatMul
Product: TypeAlias = FloatProduct | IntegerConv
_P = TypeVar("_P", bound=Product)

# A folded shift is added in another order, or scaled apart from the value that it should cancel.
# Either rounds off up to 2^-24 of the shift, so it may be only this many times an input's share.
MAX_SHIFT = 256
# Divide, two bounds, round, take the bits, add the zero point, narrow.
QUANTIZE_STEPS = 7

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


@operations.fusion(FloatProduct, Map)
def fold_constant(product: FloatProduct, after: Map) -> FloatProduct | None:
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


@operations.fusion(FloatProduct, Map)
def absorb_addend(product: FloatProduct, after: Map) -> FloatProduct | None:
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


@operations.fusion(IntegerConv, Map)
def absorb_offset(product: IntegerConv, after: Map) -> IntegerConv | None:
    """Integer sums can start from an integer bias. They wrap around just as the addition would."""
    match _operation_on(product, after, INT32):
        case (moved, "add", operand) if product.epilogue.offset is None:
            offset = _channel_view(product, operand)
            return _with_epilogue(moved, offset=offset) if offset else None
    return None


@operations.fusion(IntegerConv, Map)
def absorb_cast(product: IntegerConv, after: Map) -> IntegerConv | None:
    """Sums become floats in registers, which opens the rest of the epilogue to them."""
    match _aligned(product, after):
        case Map(output, Apply(dtype, "cast", (sums,))) if (sums.dtype, dtype) == (INT32, FLOAT32):
            return _with_epilogue(replace(product, output=output))
    return None


@operations.fusion(IntegerConv, Map)
def absorb_dequantization(product: IntegerConv, after: Map) -> IntegerConv | None:
    """A scale, a bias and a residual, which a dynamically quantised model has only at run time."""
    epilogue, found = product.epilogue, _operation_on(product, after)
    if found is None or not epilogue.is_linear or epilogue.residual:
        return None
    moved, operation, operand = found
    channels = _channel_view(product, operand)
    if operation == "mul" and channels and epilogue == Epilogue(offset=epilogue.offset):
        return _with_epilogue(moved, scale=channels)
    if operation == "add" and channels and epilogue.bias is None:
        return _with_epilogue(moved, bias=channels)
    if operation == "add" and isinstance(operand, View):
        return _with_epilogue(moved, residual=operand)
    return None


@activations.fusion(Product, Map)
def absorb_activation(product: Product, after: Map) -> Product | None:
    """Any formula of the result alone, such as GELU, is applied while its tile is in the cache."""
    aligned = _aligned(product, after)
    if aligned is None or not product.output.dtype == aligned.output.dtype == FLOAT32:
        return None
    if formulas.views(aligned.formula) != [product.output]:
        return None
    moved = replace(product, output=aligned.output)
    return _with_epilogue(moved, activation=formulas.abstract(aligned.formula))


@operations.around(Map)
def absorb_quantization(flow: Dataflow, step: Step, last: Map) -> Rewrite | None:
    """After a float bias or a residual, too, values can be rounded to 8 bits in registers."""
    for length in range(1, QUANTIZE_STEPS + 1) if last.output.dtype in (INT8, UINT8) else ():
        for chain in flow.chains(step, [IntegerConv, *[Map] * length]):
            primitives: list[Any] = [each.primitive for each in chain]
            product, after, *rest = primitives
            for later in rest:
                after = after and maps.inline_formula(after, later)
            if after and (fused := _with_quantization(product, after)):
                return Rewrite(chain, [fused])
    return None


def _with_quantization(product: IntegerConv, after: Map) -> IntegerConv | None:
    aligned = _aligned(product, after)
    if aligned is None or product.output.dtype != FLOAT32:
        return None
    match as_quantization(aligned.formula):
        case (real, scale, zero_point) if real == product.output:
            moved = replace(product, output=aligned.output)
            return _with_epilogue(moved, output_scale=scale, zero_point=zero_point)
    return None


def _aligned(product: Product, after: Map) -> Map | None:
    is_open = product.epilogue.activation is None and not after.output.buffer.mutable
    return (
        maps.aligned(product.output, after)
        if is_open and isinstance(after.formula, Apply)
        else None
    )


def _operation_on(
    product: _P, after: Map, dtype: DType = FLOAT32
) -> tuple[_P, str, Formula] | None:
    """The product as it writes in place of `after`, which is one operation, and its operand."""
    match _aligned(product, after):
        case Map(output, Apply(_, operation, (first, second))) if (
            output.dtype == first.dtype == dtype
        ):
            if operation in ("add", "mul") and second == product.output:
                first, second = second, first
            if first == product.output != second:
                return replace(product, output=output), operation, second
    return None


def _with_epilogue(product: _P, **changes: Any) -> _P | None:
    fused = replace(product, epilogue=replace(product.epilogue, **changes))
    return fused if fused.has_valid_layout() else None


def _with_scaled_weights(product: FloatProduct, factors: Array) -> FloatProduct | None:
    if isinstance(product, Conv):
        name, factors = "weights", factors.transpose(4, 5, 0, 1, 2, 3)
    else:
        name = "right" if isinstance(product, MatMul) else "scales"
    weights: View = getattr(product, name)
    if not (weights.unexpand().is_constant and product.has_valid_layout()):
        return None
    values = weights.unexpand().array * factors
    # Packed weights are their scales times codes of up to 8 bits.
    room = np.finfo(FLOAT32).max / (256 if isinstance(product, PackedMatMul) else 1)
    if not -room <= values.min(initial=0) <= values.max(initial=0) <= room:
        return None
    scaled: dict[str, Any] = {name: View.of(values).expand(weights.shape)}
    return replace(product, **scaled)


def _with_bias(product: FloatProduct, values: Array) -> FloatProduct | None:
    def gain() -> Array:
        match product:
            case Conv(weights=weights) if weights.unexpand().is_constant:
                return np.asarray(np.abs(weights.unexpand().array).sum((2, 3, 4, 5)))
            case MatMul(right=weights) if weights.unexpand().is_constant:
                return np.asarray(np.abs(weights.unexpand().array).sum(2, keepdims=True))
        return np.ones(())

    if not keeps_digits(values, gain):
        return None
    return _with_epilogue(product, bias=View.of(values).expand(product.output.shape))


def _row_axes(product: Product) -> range:
    """Those of the output. Its channels come after them."""
    rank = product.output.rank
    return range(4) if isinstance(product, Conv | IntegerConv) else range(rank - 2, rank - 1)


def _channel_view(product: Product, operand: Formula) -> View | None:
    if isinstance(operand, Literal):
        return View.of(np.asarray(operand.value)).expand(product.output.shape)
    if isinstance(operand, View) and _varies_only_by_channel(product, operand):
        return operand
    return None


def _varies_only_by_channel(product: Product, view: View) -> bool:
    return all(view.strides[axis] == 0 for axis in _row_axes(product))


def _per_channel(product: Product, operand: Formula) -> Array | None:
    """The operand's value for each channel, if it is a constant that depends on nothing else."""
    shape, view = product.output.shape, _channel_view(product, operand)
    channels = shape[_row_axes(product).stop :]
    fixed = [extent for extent in channels if isinstance(extent, int)]
    if view is None or not view.unexpand().is_constant or len(fixed) != len(channels):
        return None
    values = view.unexpand().array
    return np.asarray(values * np.ones([1] * (len(shape) - len(fixed)) + fixed, FLOAT32))
