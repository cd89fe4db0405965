"""Times MobileNetV2 beside XNNPACK, as LiteRT.js has it, both in Node on one thread."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

import onnc_wasm
from benchmarks import contenders, machine, race
from benchmarks.cases import CASES
from benchmarks.trial import Trial
from onnc_wasm.ir.dtypes import Array

_ROUNDS = 31
_OPERATORS = "PAD", "CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MEAN", "FULLY_CONNECTED"


class _Tflite:
    """The same graph and weights, channels last and with each Relu6 in its convolution."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = onnx.shape_inference.infer_shapes(model).graph
        values = (*graph.input, *graph.value_info, *graph.output)
        self._shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}
        self._weights = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        self._buffers = [schema.BufferT()]
        self._graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0])
        self._indices = {graph.input[0].name: self._value(graph.input[0].name)}
        for node in graph.node:
            self._add(node)
        self._graph.outputs = [self._indices[graph.output[0].name]]

    def content(self) -> bytes:
        numbers = (getattr(schema.BuiltinOperator, name) for name in _OPERATORS)
        codes = [schema.OperatorCodeT(deprecatedBuiltinCode=n, builtinCode=n) for n in numbers]
        model = schema.ModelT(3, codes, [self._graph], buffers=self._buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _add(self, node: onnx.NodeProto) -> None:
        sources = [self._indices[name] for name in node.input if name in self._indices]
        weights = [self._weights[name] for name in node.input if name in self._weights]
        if node.op_type in ("Clip", "Flatten"):
            self._indices[node.output[0]] = sources[0]
            if node.op_type == "Clip":
                options = self._graph.operators[-1].builtinOptions
                options.fusedActivationFunction = schema.ActivationFunctionType.RELU6
        elif node.op_type != "Constant":
            result = self._indices[node.output[0]] = self._value(node.output[0])
            match node.op_type:
                case "Conv":
                    self._convolve(node, sources[0], result, *weights)
                case "Add":
                    self._emit("ADD", sources, result, schema.AddOptionsT())
                case "GlobalAveragePool":
                    axes = self._constant(np.array([1, 2], np.int32))
                    self._emit("MEAN", [*sources, axes], result, schema.ReducerOptionsT(True))
                case "Gemm":
                    sources += map(self._constant, weights)
                    self._emit("FULLY_CONNECTED", sources, result, schema.FullyConnectedOptionsT())

    def _convolve(self, node: onnx.NodeProto, source: int, result: int, *weights: Array) -> None:
        given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        (filters, bias), stride, pad = weights, given["strides"][0], given["pads"][0]
        window: dict[str, Any] = {"strideW": stride, "strideH": stride}
        if stride > 1:  # "SAME" would pad only after. XNNPACK takes a Pad into its convolution.
            pads = np.array([[0, 0], [pad, pad], [pad, pad], [0, 0]], np.int32)
            padded = self._tensor(self._graph.tensors[source].shape + pads.sum(1))
            self._emit("PAD", [source, self._constant(pads)], padded, schema.PadOptionsT())
            source, window["padding"] = padded, schema.Padding.VALID
        name, order, options = "CONV_2D", (0, 2, 3, 1), schema.Conv2DOptionsT(**window)
        if given["group"] > 1:
            name, order = "DEPTHWISE_CONV_2D", (1, 2, 3, 0)
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **window)
        constants = map(self._constant, (filters.transpose(order), bias))
        self._emit(name, [source, *constants], result, options)

    def _emit(self, name: str, inputs: list[int], result: int, options: Any) -> None:
        kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        operator = schema.OperatorT(_OPERATORS.index(name), inputs, [result], kind, options)
        self._graph.operators.append(operator)

    def _value(self, name: str) -> int:
        batch, channels, *space = self._shapes[name]
        return self._tensor([batch, *space, channels])

    def _constant(self, array: Array) -> int:
        self._buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        kind = getattr(schema.TensorType, array.dtype.name.upper())
        return self._tensor(array.shape, type=kind, buffer=len(self._buffers) - 1)

    def _tensor(self, shape: Any, **fields: Any) -> int:
        index = len(self._graph.tensors)
        self._graph.tensors.append(schema.TensorT(list(shape), name=f"t{index}", **fields))
        return index


def main() -> None:
    machine.install_peer()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        trial = Trial(CASES["mobilenetv2"], Path(folder, "trial"))
        onnc_wasm.build(trial.model, contenders.built_file(trial, "").parent)
        (trial.folder / "model.tflite").write_bytes(_Tflite(onnx.load(trial.model)).content())
        workers = {
            name: running.enter_context(contenders.start(name, trial)).run_for
            for name in ("xnnpack", "peer", "node")
        }
        times = race.race(workers, _ROUNDS)
    for name, label in (("xnnpack", "XNNPACK"), ("peer", machine.PEER)):
        ratio = times[name] / times["node"]
        print(f"{label}: {times[name]:.3g} ms, {ratio:.2f} times our {times['node']:.3g}")


if __name__ == "__main__":
    main()
