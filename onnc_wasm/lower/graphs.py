"""Walks the nodes of a graph, and lowers each into primitives."""

import functools
import math
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import Origin, Require, Subject
from onnc_wasm.ir.view import Misfit, View
from onnc_wasm.lower import ops, trace
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant
from onnc_wasm.lower.control import branches
from onnc_wasm.lower.control.conditions import Either, Undecided, decided
from onnc_wasm.lower.nodes import definitions, halves, labels, registry, schema
from onnc_wasm.lower.quantization import contrib, rules
from onnc_wasm.lower.quantization.values import NodeValue, as_tensor, map_tensor, outline
from onnc_wasm.lower.static.known import NeedsConstants, NotKnown
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.model import OnnxGraph, OnnxNode
from onnc_wasm.support import progress

__all__ = ["check_sizes", "contrib", "is_supported", "lower_graph", "ops", "refuse_unsupported"]

_Scope: TypeAlias = Mapping[str, NodeValue]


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
    builder: Builder, graph: OnnxGraph, inputs: Sequence[Tensor], outer: _Scope
) -> list[Tensor]:
    refuse_unsupported(graph)
    local = {name: Tensor.of(array) for name, array in graph.constants.items()}
    builder.budget.credit(list(local.values()))
    local.update(zip(graph.inputs, inputs, strict=True))
    builder.own(*local.values())
    values: ChainMap[str, NodeValue] = ChainMap({**local}, dict(outer))
    readers = rules.readers_in(graph)
    for number, node in enumerate(graph.nodes, 1):
        if not outer:
            progress.report(f"lowering node {number:,} of {len(graph.nodes):,}")
        results = _lower_each_way(builder, node, values, readers)
        values.update(zip(node.outputs, results, strict=False))
        builder.has_varying_ranks |= any(isinstance(result, Either) for result in results)
        if builder.observer:
            builder.observer(node, [outline(result) for result in results])

    def exported(name: str) -> Tensor:
        with builder.on_behalf_of(Origin("output", name)):
            return as_tensor(values[name])

    return [exported(name) for name in graph.outputs]


def _lower_each_way(
    builder: Builder, node: OnnxNode, values: _Scope, readers: Mapping[str, list[str]]
) -> Sequence[NodeValue]:
    """Once for each rank that it may meet. An If leaves that to the nodes of its branches."""
    try:
        used = {name: values[name] for name in node.needs}
        names = node.inputs if node.operator == "If" else used
        sides = {n: decided(builder, x) for n in names if isinstance(x := used.get(n), Either)}
        return _lower_node(builder, node, {**values, **sides} if sides else values, readers)
    except Undecided as undecided:
        condition = undecided.condition

    def lower() -> list[Tensor]:
        return list(map(as_tensor, _lower_each_way(builder, node, values, readers)))

    with builder.on_behalf_of(Origin(node.operator, node.name), subject=Subject(str(node), ())):
        return branches.split(builder, condition, lower)


def _lower_node(
    builder: Builder, node: OnnxNode, values: _Scope, readers: Mapping[str, list[str]]
) -> Sequence[NodeValue]:
    inputs = [values[name] if name else None for name in node.inputs]
    while inputs and inputs[-1] is None:
        inputs.pop()
    outlines = [None if value is None else outline(value) for value in inputs]
    lowering = registry.find(node)
    try:
        schema.check(node, outlines)
        if lowering is None:
            return _expand(builder, node, outlines, values)
        lower = functools.partial(lowering, builder, _in_scope(builder, node, values))
        lower = functools.partial(halves.in_float32, node, lower=lower)
        lower = functools.partial(labels.as_indices, builder, node, lower=lower)
        subject = Subject(str(node), tuple(x.shape for x in outlines if x is not None and x.rank))
        with builder.on_behalf_of(Origin(node.operator, node.name), subject=subject):
            named = zip(node.outputs, rules.lower_node(builder, node, inputs, lower), strict=False)
            results = [rules.pass_on(builder, value, readers[name]) for name, value in named]
            tensors = [outline(result) for result in results]
            if node.operator == "Constant":
                builder.budget.credit(tensors)
            builder.budget.charge(tensors)
            builder.own(*tensors)
            check_sizes(builder, tensors)
            return [map_tensor(functools.partial(_settled, builder), x) for x in results]
    except NotKnown as error:
        wanted = error.tensor.buffer
        name = next((n for n in node.inputs if n and outline(values[n]).buffer is wanted), "")
        which = f"its input {name!r}" if name else "an input that decides a shape"
        raise NeedsConstants(f"{node}: {which}", builder.inputs_behind(error.tensor)) from None
    except NeedsConstants as error:
        raise NeedsConstants(f"{node}: {error.subject}", error.inputs) from None
    except Misfit as error:
        raise Misfit(f"{node}: {error}") from None
    except Error as error:
        raise Error(f"{node}: {error}") from None


def _expand(
    builder: Builder, node: OnnxNode, inputs: Sequence[Tensor | None], values: _Scope
) -> list[Tensor]:
    """An absent output keeps its position, with a value that nothing reads."""
    body = definitions.expand(node, inputs)
    if missing := [name for name in body.captures if name not in values]:
        raise Error(f"ONNX's definition of it reads {missing[0]!r}, which nothing produces")
    results = dict(zip(body.outputs, lower_graph(builder, body, (), values), strict=True))
    return [results[name or body.outputs[0]] for name in node.outputs]


def _in_scope(builder: Builder, node: OnnxNode, values: _Scope) -> OnnxNode:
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


def check_sizes(builder: Builder, tensors: Sequence[View]) -> None:
    """What the budget could not hold against its limits before the run."""
    for tensor in (tensor for tensor in tensors if tensor.symbols):
        complaint = f"its result cannot have the shape {list(tensor.shape)}"
        for size in tensor.shape:
            trace.require(0, size, limits.MAX_ELEMENTS, complaint, "size_out_of_range")
        if math.prod(map(sizes.high, tensor.shape)) > limits.MAX_ELEMENTS:
            builder.check(Require(0, tensor.size, limits.MAX_ELEMENTS, "size_out_of_range"))
