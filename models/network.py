"""Writes a float network down layer by layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Floats = NDArray[np.floating[Any]]


def blank_weight(name: str, shape: Sequence[int]) -> TensorProto:
    """A weight with a shape and no values, for `seeding.fill`."""
    return TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)


def float_port(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


class Network:
    """Each layer takes the names of its inputs and returns the name of its output."""

    def __init__(self, name: str, input_name: str, input_shape: Sequence[int]) -> None:
        self._graph = helper.make_graph([], name, [float_port(input_name, input_shape)], [])

    def weight(self, values: Floats) -> str:
        name = f"weight{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def blank(self, *shape: int) -> str:
        name = f"weight{len(self._graph.initializer)}"
        self._graph.initializer.append(blank_weight(name, shape))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}{len(self._graph.node)}"
        self._graph.node.append(
            helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes)
        )
        return f"{name}_out"

    def conv(self, x: str, *weights: str, size: int, stride: int = 1) -> str:
        return self.apply("Conv", x, *weights, **_window(size, stride, size // 2))

    def blank_conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        return self.conv(x, self.blank(outputs, inputs, size, size), size=size, stride=stride)

    def blank_batch_norm(self, x: str, channels: int) -> str:
        return self.apply("BatchNormalization", x, *(self.blank(channels) for _ in range(4)))

    def max_pool(self, x: str, size: int, stride: int, pad: int = 0) -> str:
        return self.apply("MaxPool", x, **_window(size, stride, pad))

    def dense(self, x: str, weight: str, bias: str) -> str:
        return self.apply("Gemm", self.apply("Flatten", x), weight, bias, transB=1)

    def finish(self, output_name: str, output_shape: Sequence[int]) -> onnx.ModelProto:
        """The model whose output is the last layer's."""
        self._graph.node[-1].output[0] = output_name
        self._graph.output.append(float_port(output_name, output_shape))
        return helper.make_model(
            self._graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)]
        )


def _window(size: int, stride: int, pad: int) -> dict[str, list[int]]:
    return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
