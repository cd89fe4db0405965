"""Seeded weights under which a wrong kernel shows.

Weights that are merely random let activations fade or blow up with depth. So a probe image goes
through the net node by node, and each Conv and Gemm is scaled until its output has a set size
(after Mishkin and Matas's layer-sequential unit-variance initialisation).
"""

import zlib
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from models.network import Floats

Values = dict[str, NDArray[Any]]

_PRODUCTS = ("Conv", "Gemm")
_VIEWS = ("Reshape", "Unsqueeze")
# The (operator, input position) pairs that multiply or divide, and so must lie around 1.
_FACTORS = (("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1))
# LRN's constants are made for pixels in 0..255. On values around 1 it would change nothing.
_SIZE_BEFORE_LRN = 100.0


def fill(model: onnx.ModelProto, seed: str) -> onnx.ModelProto:
    """Gives every float weight of the model values, in place, for inputs of unit variance."""
    graph = model.graph
    random = np.random.default_rng(zlib.crc32(seed.encode()))
    origins = _origins(graph)
    roles = {
        origins.get(value, value): (node.op_type, position)
        for node in graph.node
        if node.op_type not in _VIEWS
        for position, value in enumerate(node.input)
    }
    values: Values = {
        tensor.name: _draw(random, tuple(tensor.dims), *roles[tensor.name])
        if tensor.data_type == TensorProto.FLOAT
        else numpy_helper.to_array(tensor)
        for tensor in graph.initializer
    }
    for port in graph.input:
        shape = [size.dim_value for size in port.type.tensor_type.shape.dim]
        values[port.name] = random.standard_normal(shape, np.float32)

    before_lrn = _feeding_lrn(graph)
    for node in graph.node:
        if node.op_type in _PRODUCTS:
            size = _SIZE_BEFORE_LRN if node.output[0] in before_lrn else 1.0
            _scale_product(model, node, values, origins, size)
        values[node.output[0]] = _evaluate(model, node, values)

    for tensor in graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(values[tensor.name], tensor.name))
    return model


def _draw(
    random: np.random.Generator, shape: tuple[int, ...], operator: str, position: int
) -> Floats:
    centred = random.random(shape, np.float32) - np.float32(0.5)
    if (operator, position) in _FACTORS:
        return centred + 1
    return centred if operator in _PRODUCTS and position == 1 else centred / 2


def _scale_product(
    model: onnx.ModelProto,
    node: onnx.NodeProto,
    values: Values,
    origins: dict[str, str],
    size: float,
) -> None:
    """Scales a node's weight and bias so that its output's root mean square is about `size`."""
    _, weight, *biases = node.input
    unbiased = values | {bias: np.zeros_like(values[bias]) for bias in biases}
    measured = np.sqrt(np.mean(np.square(_evaluate(model, node, unbiased), dtype=np.float64)))
    # Coarse steps keep the last bits of the measurement, which differ by CPU, out of the file.
    gain = np.float32(2 ** (round(4 * np.log2(size / measured)) / 4))
    for name in {weight, origins.get(weight, weight)}:
        values[name] *= gain
    for bias in biases:
        values[bias] *= np.float32(size)


def _origins(graph: onnx.GraphProto) -> dict[str, str]:
    """For each reshaped weight, the initializer that it comes from."""
    stored = {tensor.name for tensor in graph.initializer}
    return {
        node.output[0]: node.input[0]
        for node in graph.node
        if node.op_type in _VIEWS and node.input[0] in stored
    }


def _feeding_lrn(graph: onnx.GraphProto) -> set[str]:
    """The values that reach an LRN with no Conv or Gemm on the way."""
    feeding: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "LRN" or (node.output[0] in feeding and node.op_type not in _PRODUCTS):
            feeding.add(node.input[0])
    return feeding


def _evaluate(model: onnx.ModelProto, node: onnx.NodeProto, values: Values) -> Floats:
    feeds = {name: values[name] for name in node.input}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    output = helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None)
    alone = helper.make_model(
        helper.make_graph([node], "node", inputs, [output]),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(alone.SerializeToString(), options)
    return np.array(session.run(None, feeds)[0])
