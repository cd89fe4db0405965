"""Asks onnxruntime for any of a graph's values: as the file has them, or more exactly."""

import copy
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx import helper

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array, is_float, is_text
from onnc_wasm.host.runner import Runner
from onnc_wasm.reader.bindings import bind_constant
from onnc_wasm.reader.model import MOVING
from onnc_wasm.tools.edit import files, graphs

_FATAL_ONLY = 4  # onnxruntime's errors come back as exceptions, and need no log line too.
# onnxruntime loses digits in these, in a long sum or near 0, and has no better kernel for float64.
# onnx.reference computes them instead. It disregards what some operators meant at old opsets, but
# each of these has only ever had one meaning.
_IN_NUMPY = {
    *("GlobalAveragePool", "InstanceNormalization", "LpNormalization"),
    *("Elu", "Mish", "Selu", "Sigmoid", "Softplus", "Swish"),
}
_HALVES: dict[int, str] = {ir.DataType.BFLOAT16: "bfloat16", ir.DataType.FLOAT16: "float16"}


class Reference:
    def __init__(self, source: onnx.ModelProto, consts: Mapping[str, ArrayLike]) -> None:
        self._source = source
        fixed = (value for value in source.graph.input if value.name in consts)
        self._constants = {value.name: bind_constant(value, consts[value.name]) for value in fixed}

    @functools.cached_property
    def model(self) -> ir.Model:
        model = files.load(_without_map_types(self._source))
        for name, value in graphs.by_name(graphs.own_values(model.graph)).items():
            if name in self._constants:
                value.const_value = ir.tensor(self._constants[name].copy(), name=name)
                model.graph.register_initializer(value)
        model.graph.inputs[:] = graphs.inputs_to_feed(model.graph)
        return model

    @functools.cached_property
    def names(self) -> set[str]:
        return set(graphs.by_name(graphs.own_values(self.model.graph)))

    def part(self, names: Sequence[str]) -> ir.Model:
        """The model cut down to the named values, and free of shapes that --shape may overrule."""
        part = self.model.clone()
        graph, values = part.graph, graphs.by_name(graphs.own_values(part.graph))
        graph.outputs.clear()
        graphs.forget_inner_shapes(graph)
        for value in graph.inputs:
            value.shape = None
        for name in names:
            # A compiled model gives ZipMap's scores as the tensor that they came from.
            maker = values[name].producer()
            zipped = maker.inputs[0] if maker and maker.op_type == "ZipMap" else None
            graph.outputs.append(zipped or values[name])
        graphs.prune(part)
        return part

    def values(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """From the graph as it is written, with no fusion. Sequences come as a build has them."""
        part = self.part(names)
        feed = {name: inputs[name] for name in graphs.by_name(part.graph.inputs) if name in inputs}
        feed |= {name: x.astype(object) for name, x in feed.items() if is_text(x.dtype)}
        values = dict(zip(names, _run(files.as_proto(part), feed), strict=True))
        sequences = [(name, value) for name, value in values.items() if isinstance(value, list)]
        values |= {f"{name}.{i}": item for name, items in sequences for i, item in enumerate(items)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def exact_values(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """Node by node in float64, or in float32 where a node has no such kernel."""
        model = files.inlined(self.part(names))
        graph = model.graph
        values = {value: inputs[name] for name, value in graphs.by_name(graph.inputs).items()}
        values |= {value: graphs.constant(value) for value in graph.initializers.values()}
        readers = Counter(value for node in graph for value in graphs.reads(node))
        for node in graph:
            feed = {graphs.name_of(value): values[value] for value in graphs.reads(node)}
            results = _run_exactly(node, feed, model)
            values.update(zip(graphs.by_name(node.outputs).values(), results, strict=True))
            for value in graphs.reads(node):
                readers[value] -= 1
                if not readers[value] and not value.is_graph_output():
                    del values[value]
        return {name: values[value] for name, value in zip(names, graph.outputs, strict=True)}

    @functools.cached_property
    def halves(self) -> dict[str, str]:
        """For each value that has been through arithmetic in 16 bits, the coarsest such type."""
        found: dict[str, str] = {}
        model = files.inlined(self.model)
        inferred = files.inferred_types(model).items()
        own = {name: _HALVES.get(info.type.tensor_type.elem_type) for name, info in inferred}
        for node in model.graph:
            types = {found.get(graphs.name_of(value)) for value in graphs.reads(node)}
            for inner in graphs.with_inner_nodes(node):
                if inner.op_type not in MOVING | {"Constant"}:  # These round nothing.
                    types.update(map(own.get, graphs.by_name(inner.outputs)))
            if coarsest := next((name for name in _HALVES.values() if name in types), None):
                found.update(dict.fromkeys(graphs.by_name(node.outputs), coarsest))
        return found


def _without_map_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx-ir cannot hold the declared type of ZipMap's result."""
    if any(node.op_type == "ZipMap" for node in model.graph.node):
        model = copy.deepcopy(model)
        for value in (*model.graph.output, *model.graph.value_info):
            if value.type.sequence_type.elem_type.HasField("map_type"):
                value.ClearField("type")
    return model


def _run_exactly(node: ir.Node, feed: Mapping[str, Any], model: ir.Model) -> list[Any]:
    if not all(isinstance(array, np.ndarray) for array in feed.values()):
        raise Error(f"node {node.name!r} ({node.op_type}) takes more than tensors")
    proto = ir.serde.serialize_node(node)
    opsets = [helper.make_opsetid(*each) for each in model.opset_imports.items()]
    run = _run_in_numpy if node.op_type in _IN_NUMPY and not node.domain else _run

    def run_in(dtype: type) -> list[Any]:
        arrays = {name: x.astype(dtype) if is_float(x.dtype) else x for name, x in feed.items()}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
        graph = helper.make_graph([proto], "node", inputs, outputs)
        return run(
            helper.make_model(graph, ir_version=model.ir_version, opset_imports=opsets), arrays
        )

    try:
        return run_in(np.float64)
    except Error:
        return run_in(np.float32)


def _run_in_numpy(model: onnx.ModelProto, feed: dict[str, Array]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # It is slow to import, and seldom needed.

    try:
        with np.errstate(all="ignore"):
            return [np.asarray(each) for each in ReferenceEvaluator(model).run(None, feed)]
    except Exception as error:
        raise Error(f"onnx.reference cannot run {model.graph.node[0].op_type}: {error}") from error


def _run(model: onnx.ModelProto, feed: dict[str, Array]) -> list[Any]:
    try:
        import onnxruntime
    except ImportError as error:
        raise Error("onnxruntime is not installed: `pip install onnxruntime` adds it") from error

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        names, run = [value.name for value in model.graph.output], onnxruntime.RunOptions()
        runner = Runner(interrupt=lambda: setattr(run, "terminate", True))  # For Ctrl-C.
        return list(runner.call(lambda: session.run(names, feed, run)))
    except Exception as error:  # Its exceptions have no base class of their own.
        raise Error(f"onnxruntime, the reference, cannot run the model: {error}") from error
