"""The operators that ONNX defines as functions of others. Those without a lowering expand."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from onnc_wasm.errors import Error
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.nodes.labels import element_type
from onnc_wasm.reader.convert import read_call
from onnc_wasm.reader.model import OnnxGraph, OnnxNode, find_schema

# A definition may take any other value of these attributes for the default.
_CHOICES: dict[str, tuple[object, ...]] = {
    "activation": ("none", "silu", "swish"),
    "qk_matmul_output_mode": (0, 1, 2, 3),
    "reduction": ("none", "sum", "mean"),
    "update_rule": ("linear", "gated", "delta", "gated_delta"),
}


def exists(domain: str, operator: str, opset: int) -> bool:
    found = find_schema(domain, operator, opset)
    return found is not None and bool(_versions(found))


def expand(node: OnnxNode, inputs: Sequence[Tensor | None]) -> OnnxGraph:
    """The newest definition of the node's version, which tends to be the most accurate."""
    found: Any = find_schema(node.domain, node.operator, node.opset)  # The stub lacks functions.
    if not node.subgraphs:
        _validate(node, found, inputs)
    version = max(_versions(found))
    if version in found.function_opset_versions:
        encoded = found.get_function_with_opset_version(version)
    else:
        types = [_type_of(tensor).SerializeToString() for tensor in inputs]
        types += [b""] * (len(node.inputs) - len(inputs))
        call = node.proto.SerializeToString()
        try:
            encoded = found.get_context_dependent_function_with_opset_version(version, call, types)
        except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise Error(f"ONNX does not define it for these inputs: {error}") from None
    function = onnx.FunctionProto.FromString(encoded)
    if not function.node:
        given = ", ".join(map(repr, node.attributes)) or "none"
        raise Error(f"ONNX does not define it for these inputs and attributes ({given})")
    defaults = (attribute.default_value for attribute in found.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return read_call(node, function)


def _validate(node: OnnxNode, found: OpSchema, inputs: Sequence[Tensor | None]) -> None:
    """A definition takes its attributes and shapes for granted; shape inference checks them."""
    for name, value in node.attributes.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise Error(f"attribute {name!r} cannot be {value!r}")
    types = {name: _type_of(x) for name, x in zip(node.inputs, inputs, strict=False) if name}
    imported = {"": node.scope.opsets.get("", 1), node.domain: node.opset}
    opsets = [onnx.helper.make_opsetid(*entry) for entry in imported.items()]
    try:
        onnx.shape_inference.infer_node_outputs(found, node.proto, types, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise Error(str(error).strip().splitlines()[0]) from None


def _versions(found: Any) -> list[int]:
    return [*found.function_opset_versions, *found.context_dependent_function_opset_versions]


def _type_of(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    shape = [extent if isinstance(extent, int) else None for extent in tensor.shape]
    element = onnx.helper.np_dtype_to_tensor_dtype(element_type(tensor))
    return onnx.helper.make_tensor_type_proto(element, shape)
