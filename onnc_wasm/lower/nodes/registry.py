"""Which function lowers which operator.

A lowering takes the node's inputs by position, with None for an absent one, and its attributes
by name. It may also name the parameters `opset` and `output_count`. An attribute that is a graph
arrives as a `Subgraph`.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from onnc_wasm.errors import Error
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.reader.model import OnnxGraph, OnnxNode

Results: TypeAlias = Tensor | Sequence[Tensor]
_Function = TypeVar("_Function", bound=Callable[..., Results])


@dataclass(frozen=True)
class Subgraph:
    """A branch or a body. Each call lowers its nodes, with the values around it in scope."""

    graph: OnnxGraph
    lower: Callable[[OnnxGraph, Sequence[Tensor]], list[Tensor]]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        if len(inputs) != len(self.graph.inputs):
            raise Error(f"its graph has {len(self.graph.inputs)} input(s), not {len(inputs)}")
        return self.lower(self.graph, inputs)


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Results]

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, node: OnnxNode, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        parameters = self.signature.parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for name in node.attributes:
            if name not in parameters and not takes_any:
                raise Error(f"attribute {name!r} is not supported")
        count = max((index + 1 for index, name in enumerate(node.outputs) if name), default=0)
        context: dict[str, Any] = {"opset": node.opset, "output_count": count}
        context |= {"declared_outputs": len(node.outputs), "node": node}
        named = node.attributes | {key: context[key] for key in context if key in parameters}
        try:
            self.signature.bind(*inputs, **named)
        except TypeError as error:
            raise Error(f"its inputs and attributes do not fit: {error}") from None
        results = self.function(*inputs, **named)
        outputs = [results] if isinstance(results, Tensor) else list(results)
        if len(outputs) < count:
            raise Error(f"it has {count} outputs, and only {len(outputs)} are supported")
        return outputs


_lowerings: dict[tuple[str, str], dict[int, Lowering]] = {}


def operator(name: str, *, since: int = 1, domain: str = "") -> Callable[[_Function], _Function]:
    """Registers a lowering, for the opsets from `since` until one that has its own."""

    def register(function: _Function) -> _Function:
        _lowerings.setdefault((domain, name), {})[since] = Lowering(function)
        return function

    return register


def registered() -> dict[tuple[str, str], int]:
    """The first opset of each operator that has a lowering, by domain and name."""
    return {key: min(versions) for key, versions in _lowerings.items()}


def find(node: OnnxNode) -> Lowering | None:
    versions = _lowerings.get((node.domain, node.operator), {})
    since = max((version for version in versions if version <= node.opset), default=None)
    return None if since is None else versions[since]
