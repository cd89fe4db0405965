"""Turns ONNX's protobuf messages into a Model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.reader.bindings import Bindings, bind_constant, bind_inputs, check_names
from onnc_wasm.reader.files import ModelSource, read_proto
from onnc_wasm.reader.model import Graph, Model, Node
from onnc_wasm.reader.order import schedule
from onnc_wasm.reader.tensors import array_of


def read(source: ModelSource, bindings: Bindings) -> Model:
    proto = read_proto(source)
    initialized = _initializers(proto.graph)
    check_names(proto.graph.input, bindings)
    fixed = {
        value.name: bind_constant(value, bindings.consts[value.name])
        for value in proto.graph.input
        if value.name in bindings.consts
    }
    graph = read_graph(proto.graph, _opsets(proto), initialized | fixed, bindings.outputs)
    _check_closed(graph)
    if bindings.outputs:
        used = {*graph.outputs, *(name for node in graph.nodes for name in node.needs)}
        graph = replace(graph, inputs=tuple(name for name in graph.inputs if name in used))
    declared = {value.name: value for value in proto.graph.input}
    inputs, notes = bind_inputs([declared[name] for name in graph.inputs], bindings)
    return Model(graph, inputs, tuple(notes))


def read_graph(
    proto: onnx.GraphProto,
    opsets: Mapping[str, int],
    constants: dict[str, Array],
    outputs: Sequence[str] = (),
) -> Graph:
    inputs = tuple(value.name for value in proto.input if value.name not in constants)
    outputs = tuple(outputs or (value.name for value in proto.output))
    defined = {*inputs, *constants}
    nodes = schedule([read_node(node, opsets) for node in proto.node], defined, outputs)
    defined.update(name for node in nodes for name in node.outputs)
    needed = dict.fromkeys([*(name for node in nodes for name in node.needs), *outputs])
    captures = tuple(name for name in needed if name not in defined)
    return Graph(inputs, outputs, constants, tuple(nodes), captures)


def read_node(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> Node:
    domain = _domain(proto.domain)
    name = proto.name or next(filter(None, proto.output), "")
    if domain not in opsets:
        raise Error(f"node {name!r} is of the domain {domain!r}, which the model does not import")
    attributes = {attribute.name: _attribute(attribute, opsets) for attribute in proto.attribute}
    inputs, outputs = tuple(proto.input), tuple(proto.output)
    return Node(name, domain, proto.op_type, opsets[domain], inputs, outputs, attributes)


def _attribute(attribute: onnx.AttributeProto, opsets: Mapping[str, int]) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return array_of(value)
        if isinstance(value, onnx.GraphProto):
            return read_graph(value, opsets, _initializers(value))
        return value

    if attribute.type == onnx.AttributeProto.UNDEFINED or attribute.ref_attr_name:
        raise Error(f"attribute {attribute.name!r} has no value")
    return plain(onnx.helper.get_attribute_value(attribute))


def _initializers(graph: onnx.GraphProto) -> dict[str, Array]:
    dense = {tensor.name: array_of(tensor) for tensor in graph.initializer}
    return dense | {tensor.values.name: array_of(tensor) for tensor in graph.sparse_initializer}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    newest = onnx.defs.onnx_opset_version()
    if opsets.get("", newest) > newest:
        raise Error(f"the model's opset is {opsets['']}; the newest supported is {newest}")
    return opsets


def _check_closed(graph: Graph) -> None:
    if not graph.outputs:
        raise Error("the model has no outputs")
    for name in graph.captures:
        reader = next((node for node in graph.nodes if name in node.needs), None)
        if reader is None:
            raise Error(f"the model has no value named {name!r} to give as an output")
        raise Error(f"{reader} reads {name!r}, which nothing in the model produces")
