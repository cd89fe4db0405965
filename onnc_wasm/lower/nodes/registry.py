"""Which function lowers which operator.

A lowering takes the node's inputs by position, with None for an absent one, and its attributes
by name. It may also name the parameters `opset`, `output_count` and `builder`. An attribute that is
a graph arrives as a `Subgraph`. A cached build reads `plugins`, so this module imports no numpy.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from onnc_wasm.errors import Error

if TYPE_CHECKING:
    from onnc_wasm.lower.algebra.tensor import Tensor
    from onnc_wasm.lower.trace import Builder
    from onnc_wasm.reader.model import OnnxGraph, OnnxNode

_Function = TypeVar("_Function", bound=Callable[..., Any])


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
    function: Callable[..., Any]

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(
        self, builder: Builder, node: OnnxNode, inputs: Sequence[Tensor | None]
    ) -> list[Tensor]:
        results = self.invoke(builder, node, inputs)
        outputs = list(results) if isinstance(results, Iterable) else [results]
        if len(outputs) < (count := _output_count(node)):
            raise Error(f"it has {count} outputs, and only {len(outputs)} are supported")
        return outputs

    def invoke(
        self, builder: Builder, node: OnnxNode, inputs: Sequence[object], **context: Any
    ) -> Any:
        """Whatever the function returns. It gets those of `context` that it names."""
        parameters = self.signature.parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for name in node.attributes:
            if name not in parameters and not takes_any:
                raise Error(f"attribute {name!r} is not supported")
        context |= {"opset": node.opset, "output_count": _output_count(node)}
        context |= {"declared_outputs": len(node.outputs), "node": node, "builder": builder}
        named = node.attributes | {key: context[key] for key in context if key in parameters}
        try:
            self.signature.bind(*inputs, **named)
        except TypeError as error:
            raise Error(f"its inputs and attributes do not fit: {error}") from None
        return self.function(*inputs, **named)


def _output_count(node: OnnxNode) -> int:
    return max((index + 1 for index, name in enumerate(node.outputs) if name), default=0)


# By domain and name, and then by the first opset.
Table: TypeAlias = dict[tuple[str, str], dict[int, Lowering]]
_lowerings: Table = {}
plugins: Table = {}  # Those that users have added.


def operator(
    name: str, *, since: int = 1, domain: str = "", table: Table = _lowerings
) -> Callable[[_Function], _Function]:
    """Registers a lowering, for the opsets from `since` until one that has its own."""

    def register(function: _Function) -> _Function:
        table.setdefault((domain, name), {})[since] = Lowering(function)
        return function

    return register


def registered() -> dict[tuple[str, str], int]:
    """The first opset of each operator that has a lowering, by domain and name."""
    return {key: min(versions) for key, versions in _lowerings.items()}


def find(node: OnnxNode) -> Lowering | None:
    key = node.domain, node.operator
    versions = _lowerings.get(key, {}) | plugins.get(key, {})
    since = max((version for version in versions if version <= node.opset), default=None)
    return None if since is None else versions[since]
