"""Holds a node against ONNX's definition of its operator at the model's opset."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import FLOATS, DType
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.nodes import labels, signatures
from onnc_wasm.lower.nodes.containers import Container, StoredSequence
from onnc_wasm.reader.model import OnnxGraph, OnnxNode, find_schema

_ATTRIBUTE_TYPES: dict[str, type] = {
    "FLOAT": float,
    "INT": int,
    "STRING": str,
    "TENSOR": np.ndarray,
    "SPARSE_TENSOR": np.ndarray,
    "GRAPH": OnnxGraph,
}
# Runtimes disagree on what any value but 0 or 1 means for these.
_FLAGS = {
    *("align_corners", "allowzero", "antialias", "ceil_mode", "count_include_pad", "exclusive"),
    *("exclude_outside", "fmod", "interleaved", "inverse", "is_causal", "keepdims", "largest"),
    *("new_axis", "noop_with_empty_axes", "onesided", "periodic", "reverse", "saturate", "sorted"),
    *("select_last_index", "storage_order", "training_mode", "upper"),
}


@functools.cache
def _earliest(domain: str, operator: str) -> OpSchema | None:
    """onnxruntime's tools write some operators into models of an opset that predates them."""
    if operator == "MeanVarianceNormalization":
        return None  # The name was then that of an experimental operator, with other attributes.
    versions = range(1, onnx.defs.onnx_opset_version() + 1)
    return next(filter(None, (find_schema(domain, operator, opset) for opset in versions)), None)


def check(node: OnnxNode, inputs: Sequence[Tensor | None]) -> None:
    """Lets lowerings take the count of inputs and the types of attributes for granted."""
    schema = find_schema(node.domain, node.operator, node.opset) or _earliest(
        node.domain, node.operator
    )
    if schema is None:
        signatures.check(node, inputs)
        return
    # A Loop with no state has two inputs, and may leave the second absent.
    inputs = [*inputs, *[None] * (min(len(node.inputs), schema.min_input) - len(inputs))]
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise Error(f"it cannot have {len(inputs)} input(s) at opset {node.opset}")
    formals = schema.inputs
    for index, tensor in enumerate(inputs):
        formal = formals[min(index, len(formals) - 1)]
        needed = formal.option != OpSchema.FormalParameterOption.Optional and formal.is_homogeneous
        if tensor is None and needed:
            raise Error(f"its input {formal.name!r} is missing")
    if not node.domain:
        _check_types(node, schema, inputs)
    definitions: dict[str, Any] = schema.attributes  # The stub of their type is no enum.
    for name, value in node.attributes.items():
        if name not in definitions:
            raise Error(f"it has no attribute {name!r} at opset {node.opset}")
        kind = definitions[name].type.name
        if not _has_type(value, kind):
            raise Error(f"attribute {name!r} must be {kind.lower()}")
        if name in _FLAGS and value not in (0, 1):
            raise Error(f"attribute {name!r} must be 0 or 1, not {value}")
    for name, definition in definitions.items():
        if definition.required and name not in node.attributes:
            raise Error(f"attribute {name!r} is missing")


def output_types(node: OnnxNode, inputs: Sequence[DType | None], count: int) -> list[DType | None]:
    """Each output's type, where it is that of an input; without a schema, the first float's."""
    schema = find_schema(node.domain, node.operator, node.opset)
    if schema is None:
        return [next((dtype for dtype in inputs if dtype in FLOATS), None)] * count
    pairs = zip(schema.inputs, inputs, strict=False)
    bound = {formal.type_str: dtype for formal, dtype in pairs if dtype is not None}
    formals = schema.outputs
    return [bound.get(formals[min(index, len(formals) - 1)].type_str) for index in range(count)]


def _type_name(tensor: Tensor) -> str:
    if isinstance(tensor, Container | StoredSequence):
        return tensor.kind
    element = onnx.helper.np_dtype_to_tensor_dtype(labels.element_type(tensor))
    return onnx.TensorProto.DataType.Name(element).lower()


def _admits(types: Collection[str], tensor: Tensor) -> bool:
    """Schemas spell types as `tensor(float)`, `seq(...)` and `optional(...)`."""
    if isinstance(tensor, Container | StoredSequence):
        return any(name.startswith(tensor.kind[:3]) for name in types)
    return f"tensor({_type_name(tensor)})" in types


def _check_types(node: OnnxNode, schema: OpSchema, inputs: Sequence[Tensor | None]) -> None:
    formals = schema.inputs
    bound: dict[str, str] = {}
    for index, tensor in enumerate(inputs):
        if tensor is None:
            continue
        formal, name = formals[min(index, len(formals) - 1)], _type_name(tensor)
        if not _admits(formal.types, tensor):
            raise Error(f"its input {formal.name!r} cannot be {name} at opset {node.opset}")
        if formal.is_homogeneous and bound.setdefault(formal.type_str, name) != name:
            raise Error(f"the types {bound[formal.type_str]} and {name} do not match")


def _has_type(value: object, kind: str) -> bool:
    if kind.endswith("S"):
        item_type = _ATTRIBUTE_TYPES.get(kind[:-1], object)
        return isinstance(value, tuple) and all(isinstance(item, item_type) for item in value)
    return isinstance(value, _ATTRIBUTE_TYPES.get(kind, object))
