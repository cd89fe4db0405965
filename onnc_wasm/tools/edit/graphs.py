"""Reading and rewiring a GraphProto, with the subgraphs that can see its values."""

import difflib
import graphlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableSequence
from typing import TypeVar

from onnx import GraphProto, NodeProto, ValueInfoProto

from onnc_wasm.errors import Error

_Item = TypeVar("_Item")


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def with_subgraphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from with_subgraphs(subgraph)


def weight_names(graph: GraphProto) -> set[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return {tensor.name for tensor in (*graph.initializer, *sparse)}


def inputs_to_feed(graph: GraphProto) -> list[ValueInfoProto]:
    weights = weight_names(graph)
    return [port for port in graph.input if port.name not in weights]


def value_names(graph: GraphProto) -> set[str]:
    """The values that the graph itself defines."""
    computed = {name for node in graph.node for name in node.output if name}
    return computed | weight_names(graph) | {port.name for port in graph.input}


def all_value_names(graph: GraphProto) -> set[str]:
    """The names that a new value may not have."""
    return {name for each in with_subgraphs(graph) for name in value_names(each)}


def reads(node: NodeProto) -> set[str]:
    """Its inputs, and the outer values that its subgraphs use."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {port.name for port in graph.output}.union(*map(reads, graph.node))
        names |= used - value_names(graph)
    return names - {""}


def claim(name: str, taken: set[str]) -> str:
    """The name, numbered if it is taken. It is taken afterwards."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    free = next(each for each in itertools.chain([name], numbered) if each not in taken)
    taken.add(free)
    return free


def not_found(what: str, name: str, known: Collection[str]) -> Error:
    """An error that lists the choices, or the nearest of them when there are many."""
    few = len(known) <= 8
    choices = sorted(known) if few else difflib.get_close_matches(name, known)
    hint = f"; {'there is' if few else 'did you mean'}: {', '.join(map(repr, choices))}"
    return Error(f"there is no {what} named {name!r}{hint if choices else ''}")


def keep_only(items: MutableSequence[_Item], wanted: Callable[[_Item], bool]) -> None:
    """Filters a repeated field in place, so that the weights that stay are not copied."""
    for index in reversed(range(len(items))):
        if not wanted(items[index]):
            del items[index]


def rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    """Renames values wherever they are defined, described or read."""
    for each in with_subgraphs(graph):
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for port in (*each.input, *each.output, *each.value_info):
            port.name = names.get(port.name, port.name)
        for tensor in (*each.initializer, *(sparse.values for sparse in each.sparse_initializer)):
            tensor.name = names.get(tensor.name, tensor.name)


def needed_values(graph: GraphProto) -> set[str]:
    """The outputs, and all that they are computed from."""
    producers = {name: node for node in graph.node for name in node.output}
    needed: set[str] = set()
    pending = [port.name for port in graph.output]
    while pending:
        name = pending.pop()
        if name not in needed:
            needed.add(name)
            pending += reads(producers[name]) if name in producers else ()
    return needed


def prune(graph: GraphProto, spare_inputs: Iterable[str] = ()) -> None:
    """Drops the nodes, weights and inputs that no output needs."""
    needed = needed_values(graph).union(spare_inputs)
    keep_only(graph.node, lambda node: not needed.isdisjoint(node.output))
    keep_only(graph.input, lambda port: port.name in needed)
    keep_only(graph.value_info, lambda port: port.name in needed)
    keep_only(graph.initializer, lambda tensor: tensor.name in needed)
    keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)


def sort_nodes(graph: GraphProto) -> None:
    """Puts each node after those that it reads, and otherwise keeps the author's order."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    sources = {
        index: sorted(producers[name] for name in reads(node) if name in producers)
        for index, node in enumerate(nodes)
    }
    try:
        any_order = list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(nodes[index].name or nodes[index].op_type for index in error.args[1])
        raise Error(f"the graph would have a cycle: {cycle}") from None
    # A node moves up to the place of the first node that depends on it.
    places = list(range(len(nodes)))
    for index in reversed(any_order):
        for source in sources[index]:
            places[source] = min(places[source], places[index])
    del graph.node[:]
    graph.node.extend(nodes[index] for index in sorted(any_order, key=places.__getitem__))
