"""What each operator does with floats that have a form.

A node is first lowered as it always is, which checks it and gives the shapes of its results. Its
rule, if that applies, then gives other results.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, INT32, INT64
from onnc_wasm.ir.primitives import Epilogue
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, constant, stretch
from onnc_wasm.lower.nodes.registry import Lowering
from onnc_wasm.lower.quantized import ledger, products, weight_only
from onnc_wasm.lower.quantized.grid import Grid
from onnc_wasm.lower.quantized.stored import Stored, stored_form
from onnc_wasm.lower.quantized.sums import MAX_SUM, Sums
from onnc_wasm.lower.spatial import windows
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.model import REARRANGING, OnnxNode

# These need no rule. With the conversions around them, they fuse into one vector loop that reads
# and writes 8-bit values.
_FUSING = {"Add", "Sub", "Mul", "Sum", "Relu", "Clip", "BatchNormalization"}
_NOT_COMPUTING = {"QuantizeLinear", "Shape", "Size", "Identity", "Dropout", "If", "Loop", "Scan"}


@dataclass(frozen=True)
class _Use:
    """A node that has been lowered in float."""

    lowering: Callable[[OnnxNode, Sequence[Tensor | None]], list[Tensor]]
    node: OnnxNode
    inputs: Sequence[Tensor | None]
    results: list[Tensor]

    def input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def sliding(self, x: Stored, kernel: Sequence[int]) -> windows.Sliding:
        names = ("strides", "dilations", "pads", "auto_pad", "ceil_mode")
        given = {name: self.attribute(name) for name in names if name in self.node.attributes}
        return windows.slide(x.values.shape[2:], kernel, **given)


_Outcome: TypeAlias = Tensor | list[Tensor] | None
_Rule: TypeAlias = Callable[[_Use], _Outcome]
_rules: dict[str, _Rule] = {}


def lower(
    builder: Builder, lowering: Lowering, node: OnnxNode, inputs: Sequence[Tensor | None]
) -> list[Tensor]:
    forms = [ledger.form_of(tensor) for tensor in inputs]
    if not any(forms):
        return lowering(builder, node, inputs)
    inputs = [
        form.real() if isinstance(form, Stored) else tensor
        for tensor, form in zip(inputs, forms, strict=True)
    ]
    results = lowering(builder, node, inputs)
    rule = None if node.domain else _rules.get(node.operator)
    if (
        rule
        and (better := rule(_Use(partial(lowering, builder), node, inputs, results))) is not None
    ):
        return better if isinstance(better, list) else [better]
    widens = any(isinstance(form, Stored) and not form.values.is_constant for form in forms)
    if widens and node.operator not in _FUSING | _NOT_COMPUTING:
        ledger.fell_back(node)
    return results


def _rule(*operators: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _rules.update(dict.fromkeys(operators, rule))
        return rule

    return register


@_rule("Conv")
def _conv(use: _Use) -> Tensor | None:
    x, weights = map(stored_form, use.inputs[:2])
    if not (x and weights and x.is_bytes and weights.is_bytes and x.grid.is_single):
        return None
    if not weights.grid.varies_only_along(0, weights.values.rank):
        return None
    sliding = use.sliding(x, [sizes.high(extent) for extent in weights.values.shape[2:]])
    sums = products.convolve(x, weights, sliding, use.attribute("group", 1))
    return sums.plus(use.input(2), lambda bias: bias.unsqueeze(range(1, 1 + sliding.rank)))


@_rule("MatMul", "Gemm")
def _product(use: _Use) -> Tensor | None:
    a, left, right = use.inputs[0], *map(stored_form, use.inputs[:2])
    assert a is not None
    if right is None or (use.attribute("transA") and a.rank != 2):
        return None
    if use.attribute("transA"):
        a, left = a.move_axis(0, 1), left and left.permute([1, 0])
    if use.attribute("transB"):
        right = right.permute([1, 0])
    alpha, beta = use.attribute("alpha", 1.0), use.attribute("beta", 1.0)
    bias = use.input(2) if beta else None
    bias = bias * beta if bias is not None and beta != 1 else bias
    shape = use.results[0].shape

    if left and left.is_bytes and right.is_bytes and _multiply_as_integers(left, right):
        sums = products.matmul(left, right)
        sums = sums if alpha == 1 else replace(sums, scale=sums.scale * alpha)
        return sums.plus(bias, lambda bias: stretch(bias, shape))
    if (y := weight_only.matmul(a, right, shape)) is None:
        return None
    if left:
        ledger.fell_back(use.node)
    y = y if alpha == 1 else y * alpha
    return y if bias is None else y + stretch(bias, shape)


def _multiply_as_integers(left: Stored, right: Stored) -> bool:
    rank = right.values.rank
    by_column = rank > 1 and right.grid.varies_only_along(-1, rank)
    return left.grid.is_single and (right.grid.is_single or by_column)


@_rule("Relu", "Clip")
def _clamp(use: _Use) -> Tensor | None:
    sums = ledger.form_of(use.inputs[0])
    bounds = [bound for bound in use.inputs[1:] if bound is not None]
    if not isinstance(sums, Sums) or not all(bound.is_constant for bound in bounds):
        return None
    extremes = constant([-math.inf, math.inf], FLOAT32)
    (clamped,) = use.lowering(use.node, [extremes, *use.inputs[1:]])
    return ledger.remember(use.results[0], sums.clamped(*clamped.array.tolist()))


@_rule(*REARRANGING - {"Identity", "Transpose"})
def _move(use: _Use) -> _Outcome:
    x = stored_form(use.inputs[0])
    if x is None or not x.grid.is_single:
        return None
    moved = use.lowering(use.node, [x.values, *use.inputs[1:]])
    return [Stored(values, x.grid).real() for values in moved]


@_rule("Resize")
def _resize(use: _Use) -> _Outcome:
    extrapolates = use.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    return (
        _move(use) if use.attribute("mode", "nearest") == "nearest" and not extrapolates else None
    )


@_rule("Pad")
def _pad(use: _Use) -> Tensor | None:
    x, value = stored_form(use.inputs[0]), use.input(2)
    if x is None or x.grid.numbers is None or len(use.inputs) < 2:
        return None
    if value is not None and not (value.is_constant and not value.array.any()):
        return None
    zero = x.grid.zero.cast(x.grid.dtype)
    (padded,) = use.lowering(use.node, [x.values, use.inputs[1], zero, *use.inputs[3:]])
    return Stored(padded, x.grid).real()


@_rule("Transpose")
def _transpose(use: _Use) -> Tensor | None:
    if (x := stored_form(use.inputs[0])) is None:
        return None
    return x.permute(list(use.attribute("perm", reversed(range(x.values.rank))))).real()


@_rule("Gather")
def _gather(use: _Use) -> Tensor | None:
    x, indices = stored_form(use.inputs[0]), use.inputs[1]
    assert indices is not None
    taken = x and x.take(indices, x.values.axis(use.attribute("axis", 0)))
    return taken.real() if taken else None


@dataclass(frozen=True)
class _Deferred:
    """A form that is nothing but its way to a grid."""

    way: Callable[[Grid], Tensor | None]

    def quantize(self, grid: Grid) -> Tensor | None:
        return self.way(grid)


@_rule("Concat")
def _concat(use: _Use) -> Tensor:
    parts, (result,) = [part for part in use.inputs if part is not None], use.results

    def joined(grid: Grid) -> Tensor | None:
        if not grid.is_single:
            return None
        axis = result.axis(use.attribute("axis"))
        return arrange.concat([ledger.quantize(part, grid) for part in parts], axis)

    # Where all parts but one are empty, the result is that part.
    return result if result in parts else ledger.remember(result, _Deferred(joined))


@_rule("MaxPool", "GlobalMaxPool")
def _max_pool(use: _Use) -> _Outcome:
    x = stored_form(use.inputs[0])
    return _move(use) if x and x.grid.numbers and len(use.results) == 1 else None


@_rule("GlobalAveragePool")
def _global_average_pool(use: _Use) -> Tensor | None:
    x = stored_form(use.inputs[0])
    if x is None or not x.is_bytes or not x.grid.is_single:
        return None
    count = sizes.product(x.values.shape[2:])
    bound = 255 * sizes.high(count)
    dtype = INT32 if bound <= MAX_SUM else INT64
    sums = reduce("add", x.values.cast(dtype), range(2, x.values.rank))
    return Sums(sums - x.grid.zero.cast(dtype) * count, x.grid.scale / count, bound).real()


@_rule("AveragePool")
def _average_pool(use: _Use) -> Tensor | None:
    x, kernel = stored_form(use.inputs[0]), use.attribute("kernel_shape")
    if x is None or (numbers := x.grid.numbers) is None or len(kernel) > windows.SPATIAL_AXES:
        return None
    sliding, counts_pads = use.sliding(x, kernel), use.attribute("count_include_pad", 0)
    overhang = sliding.overhang(x.values.shape[2:])
    if 255 * math.prod(kernel) > MAX_SUM:
        return None
    if counts_pads and not all(map(sizes.at_most, overhang, sliding.pads_after)):
        return None

    def averaged(grid: Grid) -> Tensor | None:
        if grid.numbers is None or not numbers[0] < 2.0**20 * float(grid.numbers[0]):
            return None
        multiplier = numbers[0] / grid.numbers[0] / (math.prod(kernel) if counts_pads else 1)
        requantization = Epilogue(scale=constant([multiplier], FLOAT32), zero_point=grid.numbers[1])
        return products.average(x, sliding, bool(counts_pads), requantization, grid.dtype)

    return ledger.remember(use.results[0], _Deferred(averaged))
