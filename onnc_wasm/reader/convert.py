"""Turns ONNX's protobuf messages into an OnnxModel.

The tools edit graphs with onnx-ir, but compiling does without: it imports sympy, which takes longer
than a small model's lowering, and it has neither sparse tensors nor functions of their own opset.
"""

import graphlib
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.reader import functions
from onnc_wasm.reader.bindings import (
    Bindings,
    bind_constant,
    bind_inputs,
    check_names,
    initialized_inputs,
    initializer_notes,
)
from onnc_wasm.reader.files import ModelSource, naming, read_into, read_proto
from onnc_wasm.reader.model import OnnxGraph, OnnxModel, OnnxNode, Scope, domain_of
from onnc_wasm.reader.tensors import TensorStore, array_of
from onnc_wasm.reader.ties import check_last, find_ties, tie_notes


def read(source: ModelSource, bindings: Bindings) -> OnnxModel:
    proto, data_files = read_into(store := TensorStore(), source)
    with naming(source):
        model = bind(proto, main_graph(proto, bindings, store), bindings)
    return replace(model, data_files=data_files)


def read_sound_proto(source: ModelSource, outputs: Sequence[str] = ()) -> onnx.ModelProto:
    """For those who compile the proto later, when a refusal could no longer name its file."""
    proto = read_proto(source)
    with naming(source):
        main_graph(proto, Bindings(outputs=outputs))
    return proto


def bind(proto: onnx.ModelProto, graph: OnnxGraph, bindings: Bindings) -> OnnxModel:
    declared = {value.name: value for value in proto.graph.input}
    ties = find_ties(graph.inputs, graph.outputs, bindings.state)
    check_last(graph, bindings.last, ties.values())
    # Of the axes that share a name, one that is fed must be the first.
    ports = [declared[name] for name in sorted(graph.inputs, key=ties.__contains__)]
    notes = initializer_notes(initialized_inputs(proto.graph, bindings))
    notes += [] if ties else tie_notes(proto.graph, graph)
    inputs, assumed = bind_inputs(ports, bindings)
    model = OnnxModel(graph, inputs, (*notes,), ties=ties, last=tuple(bindings.last))
    opened = replace(model, inputs=bind_inputs(ports, bindings, True)[0]) if assumed else None
    return replace(model, notes=(*assumed, *notes), with_open_batch=opened)


def main_graph(
    proto: onnx.ModelProto, bindings: Bindings, store: TensorStore | None = None
) -> OnnxGraph:
    """All that does not depend on the inputs' sizes."""
    initialized = _initializers(proto.graph, store)
    check_names(proto.graph.input, bindings)
    fixed = {
        value.name: bind_constant(value, bindings.consts[value.name])
        for value in proto.graph.input
        if value.name in bindings.consts
    }
    graph = read_graph(proto.graph, Scope.of(proto, store), initialized | fixed, bindings.outputs)
    _check_closed(graph)
    if bindings.outputs:
        used = {*graph.outputs, *(name for node in graph.nodes for name in node.needs)}
        graph = replace(graph, inputs=tuple(name for name in graph.inputs if name in used))
    return graph


def read_graph(
    proto: onnx.GraphProto,
    scope: Scope,
    constants: dict[str, Array],
    outputs: Sequence[str] = (),
) -> OnnxGraph:
    inputs = tuple(value.name for value in proto.input if value.name not in constants)
    if len(set(inputs)) < len(inputs):
        raise Error(f"two inputs have the same name, among {list(inputs)}")
    outputs = tuple(outputs or (value.name for value in proto.output))
    if "" in (*inputs, *outputs):
        raise Error("a graph has an input or an output with no name")
    return _graph(inputs, outputs, constants, _read_nodes(proto.node, scope))


def read_call(call: OnnxNode, function: onnx.FunctionProto) -> OnnxGraph:
    """What `function` does in the place of `call`. It captures the call's inputs."""
    nodes = _read_nodes(functions.inline(function, call.proto), call.scope.within(function))
    return _graph((), tuple(filter(None, call.outputs)), {}, nodes)


def _graph(
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    constants: dict[str, Array],
    nodes: list[OnnxNode],
) -> OnnxGraph:
    defined = {*inputs, *constants}
    nodes = _schedule(nodes, defined, outputs)
    defined.update(name for node in nodes for name in node.outputs)
    needed = dict.fromkeys([*(name for node in nodes for name in node.needs), *outputs])
    captures = tuple(name for name in needed if name not in defined)
    return OnnxGraph(inputs, outputs, constants, tuple(nodes), captures)


def _schedule(
    nodes: Sequence[OnnxNode], defined: Container[str], outputs: Sequence[str]
) -> list[OnnxNode]:
    """The nodes that the outputs need, each after those that it reads.

    The order follows from the dataflow alone, so a build is the same however a file lists its
    nodes. The longest branch comes first, since the results of the others would wait for it.
    """
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in defined:
                raise Error(f"{node} writes {name!r}, which already has a value")
            producers[name] = index

    sources: dict[int, list[int]] = {}
    pending = [-1]  # As if one more node read the outputs.
    while pending:
        if (index := pending.pop()) not in sources:
            needs = outputs if index < 0 else nodes[index].needs
            sources[index] = [producers[name] for name in needs if name in producers]
            pending += sources[index]

    depths: dict[int, int] = {}
    try:
        for index in graphlib.TopologicalSorter(sources).static_order():
            depths[index] = 1 + max(map(depths.__getitem__, sources[index]), default=0)
    except graphlib.CycleError as error:
        raise Error(f"the graph has a cycle through {nodes[error.args[1][0]]}") from None

    order: dict[int, None] = {}
    pending = [-1]
    while pending:
        if missing := [source for source in sources[pending[-1]] if source not in order]:
            pending += sorted(missing, key=depths.__getitem__, reverse=True)[::-1]
        else:
            order[pending.pop()] = None
    return [nodes[index] for index in order if index >= 0]


def _read_nodes(protos: Iterable[onnx.NodeProto], scope: Scope) -> list[OnnxNode]:
    return [read_node(*each) for each in functions.without_calls(protos, scope)]


def read_node(proto: onnx.NodeProto, scope: Scope) -> OnnxNode:
    """Attributes that start with two underscores are the notes of some tool."""
    domain, name = domain_of(proto.domain), proto.name or next(filter(None, proto.output), "")
    opset = scope.opset(domain, name)
    attributes = {a.name: _attribute(a, scope) for a in proto.attribute if a.name[:2] != "__"}
    inputs, outputs = tuple(proto.input), tuple(proto.output)
    return OnnxNode(name, domain, proto.op_type, opset, inputs, outputs, attributes, proto, scope)


def _attribute(attribute: onnx.AttributeProto, scope: Scope) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return array_of(value, scope.store)
        if isinstance(value, onnx.GraphProto):
            return read_graph(value, scope, _initializers(value, scope.store))
        return value

    if attribute.type == onnx.AttributeProto.UNDEFINED or attribute.ref_attr_name:
        raise Error(f"attribute {attribute.name!r} has no value")
    if attribute.type in (onnx.AttributeProto.INTS, onnx.AttributeProto.FLOATS):
        return tuple(onnx.helper.get_attribute_value(attribute))  # A forest has millions.
    return plain(onnx.helper.get_attribute_value(attribute))


def _initializers(graph: onnx.GraphProto, store: TensorStore | None) -> dict[str, Array]:
    dense = {tensor.name: array_of(tensor, store) for tensor in graph.initializer}
    return dense | {each.values.name: array_of(each, store) for each in graph.sparse_initializer}


def _check_closed(graph: OnnxGraph) -> None:
    if not graph.outputs:
        raise Error("the model has no outputs")
    for name in graph.captures:
        reader = next((node for node in graph.nodes if name in node.needs), None)
        if reader is None:
            raise Error(f"the model has no value named {name!r} to give as an output")
        raise Error(f"{reader} reads {name!r}, which nothing in the model produces")
