"""Detector outputs built to hold known boxes, and the objects in the shared photos."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from PIL import Image

from onnc_wasm.detect import Settings
from onnc_wasm.formats.pixels import frame_of, place
from onnc_wasm.tools.detect.clues import Clues
from onnc_wasm.tools.detect.decoder import Decoder

RECORDED = Path(__file__).parents[1] / "detect" / "recorded"
EXPORTS = sorted(file.stem for file in RECORDED.glob("*.npz"))

VOC_ANCHORS = [(1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52)]

# The best object that onnxruntime finds with tinier-yolo-voc, clipped to the photo.
BEST_IN_PHOTO = {
    "chelsea.jpg": ("cat", (22, 0, 424, 288)),
    "dog-human.jpg": ("person", (57, 15, 576, 819)),
    "astronaut.jpg": ("person", (45, 0, 380, 512)),
    "jockey.jpg": ("horse", (189, 0, 455, 426)),
}


@dataclass(frozen=True)
class Planted:
    """An object, with its centre and extent as fractions of the model's input."""

    index: int
    score: float
    x: float
    y: float
    w: float
    h: float

    def corners(self, width, height):
        x, y, w, h = self.x * width, self.y * height, self.w * width, self.h * height
        return x - w / 2, y - h / 2, x + w / 2, y + h / 2


MIDDLE = Planted(1, 1, 0.5, 0.5, 0.5, 0.25)


def overlap(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / (sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b)) - shared)


def _logit(share):
    return math.log(share / (1 - share))


def v1(objects):
    output = np.zeros(1470, np.float32)
    for number, it in enumerate(objects):
        (column, x), (row, y) = divmod(it.x * 7, 1), divmod(it.y * 7, 1)
        cell = int(row * 7 + column)
        box = cell * 2 + number % 2
        output[cell * 20 + it.index] = math.sqrt(it.score)
        output[980 + box] = math.sqrt(it.score)
        output[1078 + 4 * box : 1082 + 4 * box] = x, y, math.sqrt(it.w), math.sqrt(it.h)
    return output[None]


def v2(objects, rows=13, columns=13, anchors=VOC_ANCHORS, classes=20):
    output = np.full((len(anchors), 5 + classes, rows, columns), -30, np.float32)
    for number, it in enumerate(objects):
        (column, x), (row, y) = divmod(it.x * columns, 1), divmod(it.y * rows, 1)
        anchor = (2 * number + 1) % len(anchors)
        w, h = np.log(np.divide((it.w * columns, it.h * rows), anchors[anchor]))
        values = output[anchor, :, int(row), int(column)]
        values[:5] = _logit(x), _logit(y), w, h, _logit(it.score / 0.96)
        values[5 + it.index], values[5 + it.index - 1] = math.log(96), math.log(4)
    return output.reshape(1, -1, rows, columns)


def _cell_count(width, height):
    return sum(width * height // stride**2 for stride in (8, 16, 32))


def v5(objects, width=128, height=96, classes=80):
    output = np.zeros((1, 3 * _cell_count(width, height), 5 + classes), np.float32)
    for number, it in enumerate(objects):
        values = output[0, 7 * number + 3]
        values[:5] = it.x * width, it.y * height, it.w * width, it.h * height, 0.96
        values[5 + it.index] = it.score / 0.96
    return output


def v8(objects, width=128, height=96, classes=80):
    output = np.zeros((1, 4 + classes, _cell_count(width, height)), np.float32)
    for number, it in enumerate(objects):
        values = output[0, :, 7 * number + 3]
        values[:4] = it.x * width, it.y * height, it.w * width, it.h * height
        values[4 + it.index] = it.score
    return output


def _pyramid(objects, width, height, classes, strides):
    """Rows of x, y, w, h, objectness and classes, in cells, and each row's cell and stride."""
    cells = [
        (column, row, stride)
        for stride in strides
        for row in range(height // stride)
        for column in range(width // stride)
    ]
    rows = np.zeros((len(cells), 5 + classes), np.float32)
    rows[:, :4] = -0.5, 0.5, 1, -1  # Every cell has a box, even one that sees nothing.
    for number, it in enumerate(objects):
        stride = strides[number % len(strides)]
        (column, x), (row, y) = divmod(it.x * width / stride, 1), divmod(it.y * height / stride, 1)
        values = rows[cells.index((column, row, stride))]
        values[:5] = x, y, math.log(it.w * width / stride), math.log(it.h * height / stride), 0.96
        values[5 + it.index] = it.score / 0.96
    return rows, np.array(cells)


def yolox(objects, width=128, height=96, classes=80, strides=(8, 16, 32), decoded=False):
    rows, cells = _pyramid(objects, width, height, classes, strides)
    if decoded:
        rows[:, :4] = np.hstack([rows[:, :2] + cells[:, :2], np.exp(rows[:, 2:4])]) * cells[:, 2:]
    return rows[None]


def v6(objects, **sizes):
    output = yolox(objects, decoded=True, **sizes)
    output[..., 5:] *= output[..., 4:5]
    output[..., 4] = 1
    return output


def end_to_end(objects, width=128, height=96):
    output = np.zeros((1, 300, 6), np.float32)
    for values, it in zip(output[0], objects, strict=False):
        values[:] = *it.corners(width, height), it.score, it.index
    return output


def fastestdet(objects, rows=22, columns=22):
    output = np.zeros((1, 85, rows, columns), np.float32)
    for it in objects:
        (column, x), (row, y) = divmod(it.x * columns, 1), divmod(it.y * rows, 1)
        values = output[0, :, int(row), int(column)]
        values[:5] = 0.96, math.atanh(x), math.atanh(y), _logit(it.w), _logit(it.h)
        values[5 + it.index] = (it.score / 0.96**0.6) ** 2.5
    return output


# By name: the family, the input's width and height, and what plants objects in an output.
LAYOUTS = {
    "v1": ("v1", (448, 448), v1),
    "v2": ("v2", (416, 416), v2),
    "v2 oblong": ("v2", (416, 256), lambda objects: v2(objects, rows=8)),
    "v2 channels last": ("v2", (416, 256), lambda objects: v2(objects, 8).transpose(0, 2, 3, 1)),
    "v5": ("v5", (128, 96), v5),
    "v8": ("v8", (128, 96), v8),
    "v8 in rows": ("v8", (128, 96), lambda objects: v8(objects).transpose(0, 2, 1)),
    "fastestdet": ("fastestdet", (352, 256), lambda objects: fastestdet(objects, rows=16)),
}


def _transposed(plant):
    return lambda objects: plant(objects).transpose(0, 2, 1)


# The same, of the layouts that their shape does not settle.
LOOKALIKES = {
    "v5 in columns": ("v5", (128, 96), _transposed(v5)),
    "v6": ("v6", (128, 96), v6),
    "v6 in columns": ("v6", (128, 96), _transposed(v6)),
    "v6 with 84 cells": ("v6", (64, 64), partial(v6, width=64, height=64)),
    "v8 with 84 cells": ("v8", (64, 64), partial(v8, width=64, height=64)),
    "yolox": ("yolox", (128, 96), yolox),
    "yolox in columns": ("yolox", (128, 96), _transposed(yolox)),
    "yolox with 79 classes": ("yolox", (128, 96), partial(yolox, classes=79)),
    "yolox with four grids": (
        "yolox",
        (192, 128),
        partial(yolox, width=192, height=128, strides=(8, 16, 32, 64)),
    ),
    "end to end": ("v10", (128, 96), end_to_end),
    "end to end in columns": ("v10", (128, 96), _transposed(end_to_end)),
}


def red_meter(objects=(MIDDLE,), classes=2):
    """A v8 model that finds fixed boxes, and scores them with the mean of its first channel."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13], metadata_props: ["names": "{0: 'nil', 1: 'red'}"]>
        g (float[batch, 3, 96, 128] images) => (float[batch, ?, 252] output)
        <float[1, 3, 1, 1] first = {1, 0, 0}> {
            red = Conv(images, first)
            mean = ReduceMean<axes = [2, 3], keepdims = 0>(red)
            scores = Mul(mean, slot)
            output = Add(scores, box)
        }""")
    box, scored = (v8([replace(it, score=s) for it in objects], classes=classes) for s in (0, 1))
    for name, array in {"box": box, "slot": scored - box}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def recorded(name):
    """A real export's output, and what its maker's code finds in it: see tests/detect/makers.py."""
    case = SimpleNamespace(**np.load(RECORDED / f"{name}.npz"))
    clues = Clues(case.blank, bool(case.has_exp), int(case.classes) or None)
    size, settings = tuple(case.size.tolist()), Settings(score=float(case.score))
    case.decoder = Decoder(case.output.shape, size, settings, clues)
    case.photo = Image.new("RGB", tuple(case.photo.tolist()))
    frame = frame_of((3, *size[::-1]), size)
    case.at = place(case.photo, frame, case.decoder.family.preprocessing)
    return case


def scattered(seed):
    """Four objects, best first, one in each quarter of the input."""
    rng = np.random.default_rng(seed)
    centres = np.array([(0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75)])
    centres += rng.uniform(-0.1, 0.1, (4, 2))
    return [
        Planted(int(rng.integers(1, 20)), score, x, y, *rng.uniform(0.05, 0.25, 2))
        for score, (x, y) in zip((0.9, 0.85, 0.8, 0.7), rng.permutation(centres), strict=True)
    ]
