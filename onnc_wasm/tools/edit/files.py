"""Opens a model for onnx-ir, at the opsets that are wanted; checks and writes the result."""

import os
from collections.abc import Mapping
from typing import Any

import onnx
import onnx.version_converter
import onnx_ir as ir
from google.protobuf.message import EncodeError
from onnx import helper, numpy_helper

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource, functions, read_proto
from onnc_wasm.reader.model import domain_of
from onnc_wasm.reader.tensors import array_of
from onnc_wasm.support.atomic import write_file
from onnc_wasm.tools.edit import graphs

# Before this IR version, every weight also had to be listed as an input.
_IR_WITH_PLAIN_WEIGHTS = 4
# Shape inference reads the values of shapes, axes and pads, which are smaller than this.
_MAX_SHAPING_WEIGHT = 1024


def load(source: ModelSource, *, inline: bool = False) -> ir.Model:
    """A model that is the caller's to change, with its nodes in order."""
    proto = read_proto(source)
    if proto is source:
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
    for opset in proto.opset_import:
        opset.domain = domain_of(opset.domain)
    inline = inline and bool(proto.functions)
    if inline:
        functions.inline_all(proto)
    for each in functions.with_subgraphs(proto.graph):
        _spell_out(each)
    try:
        model = ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Error(f"the model cannot be edited: {cause}") from None
    graph = model.graph
    graphs.check_closed(graph)
    graphs.sort(graph, "the graph has a cycle")
    if inline:
        graphs.separate_node_names(graph)
    if model.ir_version < _IR_WITH_PLAIN_WEIGHTS:
        model.ir_version = _IR_WITH_PLAIN_WEIGHTS
        graph.inputs[:] = graphs.inputs_to_feed(graph)
    return model


def _spell_out(graph: onnx.GraphProto) -> None:
    """onnx-ir drops sparse tensors, and loses an outer value that a branch returns as it is."""
    for sparse in graph.sparse_initializer:
        graph.initializer.append(numpy_helper.from_array(array_of(sparse), sparse.values.name))
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.name == "sparse_value":
            dense = numpy_helper.from_array(array_of(attribute.sparse_tensor))
            attribute.CopyFrom(helper.make_attribute("value", dense))
    defined = {name for node in graph.node for name in node.output}
    defined |= {port.name for port in graph.input} | {each.name for each in graph.initializer}
    for index, port in enumerate(graph.output):
        if port.name not in defined:
            graph.node.append(helper.make_node("Identity", [port.name], [f"{port.name}::{index}"]))
            port.name = graph.node[-1].output[0]


def inlined(model: ir.Model) -> ir.Model:
    return load(as_proto(model), inline=True) if model.functions else model


def upgraded(model: ir.Model, opsets: Mapping[str, int]) -> ir.Model:
    """The model at those versions or later ones, computing what it did."""
    for domain, version in opsets.items():
        if model.opset_imports.setdefault(domain, version) >= version:
            continue
        model = inlined(model)
        current = model.opset_imports[domain]
        changed = {
            node.op_type
            for node in model.graph.all_nodes()
            if node.domain == domain
            and not functions.means_the_same(domain, node.op_type, current, version)
        }
        if changed:
            model = _converted(model, domain, version, sorted(changed))
        model.opset_imports[domain] = version
    return model


def _converted(model: ir.Model, domain: str, version: int, changed: list[str]) -> ir.Model:
    refusal = f"cannot move {', '.join(changed)} to version {version} of {domain or 'ai.onnx'}"
    if domain:
        raise Error(f"{refusal}: only standard operators can be converted")
    try:
        return load(onnx.version_converter.convert_version(as_proto(model), version))
    except (
        RuntimeError,
        ValueError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise Error(f"{refusal}: {error}") from None


def inferred_types(model: ir.Model) -> dict[str, onnx.ValueInfoProto]:
    """What ONNX infers for each value, by name. Large weights stand in as inputs, uncopied."""
    graph = model.graph
    weights = graph.initializers.values()
    small = [x for x in weights if x.const_value and x.const_value.size <= _MAX_SHAPING_WEIGHT]
    inputs = list(dict.fromkeys([*graph.inputs, *weights]))
    view: Any = ir.GraphView(
        inputs, graph.outputs, nodes=graph, initializers=small, opset_imports=graph.opset_imports
    )
    light = ir.Model(view, ir_version=model.ir_version, functions=list(model.functions.values()))
    try:
        inferred = onnx.shape_inference.infer_shapes(serialised(ir.to_proto(light)), data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Error(f"cannot work out the model's types: {error}") from None
    innermost_first = list(functions.with_subgraphs(inferred.graph))[::-1]
    return {v.name: v for g in innermost_first for v in (*g.value_info, *g.output, *g.input)}


def as_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    for graph in functions.with_subgraphs(proto.graph):
        # onnx-ir describes each weight a second time.
        weights = {tensor.name for tensor in graph.initializer}
        described = [each for each in graph.value_info if each.name not in weights]
        del graph.value_info[:]
        graph.value_info.extend(described)
    return proto


def check(model: onnx.ModelProto) -> str | None:
    """What ONNX's checker and its shape inference object to, if anything."""
    try:
        onnx.checker.check_model(serialised(model), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())
    return None


def save(model: onnx.ModelProto, path: str | os.PathLike[str]) -> None:
    """Writes one file with the weights inside, replacing any old one atomically."""
    write_file(path, serialised(model))


def serialised(model: onnx.ModelProto) -> bytes:
    try:
        if model.ByteSize() <= onnx.checker.MAXIMUM_PROTOBUF:
            return bytes(model.SerializeToString())
    except EncodeError:
        pass  # How some builds of protobuf say the same.
    raise Error("the model is over 2 GB, which is more than one ONNX file can hold")
