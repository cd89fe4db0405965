"""Lists a graph's nodes, those of its subgraphs among them, with the types of their values."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from onnc_wasm.ir.dtypes import NOT_A_TENSOR, Array
from onnc_wasm.ir.view import View
from onnc_wasm.lower.graphs import is_supported
from onnc_wasm.reader.bindings import declared_shape
from onnc_wasm.reader.model import OnnxGraph, OnnxNode
from onnc_wasm.support.text import counted
from onnc_wasm.tools.inspection.records import Node, Value

_DTYPES = {
    kind: onnx.helper.tensor_dtype_to_np_dtype(kind).name
    for kind in onnx.helper.get_all_tensor_dtypes()
} | {onnx.TensorProto.STRING: "string"}
_ITEMS_SHOWN = 12


class Values:
    """Types and shapes: the compiler's own where it got that far, else ONNX's guess."""

    def __init__(self) -> None:
        self._declared: dict[str, Value] = {}
        # Sibling subgraphs may use the same names, so results go by their node's identity.
        self._results: dict[int, list[Value]] = {}
        self._known: set[int] = set()

    def observe(self, node: OnnxNode, results: Sequence[View]) -> None:
        """For the lowering to call. Only a description is kept, so that constants can be freed."""
        self._results[id(node)] = list(map(of_tensor, node.outputs, results))
        if all(result.buffer.data is not None for result in results):
            self._known.add(id(node))
        else:
            self._known.discard(id(node))

    def infer(self, proto: onnx.ModelProto) -> None:
        try:
            graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
        except (onnx.shape_inference.InferenceError, ValueError, RuntimeError, EncodeError):
            graph = proto.graph
        self._declared = {info.name: of_declaration(info) for info in _declarations(graph)}

    def declared(self, name: str) -> Value:
        return self._declared.get(name, Value(name, None, None))

    def outputs(self, node: OnnxNode) -> tuple[Value, ...]:
        found = {value.name: value for value in self._results.get(id(node), ())}
        return tuple(found.get(name) or self.declared(name) for name in node.outputs if name)

    def is_known(self, node: OnnxNode) -> bool:
        return id(node) in self._known


def of_tensor(name: str, tensor: View | Array) -> Value:
    if tensor.dtype == NOT_A_TENSOR:
        return Value(name, "sequence or optional", None)
    shape = tuple(extent if isinstance(extent, int) else str(extent) for extent in tensor.shape)
    return Value(name, "string" if tensor.dtype.kind == "U" else tensor.dtype.name, shape)


def of_declaration(info: onnx.ValueInfoProto) -> Value:
    kind = info.type.WhichOneof("value")
    if kind != "tensor_type":
        return Value(info.name, kind and kind.removesuffix("_type"), None)
    axes = declared_shape(info)
    # Inference makes up a name for each size that it cannot work out.
    shape = axes and ["?" if str(axis).startswith("unk__") else axis for axis in axes]
    dtype = _DTYPES.get(info.type.tensor_type.elem_type)
    return Value(info.name, dtype, None if shape is None else tuple(shape))


def _declarations(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            yield from _declarations(attribute.g)
    yield from (*graph.value_info, *graph.output, *graph.input)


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
