"""Brings a float model to the form that is quantised: plain weights, with all that scales them."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx_ir.passes.common import IdentityEliminationPass

from onnc_wasm import rewrite
from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.ir.primitives import MatMul
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.translate import translate
from onnc_wasm.reader import Bindings, read
from onnc_wasm.tools.edit import files, graphs
from onnc_wasm.tools.edit.graphs import constant
from onnc_wasm.tools.quantize.placement import LAYERS, is_layer, sole_reader
from onnc_wasm.tools.quantize.samples import Prober

# The first whose DequantizeLinear takes a scale for each channel.
OPSET = 13
_AFFINE = {"BatchNormalization", "Add", "Mul"}
_NEED_CONSTANTS = {*LAYERS, *_AFFINE, "Pad"}
_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulNBits"}


def in_float(original: onnx.ModelProto) -> ir.Model:
    """A copy to change, in which every node has a name."""
    model = files.load(original, inline=True)
    if found := next((node for node in model.graph if node.op_type in _QUANTIZED), None):
        raise Error(f"the model is quantised already: it has a {found.op_type} node")
    # These are the names that the compiler's messages use, and they outlast any folding.
    for node in model.graph.all_nodes():
        node.name = node.name or next(iter(graphs.by_name(node.outputs)), "")
    return model


def prepared(original: onnx.ModelProto, prober: Prober) -> ir.Model:
    model = files.upgraded(in_float(original), {"": OPSET})
    model.ir_version = max(model.ir_version, 7)
    graph = model.graph
    graph.inputs[:] = graphs.inputs_to_feed(graph)
    graphs.forget_inner_shapes(graph)
    if original.functions:  # Inlining leaves one after each call.
        IdentityEliminationPass()(model)
    builder = graphs.GraphBuilder(graph)
    _compute_weights(model, builder, prober)
    for conv in [node for node in graph if node.op_type == "Conv" and is_layer(node)]:
        _fold_into(conv, builder)
    graphs.prune(model, graph.inputs)
    return model


def _compute_weights(model: ir.Model, builder: graphs.GraphBuilder, prober: Prober) -> None:
    """Turns the operands that nodes compute from constants alone into initializers."""
    known, wanted = set(model.graph.initializers.values()), []
    for node in model.graph:
        if known.issuperset(graphs.reads(node)):
            known.update(node.outputs)
        elif node.op_type in _NEED_CONSTANTS:
            wanted += [x for x in graphs.reads(node) if x in known and not x.is_initializer()]
    if named := graphs.by_name([value for value in wanted if not value.is_graph_output()]):
        with prober.compiled(files.as_proto(model), named) as built:
            arrays = next(prober.results(built, limit=1))
        for name, value in named.items():
            value.replace_all_uses_with(builder.constant(f"{name}.folded", arrays[name]))


def _fold_into(conv: ir.Node, builder: graphs.GraphBuilder) -> None:
    """Takes in as many of the nodes after it as the compiler would."""
    chain, folded = [conv], None
    while (after := sole_reader(chain[-1].outputs[0])) and after.op_type in _AFFINE:
        computed = [value for value in graphs.reads(after) if not value.is_initializer()]
        if after.domain or len(computed) != 1 or len(after.outputs) != 1:
            break
        if not (longer := _folded_by_compiler([*chain, after], builder.graph.opset_imports[""])):
            break
        chain, folded = [*chain, after], longer
    if folded:
        stored = [builder.constant(f"{conv.name}.{part}", array) for part, array in folded.items()]
        graphs.set_inputs(conv, [conv.inputs[0], *stored])
        end, result = chain[-1].outputs[0], conv.outputs[0]
        end.replace_all_uses_with(result, replace_graph_outputs=True)
        result.name, end.name = end.name, result.name
        result.type, result.shape = end.type, end.shape


def _folded_by_compiler(chain: list[ir.Node], opset: int) -> dict[str, Array] | None:
    """The Conv's weights and bias, if the compiler's rewrites leave nothing else of the chain."""
    weights = constant(chain[0].inputs[1])
    filters, pixel = len(weights), (1,) * (weights.ndim - 2)
    # One patch, as the channels of one pixel, makes every convolution the same kind of product.
    matrix = weights.reshape(filters, -1, *pixel)
    nodes = [ir.serde.serialize_node(node) for node in chain]
    nodes[0].ClearField("attribute")
    stored = graphs.by_name([x for n in chain for x in graphs.reads(n) if x.is_initializer()])
    arrays = {name: constant(value) for name, value in stored.items()} | {nodes[0].input[1]: matrix}
    graph = helper.make_graph(
        nodes,
        "chain",
        [
            helper.make_tensor_value_info(
                nodes[0].input[0], onnx.TensorProto.FLOAT, (1, *matrix.shape[1:])
            )
        ],
        [helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    lowered = translate(read(model, Bindings()), Options())
    rewrite.clean_up(lowered)
    rewrite.optimize(lowered)
    product, *others = (step.primitive for step in lowered.steps)
    if others or not isinstance(product, MatMul) or product.epilogue.residual is not None:
        return None
    if lowered.outputs[nodes[-1].output[0]].shape != (1, filters, *pixel):
        return None
    bias = product.epilogue.bias
    return {
        "weights": product.right.array.reshape(-1, filters).T.reshape(weights.shape),
        "bias": np.zeros(filters, np.float32) if bias is None else bias.array.reshape(filters),
    }
