"""Lowers a whole model: its inputs, its outputs, and the versions that open sizes call for."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnc_wasm.errors import Error, about
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import RANDOM_STREAM
from onnc_wasm.ir.dtypes import HALVES, INT32, NOT_A_TENSOR, STRING, DType
from onnc_wasm.ir.primitives import Loop, Origin, Subject, walk
from onnc_wasm.ir.program import Graph, calls_in
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Misfit, View
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.tensor import Tensor, assign
from onnc_wasm.lower.control import branches
from onnc_wasm.lower.graphs import check_sizes, lower_graph
from onnc_wasm.lower.nodes import containers, labels, registry
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.state import Guess, Ties, WrongGuess
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.model import Input, OnnxGraph, OnnxModel, OnnxNode

Observer: TypeAlias = Callable[[OnnxNode, Sequence[View]], None]

# Matches those of the operators that are supported today which the first release had too.
_FIRST_OPERATORS = re.compile(
    r"(?!SimplifiedLayerNorm|DequantizePacked|Memcpy)\w+|ai\.onnx\.(ml|preview)\.\w+"
    r"|com\.microsoft\.(QLinear\w+|QGemm|(Deq|Q)uantizeLinear|MatMulIntegerToFloat"
    r"|DynamicQuantizeMatMul|MatMulNBits|GatherBlockQuantized)"
)


def translate(model: OnnxModel, options: Options, observer: Observer | None = None) -> Graph:
    """`observer` sees the results of each node.

    The first release took a lone leading size as 1. A model that it built keeps that, and for any
    other that size is open, unless the model suits only one sample.
    """
    lower = functools.partial(_settled, options=options, observer=observer)
    single = None
    is_old = not model.ties and all(map(_is_of_the_first_release, model.graph.walk()))
    if model.with_open_batch is None or is_old:
        single, is_new = lower(model)
        if model.with_open_batch is None or not is_new:
            return single
    with contextlib.suppress(Error):
        return lower(model.with_open_batch)[0]
    return single or lower(model)[0]


def _is_of_the_first_release(node: OnnxNode) -> bool:
    is_a_users = (node.domain, node.operator) in registry.plugins
    return is_a_users or bool(_FIRST_OPERATORS.fullmatch(node.qualified_operator))


def _settled(model: OnnxModel, options: Options, observer: Observer | None) -> tuple[Graph, bool]:
    """Also whether it needs anything that the first release lacked."""
    guess, grows = Guess(model), False
    while True:
        try:
            return _with_versions(model, options, observer, guess, grows)
        except WrongGuess:
            grows = False  # That may have followed from the guess.
        except trace.MustGrow:
            grows = True


def _with_versions(
    model: OnnxModel, options: Options, observer: Observer | None, guess: Guess, grows: bool
) -> tuple[Graph, bool]:
    builder, general = Builder(options), Builder(options)
    builder.observer, builder.grows = observer, grows
    general.speculates, general.grows, general.words = False, True, builder.words
    try:
        graph = _version(builder, model, guess)
        if graph.is_open and any(isinstance(step.primitive, Loop) for step in walk(graph.steps)):
            builder.make_open()
    except Misfit:
        if not (builder.is_open and builder.has_speculated):
            raise
        builder.has_speculated, general.observer = False, observer  # What it assumed cannot be.
        graph = _version(general, model, guess)
    if graph.is_open and builder.has_speculated:
        try:
            graph.fallback = replace(_version(general, model, guess, is_first=False), is_open=True)
        except Error as error:
            graph.notes += (f"sizes that meet must be equal, and none may broadcast: {error}",)
    graph.words, graph.notes = tuple(builder.words), model.notes + graph.notes
    graph.halves = _halves_in(model.graph)
    draws = any(call.kernel is RANDOM_STREAM for _, call in calls_in(graph.steps))
    has_new_ports = graph.string_ports or graph.outputs.keys() != set(model.graph.outputs)
    return graph, bool(graph.is_open or draws or has_new_ports or builder.has_varying_ranks)


def _halves_in(graph: OnnxGraph) -> tuple[DType, ...]:
    nodes = list(graph.walk())
    graphs = [graph, *(subgraph for node in nodes for subgraph in node.subgraphs)]
    values = [value for each in graphs for value in each.constants.values()]
    values += [value for node in nodes for value in node.attributes.values()]
    found = {value.dtype for value in values if isinstance(value, np.ndarray)}
    return tuple(sorted(HALVES & found, key=str))


def _version(builder: Builder, model: OnnxModel, guess: Guess, is_first: bool = True) -> Graph:
    ties = Ties(builder, model, guess, is_first)
    inputs = {
        name: ties.input(name) if name in model.ties else _input(builder, name, port)
        for name, port in model.inputs.items()
    }
    values = lower_graph(builder, model.graph, [inputs[name] for name in model.graph.inputs], {})
    results = dict(zip(model.graph.outputs, values, strict=True))
    ties.carry(results)
    graph = Graph(builder.inputs, {}, builder.steps, state=ties.settle())
    results = {name: x for name, x in results.items() if name not in model.ties.values()}
    for name in results:
        with about(f"output {name!r}"), builder.on_behalf_of(Origin("output", name)):
            results[name], rank = branches.as_output(builder, results[name])
            if name in model.last:
                results[name], length = _last_position(builder, name, results[name], rank)
                graph.cut_lengths += (length,) if length not in (1, *graph.cut_lengths) else ()
        graph.ranks |= {} if rank is None else {name: rank}
    for name, result in containers.as_ports(results).items():
        strings = labels.as_labelled(result)
        graph.outputs[name] = _output(builder, name, result if strings is None else strings)
        if strings is not None and strings.labels is not None:
            graph.labels[name] = strings.labels
        elif strings is not None:
            graph.string_ports.add(name)
    graph.string_ports.update(name for name, x in inputs.items() if isinstance(x, labels.Labelled))
    graph.reproducible, graph.notes = builder.reproducible, builder.all_notes()
    graph.weight_blocks = builder.weight_blocks
    written = (view for step in walk(graph.steps) for view in step.primitive.writes)
    graph.is_open = builder.is_open or any(sizes.is_open(view.buffer.size) for view in written)
    builder.finish()
    return graph


def _input(builder: Builder, name: str, port: Input) -> Tensor:
    """Axes of one name are taken to be equal for as long as the builder speculates."""

    def owned(size: Size) -> Size:
        return next((replace(s, builder=builder).size for s in sizes.symbols(size)), size)

    def assumed(size: Size) -> Size:
        symbol = next(sizes.symbols(size), None)
        if symbol is None or symbol.like is None or not builder.speculates:
            return size
        first = next(s for x in builder.inputs.values() for s in x.symbols if s.name == symbol.like)
        builder.has_speculated = True
        trace.require_equal(first.size, size, "")
        return first.size

    dtype = INT32 if port.dtype == STRING else port.dtype
    builder.inputs[name] = whole = Tensor.empty(dtype, map(owned, port.shape))
    with builder.on_behalf_of(subject=Subject(f"input {name!r}", (whole.shape,))):
        tensor = replace(Tensor.empty(dtype, map(assumed, whole.shape)), buffer=whole.buffer)
        check_sizes(builder, [tensor])
    return labels.labelled(tensor) if port.dtype == STRING else tensor


def _last_position(
    builder: Builder, name: str, x: Tensor, rank: Size | None
) -> tuple[Tensor, Size]:
    """Also how many there were."""
    if x.rank < 2 or x.dtype == NOT_A_TENSOR or rank not in (None, x.rank):
        raise Error("--last takes a tensor that always has the shape [..., positions, values]")
    length = x.shape[-2]
    with builder.on_behalf_of(subject=Subject(f"--last {name!r}", (x.shape,))):
        trace.require(1, length, sizes.LARGEST, "it has no last position", "size_out_of_range")
    return x.narrow(-2, length - 1, 1), length


def _output(builder: Builder, name: str, result: Tensor) -> Tensor:
    port = Tensor.empty(result.dtype, result.shape)
    builder.own(port)
    with about(f"output {name!r}"), builder.on_behalf_of(Origin("output", name)):
        assign(port, result)
    return port
