"""Decides which values become 8-bit.

The input of every layer does. So does whatever lies between two layers and passes only through
operators that work on 8-bit values. All else stays float, since rounding it would gain nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnc_wasm.lower.quantization.rules import CLAMPS, SCALE_PRESERVING, resizes_by_copying
from onnc_wasm.tools.edit.graphs import constant, name_of

LAYERS = ("Conv", "Gemm", "MatMul")

_MIN_TABLE_SIDE = 64
_OF_ONE_INPUT = {*CLAMPS, "AveragePool", "GlobalAveragePool", "BatchNormalization"}
_ARITHMETIC = {*LAYERS, "Add", "Sum", "Mul", "BatchNormalization"}
_OF_ALL_INPUTS = {"Add", "Sum", "Mul", "Concat"}


@dataclass(frozen=True)
class IntegerRegion:
    nodes: list[ir.Node]  # Those that read and write 8-bit values, layers included, in order.
    # For each 8-bit value, the one whose range gives its quantisation parameters.
    owners: dict[str, str]


def place(graph: ir.Graph, layers: Sequence[ir.Node]) -> IntegerRegion:
    nodes = _between(graph, layers)
    owners = {name: name for node in nodes for name in map(name_of, _operands(node))}
    for node in nodes:
        for value in node.outputs:
            reader, name = sole_reader(value), name_of(value)
            if reader and _fuses(node, reader):
                owners.pop(name, None)
            elif name in owners and _moves(node):
                owners[name] = owners[name_of(node.inputs[0])]
    for concat in (node for node in nodes if node.op_type == "Concat"):
        # A part that goes nowhere else is rounded once, with the parameters of the whole.
        private = (name_of(value) for value in _operands(concat) if sole_reader(value))
        parts = {name for name in private if owners.get(name) == name}
        if (whole := name_of(concat.outputs[0])) in owners:
            owners = {name: whole if owner in parts else owner for name, owner in owners.items()}
    return IntegerRegion(nodes, owners)


def is_layer(node: ir.Node) -> bool:
    """Whether it multiplies a computed value by constant float32 weights."""
    if node.domain or node.op_type not in LAYERS or _is_constant(node.inputs[0]):
        return False
    shape = _float_weights_shape(node.inputs[1])
    is_matrix = len(shape) > 2 if node.op_type == "Conv" else len(shape) == 2
    return is_matrix and 0 not in shape and all(map(_is_constant, filter(None, node.inputs[2:])))


def is_embedding(node: ir.Node) -> bool:
    """Whether it picks rows out of a large table of float32."""
    if node.domain or node.op_type != "Gather" or attribute(node, "axis", 0) != 0:
        return False
    shape = _float_weights_shape(node.inputs[0])
    return len(shape) == 2 and min(shape) >= _MIN_TABLE_SIDE


def sole_reader(value: ir.Value) -> ir.Node | None:
    readers = value.consumers()
    is_sole = len(readers) == 1 and readers[0].graph is value.graph
    return readers[0] if is_sole and not value.is_graph_output() else None


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def _is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.is_initializer()


def _float_weights_shape(value: ir.Value | None) -> Sequence[int]:
    tensor = value.const_value if value else None
    return tensor.shape.numpy() if tensor is not None and tensor.dtype == ir.DataType.FLOAT else ()


def _between(graph: ir.Graph, layers: Sequence[ir.Node]) -> list[ir.Node]:
    """The layers, and the nodes that both come from them and lead to them, in order."""
    chosen, reached = set(layers), {layer.inputs[0] for layer in layers}
    candidates = []
    for node in graph:
        operands = _operands(node)
        if node in chosen or (operands and not is_layer(node) and reached.issuperset(operands)):
            candidates.append(node)
            reached.update(node.outputs if node.op_type == "Split" else node.outputs[:1])
    needed: set[ir.Value] = set()
    kept = []
    for node in reversed(candidates):
        if node in chosen or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(_operands(node))
    return kept[::-1]


def _operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that would be 8-bit. An operator that needs floats has none."""
    if is_layer(node) or _moves(node) or (not node.domain and node.op_type in _OF_ONE_INPUT):
        return [value for value in node.inputs[:1] if value]
    if not node.domain and node.op_type in _OF_ALL_INPUTS:
        return [value for value in node.inputs if value and not _is_constant(value)]
    return []


def _moves(node: ir.Node) -> bool:
    """Whether the result holds only 0 and values of the first input, and so keeps its range."""
    if node.domain:
        return False
    if node.op_type == "Pad":
        value = operand(node, 2)
        return not value or (_is_constant(value) and not constant(value).any())
    if node.op_type == "Resize":
        return resizes_by_copying({name: each.value for name, each in node.attributes.items()})
    return node.op_type in SCALE_PRESERVING


def _fuses(node: ir.Node, reader: ir.Node) -> bool:
    """Whether the reader is applied to a result before it is stored: a clamp, or a bias."""
    is_bias = (node.op_type, reader.op_type) == ("MatMul", "Add")
    is_clamp = node.op_type in _ARITHMETIC and reader.op_type in CLAMPS
    return is_clamp or (is_bias and len(_operands(reader)) == 1)
