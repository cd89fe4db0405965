"""Cuts a part out of a model."""

from collections.abc import Sequence

import onnx
from onnx import ValueInfoProto, helper

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.edit import graphs
from onnc_wasm.tools.edit.files import editable, serialised


def extract(
    source: ModelSource, *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> onnx.ModelProto:
    """The part that computes `outputs` (by default the model's) from `inputs`.

    Any of the model's own inputs that the part still needs come after `inputs`.
    """
    model = editable(source)
    graph = model.graph
    graphs.sort_nodes(graph)  # Shape inference goes through the nodes once, in order.
    cut = list(dict.fromkeys(inputs))
    ends = list(dict.fromkeys(outputs)) or [port.name for port in graph.output]
    ports = _describe(model, [*cut, *ends])

    _disconnect(graph, set(cut))
    new_inputs = [*(ports[name] for name in cut), *graph.input]
    del graph.input[:], graph.output[:]
    graph.input.extend(new_inputs)
    graph.output.extend(ports[name] for name in ends)
    graphs.keep_only(graph.value_info, lambda port: port.name not in ports)
    graphs.prune(graph)

    if idle := set(cut) - {port.name for port in graph.input}:
        raise Error(f"no output depends on {', '.join(map(repr, sorted(idle)))}")
    return model


def _describe(model: onnx.ModelProto, names: Sequence[str]) -> dict[str, ValueInfoProto]:
    """The type and shape of each named value."""
    try:
        graph = onnx.shape_inference.infer_shapes(serialised(model), data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Error(f"cannot work out the model's types: {error}") from None
    weights = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
    ]
    known = {port.name: port for port in (*weights, *graph.value_info, *graph.output, *graph.input)}
    values = graphs.value_names(graph)
    for name in names:
        if name not in values:
            raise graphs.not_found("value", name, values)
        if name not in known or not known[name].type.WhichOneof("value"):
            raise Error(
                f"the type of {name!r} cannot be worked out, so the model cannot be cut there"
            )
    return {name: known[name] for name in names}


def _disconnect(graph: onnx.GraphProto, cut: set[str]) -> None:
    """Takes away what used to define the values that become inputs."""
    taken = graphs.all_value_names(graph)
    for node in graph.node:  # A node stays if another of its outputs is needed.
        node.output[:] = [
            graphs.claim(name, taken) if name in cut else name for name in node.output
        ]
    graphs.keep_only(graph.input, lambda port: port.name not in cut)
    graphs.keep_only(graph.initializer, lambda tensor: tensor.name not in cut)
