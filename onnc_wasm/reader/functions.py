"""Puts a function's nodes in the place of a call to it."""

from collections.abc import Callable, Iterable, Iterator

import onnx

from onnc_wasm.errors import Error


def inline(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Copies of the nodes, reading the call's inputs and attributes and writing its outputs."""
    caller = call.name or next(filter(None, call.output), "")
    where = f"node {caller!r} ({call.op_type})"
    if any(call.input[len(function.input) :]) or any(call.output[len(function.output) :]):
        raise Error(f"{where}: it has more inputs or outputs than its function")
    actuals = dict.fromkeys(["", *function.input], "")
    actuals.update(zip(function.input, call.input, strict=False))
    # An output's name is the one thing that no other call shares.
    prefix = next(filter(None, call.output), "")

    def rename(name: str) -> str:
        return actuals.get(name, f"{prefix}::{name}")

    attributes = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    body = onnx.GraphProto(node=function.node)
    _rename_values(body, rename)
    for node in list(_walk(body.node)):
        node.name = f"{caller}/{node.name or node.op_type}"
        _bind_attributes(node, attributes)
    results = zip(function.output, call.output, strict=False)
    exits = [onnx.helper.make_node("Identity", [rename(a)], [b], caller) for a, b in results if b]
    return [*body.node, *exits]


def check_attributes(function: onnx.FunctionProto, call: onnx.NodeProto) -> None:
    declared = {*function.attribute, *(each.name for each in function.attribute_proto)}
    for attribute in call.attribute:
        if attribute.name not in declared:
            raise Error(f"the function {function.name!r} has no attribute {attribute.name!r}")


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _walk(graph.node)


def _rename_values(graph: onnx.GraphProto, rename: Callable[[str], str]) -> None:
    for port in (*graph.input, *graph.output):
        port.name = rename(port.name)
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        tensor.name = rename(tensor.name)
    for node in graph.node:
        node.input[:] = [rename(name) for name in node.input]
        node.output[:] = [rename(name) for name in node.output]
        for subgraph in _subgraphs(node):
            _rename_values(subgraph, rename)


def _bind_attributes(node: onnx.NodeProto, given: dict[str, onnx.AttributeProto]) -> None:
    """One that refers to an attribute that has no value is left out."""
    for index, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[index]
