"""Holds a node against its lowering's annotations, where ONNX has no definition to hold it to."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Sequence

from onnc_wasm.errors import Error
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.nodes import registry
from onnc_wasm.reader.model import OnnxGraph, OnnxNode


def check(node: OnnxNode, inputs: Sequence[Tensor | None]) -> None:
    lowering = registry.find(node)
    parameters = lowering.signature.parameters if lowering else {}
    positional = (each for each in parameters.values() if each.kind < each.VAR_POSITIONAL)
    for parameter, tensor in zip(positional, inputs, strict=False):
        if tensor is None and not _fits(None, parameter.annotation):
            raise Error(f"its input {parameter.name!r} is missing")
    for name, value in node.attributes.items():
        if name in parameters and not _fits(value, parameters[name].annotation):
            wanted = inspect.formatannotation(parameters[name].annotation)
            raise Error(f"attribute {name!r} must be {wanted.replace('collections.abc.', '')}")


def _fits(value: object, annotation: object) -> bool:
    """An annotation that names no class admits anything."""
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (types.UnionType, typing.Union):
        return any(_fits(value, part) for part in parts)
    if kind is collections.abc.Sequence:
        return isinstance(value, tuple) and all(_fits(v, part) for v in value for part in parts)
    if kind in (float, bool):  # ONNX spells a flag as an integer.
        return isinstance(value, int | float)
    if kind is registry.Subgraph:
        return isinstance(value, OnnxGraph)
    if kind in (typing.Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return True
    return isinstance(value, kind)
