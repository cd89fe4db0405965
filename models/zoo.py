"""The zoo architectures in the onnx wheel, and their close relatives, with blank weights."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper

from models.network import blank_weight, float_port

FILES = {
    "alexnet": "light_bvlc_alexnet.onnx",
    "zfnet": "light_zfnet512.onnx",
    "squeezenet": "light_squeezenet.onnx",
    "shufflenet": "light_shufflenet.onnx",
    "inception-v1": "light_inception_v1.onnx",
    "inception-v2": "light_inception_v2.onnx",
    "densenet121": "light_densenet121.onnx",
    "resnet50": "light_resnet50.onnx",
}
_FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def architecture(name: str) -> onnx.ModelProto:
    """One of FILES. A final Softmax hides errors, so its input is a second output, `logits`."""
    light = onnx.load(_FOLDER / FILES[name])
    stored = {tensor.name: tensor for tensor in light.graph.initializer}
    nodes = [node for node in light.graph.node if node.op_type != "ConstantOfShape"]
    used = {value for node in nodes for value in node.input}

    # The wheel stays small by making each large weight with a ConstantOfShape.
    weights = [
        blank_weight(node.output[0], numpy_helper.to_array(stored[node.input[0]]).tolist())
        for node in light.graph.node
        if node.op_type == "ConstantOfShape"
    ]
    weights += [
        blank_weight(tensor.name, tensor.dims) if tensor.data_type == TensorProto.FLOAT else tensor
        for tensor in stored.values()
        if tensor.name in used
    ]
    inputs = [port for port in light.graph.input if port.name not in stored]
    graph = helper.make_graph(nodes, name, inputs, light.graph.output, weights)
    if graph.node[-1].op_type == "Softmax":
        graph.node[-2].output[0] = graph.node[-1].input[0] = "logits"
        graph.output.add(name="logits", type=graph.output[0].type)
    return helper.make_model(graph, ir_version=4, opset_imports=light.opset_import)


def caffenet() -> onnx.ModelProto:
    """AlexNet, but pooling before it normalises."""
    model = architecture("alexnet")
    model.graph.name = "caffenet"
    nodes = model.graph.node
    for index in [index for index, node in enumerate(nodes) if node.op_type == "LRN"]:
        norm, pool = nodes[index], nodes[index + 1]
        pool_first, norm_second = _rewired(pool, like=norm), _rewired(norm, like=pool)
        norm.CopyFrom(pool_first)
        pool.CopyFrom(norm_second)
    return model


def rcnn_ilsvrc13() -> onnx.ModelProto:
    """CaffeNet with raw scores for the 200 classes of the ILSVRC 2013 detection task."""
    classes = 200
    model = caffenet()
    graph = model.graph
    graph.name = "rcnn-ilsvrc13"
    del graph.node[-1], graph.output[:]
    graph.output.append(float_port("logits", [1, classes]))
    for weight in graph.initializer:
        if weight.name in graph.node[-1].input:
            weight.dims[0] = classes
    return model


def googlenet() -> onnx.ModelProto:
    """Inception v1 with Caffe's pooling, which rounds sizes up: maps of 56, 28, 14 and 7."""
    model = architecture("inception-v1")
    model.graph.name = "googlenet"
    for node in model.graph.node:
        attributes = {attribute.name: attribute.ints for attribute in node.attribute}
        if node.op_type == "MaxPool" and attributes["strides"][0] == 2:
            attributes["pads"][:] = [0, 0, 1, 1]
        elif node.op_type == "AveragePool":
            attributes["pads"][:] = [0, 0, 0, 0]
    return model


def _rewired(node: onnx.NodeProto, like: onnx.NodeProto) -> onnx.NodeProto:
    rewired = helper.make_node(node.op_type, like.input, like.output, node.name)
    rewired.attribute.extend(node.attribute)
    return rewired
