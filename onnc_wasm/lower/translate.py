"""Walks a model's nodes and lowers each into primitives."""

import functools
from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import Origin
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Misfit, View
from onnc_wasm.lower import ops, quantized
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant
from onnc_wasm.lower.nodes import definitions, halves, labels, registry, schema
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.static.known import NeedsConstants, NotKnown
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.model import Input, OnnxGraph, OnnxModel, OnnxNode

__all__ = ["ops", "translate"]

Observer: TypeAlias = Callable[[OnnxNode, Sequence[View]], None]


def translate(model: OnnxModel, options: Options, observer: Observer | None = None) -> Graph:
    """`observer` sees the results of each node."""
    builder = Builder(options)
    builder.observer = observer
    inputs = {name: _input(builder, port) for name, port in model.inputs.items()}
    builder.inputs.update(inputs)
    with quantized.bookkeeping():
        results = lower_graph(builder, model.graph, list(inputs.values()), {})
        graph = Graph(dict(inputs), {}, builder.steps)
        for name, result in zip(model.graph.outputs, results, strict=True):
            if (strings := labels.as_labelled(result)) is not None:
                result, graph.labels[name] = strings, strings.labels
            graph.outputs[name] = _output(builder, name, result)
        graph.reproducible = quantized.rounds_floats()
        graph.notes = (*dict.fromkeys(builder.notes), *quantized.notes())
    builder.writers.clear()  # Or every constant that a step once read would outlive its use.
    return graph


def is_supported(node: OnnxNode) -> bool:
    return bool(registry.find(node)) or definitions.exists(node.domain, node.operator, node.opset)


def refuse_unsupported(graph: OnnxGraph) -> None:
    """Subgraphs count only once they are lowered, since a branch may never be."""
    if all(map(is_supported, graph.nodes)):
        return
    missing: dict[str, list[str]] = defaultdict(list)
    for node in graph.walk():
        if not is_supported(node):
            missing[f"{node.qualified_operator} at opset {node.opset}"].append(node.name)
    lines = [
        f"  {operator}: node {first!r}" + (f" and {len(others)} more" if others else "")
        for operator, (first, *others) in sorted(missing.items())
    ]
    raise Error("\n".join(["the model has operators that are not supported:", *lines]))


def lower_graph(
    builder: Builder, graph: OnnxGraph, inputs: Sequence[Tensor], outer: Mapping[str, Tensor]
) -> list[Tensor]:
    refuse_unsupported(graph)
    local = {name: Tensor.of(array) for name, array in graph.constants.items()}
    builder.budget.credit(list(local.values()))
    local.update(zip(graph.inputs, inputs, strict=True))
    builder.own(*local.values())
    values = ChainMap(local, dict(outer))
    for node in graph.nodes:
        results = _lower_node(builder, node, values)
        local.update(zip(node.outputs, results, strict=False))
        if builder.observer:
            builder.observer(node, results)
    return [values[name] for name in graph.outputs]


def _lower_node(builder: Builder, node: OnnxNode, values: Mapping[str, Tensor]) -> list[Tensor]:
    inputs = [values[name] if name else None for name in node.inputs]
    while inputs and inputs[-1] is None:
        inputs.pop()
    lowering = registry.find(node)
    try:
        schema.check(node, inputs)
        if lowering is None:
            return _expand(builder, node, inputs, values)
        lower = functools.partial(
            quantized.lower, builder, lowering, _in_scope(builder, node, values)
        )
        with builder.on_behalf_of(Origin(node.operator, node.name)):
            lower = functools.partial(halves.in_float32, node, lower=lower)
            results = labels.as_indices(node, inputs, lower)
            if node.operator == "Constant":
                builder.budget.credit(results)
            builder.budget.charge(results)
            builder.own(*results)
            return [_settled(builder, result) for result in results]
    except NotKnown as error:
        name = next((n for n in node.inputs if n and values[n].buffer is error.tensor.buffer), "")
        which = f"its input {name!r}" if name else "an input that decides a shape"
        raise NeedsConstants(f"{node}: {which}", builder.inputs_behind(error.tensor)) from None
    except NeedsConstants as error:
        raise NeedsConstants(f"{node}: {error.subject}", error.inputs) from None
    except Misfit as error:
        raise Misfit(f"{node}: {error}") from None
    except Error as error:
        raise Error(f"{node}: {error}") from None


def _expand(
    builder: Builder, node: OnnxNode, inputs: Sequence[Tensor | None], values: Mapping[str, Tensor]
) -> list[Tensor]:
    """An absent output keeps its position, with a value that nothing reads."""
    body = definitions.expand(node, inputs)
    results = dict(zip(body.outputs, lower_graph(builder, body, (), values), strict=True))
    return [results[name or body.outputs[0]] for name in node.outputs]


def _in_scope(builder: Builder, node: OnnxNode, values: Mapping[str, Tensor]) -> OnnxNode:
    def lower(graph: OnnxGraph, inputs: Sequence[Tensor]) -> list[Tensor]:
        results = lower_graph(builder, graph, inputs, values)
        labels.refuse_strings(results)
        return results

    subgraphs = {
        name: registry.Subgraph(value, lower)
        for name, value in node.attributes.items()
        if isinstance(value, OnnxGraph)
    }
    return replace(node, attributes=node.attributes | subgraphs)


def _settled(builder: Builder, tensor: Tensor) -> Tensor:
    """The fixed sizes picked out of a shape that varies are plain constants.

    A vast repetition of a constant is left to the run, or a reader would spell it out here.
    """
    if not tensor.is_known:
        return tensor
    if not builder.budget.admits_repetition(tensor):
        memory = Tensor.empty(tensor.dtype, [tensor.buffer.size])
        assign(memory, replace(memory, buffer=tensor.buffer))
        memory.buffer.mutable = True  # Keeps the passes from undoing the copy.
        return replace(tensor, buffer=memory.buffer)
    if not tensor.is_constant:
        tensor = constant(tensor.unexpand().array, tensor.dtype).expand(tensor.shape)
        builder.own(tensor)
    return tensor


def _input(builder: Builder, port: Input) -> Tensor:
    def extent(size: Size) -> Size:
        return next((replace(s, builder=builder).size for s in sizes.symbols(size)), size)

    return Tensor.empty(port.dtype, map(extent, port.shape))


def _output(builder: Builder, name: str, result: Tensor) -> Tensor:
    port = Tensor.empty(result.dtype, result.shape)
    builder.own(port)
    try:
        with builder.on_behalf_of(Origin("output", name)):
            assign(port, result)
    except Error as error:
        raise Error(f"output {name!r}: {error}") from None
    return port
