"""Holds a model against the limits before anything in it is expanded or allocated."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import onnx

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.reader.model import FunctionKey, function_key
from onnc_wasm.reader.tensors import dtype_of

TOO_DEEP = f"its subgraphs and functions are nested more than {limits.MAX_NESTING} deep"


def take(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Refuses a model that is past a limit, and lists the tensors of one that is not."""
    census = _Census(model)
    limits.check_nodes(census.graph(model.graph, 0).nodes)
    for key in census.functions:
        census.function(key, 0)
    return census.tensors


@dataclass(frozen=True)
class _Bulk:
    """What some nodes come to with every function expanded."""

    nodes: int = 0
    depth: int = 0

    def __add__(self, other: "_Bulk") -> "_Bulk":
        return _Bulk(self.nodes + other.nodes, max(self.depth, other.depth))

    def around(self, graphs: "_Bulk") -> "_Bulk":
        """At most: any node of a function may use a graph that it is given as an attribute."""
        return _Bulk(self.nodes * (1 + graphs.nodes), self.depth + graphs.depth)


class _Census:
    """Measures each function once, so one that doubles at every level costs nothing."""

    def __init__(self, model: onnx.ModelProto) -> None:
        _check_names(entry.domain for entry in model.opset_import)
        self.functions = {function_key(f.domain, f.name, f.overload): f for f in model.functions}
        self.tensors: list[onnx.TensorProto] = []
        self._measured: dict[FunctionKey, _Bulk | None] = {}  # None while it is being measured.
        self._sparse_bytes = 0

    def graph(self, graph: onnx.GraphProto, level: int) -> _Bulk:
        for port in (*graph.input, *graph.output):
            axes = port.type.tensor_type.shape.dim
            _check_names([port.name, *(axis.dim_param for axis in axes)])
            limits.check_rank(repr(port.name), len(axes))
        self._tensors(graph.initializer, graph.sparse_initializer)
        return self._nodes(graph.node, level)

    def function(self, key: FunctionKey, level: int) -> _Bulk:
        function = self.functions[key]
        if key not in self._measured:
            self._measured[key] = None
            _check_names([*key, *function.input, *function.output, *function.attribute])
            defaults = self._attributes(function.attribute_proto, level)
            self._measured[key] = self._nodes(function.node, level).around(defaults)
        if (bulk := self._measured[key]) is None:
            raise Error(f"the function {function.name!r} calls itself")
        return bulk

    def _nodes(self, nodes: Iterable[onnx.NodeProto], level: int) -> _Bulk:
        if level > limits.MAX_NESTING:
            raise Error(TOO_DEEP)
        total = _Bulk()
        for node in nodes:
            key = function_key(node.domain, node.op_type, node.overload)
            _check_names([*key, node.name, *node.input, *node.output])
            within = self._attributes(node.attribute, level)
            if key in self.functions:
                within = (self.function(key, level + 1) + _Bulk(1)).around(within)
            total += _Bulk(within.nodes + 1, within.depth + 1)
            limits.check_nodes(total.nodes)
        if total.depth > limits.MAX_NESTING + 1:
            raise Error(TOO_DEEP)
        return total

    def _attributes(self, attributes: Iterable[onnx.AttributeProto], level: int) -> _Bulk:
        total = _Bulk()
        for each in attributes:
            _check_names([each.name, each.ref_attr_name])
            limits.check_text(f"attribute {each.name!r}", each.strings)
            self._tensors(
                [*each.tensors, each.t] if each.HasField("t") else each.tensors,
                [*each.sparse_tensors, *[each.sparse_tensor] * each.HasField("sparse_tensor")],
            )
            for graph in [*each.graphs, each.g] if each.HasField("g") else each.graphs:
                total += self.graph(graph, level + 1)
        return total

    def _tensors(
        self, dense: Iterable[onnx.TensorProto], sparse: Iterable[onnx.SparseTensorProto]
    ) -> None:
        for tensor in dense:
            _check_shape(tensor.name, list(tensor.dims))
            limits.check_text(f"tensor {tensor.name!r}", tensor.string_data)
            self.tensors.append(tensor)
        for each in sparse:
            _check_shape(each.values.name, list(each.dims))
            self._tensors([each.values, each.indices], ())
            self._sparse_bytes += math.prod(each.dims) * dtype_of(each.values.data_type).itemsize
            if self._sparse_bytes > limits.MAX_SPARSE_BYTES:
                raise Error(
                    f"its sparse tensors, such as {each.values.name!r}, take over"
                    f" {limits.MAX_SPARSE_BYTES >> 20} MiB once they are dense"
                )


def _check_shape(name: str, shape: list[int]) -> None:
    _check_names([name])
    limits.check_shape(f"tensor {name!r}", shape)
    if min(shape, default=0) < 0:
        raise Error(f"tensor {name!r} has a negative size in its shape {shape}")


def _check_names(names: Iterable[object]) -> None:
    """Protobuf hands out bytes for a string that it cannot decode."""
    for name in names:
        if not isinstance(name, str):
            raise Error(f"the name {name!r} is not UTF-8: the file is damaged")
