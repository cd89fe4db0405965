"""Brings a float model to the form that is quantised: plain weights, with all that scales them."""

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.tools.edit import graphs, opsets
from onnc_wasm.tools.quantize.network import LAYERS, Network, attribute, is_standard
from onnc_wasm.tools.quantize.probing import Prober

# The first whose DequantizeLinear takes a scale for each channel.
OPSET = 13
_NEED_CONSTANTS = {*LAYERS, "BatchNormalization", "Add", "Mul", "Pad"}
_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulNBits"}


def prepare(model: onnx.ModelProto, prober: Prober) -> None:
    opsets.inline_functions(model)
    if found := next((node for node in model.graph.node if node.op_type in _QUANTIZED), None):
        raise Error(f"the model is quantised already: it has a {found.op_type} node")
    graphs.sort_nodes(model.graph)
    # These are the names that the compiler's messages use, and they outlast the folding below.
    for node in model.graph.node:
        node.name = node.name or next(filter(None, node.output), "")
    opsets.require(model, "", OPSET)
    model.ir_version = max(model.ir_version, 7)
    fed = {port.name for port in graphs.inputs_to_feed(model.graph)}
    graphs.keep_only(model.graph.input, lambda port: port.name in fed)
    del model.graph.value_info[:]
    _compute_weights(model, prober)
    _fold_into_convolutions(model.graph)
    graphs.prune(model.graph, fed)


def _compute_weights(model: onnx.ModelProto, prober: Prober) -> None:
    """Turns the operands that nodes compute from constants alone into initializers."""
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    constant = set(graphs.weight_names(graph))
    for node in graph.node:
        if graphs.reads(node) <= constant:
            constant.update(node.output)
    readers = (n for n in graph.node if n.op_type in _NEED_CONSTANTS)
    wanted = {name for n in readers if n.output[0] not in constant for name in n.input}
    lone = {node.output[0] for node in graph.node if len(node.output) == 1}
    wanted = (wanted & constant & lone) - stored - {port.name for port in graph.output}
    if wanted:
        with prober.compiled(model, sorted(wanted)) as built:
            values = next(prober.results(built, most=1))
        graphs.keep_only(graph.node, lambda node: wanted.isdisjoint(node.output))
        graph.initializer.extend(numpy_helper.from_array(values[n], n) for n in sorted(wanted))


def _fold_into_convolutions(graph: onnx.GraphProto) -> None:
    network, folded = Network(graph), set()
    for conv in graph.node:
        if conv.op_type != "Conv" or not network.is_layer(conv):
            continue
        weights = network.constant(conv.input[1]).astype(np.float64)
        has_bias = len(conv.input) > 2 and conv.input[2]
        bias = network.constant(conv.input[2]) if has_bias else np.zeros(len(weights))
        end = conv.output[0]
        while (after := network.sole_reader(end)) and (
            affine := _as_affine(after, end, network, weights)
        ):
            factor, shift = affine
            weights = weights * factor.reshape(-1, *[1] * (weights.ndim - 1))
            bias, end = bias * factor + shift, after.output[0]
            folded.add(end)
        if end != conv.output[0]:
            conv.input[1:] = [
                network.add_constant(f"{conv.name}.{part}", array.astype(np.float32))
                for part, array in (("weights", weights), ("bias", bias))
            ]
            conv.output[0] = end
    graphs.keep_only(graph.node, lambda n: n.op_type == "Conv" or folded.isdisjoint(n.output))


def _as_affine(
    node: NodeProto, source: str, network: Network, weights: Array
) -> tuple[Array, Array] | None:
    """A factor and a shift for each channel, if that is all that the node does to `source`."""
    others = [name for name in node.input if name != source]
    if not is_standard(node) or len(others) != len(node.input) - 1 or len(node.output) != 1:
        return None
    if not all(name in network.constants for name in others):
        return None
    values = [network.constant(name).astype(np.float64) for name in others]
    if node.op_type == "BatchNormalization" and node.input[0] == source:
        if attribute(node, "training_mode", 0) or any(v.shape != (len(weights),) for v in values):
            return None
        scale, bias, mean, variance = values
        factor = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return factor, bias - mean * factor
    if node.op_type in ("Add", "Mul") and values[0].ndim <= weights.ndim:
        shape = (1,) * (weights.ndim - values[0].ndim) + values[0].shape
        if values[0].size == shape[1] and shape[1] in (1, len(weights)):
            operand = values[0].ravel()
            return (np.ones(1), operand) if node.op_type == "Add" else (operand, np.zeros(1))
    return None
