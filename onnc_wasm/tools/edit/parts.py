"""Cuts a part out of a model, and glues two together, output to input."""

from collections.abc import Sequence
from typing import TypeAlias

import onnx
import onnx_ir as ir

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.edit import files, graphs

# For each connected input of the second graph, the output of the first that feeds it.
_Feeds: TypeAlias = dict[ir.Value, ir.Value]


def extract(
    source: ModelSource, *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> onnx.ModelProto:
    """The part that computes `outputs` (by default the model's) from `inputs`.

    Any of the model's own inputs that the part still needs come after `inputs`.
    """
    model = files.load(source)
    graph = model.graph
    values = graphs.own_values(graph)
    cuts = [graphs.pick("value", name, values) for name in dict.fromkeys(inputs)]
    ends = [graphs.pick("value", name, values) for name in dict.fromkeys(outputs)]
    graph.outputs[:] = ends or list(graph.outputs)
    _describe(model, [*cuts, *graph.outputs])

    builder, starts = graphs.GraphBuilder(graph), []
    for cut in cuts:
        starts.append(ir.Value(name=cut.name, type=cut.type, shape=cut.shape))
        cut.replace_all_uses_with(starts[-1], replace_graph_outputs=True)
        cut.name = builder.name(graphs.name_of(cut))  # Its node may stay, for other outputs.
    graph.inputs[:] = [*starts, *graph.inputs]
    graphs.prune(model)

    if idle := graphs.by_name(set(starts) - set(graph.inputs)):
        raise Error(f"no output depends on {', '.join(map(repr, sorted(idle)))}")
    return files.as_proto(model)


def _describe(model: ir.Model, ports: Sequence[ir.Value]) -> None:
    inferred = files.inferred_types(model)
    for name, port in graphs.by_name(ports).items():
        if name in inferred:
            ir.serde.deserialize_value_info_proto(inferred[name], port)
        if port.type is None:
            raise Error(
                f"the type of {name!r} cannot be worked out, so the model cannot be cut there"
            )


def merge(
    first: ModelSource, second: ModelSource, connections: Sequence[tuple[str, str]] = ()
) -> onnx.ModelProto:
    """Each connection is an output of `first` and an input of `second`.

    With none, ports of the same name are connected, or else all of them in order. The ports left
    over are the new model's.
    """
    # The two may define different functions of one name.
    model, addition = files.load(first, inline=True), files.load(second, inline=True)
    model = files.upgraded(model, addition.opset_imports)
    addition = files.upgraded(addition, model.opset_imports)
    head, tail = model.graph, addition.graph
    feeds = _feeds(head, tail, connections or _obvious_connections(head, tail))
    head.outputs[:] = [value for value in head.outputs if value not in feeds.values()]
    _separate_sizes(head, tail, feeds)
    _separate_names(head, tail)

    # A node or a value must leave one graph before it can join another.
    nodes, inputs, outputs = list(tail), list(tail.inputs), list(tail.outputs)
    weights = graphs.by_name([value for value in tail.initializers.values() if value not in feeds])
    tail.remove(nodes)
    for values in (tail.inputs, tail.outputs, tail.initializers):
        values.clear()
    for inlet, outlet in feeds.items():
        inlet.replace_all_uses_with(outlet)
    head.extend(nodes)
    head.inputs.extend(value for value in inputs if value not in feeds)
    head.outputs.extend(feeds.get(value, value) for value in outputs)
    head.initializers.update(weights)
    graphs.separate_node_names(head)
    model.ir_version = max(model.ir_version, addition.ir_version)
    model.metadata_props.update(addition.metadata_props | model.metadata_props)
    return files.as_proto(model)


def _obvious_connections(head: ir.Graph, tail: ir.Graph) -> list[tuple[str, str]]:
    outputs = list(graphs.by_name(head.outputs))
    inputs = list(graphs.by_name(graphs.inputs_to_feed(tail)))
    if same := [(name, name) for name in outputs if name in inputs]:
        return same
    if len(outputs) != len(inputs):
        raise Error(f"say which of the outputs {outputs} feeds which of the inputs {inputs}")
    return list(zip(outputs, inputs, strict=True))


def _feeds(head: ir.Graph, tail: ir.Graph, connections: Sequence[tuple[str, str]]) -> _Feeds:
    feeds = {}
    for output, input_name in connections:
        outlet = graphs.pick("output of the first model", output, head.outputs)
        inlet = graphs.pick("input of the second model", input_name, tail.inputs)
        if inlet in feeds:
            raise Error(f"the input {input_name!r} is connected twice")
        if outlet.type != inlet.type or not _fits(outlet.shape, inlet.shape):
            given, wanted = map(graphs.type_text, (outlet, inlet))
            raise Error(f"{output!r} is [{given}], but {input_name!r} takes [{wanted}]")
        feeds[inlet] = outlet
    return feeds


def _fits(given: ir.Shape | None, wanted: ir.Shape | None) -> bool:
    if given is None or wanted is None:
        return True
    return len(given) == len(wanted) and all(
        a == b or not (_is_fixed(a) and _is_fixed(b)) for a, b in zip(given, wanted, strict=True)
    )


def _is_fixed(size: int | ir.SymbolicDim) -> bool:
    return isinstance(size, int) and size > 0


def _name_of(size: int | ir.SymbolicDim) -> str:
    return "" if isinstance(size, int) else size.value or ""


def _separate_sizes(head: ir.Graph, tail: ir.Graph, feeds: _Feeds) -> None:
    """A named size of the second graph becomes what it is fed; any other stays its own."""
    meanings = {
        _name_of(wanted): given
        for inlet, outlet in feeds.items()
        for given, wanted in zip(outlet.shape or (), inlet.shape or (), strict=False)
        if _name_of(wanted) and (_name_of(given) or _is_fixed(given))
    }
    in_head, in_tail = (
        {_name_of(size) for value in graphs.all_values(graph) for size in value.shape or ()}
        for graph in (head, tail)
    )
    taken = in_head | in_tail
    for name in sorted(in_head & in_tail - {"", *meanings}):
        meanings[name] = ir.SymbolicDim(graphs.claim(name, taken))
    for value in graphs.all_values(tail):
        if value.shape is not None:
            value.shape = ir.Shape([meanings.get(_name_of(size), size) for size in value.shape])


def _separate_names(head: ir.Graph, tail: ir.Graph) -> None:
    """Numbers the names that both graphs use. The new model's ports keep theirs where they can."""
    head_ports = graphs.by_name([*head.inputs, *head.outputs])
    in_head, in_tail = graphs.value_names(head), graphs.value_names(tail)
    taken = in_head | in_tail
    numbered = {name: graphs.claim(name, taken) for name in sorted(in_head & in_tail)}
    for graph in (head, tail):
        for value in graphs.all_values(graph):
            if value.name in numbered and (value.name in head_ports) == (graph is tail):
                value.name = numbered[value.name]
