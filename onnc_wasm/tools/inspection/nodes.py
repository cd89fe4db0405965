"""Lists a graph's nodes, those of its subgraphs among them."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, replace

import numpy as np

from onnc_wasm.ir.dtypes import Array
from onnc_wasm.lower.translate import is_supported
from onnc_wasm.reader.model import OnnxGraph, OnnxNode
from onnc_wasm.support.quantities import counted
from onnc_wasm.tools.inspection.records import Node, Value
from onnc_wasm.tools.inspection.values import Values, of_tensor

_ITEMS_SHOWN = 12


@dataclass(frozen=True)
class _Definition:
    value: Value
    node: int | None = None
    constant: bool = False


class Listing:
    def __init__(self, graph: OnnxGraph, inputs: Mapping[str, Value], values: Values) -> None:
        self.nodes: list[Node] = []
        self.weights: list[Array] = []
        self._values = values
        given = {name: _Definition(value) for name, value in inputs.items()}
        self.outputs = tuple(each.value for each in self._add_graph(graph, ChainMap(), given))

    def _add_graph(
        self,
        graph: OnnxGraph,
        outer: ChainMap[str, _Definition],
        inputs: MutableMapping[str, _Definition],
    ) -> list[_Definition]:
        scope = outer.new_child(inputs)
        self.weights += graph.constants.values()
        for name, array in graph.constants.items():
            scope[name] = _Definition(of_tensor(name, array), constant=True)
        for node in graph.nodes:
            self._add_node(node, scope)
        return [scope[name] for name in graph.outputs]

    def _add_node(self, node: OnnxNode, scope: ChainMap[str, _Definition]) -> None:
        first_inner, results = len(self.nodes), []
        for graph in node.subgraphs:
            inputs = {name: _Definition(self._values.declared(name)) for name in graph.inputs}
            results += self._add_graph(graph, scope, inputs)
        index = len(self.nodes)
        for inner in range(first_inner, index):
            if self.nodes[inner].parent is None:
                self.nodes[inner] = replace(self.nodes[inner], parent=index)

        needs = [scope[name] for name in node.needs]
        supported = is_supported(node)
        constant = self._values.is_known(node) or (supported and all(n.constant for n in needs))
        sources = (each.node for each in (*needs, *results) if each.node is not None)
        self.weights += (each for each in node.attributes.values() if isinstance(each, np.ndarray))
        self.nodes.append(
            Node(
                name=node.name,
                operator=node.qualified_operator,
                opset=node.opset,
                supported=supported,
                attributes={name: _text(value) for name, value in node.attributes.items()},
                inputs=tuple(each.value for each in needs),
                outputs=self._values.outputs(node),
                sources=tuple(dict.fromkeys(sources)),
                parent=None,
                constant=constant,
                calls=(),
            )
        )
        for value in self.nodes[index].outputs:
            scope[value.name] = _Definition(value, index, constant)


def _text(attribute: object) -> str:
    match attribute:
        case OnnxGraph():
            return f"a graph of {counted(len(attribute.nodes), 'node')}"
        case np.ndarray() if attribute.size > _ITEMS_SHOWN:
            return of_tensor("", attribute).type_text
        case np.ndarray():
            return str(attribute.tolist())
        case tuple():
            more = [f"... {len(attribute)} in all"] * (len(attribute) > _ITEMS_SHOWN)
            return f"[{', '.join([*map(_text, attribute[:_ITEMS_SHOWN]), *more])}]"
        case float():
            return f"{attribute:.7g}"
    return str(attribute)
