"""Turns a detector's output into labelled boxes on the photo."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array, shape_text
from onnc_wasm.formats.pixels import Fit, Rectangle
from onnc_wasm.tools.detect.clues import NO_CLUES, USUAL_LABELS, Anchors, Clues
from onnc_wasm.tools.detect.families import FAMILIES, EndToEnd, Family, Floats


@dataclass(frozen=True)
class Settings:
    """Overrides. Whatever is None follows from the model."""

    family: str | None = None
    labels: Sequence[str] | None = None
    anchors: Anchors | None = None
    score: float | None = None  # The lowest score that is reported.
    overlap: float | None = None  # The intersection over union past which two boxes are one.
    pixel_range: int | None = None  # The value of white: 1 or 255.
    fit: Fit | None = None
    bgr: bool | None = None
    size: tuple[int, int] | None = None  # Width and height, where the model leaves them open.


@dataclass(frozen=True)
class Detection:
    label: str
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in the upright photo's pixels.

    def __str__(self) -> str:
        return f"{self.label} {self.score:.2f} ({' '.join(f'{edge:.0f}' for edge in self.box)})"


class Decoder:
    """Decodes outputs of one shape, from an input of `size` pixels across and down."""

    def __init__(
        self,
        shape: Sequence[int],
        size: tuple[int, int],
        settings: Settings,
        clues: Clues = NO_CLUES,
    ) -> None:
        self.name, self.family = _recognise(tuple(shape), size, settings, clues)
        classes = clues.classes if isinstance(self.family, EndToEnd) else self.family.classes
        numbered = (f"class {index}" for index in range(classes or 0))
        self.labels = tuple(settings.labels or USUAL_LABELS.get(classes or 0, numbered))
        self.score = self.family.score if settings.score is None else settings.score
        self.overlap = self.family.overlap if settings.overlap is None else settings.overlap
        if classes and len(self.labels) != classes:
            raise Error(
                f"there are {len(self.labels)} labels, but an output of {shape_text(shape)} "
                f"read as {self.name} has {classes} classes; see --labels and --family"
            )
        if settings.anchors and not self.family.anchors:
            raise Error(f"only v2 takes anchors, and the output is read as {self.name}")

    def decode(self, output: Array, image: Image.Image, at: Rectangle) -> list[Detection]:
        """The objects, best first. `at` is where the image lay in the model's input."""
        if np.isnan(output).any():
            raise Error("the detector's output holds NaN")
        # A box with a vast logit overflows, and is dropped below.
        with np.errstate(all="ignore"):
            values = output.astype(float).reshape(self.family.shape)
            boxes, classes, scores = self.family.decode(values)
            centres = (boxes[:, :2] - (at.left, at.top)) / (at.width, at.height) * image.size
            extents = boxes[:, 2:] / (at.width, at.height) * image.size
            corners = np.hstack([centres - extents / 2, centres + extents / 2])

        clipped = corners.clip(0, image.size * 2)
        shows = np.isfinite(corners).all(axis=1) & (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
        ranked = np.argsort(-scores, kind="stable")
        ranked = ranked[(shows & (scores >= self.score))[ranked]]
        kept = ranked[suppress(corners[ranked], classes[ranked], self.overlap)]
        return [
            Detection(self._label(classes[i]), float(scores[i]), tuple(clipped[i].tolist()))
            for i in kept
        ]

    def _label(self, index: int) -> str:
        if index >= len(self.labels) > 0:
            raise Error(f"there are {len(self.labels)} labels, but the model found class {index}")
        return self.labels[index] if self.labels else f"class {index}"


def suppress(corners: Floats, classes: Array, overlap: float) -> list[int]:
    """Of boxes that come best first, those that no better kept box of their class overlaps."""
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    kept, waiting = [], np.arange(len(corners))
    while waiting.size:
        best, rest = waiting[0], waiting[1:]
        kept.append(int(best))
        near = np.maximum(corners[best, :2], corners[rest, :2])
        far = np.minimum(corners[best, 2:], corners[rest, 2:])
        shared = (far - near).clip(min=0).prod(axis=1)
        covered = shared > overlap * (areas[best] + areas[rest] - shared)
        waiting = rest[~(covered & (classes[rest] == classes[best]))]
    return kept


def _recognise(
    shape: tuple[int, ...], size: tuple[int, int], settings: Settings, clues: Clues
) -> tuple[str, Family]:
    def reading(kind: type[Family]) -> Family:
        is_one_image = math.prod(shape[: -kind.rank]) == 1
        return kind(shape[-kind.rank :] if is_one_image else shape, size, settings.anchors)

    readings = {name: reading(kind) for name, kind in FAMILIES.items()}
    output, known = f"an output of {shape_text(shape)}", ", ".join(FAMILIES)
    if settings.family is None:
        names = _best_fits(readings, settings, clues)
        if len(names) == 1:
            return names[0], readings[names[0]]
        if names:
            choices = " or ".join(f"--family {name}" for name in names)
            raise Error(f"{output} can be read in more than one way; give {choices}")
        raise Error(
            f"{output} for an image of {shape_text(size)} is not that of a known detector, "
            f"by its shape or its values; if it is one of {known}, give --family or --anchors"
        )
    if settings.family not in readings:
        raise Error(f"there is no family named {settings.family!r}; choose from {known}")
    if not readings[settings.family].classes:
        anchors = f" with {len(settings.anchors)} anchors" if settings.anchors else ""
        raise Error(f"{output} cannot be {settings.family}'s{anchors}")
    return settings.family, readings[settings.family]


def _best_fits(readings: Mapping[str, Family], settings: Settings, clues: Clues) -> list[str]:
    fits = {
        name: family
        for name, family in readings.items()
        if family.classes and family.is_typical()
        if clues.output is None or family.could_give(clues.output.reshape(family.shape))
    }
    # The labels come last: a list with a line too many must be refused, not change the reading.
    names = [name for name in fits if fits[name].is_suggested(clues)] or list(fits)
    return [name for name in names if fits[name].classes == len(settings.labels or ())] or names
