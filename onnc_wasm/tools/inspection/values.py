"""The type and shape of each value: the compiler's own where it got that far, else ONNX's guess."""

from collections.abc import Iterator, Sequence

import onnx
from google.protobuf.message import EncodeError

from onnc_wasm.ir.dtypes import NOT_A_TENSOR, Array
from onnc_wasm.ir.view import View
from onnc_wasm.reader.bindings import declared_shape
from onnc_wasm.reader.model import OnnxNode
from onnc_wasm.tools.inspection.records import Value

_DTYPES = {
    kind: onnx.helper.tensor_dtype_to_np_dtype(kind).name
    for kind in onnx.helper.get_all_tensor_dtypes()
} | {onnx.TensorProto.STRING: "string"}


class Values:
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
