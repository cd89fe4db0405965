"""What the edits need of an onnx-ir graph, beyond its own methods."""

import difflib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import onnx_ir as ir
from onnx.helper import printable_type
from onnx_ir.passes.common import RemoveUnusedNodesPass

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array


class GraphBuilder:
    """Appends nodes and weights under free names. `sort` then puts the nodes in their places."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._taken = value_names(graph) | {node.name or "" for node in graph}

    def name(self, wish: str) -> str:
        return claim(wish, self._taken)

    def constant(self, wish: str, array: Array) -> ir.Value:
        value = ir.val(self.name(wish), const_value=ir.tensor(array))
        self.graph.register_initializer(value)
        return value

    def node(
        self, operator: str, inputs: Sequence[ir.Value | None], wish: str, **attributes: Any
    ) -> ir.Value:
        result = ir.val(self.name(wish))
        self.graph.append(ir.node(operator, inputs, attributes, outputs=[result], name=result.name))
        return result


def name_of(value: ir.Value | None) -> str:
    return (value and value.name) or ""


def constant(value: ir.Value | None) -> Array:
    assert value and value.const_value is not None
    return value.const_value.numpy()


def by_name(values: Collection[ir.Value]) -> dict[str, ir.Value]:
    return {value.name: value for value in values if value.name}


def own_values(graph: ir.Graph) -> list[ir.Value]:
    """Those that the graph defines, outside its subgraphs."""
    results = (value for node in graph for value in node.outputs)
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values(), *results]))


def all_values(graph: ir.Graph) -> list[ir.Value]:
    return [value for each in (graph, *graph.subgraphs()) for value in own_values(each)]


def value_names(graph: ir.Graph) -> set[str]:
    """The names that a new value may not have."""
    return set(by_name(all_values(graph)))


def inputs_to_feed(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in graph.inputs if not value.is_initializer()]


def with_inner_nodes(node: ir.Node) -> Iterator[ir.Node]:
    yield node
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield from attribute.as_graph().all_nodes()


def reads(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and the values of its own graph that its subgraphs use."""
    inputs = (value for each in with_inner_nodes(node) for value in each.inputs)
    return [value for value in inputs if value and value.graph is node.graph]


def set_inputs(node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)


def check_closed(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        for value in node.inputs:
            if value and value.graph is None:
                raise Error(f"{value.name!r} is read, but nothing in the model produces it")


def sort(graph: ir.Graph, refusal: str = "the graph would have a cycle") -> None:
    try:
        graph.sort()
    except ValueError:
        raise Error(refusal) from None


def prune(model: ir.Model, spare_inputs: Collection[ir.Value] = ()) -> None:
    """Drops the nodes, weights and inputs of a sorted graph that no output needs."""
    graph = model.graph
    nodes, size = set(graph.all_nodes()), 0
    while size != (size := len(nodes) + len(graph.inputs)):
        RemoveUnusedNodesPass()(model)
        # The pass leaves the subgraphs of a dropped node among the users of what they read.
        for node in nodes - (nodes := set(graph.all_nodes())):
            node.resize_inputs(0)
        graph.inputs[:] = [
            value
            for value in graph.inputs
            if value.uses() or value.is_graph_output() or value in spare_inputs
        ]


def forget_inner_shapes(graph: ir.Graph) -> None:
    for value in (value for node in graph for value in node.outputs):
        if not value.is_graph_output():
            value.type = value.shape = None


def separate_node_names(graph: ir.Graph) -> None:
    taken: set[str] = set()
    for each in (graph, *graph.subgraphs()):
        for node in each:
            node.name = node.name and claim(node.name, taken)


def claim(name: str, taken: set[str]) -> str:
    """The name, numbered if it is taken. It is taken afterwards."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    free = next(each for each in itertools.chain([name], numbered) if each not in taken)
    taken.add(free)
    return free


def type_text(value: ir.Value) -> str:
    return printable_type(ir.serde.serialize_value(value).type)


def not_found(what: str, name: str, known: Collection[str]) -> Error:
    """An error that lists the choices, or the nearest of them when there are many."""
    few = len(known) <= 8
    choices = sorted(known) if few else difflib.get_close_matches(name, known)
    hint = f"; {'there is' if few else 'did you mean'}: {', '.join(map(repr, choices))}"
    return Error(f"there is no {what} named {name!r}{hint if choices else ''}")


def pick(what: str, name: str, values: Collection[ir.Value]) -> ir.Value:
    known = by_name(values)
    if name not in known:
        raise not_found(what, name, known)
    return known[name]
