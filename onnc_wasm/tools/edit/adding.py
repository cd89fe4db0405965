"""Inserts one operator between named nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.edit import graphs, opsets
from onnc_wasm.tools.edit.attributes import make_attribute
from onnc_wasm.tools.edit.files import editable

# Name, type and shape.
Variable = tuple[str, DTypeLike, Sequence[int | str | None]]
# A node, one of its outputs, another node and one of its inputs.
Connection = tuple[str, str, str, str]


def add_node(
    source: ModelSource,
    operator: str,
    name: str,
    *,
    inputs: Sequence[Variable] = (),
    outputs: Sequence[Variable] = (),
    attributes: Mapping[str, Any] | None = None,
    sources: Sequence[Connection] = (),
    destinations: Sequence[Connection] = (),
) -> onnx.ModelProto:
    """`sources` lead into the new node and `destinations` out of it.

    Its other variables become inputs and outputs of the graph. In a connection, the name of a value
    can stand for its node: that reaches unnamed nodes, and the graph's own inputs and outputs.
    """
    model = editable(source)
    graph = model.graph
    unused_inputs = {port.name for port in graph.input} - graphs.needed_values(graph)
    input_ports, output_ports = _ports(inputs), _ports(outputs)
    if not output_ports:
        raise Error("the new node needs at least one output variable")
    if name in {node.name for node in graph.node if node.name}:
        raise Error(f"there is already a node named {name!r}")

    feeds = _feeds(graph, name, input_ports, sources)
    open_inputs = [port for port in input_ports.values() if port.name not in feeds]
    _refuse_taken_names(graph, [*open_inputs, *output_ports.values()])
    _redirect(graph, name, output_ports, destinations)
    connected_outputs = {variable for _, variable, _, _ in destinations}
    graph.input.extend(open_inputs)
    graph.output.extend(p for p in output_ports.values() if p.name not in connected_outputs)

    node = _make_node(model, operator, name, attributes or {})
    node.input.extend(feeds.get(variable, variable) for variable, _, _ in inputs)
    node.output.extend(variable for variable, _, _ in outputs)
    graph.node.append(node)
    del graph.value_info[:]  # Shapes after the new node may have changed.
    graphs.sort_nodes(graph)
    graphs.prune(graph, spare_inputs=unused_inputs)
    return model


def _ports(variables: Sequence[Variable]) -> dict[str, ValueInfoProto]:
    """A variable with an empty name only holds the place of an optional one."""
    ports = {}
    for name, dtype, shape in variables:
        if name in ports:
            raise Error(f"the variable {name!r} is given twice")
        try:
            element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            if name:
                ports[name] = helper.make_tensor_value_info(name, element, shape)
        except (TypeError, ValueError) as error:
            raise Error(f"variable {name!r}: {error}") from None
    return ports


def _refuse_taken_names(graph: GraphProto, ports: Sequence[ValueInfoProto]) -> None:
    taken = graphs.all_value_names(graph)
    for port in ports:
        if port.name in taken:
            raise Error(f"there is already a value named {port.name!r}; choose another name")
        taken.add(port.name)


def _make_node(
    model: onnx.ModelProto, operator: str, name: str, attributes: Mapping[str, Any]
) -> NodeProto:
    domain, _, operator = operator.rpartition(".")
    domain = "" if domain == "ai.onnx" else domain
    opsets.require(model, domain, 1)
    schema = opsets.schema(operator, opsets.versions(model)[domain], domain)
    node = helper.make_node(operator, [], [], name, domain=domain)
    node.attribute.extend(make_attribute(key, value, schema) for key, value in attributes.items())
    return node


def _feeds(
    graph: GraphProto,
    new_node: str,
    ports: Mapping[str, ValueInfoProto],
    sources: Sequence[Connection],
) -> dict[str, str]:
    """For each connected input variable, the value that it reads."""
    feeds = {}
    values = graphs.value_names(graph)
    for producer, value, consumer, variable in sources:
        _check_own_end(new_node, ports, consumer, variable, "input")
        if producer != value or value not in values:
            outputs = [name for node in _nodes(graph, producer) for name in node.output]
            if value not in outputs:
                raise graphs.not_found(f"output of node {producer!r}", value, outputs)
        if variable in feeds:
            raise Error(f"the input variable {variable!r} is connected twice")
        feeds[variable] = value
    return feeds


def _redirect(
    graph: GraphProto,
    new_node: str,
    ports: Mapping[str, ValueInfoProto],
    destinations: Sequence[Connection],
) -> None:
    """Makes each destination read one of the new node's outputs."""
    for producer, variable, consumer, value in destinations:
        _check_own_end(new_node, ports, producer, variable, "output")
        graph_outputs = [port for port in graph.output if port.name == value]
        if consumer == value and graph_outputs:
            graph_outputs[0].CopyFrom(ports[variable])
            continue
        nodes = _nodes(graph, consumer)
        inputs = set().union(*map(graphs.reads, nodes))
        if value not in inputs:
            raise graphs.not_found(f"input of node {consumer!r}", value, inputs)
        for node in nodes:
            node.input[:] = [variable if name == value else name for name in node.input]
            for subgraph in graphs.subgraphs(node):
                graphs.rename(subgraph, {value: variable})


def _check_own_end(
    new_node: str, ports: Mapping[str, ValueInfoProto], node: str, variable: str, side: str
) -> None:
    if node != new_node:
        raise Error(f"a connection names {node!r} where the new node, {new_node!r}, belongs")
    if variable not in ports:
        raise graphs.not_found(f"{side} variable", variable, ports)


def _nodes(graph: GraphProto, name: str) -> list[NodeProto]:
    """The nodes of that name, or else the one with such an output."""
    found = [node for node in graph.node if name and node.name == name]
    found = found or [node for node in graph.node if name and name in node.output]
    if not found:
        known = {
            label for node in graph.node for label in ([node.name] if node.name else node.output)
        }
        raise graphs.not_found("node", name, known)
    return found
