"""A model's inputs, outputs and metadata, as onnxruntime shows them to Python."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnc_wasm.artifact.manifest import Port, item_names
from onnc_wasm.errors import Error
from onnc_wasm.host import feeds as host_feeds
from onnc_wasm.ir.dtypes import STRING, Array
from onnc_wasm.reader.bindings import (
    Bindings,
    check_fit,
    declared_shape,
    initialized_inputs,
    input_dtype,
)

_Keys: TypeAlias = list[int] | list[str]


@dataclass
class NodeArg:
    name: str
    type: str  # Such as "tensor(float)".
    shape: list[int | str | None]  # Empty where the file gives none.


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Signature:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        compiled_in = set(initialized_inputs(graph, Bindings()))
        # Copies, since any part of a message keeps all of it alive.
        self.inputs = {x.name: _copy(x) for x in graph.input if x.name not in compiled_in}
        self.outputs = {y.name: _copy(y) for y in graph.output}
        self.metadata = ModelMetadata(
            model.producer_name,
            graph.name,
            model.domain,
            model.doc_string,
            graph.doc_string,
            model.model_version if model.HasField("model_version") else 2**63 - 1,
            {entry.key: entry.value for entry in model.metadata_props},
        )
        self._keys = _map_keys(graph)
        for name, value in self.outputs.items():
            if "map(" in _type_text(value.type) and name not in self._keys:
                raise Error(f"output {name!r} holds maps, which must come straight from a ZipMap")

    @property
    def open_sizes(self) -> list[str]:
        axes = (axis for value in self.inputs.values() for axis in declared_shape(value) or ())
        return list(dict.fromkeys(axis for axis in axes if isinstance(axis, str)))

    @property
    def takes_shaped_tensors(self) -> bool:
        return all(declared_shape(value) is not None for value in self.inputs.values())

    def feeds(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """With what onnxruntime lets pass: an optional left out, and a scalar of shape [1]."""
        if not isinstance(given, Mapping):
            raise Error(f"input_feed must be a dict by name: the model takes {list(self.inputs)}")
        feeds = dict(given)
        for name, value in self.inputs.items():
            if value.type.HasField("optional_type"):
                feeds.setdefault(name, None)
            elif isinstance(array := feeds.get(name), np.ndarray) and array.shape == (1,):
                feeds[name] = array.reshape(()) if declared_shape(value) == [] else array
        return feeds

    def checked(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Holds feeds against the file, where no build's manifest does."""
        host_feeds.check_names(list(self.inputs), feeds)
        checked = dict(feeds)
        for name, value in self.inputs.items():
            if not value.type.HasField("tensor_type"):
                continue
            if (dtype := input_dtype(value)) != STRING:
                checked[name] = host_feeds.typed(Port(name, dtype.name, ()), feeds[name])
            if (declared := declared_shape(value)) is not None:
                check_fit(name, declared, np.shape(checked[name]))
        return checked

    def output(self, name: str, results: Mapping[str, Any]) -> Any:
        """An array, a list of arrays or of dicts, or None for an empty optional."""
        if name not in results:
            items: list[Array] = [results[item] for item in item_names(name, results)]
            return items or (None if self.outputs[name].type.HasField("optional_type") else [])
        if keys := self._keys.get(name):
            return [dict(zip(keys, row, strict=True)) for row in results[name].tolist()]
        return results[name]


def node_arg(value: onnx.ValueInfoProto, built: Port | None = None) -> NodeArg:
    """What the file does not say of an output is taken from its `built` port."""
    held = (
        value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    )
    kind, tensor = _type_text(value.type), held.tensor_type
    shape: list[int | str | None] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    if built and not kind:
        dtype = "string" if built.labels else built.dtype
        kind = f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype, dtype) })"
    if built and not built.rank and kind.startswith("tensor") and not tensor.HasField("shape"):
        shape = [size if isinstance(size, int) else None for size in built.shape]
    return NodeArg(value.name, kind, shape)


def _copy(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    return onnx.ValueInfoProto(name=value.name, type=value.type)


def _element_text(number: int) -> str:
    known = number in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(number).lower() if known else "undefined"


def _type_text(kind: onnx.TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_element_text(kind.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_text(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(kind.optional_type.elem_type)})"
        case "map_type":
            held = kind.map_type
            return f"map({_element_text(held.key_type)},{_type_text(held.value_type)})"
    return ""


def _map_keys(graph: onnx.GraphProto) -> dict[str, _Keys]:
    """For each value that a ZipMap makes. A build gives it as a column for each key."""
    found: dict[str, _Keys] = {}
    for node in graph.node:
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            strings = [key.decode(errors="replace") for a in node.attribute for key in a.strings]
            numbers = [key for a in node.attribute for key in a.ints]
            found |= dict.fromkeys(node.output, strings or numbers)
    return found
