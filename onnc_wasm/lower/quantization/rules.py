"""What ONNX's other operators do with quantised values.

A rule is written as a lowering is, and returns None where it does not apply. Its parameter `lower`
is the node's own lowering, which then checks the node and runs on the integers.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeGuard, TypeVar

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, INT32
from onnc_wasm.kernels import policy
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.products import check_gemm
from onnc_wasm.lower.algebra.tensor import Tensor, constant, stretch
from onnc_wasm.lower.nodes import halves, labels, registry
from onnc_wasm.lower.quantization import operators, products, values
from onnc_wasm.lower.quantization.accumulator import ROUNDING, Accumulator
from onnc_wasm.lower.quantization.parameters import QuantizationParameters, is_zero
from onnc_wasm.lower.quantization.values import Deferred, NodeValue, Quantized, QuantizedTensor
from onnc_wasm.lower.spatial import windows
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.model import REARRANGING, OnnxGraph, OnnxNode
from onnc_wasm.reader.tensors import dtype_of

# Their results hold only values of their first input, and so keep its scale and zero point.
SCALE_PRESERVING = REARRANGING | {"Dropout", "Gather", "GlobalMaxPool", "MaxPool"}
CLAMPS = {"Relu", "Clip"}
# These need no rule. With the conversions around them, they fuse into one vector loop that reads
# and writes 8-bit values.
_ELEMENTWISE = CLAMPS | {"Add", "Sub", "Mul", "Sum", "BatchNormalization"}
# What may lie between a product and the values that its kernel stores.
_EPILOGUE = CLAMPS | {"QuantizeLinear", "Concat", "Identity", "Dropout", "Cast"}

_Lower: TypeAlias = Callable[..., list[Tensor]]
_Moved: TypeAlias = list[QuantizedTensor] | None
_T = TypeVar("_T")
_rules: dict[str, tuple[registry.Lowering, Any]] = {}


def _rule(*names: str, of: Any = None) -> Callable[[Callable[..., _T]], Callable[..., _T]]:
    """It is tried where the first input is `of` that class, and gets the others as tensors.

    Without `of`, it is tried where any input is quantised, and gets all as they are.
    """

    def register(rule: Callable[..., _T]) -> Callable[..., _T]:
        _rules.update(dict.fromkeys(names, (registry.Lowering(rule), of)))
        return rule

    return register


def lower_node(
    builder: Builder,
    node: OnnxNode,
    inputs: Sequence[NodeValue | None],
    lowering: Callable[[Sequence[Tensor | None]], list[Tensor]],
) -> Sequence[NodeValue]:
    """By the operator's rule if that applies, and else by `lowering`, on floats."""
    rule, kind = _rules.get(node.qualified_operator, (None, None))
    quantized = [x for x in inputs if isinstance(x, Quantized)]
    is_tried = isinstance(inputs[0], kind) if kind and inputs else bool(quantized)
    if rule and is_tried and (node.domain, node.operator) not in registry.plugins:
        labels.refuse_strings([x for x in inputs if isinstance(x, Tensor)])
        inputs = [inputs[0], *_tensors(inputs[1:])] if kind else inputs
        results = rule.invoke(builder, node, inputs, lower=lambda *tensors: lowering(tensors))
        if results is not None and inputs[0] is not None:
            results = results if isinstance(results, list) else [results]
            return [values.with_type(result, inputs[0].dtype) for result in results]
    if node.operator not in _ELEMENTWISE and not node.subgraphs:
        _note_float(builder, node, quantized)
    if node.qualified_operator in ("Conv", "ConvTranspose") and len(inputs) > 1:
        inputs = [inputs[0], _float_filters(builder, node, inputs[1]), *inputs[2:]]
    return lowering(_tensors(inputs))


def _float_filters(builder: Builder, node: OnnxNode, w: NodeValue | None) -> NodeValue | None:
    """As a constant, if `grids` can find their integers again for the weight file."""
    if not (isinstance(w, QuantizedTensor) and w.stays_packed and w.dtype == FLOAT32):
        return w
    own, outputs = w.parameters, int(node.operator == "ConvTranspose")
    is_grouped = node.attributes.get("group", 1) != 1
    if not (own.is_constant and own.zero.dtype == INT32) or (outputs and is_grouped):
        return w
    in_blocks = not outputs and own.axis == 1 and own.block > 1 and w.shape[1] % own.block == 0
    if not (in_blocks or own.varies_only_along(outputs)):
        return w
    builder.weight_blocks |= {own.block if in_blocks else 0}
    return own.dequantize(w.values)


def readers_in(graph: OnnxGraph) -> dict[str, list[str]]:
    """The operators that read each value's elements. The graph's outputs count as ""."""
    readers = defaultdict(list, {name: [""] for name in graph.outputs})
    for node in graph.nodes:
        for name in () if node.operator in ("Shape", "Size") else node.needs:
            readers[name].append(node.operator)
    return readers


def pass_on(builder: Builder, value: NodeValue, readers: list[str]) -> NodeValue:
    """Emits what a node has left pending, unless its readers can still make that cheaper."""
    if isinstance(value, QuantizedTensor) and readers != [""]:
        return value
    if isinstance(value, Accumulator) and not _EPILOGUE.isdisjoint(readers):
        if isinstance(value.sums, Tensor) or len(readers) > 1:
            return replace(value, sums=value.integers())
        return replace(value, sums=_on_behalf(builder, value.sums))
    if isinstance(value, Deferred) and set(readers) == {"QuantizeLinear"}:
        return replace(value, quantize=_on_behalf(builder, value.quantize))
    return values.as_tensor(value)


def resizes_by_copying(attributes: Mapping[str, Any]) -> bool:
    extrapolates = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return attributes.get("mode", "nearest") == "nearest" and not extrapolates


def _on_behalf(builder: Builder, emit: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Has the steps that a later node asks for count as this node's too."""
    origins = builder.origins

    def later(*arguments: Any) -> Tensor:
        with builder.on_behalf_of(*origins, *builder.origins):
            return emit(*arguments)

    return later


def _tensors(inputs: Sequence[NodeValue | None]) -> list[Tensor | None]:
    return [None if x is None else values.as_tensor(x) for x in inputs]


def _note_float(builder: Builder, node: OnnxNode, inputs: Sequence[NodeValue]) -> None:
    if any(isinstance(x, QuantizedTensor) and not x.values.is_constant for x in inputs):
        text = f"{node.operator} computes in float on quantised values"
        builder.notes_by_node[text][node.name] = None


def _is_plain(x: NodeValue) -> TypeGuard[QuantizedTensor]:
    """Bytes with one scale and one zero point."""
    return isinstance(x, QuantizedTensor) and x.is_bytes and x.parameters.is_per_tensor


for _domain in ("", "com.microsoft."):
    _rule(f"{_domain}QuantizeLinear", of=Quantized)(operators.quantize_linear)
    _rule(f"{_domain}DequantizeLinear", of=Tensor)(operators.dequantize_linear)


@_rule("Shape", "Size", of=Quantized)
def _measure(x: Quantized, *, lower: _Lower, **_: Any) -> list[Tensor]:
    return lower(values.outline(x))


@_rule("Conv")
def _conv(
    x: NodeValue, w: NodeValue, bias: NodeValue | None = None, **window: Any
) -> NodeValue | None:
    if not _is_plain(x):
        return None
    if not (isinstance(w, QuantizedTensor) and w.is_bytes and w.parameters.varies_only_along(0)):
        return None
    y = products.convolve(x, w, **window)
    return _plus_bias(y, bias, lambda bias: windows.per_channel(bias, values.outline(y)))


@_rule("MatMul", "Gemm")
def _product(
    a: NodeValue,
    b: NodeValue,
    bias: NodeValue | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
    builder: Builder,
    node: OnnxNode,
) -> NodeValue | None:
    if not isinstance(b, QuantizedTensor) or (transA and len(a.shape) != 2):
        return None
    if node.operator == "Gemm":
        if len(a.shape) == 1:
            return None
        check_gemm(a.shape, b.shape, node.opset)
    b = b.permute([1, 0]) if transB else b
    last = len(b.shape) - 1
    by_column = b.parameters.is_per_tensor or (last > 0 and b.parameters.varies_only_along(last))
    y: Accumulator | Tensor
    if _is_plain(a) and b.is_bytes and by_column:
        y = products.matmul(a.permute([1, 0]) if transA else a, b)
        y = y if alpha == 1 else replace(y, scale=y.scale * alpha)
    elif block := products.packed_block(b):
        _note_float(builder, node, [a])
        left = values.dequantize(a).move_axis(0, 1) if transA else values.dequantize(a)
        streams = policy.streams_weights(sizes.product(left.shape[:-1]), b.values.size)
        y = products.weight_only_matmul(left, b, block, 16 if streams else None)
        y = y if alpha == 1 else y * alpha
    else:
        return None
    if bias is not None and beta != 1:
        bias = values.dequantize(bias) * beta if beta else None
    return _plus_bias(y, bias, functools.partial(stretch, shape=y.shape))


def _plus_bias(
    y: Accumulator | Tensor, bias: NodeValue | None, lined_up: Callable[[Tensor], Tensor]
) -> NodeValue:
    """A bias of int32 at the sums' own scale is added to them as it is."""
    if bias is None:
        return y
    if isinstance(y, Accumulator) and isinstance(bias, QuantizedTensor):
        own = bias.parameters
        if own.dtype == INT32 and own.block == 1 and is_zero(own.zero):
            ours, theirs = lined_up(own.scale.expand(bias.shape)).unexpand(), y.scale.unexpand()
            known = ours.is_constant and theirs.is_constant
            if known and np.allclose(ours.array, theirs.array, ROUNDING, 0):
                return replace(y, bias=lined_up(bias.values))
    return values.dequantize(y) + lined_up(values.dequantize(bias))


@_rule(*CLAMPS, of=Accumulator)
def _clamp(x: Accumulator, *bounds: Tensor | None, lower: _Lower, **_: Any) -> Accumulator | None:
    if not all(bound is None or bound.is_constant for bound in bounds):
        return None
    (extremes,) = lower(constant([-math.inf, math.inf], x.dtype), *bounds)
    low, high = halves.widen(extremes).array.tolist()
    return x.clamped(low, high) if low <= high else None


@_rule("Identity", "Dropout", "Cast", of=Quantized)
def _same(x: Quantized, *others: Tensor | None, lower: _Lower, to: int = 0, **_: Any) -> Any:
    """Dropout also gives a mask, and changes its input if its `training_mode` may be true."""
    drops = any(m is not None and (not m.is_constant or m.array.any()) for m in others[1:])
    if drops or (to and dtype_of(to) != x.dtype):
        return None
    return [x, *lower(values.outline(x), *others)[1:]]


@_rule(*REARRANGING - {"Identity", "Transpose"}, of=QuantizedTensor)
def _move(x: QuantizedTensor, *others: Tensor | None, lower: _Lower, **_: Any) -> _Moved:
    if not x.parameters.is_per_tensor:
        return None
    return [QuantizedTensor(moved, x.parameters) for moved in lower(x.values, *others)]


@_rule("Resize", of=QuantizedTensor)
def _resize(x: QuantizedTensor, *others: Tensor | None, lower: _Lower, **attributes: Any) -> _Moved:
    return _move(x, *others, lower=lower) if resizes_by_copying(attributes) else None


@_rule("Pad", of=QuantizedTensor)
def _pad(x: QuantizedTensor, *others: Tensor | None, lower: _Lower, **_: Any) -> _Moved:
    """Before opset 11 the amounts and the value are attributes, and there are no `others`."""
    with_zeros = others and all(value is None or is_zero(value) for value in others[1:2])
    if not (with_zeros and x.parameters.scalars):
        return None
    return _move(x, others[0], x.parameters.zero.cast(x.values.dtype), *others[2:], lower=lower)


@_rule("MaxPool", "GlobalMaxPool", of=QuantizedTensor)
def _max_pool(x: QuantizedTensor, *, output_count: int, lower: _Lower, **_: Any) -> _Moved:
    return _move(x, lower=lower) if x.parameters.scalars and output_count == 1 else None


@_rule("Transpose", of=QuantizedTensor)
def _transpose(x: QuantizedTensor, *, perm: Sequence[int] | None = None) -> QuantizedTensor:
    return x.permute(list(reversed(range(len(x.shape))) if perm is None else perm))


@_rule("Gather", of=QuantizedTensor)
def _gather(x: QuantizedTensor, indices: Tensor, *, axis: int = 0) -> QuantizedTensor | None:
    return x.take(indices, x.values.axis(axis))


@_rule("Concat")
def _concat(*parts: NodeValue, axis: int) -> NodeValue:
    outlines = [values.outline(part) for part in parts]
    axis = outlines[0].axis(axis)
    shape = arrange.joined_shape(outlines, axis)
    if len(filled := [part for part in parts if part.shape[axis] != 0]) == 1:
        return filled[0]

    def in_float() -> Tensor:
        return arrange.concat([values.dequantize(part) for part in parts], axis)

    def in_integers(target: QuantizationParameters) -> Tensor:
        if not target.is_per_tensor:
            return target.quantize(in_float())
        return arrange.concat([values.quantize(part, target) for part in parts], axis)

    return Deferred(shape, in_float, in_integers)


@_rule("GlobalAveragePool")
def _global_average_pool(x: Quantized) -> Accumulator | None:
    return products.global_average(x) if _is_plain(x) else None


@_rule("AveragePool")
def _average_pool(
    x: Quantized, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **window: Any
) -> Deferred | None:
    if not _is_plain(x):
        return None
    sliding = windows.slide(windows.space_of(x.values), kernel_shape, **window)
    if count_include_pad and window.get("ceil_mode") and sliding.passes_padding(x.shape[2:]):
        return None
    return products.average(x, sliding, bool(count_include_pad))
