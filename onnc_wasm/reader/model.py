"""A model as the lowering wants it: nodes in order, plain attributes, inputs with sizes."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import Array, DType
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.reader.tensors import TensorStore

FunctionKey: TypeAlias = tuple[str, str, str]  # Domain, name and overload.

# The operators that only move data: their results hold nothing but values of their first input.
# Those that never copy,
VIEWING = frozenset({"Expand", "Identity", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"})
# also those that may,
REARRANGING = VIEWING | {"DepthToSpace", "Flatten", "Reshape", "SpaceToDepth", "Tile"}
# and also those whose second input picks the values.
MOVING = REARRANGING | {"Compress", "Gather", "GatherElements", "GatherND"}
# onnxruntime takes these domains at their newest where a model does not import them.
_IMPLIED = {"ai.onnx.ml": onnx.defs.onnx_ml_opset_version(), "com.microsoft": 1}


def domain_of(name: str) -> str:
    """The standard domain has two names."""
    return "" if name == "ai.onnx" else name


def function_key(domain: str, name: str, overload: str) -> FunctionKey:
    return domain_of(domain), name, overload


@functools.cache
def find_schema(domain: str, operator: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(operator, opset, domain)
    except onnx.defs.SchemaError:
        return None


@dataclass(frozen=True)
class Scope:
    """What the names of operators, and references to tensors, mean at some place in a model."""

    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, onnx.FunctionProto]
    store: TensorStore | None = None

    @classmethod
    def of(cls, model: onnx.ModelProto, store: TensorStore | None = None) -> Scope:
        local = {function_key(f.domain, f.name, f.overload): f for f in model.functions}
        return cls(_opsets(model), local, store)

    def opset(self, domain: str, node: str) -> int:
        """A domain that no node uses may have any version, and exporters write 0."""
        if (version := self.opsets.get(domain, _IMPLIED.get(domain))) is None:
            raise Error(
                f"node {node!r} is of the domain {domain!r}, which the model does not import"
            )
        if not 0 < version < 2**31:
            raise Error(f"the opset of the domain {domain!r} cannot be {version}")
        return version

    def within(self, function: onnx.FunctionProto) -> Scope:
        return Scope({**self.opsets, **_opsets(function)}, self.functions, self.store)


def _opsets(model: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in model.opset_import}
    newest = onnx.defs.onnx_opset_version()
    if opsets.get("", newest) > newest:
        raise Error(f"the model's opset is {opsets['']}; the newest supported is {newest}")
    return opsets


@dataclass(frozen=True)
class OnnxNode:
    """An absent input or output is "". Attributes are numbers, text, arrays, graphs or lists."""

    name: str
    domain: str
    operator: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    proto: onnx.NodeProto
    scope: Scope

    @property
    def qualified_operator(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @property
    def subgraphs(self) -> list[OnnxGraph]:
        return [value for value in self.attributes.values() if isinstance(value, OnnxGraph)]

    @property
    def needs(self) -> list[str]:
        """Its inputs, and the outer values that its subgraphs use."""
        captured = (name for graph in self.subgraphs for name in graph.captures)
        return [name for name in (*self.inputs, *captured) if name]

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.qualified_operator})"


@dataclass(frozen=True)
class OnnxGraph:
    """Only the nodes that the outputs need, each after those that it reads."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Array]
    nodes: tuple[OnnxNode, ...]
    captures: tuple[str, ...]  # Values of enclosing graphs.

    def walk(self) -> Iterator[OnnxNode]:
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()


@dataclass(frozen=True)
class Input:
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class OnnxModel:
    graph: OnnxGraph
    inputs: dict[str, Input]
    notes: tuple[str, ...]  # What was assumed, for the user to see.
    data_files: tuple[str, ...] = ()  # Of its external data, relative to its folder.
    with_open_batch: OnnxModel | None = None  # Where a lone leading size was taken as 1.
    ties: dict[str, str] = field(default_factory=dict)  # The output that feeds each such input.
    last: tuple[str, ...] = ()  # The outputs of which only the last position is wanted.
