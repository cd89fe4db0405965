"""How each family of detectors lays out its output."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from onnc_wasm.formats.pixels import Fit
from onnc_wasm.tools.detect.datasets import VOC_ANCHORS, Anchors, usual_anchors

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Family(ABC):
    """One reading of an output of `shape`, less its batch axis, for an input of `size` pixels."""

    shape: tuple[int, ...]
    size: tuple[int, int]  # Width and height.
    given_anchors: Anchors | None = None

    rank: ClassVar[int]
    score: ClassVar[float]
    overlap: ClassVar[float] = 0.45
    fit: ClassVar[Fit] = "letterbox"
    bgr: ClassVar[bool] = False

    @property
    def classes(self) -> int | None:
        """How many classes the output has if it is of this family, or None if it cannot be."""
        count = self._classes() if len(self.shape) == self.rank else 0
        return int(count) if count >= 1 and count == int(count) else None

    @property
    def anchors(self) -> Anchors:
        return ()

    @property
    def transposed(self) -> bool:
        """Whether a box's values lie along the last axis, where they usually do not."""
        return False

    @abstractmethod
    def _classes(self) -> float: ...

    @abstractmethod
    def is_typical(self) -> bool:
        """Whether the output has as many boxes as this family makes of such an input."""

    @abstractmethod
    def decode(self, output: Floats) -> tuple[Floats, Floats]:
        """A row for each box of centre x, y, width and height in pixels, and one of scores."""

    def _grid(self, stride: int) -> tuple[int, int]:
        width, height = self.size
        return math.ceil(height / stride), math.ceil(width / stride)

    def _pyramid_cells(self) -> tuple[int, int]:
        """The cells of the usual three grids together, and of the four that large models have."""
        cells = [math.prod(self._grid(stride)) for stride in (8, 16, 32, 64)]
        return sum(cells[:3]), sum(cells)


class YoloV1(Family):
    """Three runs of values: each cell's classes, its boxes' confidences, and its boxes."""

    rank, score, overlap, fit = 1, 0.1, 0.1, "resize"
    _SIDE, _BOXES = 7, 2

    def _classes(self) -> float:
        return self.shape[0] / self._SIDE**2 - 5 * self._BOXES

    def is_typical(self) -> bool:
        return self.classes == 20  # Any classifier's output has this rank too.

    def decode(self, output: Floats) -> tuple[Floats, Floats]:
        side, boxes = self._SIDE, self._SIDE**2 * self._BOXES
        classes, confidence, box = np.split(output, [-5 * boxes, -4 * boxes])
        box = box.reshape(side, side, self._BOXES, 4)
        centre = (box[..., :2] + _cells(side, side)[:, :, None]) / side
        scores = confidence.reshape(side, side, -1, 1) * classes.reshape(side, side, 1, -1)
        return _rows(centre * self.size, box[..., 2:] ** 2 * self.size, scores)


class YoloV2(Family):
    """A grid that holds, for each anchor, the logits of x, y, w, h, objectness and classes."""

    rank, score = 3, 0.3

    @property
    def anchors(self) -> Anchors:
        return self.given_anchors or usual_anchors(self.classes or 0)

    @property
    def transposed(self) -> bool:
        return self.shape[:2] == self._grid(32) != self.shape[1:]

    def _classes(self) -> float:
        channels = self.shape[-1 if self.transposed else 0]
        return channels / len(self.given_anchors or VOC_ANCHORS) - 5

    def is_typical(self) -> bool:
        return self._grid(32) in (self.shape[:2], self.shape[1:])

    def decode(self, output: Floats) -> tuple[Floats, Floats]:
        grid = output if self.transposed else output.transpose(1, 2, 0)
        rows, columns, _ = grid.shape
        box = grid.reshape(rows, columns, len(self.anchors), -1)
        cell_size = np.divide(self.size, (columns, rows))
        centre = (_sigmoid(box[..., :2]) + _cells(rows, columns)[:, :, None]) * cell_size
        extent = np.exp(box[..., 2:4]) * self.anchors * cell_size
        return _rows(centre, extent, _sigmoid(box[..., 4:5]) * _softmax(box[..., 5:]))


class YoloV5(Family):
    """A row for each box: x, y, w, h in pixels, objectness, classes. Three boxes to a cell."""

    rank, score = 2, 0.25

    def _classes(self) -> float:
        return self.shape[1] - 5

    def is_typical(self) -> bool:
        return self.shape[0] / 3 in self._pyramid_cells()

    def decode(self, output: Floats) -> tuple[Floats, Floats]:
        return output[:, :4], output[:, 4:5] * output[:, 5:]


class YoloV8(Family):
    """A column for each box: x, y, w, h in pixels, classes. One box to a cell."""

    rank, score = 2, 0.25

    @property
    def transposed(self) -> bool:
        return self.shape[0] in self._pyramid_cells() and self.shape[1] not in self._pyramid_cells()

    def _classes(self) -> float:
        return self.shape[1 if self.transposed else 0] - 4

    def is_typical(self) -> bool:
        return any(size in self._pyramid_cells() for size in self.shape)

    def decode(self, output: Floats) -> tuple[Floats, Floats]:
        rows = output if self.transposed else output.T
        return rows[:, :4], rows[:, 4:]


class FastestDet(Family):
    """A grid with one box to a cell: objectness, the logits of x, y, w, h, and classes."""

    rank, score, fit, bgr = 3, 0.65, "resize", True

    def _classes(self) -> float:
        return self.shape[0] - 5

    def is_typical(self) -> bool:
        return self.shape[1:] == self._grid(16)

    def decode(self, output: Floats) -> tuple[Floats, Floats]:
        box = output.transpose(1, 2, 0)
        rows, columns, _ = box.shape
        centre = (np.tanh(box[..., 1:3]) + _cells(rows, columns)) / (columns, rows)
        scores = box[..., :1] ** 0.6 * box[..., 5:] ** 0.4
        return _rows(centre * self.size, _sigmoid(box[..., 3:5]) * self.size, scores)


FAMILIES: dict[str, type[Family]] = {
    "v1": YoloV1,
    "v2": YoloV2,
    "v5": YoloV5,
    "v8": YoloV8,
    "fastestdet": FastestDet,
}


def _cells(rows: int, columns: int) -> Floats:
    """The column and row of each cell."""
    return np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float64)


def _rows(centre: Floats, extent: Floats, scores: Floats) -> tuple[Floats, Floats]:
    boxes = np.concatenate([centre, extent], axis=-1)
    return boxes.reshape(-1, 4), scores.reshape(-1, scores.shape[-1])


def _sigmoid(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _softmax(logits: Floats) -> Floats:
    powers: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return powers
