"""A graph with what the quantiser needs to look up in it."""

from collections import defaultdict
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from onnc_wasm.formats.arrays import Array
from onnc_wasm.tools.edit import graphs

LAYERS = ("Conv", "Gemm", "MatMul")
_MIN_TABLE_SIDE = 64


class Network:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.outputs = {port.name for port in graph.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in graphs.reads(node):
                self.readers[name].append(node)
        self._taken = graphs.all_value_names(graph) | {node.name for node in graph.node}

    def constant(self, name: str) -> Array:
        return numpy_helper.to_array(self.constants[name])

    def new_name(self, wish: str) -> str:
        return graphs.claim(wish, self._taken)

    def add_constant(self, wish: str, array: Array) -> str:
        name = self.new_name(wish)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        self.constants[name] = self.graph.initializer[-1]
        return name

    def sole_reader(self, name: str) -> NodeProto | None:
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def is_layer(self, node: NodeProto) -> bool:
        """Whether it multiplies a computed value by constant float32 weights."""
        if not is_standard(node) or node.op_type not in LAYERS or node.input[0] in self.constants:
            return False
        if not all(name in self.constants for name in node.input[1:] if name):
            return False
        weights = self.constants[node.input[1]]
        is_matrix = node.op_type == "Conv" or len(weights.dims) == 2
        return weights.data_type == TensorProto.FLOAT and is_matrix and 0 not in weights.dims

    def is_embedding(self, node: NodeProto) -> bool:
        """Whether it picks rows out of a large table of float32."""
        if not is_standard(node) or node.op_type != "Gather" or attribute(node, "axis", 0) != 0:
            return False
        table = self.constants.get(node.input[0])
        if table is None or table.data_type != TensorProto.FLOAT or len(table.dims) != 2:
            return False
        return min(table.dims) >= _MIN_TABLE_SIDE


def is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    found = next((each for each in node.attribute if each.name == name), None)
    return default if found is None else onnx.helper.get_attribute_value(found)
