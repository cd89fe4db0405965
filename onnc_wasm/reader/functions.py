"""Puts a function's nodes in the place of a call to it."""

from collections.abc import Iterable, Iterator

import onnx

from onnc_wasm.errors import Error
from onnc_wasm.reader.model import Scope, domain_of, find_schema, function_key


def without_calls(
    nodes: Iterable[onnx.NodeProto], scope: Scope
) -> Iterator[tuple[onnx.NodeProto, Scope]]:
    """A call to one of the model's own functions gives way to that function's nodes."""
    for node in nodes:
        function = scope.functions.get(function_key(node.domain, node.op_type, node.overload))
        if function is None:
            yield node, scope
            continue
        declared = {*function.attribute, *(each.name for each in function.attribute_proto)}
        for attribute in node.attribute:
            if attribute.name not in declared:
                raise Error(f"the function {function.name!r} has no attribute {attribute.name!r}")
        yield from without_calls(inline(function, node), scope.within(function))


def inline_all(model: onnx.ModelProto) -> None:
    """Leaves a model with no functions. Their nodes come under the model's opsets."""
    scope = Scope.of(model)
    opsets = dict(scope.opsets)
    for function in model.functions:
        own = scope.within(function).opsets
        body = with_subgraphs(onnx.GraphProto(node=function.node))
        for domain, operator in {(domain_of(n.domain), n.op_type) for g in body for n in g.node}:
            version = own.get(domain, 1)
            if not means_the_same(domain, operator, version, opsets.setdefault(domain, version)):
                raise Error(
                    f"cannot inline the model's functions: {operator} at their opset, {version},"
                    f" is not what it is at the model's, {opsets[domain]}"
                )
    for graph in with_subgraphs(model.graph):
        nodes = [node for node, _ in without_calls(graph.node, scope)]
        del graph.node[:]
        graph.node.extend(nodes)
    del model.functions[:], model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in opsets.items())


def means_the_same(domain: str, operator: str, one: int, other: int) -> bool:
    """Whether both opsets have the same version of the operator."""
    schema = find_schema(domain, operator, max(one, other))
    return one == other or (schema is not None and schema.since_version <= min(one, other))


def with_subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The caller may change a graph's nodes before their subgraphs are looked for."""
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            yield from with_subgraphs(attribute.g)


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
    for graph in list(with_subgraphs(body)):  # Not the graphs that the call gives as attributes.
        for port in (*graph.input, *graph.output, *graph.value_info):
            port.name = rename(port.name)
        for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer)):
            tensor.name = rename(tensor.name)
        for node in graph.node:
            node.name = f"{caller}/{node.name or node.op_type}"
            node.input[:] = [rename(name) for name in node.input]
            node.output[:] = [rename(name) for name in node.output]
            _bind_attributes(node, attributes)
    results = zip(function.output, call.output, strict=False)
    exits = [onnx.helper.make_node("Identity", [rename(a)], [b], caller) for a, b in results if b]
    return [*body.node, *exits]


def _bind_attributes(node: onnx.NodeProto, given: dict[str, onnx.AttributeProto]) -> None:
    """One that refers to an attribute that has no value is left out."""
    for index, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[index]
