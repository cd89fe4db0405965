"""ResNet-18 with its trained weights, and the pre-activation ResNet-50 with blank ones."""

import json

import numpy as np
import onnx
import safetensors.numpy

from models import hub
from models.network import Network

# What ResNet-18 expects: (RGB / 255 - mean) / deviation.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)

_BATCH_NORM_EPSILON = 1e-5


def resnet18() -> onnx.ModelProto:
    """timm's resnet18.a1_in1k, with BatchNorm folded in as PyTorch's exporter would leave it."""
    trained = safetensors.numpy.load(hub.RESNET18_WEIGHTS.read())
    net = Network("resnet18", "image", [1, 3, 224, 224])

    def conv(x: str, layer: str, norm: str, stride: int = 1) -> str:
        variance = trained[f"{norm}.running_var"] + _BATCH_NORM_EPSILON
        scale = trained[f"{norm}.weight"] / np.sqrt(variance)
        weight = trained[f"{layer}.weight"] * scale[:, None, None, None]
        bias = trained[f"{norm}.bias"] - trained[f"{norm}.running_mean"] * scale
        size = weight.shape[-1]
        return net.conv(x, net.weight(weight), net.weight(bias), size=size, stride=stride)

    x = net.apply("Relu", conv("image", "conv1", "bn1", stride=2))
    x = net.max_pool(x, size=3, stride=2, pad=1)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in trained
        y = net.apply("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = conv(y, f"{block}.conv2", f"{block}.bn2")
        if shrinks:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride=2)
        x = net.apply("Relu", net.apply("Add", y, x))
    x = net.apply("GlobalAveragePool", x)
    net.dense(x, net.weight(trained["fc.weight"]), net.weight(trained["fc.bias"]))
    return net.finish("logits", [1, 1000])


def imagenet_labels() -> bytes:
    """The names of ResNet-18's classes, one a line."""
    names = json.loads(hub.IMAGENET_CONFIG.read())["id2label"]
    return "".join(f"{names[str(index)]}\n" for index in range(len(names))).encode()


def resnet50_v2() -> onnx.ModelProto:
    """He et al.'s pre-activation form: BatchNorm and Relu come before each convolution."""
    net = Network("resnet50-v2", "image", [1, 3, 224, 224])

    def activate(x: str, channels: int) -> str:
        return net.apply("Relu", net.blank_batch_norm(x, channels))

    channels = 64
    x = net.blank_conv(net.blank_batch_norm("image", 3), 3, channels, size=7, stride=2)
    x = net.max_pool(activate(x, channels), size=3, stride=2, pad=1)
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for index in range(blocks):
            stride = first_stride if index == 0 else 1
            activated = activate(x, channels)
            y = net.blank_conv(activated, channels, width, size=1)
            y = net.blank_conv(activate(y, width), width, width, size=3, stride=stride)
            y = net.blank_conv(activate(y, width), width, 4 * width, size=1)
            if index == 0:
                x = net.blank_conv(activated, channels, 4 * width, size=1, stride=stride)
            x, channels = net.apply("Add", y, x), 4 * width
    x = net.apply("GlobalAveragePool", activate(x, channels))
    net.dense(x, net.blank(1000, channels), net.blank(1000))
    return net.finish("logits", [1, 1000])
