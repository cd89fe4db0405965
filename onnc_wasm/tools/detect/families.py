"""How each family of detectors lays out its output."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from onnc_wasm.errors import Error
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.tools.detect.clues import COCO_ANCHORS, USUAL_LABELS, VOC_ANCHORS, Anchors, Clues

Floats = NDArray[np.float64]
# Of each box: its centre x, y, width and height in the input's pixels, its class, and its score.
Candidates = tuple[Floats, NDArray[np.intp], Floats]

# The strides of a feature pyramid: the usual one, P6, P2, and that of the tiny models.
_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


@dataclass(frozen=True)
class Family(ABC):
    """One reading of an output of `shape`, less its batch axis, for an input of `size` pixels."""

    shape: tuple[int, ...]
    size: tuple[int, int]  # Width and height.
    given_anchors: Anchors | None = None

    rank: ClassVar[int]
    score: ClassVar[float]
    overlap: ClassVar[float] = 0.45
    preprocessing: ClassVar[Preprocessing] = Preprocessing("letterbox", scale=1 / 255)

    @property
    def classes(self) -> int | None:
        """How many classes the output has if it is of this family, or None if it cannot be."""
        count = self._classes() if len(self.shape) == self.rank else 0
        return int(count) if count >= 1 and count == int(count) else None

    @property
    def anchors(self) -> Anchors:
        return ()

    @property
    def strides(self) -> tuple[int, ...]:
        """Of the grids whose boxes the output lists, if it is such a list."""
        return ()

    @property
    def transposed(self) -> bool:
        """Whether a box's values lie along another axis than the family's makers put them on."""
        return False

    @abstractmethod
    def _classes(self) -> float: ...

    @abstractmethod
    def is_typical(self) -> bool:
        """Whether the output has as many boxes as this family makes of such an input."""

    def could_give(self, output: Floats) -> bool:
        return True

    def is_suggested(self, clues: Clues) -> bool:
        """Whether there is a reason to prefer this reading to others that fit as well."""
        return False

    @abstractmethod
    def decode(self, output: Floats) -> Candidates: ...

    def _grid(self, stride: int) -> tuple[int, int]:
        width, height = self.size
        return math.ceil(height / stride), math.ceil(width / stride)


class YoloV1(Family):
    """Three runs of values: each cell's classes, its boxes' confidences, and its boxes."""

    rank, score, overlap = 1, 0.1, 0.1
    preprocessing = Preprocessing("resize", scale=1 / 255)
    _SIDE, _BOXES = 7, 2

    def _classes(self) -> float:
        return self.shape[0] / self._SIDE**2 - 5 * self._BOXES

    def is_typical(self) -> bool:
        return self.classes == 20  # Any classifier's output has this rank too.

    def decode(self, output: Floats) -> Candidates:
        side, boxes = self._SIDE, self._SIDE**2 * self._BOXES
        classes, confidence, box = np.split(output, [-5 * boxes, -4 * boxes])
        box = box.reshape(side, side, self._BOXES, 4)
        centre = (box[..., :2] + _cells(side, side)[:, :, None]) / side
        scores = confidence.reshape(side, side, -1, 1) * classes.reshape(side, side, 1, -1)
        return _best(centre * self.size, box[..., 2:] ** 2 * self.size, scores)


class YoloV2(Family):
    """A grid that holds, for each anchor, the logits of x, y, w, h, objectness and classes."""

    rank, score = 3, 0.3

    @property
    def anchors(self) -> Anchors:
        return self.given_anchors or (COCO_ANCHORS if self.classes == 80 else VOC_ANCHORS)

    @property
    def transposed(self) -> bool:
        return self.shape[:2] == self._grid(32) != self.shape[1:]

    def _classes(self) -> float:
        channels = self.shape[-1 if self.transposed else 0]
        return channels / len(self.given_anchors or VOC_ANCHORS) - 5

    def is_typical(self) -> bool:
        return self._grid(32) in (self.shape[:2], self.shape[1:])

    def decode(self, output: Floats) -> Candidates:
        grid = output if self.transposed else output.transpose(1, 2, 0)
        rows, columns, _ = grid.shape
        box = grid.reshape(rows, columns, len(self.anchors), -1)
        cell_size = np.divide(self.size, (columns, rows))
        centre = (_sigmoid(box[..., :2]) + _cells(rows, columns)[:, :, None]) * cell_size
        extent = np.exp(box[..., 2:4]) * self.anchors * cell_size
        return _best(centre, extent, _sigmoid(box[..., 4:5]) * _softmax(box[..., 5:]))


class _BoxList(Family):
    """A row for each box of x, y, w, h and scores. Several families differ only in the values."""

    rank, score = 2, 0.25
    preprocessing = Preprocessing("letterbox", fill=114, scale=1 / 255)
    boxes_per_cell: ClassVar[int] = 1
    usual_box_axis: ClassVar[int] = 0

    @property
    def strides(self) -> tuple[int, ...]:
        return self._pyramid(self.shape[self._box_axis])

    @property
    def transposed(self) -> bool:
        return self._box_axis != self.usual_box_axis

    @property
    def _box_axis(self) -> int:
        fits = [bool(self._pyramid(count)) for count in self.shape]
        if all(fits):
            return self.usual_box_axis
        return int(np.argmax(fits if any(fits) else self.shape))

    def _pyramid(self, boxes: int) -> tuple[int, ...]:
        for strides in _PYRAMIDS:
            if boxes == self.boxes_per_cell * sum(math.prod(self._grid(each)) for each in strides):
                return strides
        return ()

    def _classes(self) -> float:
        return self.shape[1 - self._box_axis] - 5

    def is_typical(self) -> bool:
        return bool(self.strides)

    def could_give(self, output: Floats) -> bool:
        rows = self._rows(output)
        return self._unit(rows) in ("pixels", None) and _are_scores(rows[:, 4:])

    def decode(self, output: Floats) -> Candidates:
        rows = self._rows_in_pixels(output)
        return _best(rows[:, :2], rows[:, 2:4], rows[:, 4:5] * rows[:, 5:])

    def _rows(self, output: Floats) -> Floats:
        return output.T if self._box_axis else output

    def _rows_in_pixels(self, output: Floats) -> Floats:
        if self._unit(rows := self._rows(output)) == "fractions":
            raise Error("the detector's boxes are fractions of its input, and not pixels")
        return rows

    def _unit(self, rows: Floats) -> Literal["pixels", "fractions", "cells"] | None:
        """What the boxes are measured in. Every cell gives one, whatever the picture shows."""
        boxes = rows[:, :4]
        if not boxes.any():
            return None
        # No offset in cells spans the finest grid, and no box is e^10 cells wide.
        if boxes[:, :2].max() > max(self.size) / 8 or boxes[:, 2:].max() > 10:
            return "pixels"
        return "fractions" if boxes.min() > -0.1 and boxes.max() < 2 else "cells"


class YoloV5(_BoxList):
    """Objectness, then classes. Three boxes to a cell. YOLOv7's output is the same."""

    boxes_per_cell = 3


class YoloV6(_BoxList):
    """An objectness that is always 1, then classes."""

    def could_give(self, output: Floats) -> bool:
        return super().could_give(output) and bool((self._rows(output)[:, 4] == 1).all())


class YoloX(_BoxList):
    """Objectness, then classes. Unless the graph decodes it, a box is offsets and logarithms."""

    score = 0.3
    preprocessing = Preprocessing("letterbox", centred=False, fill=114, bgr=True)

    def could_give(self, output: Floats) -> bool:
        rows = self._rows(output)
        return self._unit(rows) != "fractions" and _has_learnt_scores(rows)

    def is_suggested(self, clues: Clues) -> bool:
        return clues.has_exp

    def _rows_in_pixels(self, output: Floats) -> Floats:
        if self._unit(rows := self._rows(output)) == "pixels":
            return rows
        if not self.strides:
            raise Error(f"{len(rows)} boxes are not one for each cell of YOLOX's grids")
        grids = [_cells(*self._grid(stride)).reshape(-1, 2) for stride in self.strides]
        strides = np.repeat(self.strides, [len(grid) for grid in grids])[:, None]
        centre, extent = (rows[:, :2] + np.vstack(grids)) * strides, np.exp(rows[:, 2:4]) * strides
        return np.hstack([centre, extent, rows[:, 4:]])


class YoloV8(_BoxList):
    """Classes with no objectness, and a column for each box. Also YOLO11 and 26."""

    usual_box_axis = 1

    def _classes(self) -> float:
        return super()._classes() + 1

    def could_give(self, output: Floats) -> bool:
        return super().could_give(output) and _has_learnt_scores(self._rows(output))

    def is_suggested(self, clues: Clues) -> bool:
        if self.classes in USUAL_LABELS:
            return True
        # A box that is sure of the first class and of another more likely has an objectness.
        output = np.zeros(self.shape) if clues.output is None else clues.output.reshape(self.shape)
        sure = self._rows(output) > 0.5
        return not self.transposed and not (sure[:, 4] & sure[:, 5:].any(axis=1)).any()

    def decode(self, output: Floats) -> Candidates:
        rows = self._rows_in_pixels(output)
        return _best(rows[:, :2], rows[:, 2:4], rows[:, 4:])


class EndToEnd(_BoxList):
    """The best boxes, as x1, y1, x2, y2, score and class, which need no suppression."""

    overlap = 1.0

    @property
    def _box_axis(self) -> int:
        return int(self.shape[1] != 6)

    def _classes(self) -> float:
        return self.shape[1 - self._box_axis] == 6  # At least one: the shape does not tell.

    def is_typical(self) -> bool:
        return self.shape[self._box_axis] > 1  # Or it is a classifier's.

    def could_give(self, output: Floats) -> bool:
        rows = self._rows(output)
        in_pixels = self._unit(rows) in ("pixels", None)
        return in_pixels and _are_scores(rows[:, 4]) and _are_indices(rows[:, 5])

    def decode(self, output: Floats) -> Candidates:
        near, far, scores, classes = np.hsplit(self._rows_in_pixels(output), [2, 4, 5])
        if not _are_indices(classes):
            raise Error("the last of each box's six values is not the number of a class")
        boxes = np.hstack([(near + far) / 2, far - near])
        return boxes, classes[:, 0].astype(np.intp), scores[:, 0]


class FastestDet(Family):
    """A grid with one box to a cell: objectness, the logits of x, y, w, h, and classes."""

    rank, score = 3, 0.65
    preprocessing = Preprocessing("resize", scale=1 / 255, bgr=True)

    def _classes(self) -> float:
        return self.shape[0] - 5

    def is_typical(self) -> bool:
        return self.shape[1:] == self._grid(16)

    def decode(self, output: Floats) -> Candidates:
        box = output.transpose(1, 2, 0)
        rows, columns, _ = box.shape
        centre = (np.tanh(box[..., 1:3]) + _cells(rows, columns)) / (columns, rows)
        scores = box[..., :1] ** 0.6 * box[..., 5:] ** 0.4
        return _best(centre * self.size, _sigmoid(box[..., 3:5]) * self.size, scores)


FAMILIES: dict[str, type[Family]] = {
    "v1": YoloV1,
    "v2": YoloV2,
    "v5": YoloV5,
    "v6": YoloV6,
    "v8": YoloV8,
    "v10": EndToEnd,
    "yolox": YoloX,
    "fastestdet": FastestDet,
}


def _cells(rows: int, columns: int) -> Floats:
    """The column and row of each cell."""
    return np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float64)


def _best(centre: Floats, extent: Floats, scores: Floats) -> Candidates:
    boxes = np.concatenate([centre, extent], axis=-1).reshape(-1, 4)
    return boxes, scores.argmax(axis=-1).ravel(), scores.max(axis=-1).ravel()


def _are_scores(values: Floats) -> bool:
    return bool((abs(values - 0.5) < 0.501).all())  # A sigmoid may round a little past its range.


def _has_learnt_scores(rows: Floats) -> bool:
    return _are_scores(rows[:, 4:]) and not (rows[:, 4] == 1).all()


def _are_indices(values: Floats) -> bool:
    return bool(((values >= 0) & (values % 1 == 0)).all())


def _sigmoid(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _softmax(logits: Floats) -> Floats:
    powers: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return powers
