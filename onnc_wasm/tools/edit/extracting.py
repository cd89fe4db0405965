"""Cuts a part out of a model."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.edit import files, graphs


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
