"""Draws detections on their photo."""

import colorsys
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from onnc_wasm.formats.images import as_shown
from onnc_wasm.tools.detect.decoder import Detection

_Box = tuple[float, float, float, float]

_GOLDEN_RATIO = 0.618034  # Steps of this much around the hues never land near an earlier one.


def draw(image: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    """An upright copy of the image with each box, label and score, sized to suit it."""
    picture = as_shown(image.copy())
    pen = ImageDraw.Draw(picture)
    text_size = max(12, max(image.size) // 40)
    font, line = ImageFont.load_default(text_size), text_size // 6
    labels = dict.fromkeys(detection.label for detection in detections)
    colours = {label: _colour(index) for index, label in enumerate(labels)}

    for detection in detections:
        x1, y1, x2, y2 = detection.box
        outline = (x1, y1, max(x1, x2 - 1), max(y1, y2 - 1))
        pen.rectangle(outline, outline=colours[detection.label], width=line)

    # Captions come after every outline, so that no line runs through one.
    plates: list[_Box] = []
    for detection in detections:
        caption = f"{detection.label} {detection.score:.2f}"
        size = font.getlength(caption) + 4 * line, text_size + 2 * line
        left, top, _, bottom = plate = _free_place(detection.box, size, picture.width, plates)
        pen.rectangle(plate, fill=colours[detection.label])
        pen.text((left + 2 * line, (top + bottom) / 2), caption, "black", font, anchor="lm")
        plates.append(plate)
    return picture


def _free_place(box: _Box, size: tuple[float, float], edge: int, taken: Sequence[_Box]) -> _Box:
    """On top of the box if there is room, or else as far down it as clears the other captions."""
    (x1, y1, _, y2), (width, height) = box, size
    left, top = max(0, min(x1, edge - width)), y1 - height if y1 >= height else y1
    for other in sorted(taken, key=lambda plate: plate[1]):
        beside = left >= other[2] or left + width <= other[0]
        if not beside and other[1] - height < top < other[3] <= y2 - height:
            top = other[3]
    return left, top, left + width, top + height


def _colour(index: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb((0.4 + index * _GOLDEN_RATIO) % 1, 0.65, 1)
    return round(255 * red), round(255 * green), round(255 * blue)
