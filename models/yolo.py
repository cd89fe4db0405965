"""Tiny YOLO v1, with blank weights."""

import onnx

from models.network import Network

_CELLS = 7 * 7
_OUTPUTS = _CELLS * (20 + 2 * 5)  # 20 classes, and two boxes with a confidence each.


def tiny_yolo_v1() -> onnx.ModelProto:
    net = Network("tiny-yolo-v1", "image", [1, 3, 448, 448])
    x, channels = "image", 3
    pooled_widths, last_widths = (16, 32, 64, 128, 256, 512), (1024, 256)
    for index, width in enumerate(pooled_widths + last_widths):
        x = net.blank_batch_norm(net.blank_conv(x, channels, width, size=3), width)
        x, channels = net.apply("LeakyRelu", x, alpha=0.1), width
        if index < len(pooled_widths):
            x = net.max_pool(x, size=2, stride=2)
    net.dense(x, net.blank(_OUTPUTS, channels * _CELLS), net.blank(_OUTPUTS))
    return net.finish("grid", [1, _OUTPUTS])
