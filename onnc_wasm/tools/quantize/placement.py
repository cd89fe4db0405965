"""Decides which values become 8-bit.

The input of every layer does. So does whatever lies between two layers and passes only through
operators that work on 8-bit values. All else stays float, since rounding it would gain nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from onnc_wasm.reader.model import REARRANGING
from onnc_wasm.tools.quantize.network import LAYERS, Network, attribute, is_standard

_MOVING = REARRANGING | {"Gather", "Dropout", "MaxPool", "GlobalMaxPool"}
_CLAMPING = {"Relu", "Clip"}
_OF_ONE_INPUT = {*_CLAMPING, "AveragePool", "GlobalAveragePool", "BatchNormalization"}
_ARITHMETIC = {*LAYERS, "Add", "Sum", "Mul", "BatchNormalization"}
_OF_ALL_INPUTS = {"Add", "Sum", "Mul", "Concat"}


@dataclass(frozen=True)
class Placement:
    layers: list[NodeProto]
    # The nodes that read and write 8-bit values, layers included, by their first output.
    integer_nodes: set[str]
    # For each 8-bit value, the value whose range gives its grid.
    grids: dict[str, str]


def place(network: Network, layers: Sequence[NodeProto]) -> Placement:
    nodes = _between(network, layers)
    values = [name for node in nodes for name in _operands(network, node)]
    grids = {name: name for name in values}
    for node in nodes:
        for name in node.output:
            reader = network.sole_reader(name)
            if reader and _fuses(network, node, reader):
                grids.pop(name, None)
            elif name in grids and _moves(network, node):
                grids[name] = grids[node.input[0]]
    for concat in (node for node in nodes if node.op_type == "Concat"):
        # A part that goes nowhere else is rounded once, straight to the grid of the whole.
        parts = {n for n in concat.input if network.sole_reader(n) and grids.get(n) == n}
        if concat.output[0] in grids:
            grids = {n: concat.output[0] if owner in parts else owner for n, owner in grids.items()}
    return Placement(list(layers), {node.output[0] for node in nodes}, grids)


def _between(network: Network, layers: Sequence[NodeProto]) -> list[NodeProto]:
    """The layers, and the nodes that both come from them and lead to them, in order."""
    chosen = {layer.output[0] for layer in layers}
    reached = chosen | {layer.input[0] for layer in layers}
    candidates = []
    for node in network.graph.node:
        operands = _operands(network, node)
        if node.output[0] in chosen or (
            operands and not network.is_layer(node) and reached.issuperset(operands)
        ):
            candidates.append(node)
            reached.update(node.output if node.op_type == "Split" else node.output[:1])
    needed: set[str] = set()
    kept = []
    for node in reversed(candidates):
        if node.output[0] in chosen or not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(_operands(network, node))
    return kept[::-1]


def _operands(network: Network, node: NodeProto) -> list[str]:
    """The inputs that would be 8-bit. An operator that needs floats has none."""
    if network.is_layer(node) or _moves(network, node):
        return [node.input[0]]
    if is_standard(node) and node.op_type in _OF_ONE_INPUT:
        return [node.input[0]]
    if is_standard(node) and node.op_type in _OF_ALL_INPUTS:
        return [name for name in node.input if name not in network.constants]
    return []


def _moves(network: Network, node: NodeProto) -> bool:
    """Whether the result holds only 0 and values of the first input, and so keeps its grid."""
    if not is_standard(node):
        return False
    if node.op_type == "Pad":
        value = node.input[2] if len(node.input) > 2 else ""
        return not value or (value in network.constants and not network.constant(value).any())
    if node.op_type == "Resize":
        places = attribute(node, "coordinate_transformation_mode", b"")
        is_nearest: bool = attribute(node, "mode", b"nearest") == b"nearest"
        return is_nearest and places != b"tf_crop_and_resize"
    return node.op_type in _MOVING


def _fuses(network: Network, node: NodeProto, reader: NodeProto) -> bool:
    """Whether the reader is applied to a result before it is stored: a clamp, or a bias."""
    is_bias = (node.op_type, reader.op_type) == ("MatMul", "Add")
    is_clamp = node.op_type in _ARITHMETIC and reader.op_type in _CLAMPING
    return is_clamp or (is_bias and len(_operands(network, reader)) == 1)
