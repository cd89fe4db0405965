"""Asks onnxruntime for any of a graph's values."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.host.runner import Runner

_FATAL_ONLY = 4  # onnxruntime's errors come back as exceptions, and need no log line too.


def reference_values(
    model: onnx.ModelProto, inputs: Mapping[str, Array], names: Sequence[str]
) -> dict[str, Array]:
    """Runs the graph as it is written, with no fusion. Values that are not tensors are left out."""
    try:
        import onnxruntime
    except ImportError as error:
        raise Error("onnxruntime is not installed: `pip install onnxruntime` adds it") from error

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1
    # A compiled model gives ZipMap's scores as the tensor that they came from.
    zipped = {n.output[0]: n.input[0] for n in model.graph.node if n.op_type == "ZipMap"}
    asked = [zipped.get(name, name) for name in names]
    part = _part(model, asked)
    feed = {value.name: inputs[value.name] for value in part.graph.input if value.name in inputs}
    try:
        session = onnxruntime.InferenceSession(
            part.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        run = onnxruntime.RunOptions()
        runner = Runner(interrupt=lambda: setattr(run, "terminate", True))  # For Ctrl-C.
        results = runner.call(lambda: session.run(asked, feed, run))
        values = dict(zip(names, results, strict=True))
    except Exception as error:  # Its exceptions have no base class of their own.
        raise Error(f"onnxruntime, the reference, cannot run the model: {error}") from error
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def needed_nodes(graph: onnx.GraphProto, names: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes from which the named values are made, each after those that it reads."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    producers.pop("", None)
    ordered: dict[int, onnx.NodeProto] = {}
    entered = set()
    pending = sorted((producers[name] for name in names if name in producers), reverse=True)
    while pending:
        index = pending[-1]
        if index in entered:
            ordered.setdefault(pending.pop(), graph.node[index])
        else:
            entered.add(index)
            sources = {producers[name] for name in reads(graph.node[index]) if name in producers}
            pending += sorted(sources - ordered.keys(), reverse=True)
    return list(ordered.values())


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and every name that its subgraphs use."""
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (value.name for value in graph.output)
            for inner in graph.node:
                yield from reads(inner)


def _part(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """The model cut down to the named values, and free of shapes that --shape may overrule."""
    nodes = needed_nodes(model.graph, names)
    used = {*names, *(name for node in nodes for name in reads(node))}
    part = onnx.helper.make_model(
        onnx.helper.make_graph(
            nodes,
            "part",
            [value for value in model.graph.input if value.name in used],
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)],
            [tensor for tensor in model.graph.initializer if tensor.name in used],
            sparse_initializer=model.graph.sparse_initializer,
        ),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
        functions=model.functions,
    )
    for value in part.graph.input:
        value.type.tensor_type.ClearField("shape")
    return part
