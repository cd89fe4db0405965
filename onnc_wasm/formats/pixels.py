"""Turns an image into the numbers that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array, is_float, is_integer, shape_text
from onnc_wasm.formats.images import MAX_PIXELS

Fit = Literal["resize", "crop", "letterbox", "corner"]

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Preprocessing:
    """Each value becomes (pixel * scale - mean) / std, from pixels in 0-255."""

    fit: Fit = "resize"
    crop_fraction: float = 1.0  # How much of the largest central region "crop" keeps.
    fill: float | None = None  # The pixel around the image: mid-grey, or 0 for "corner".
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)  # One for all channels, or one each in the model's order.
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    nhwc: bool | None = None  # None leaves it to the input's shape.
    centred: bool = True  # Or "letterbox" lays the image in the top left corner.

    @property
    def keeps_values(self) -> bool:
        return self.scale == 1 and not any(self.mean) and set(self.std) == {1}


IMAGENET = Preprocessing(
    fit="crop",
    crop_fraction=224 / 256,
    scale=1 / 255,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
)


@dataclass(frozen=True)
class Frame:
    """An input's shape, read as that of one image."""

    width: int
    height: int
    channels: int
    nhwc: bool
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Rectangle:
    """Where, in a frame's pixels, the whole image is laid."""

    left: float
    top: float
    width: float
    height: float


def frame_of(
    shape: Sequence[int | str | None], size: tuple[int, int], nhwc: bool | None = None
) -> Frame:
    """Reads the last three axes as CHW or HWC. An open width or height is taken from `size`."""
    sizes = [axis if isinstance(axis, int) else None for axis in shape]
    refusal = f"its shape, {shape_text(shape)}, is not that of an image with 1, 3 or 4 channels"
    if len(sizes) < 2:
        raise Error(refusal)
    *batch, first, middle, last = [1, *sizes] if len(sizes) == 2 else sizes
    if nhwc is None:
        nhwc = last in _MODES and first not in _MODES
    height, width, channels = (first, middle, last) if nhwc else (middle, last, first)
    if channels is None:
        channels = 3 if len(sizes) > 3 else 1  # The first of three open axes is the batch.
    if channels not in _MODES or 0 in sizes or (len(sizes) == 2 and 1 in sizes):
        raise Error(refusal)
    if any(count not in (1, None) for count in batch):
        raise Error(f"its shape, {shape_text(shape)}, holds several images, not one")

    width, height = width or size[0], height or size[1]
    if width * height > MAX_PIXELS:
        raise Error(f"{width}x{height} is more than {MAX_PIXELS:,} pixels")
    axes = (height, width, channels) if nhwc else (channels, height, width)
    return Frame(width, height, channels, nhwc, ((1,) * len(batch) + axes)[-len(sizes) :])


def place(image: Image.Image, frame: Frame, steps: Preprocessing) -> Rectangle:
    across, down = frame.width / image.width, frame.height / image.height
    match steps.fit:
        case "corner":
            return Rectangle(0, 0, image.width, image.height)
        case "resize":
            return Rectangle(0, 0, frame.width, frame.height)
        case "crop":
            zoom = max(across, down) / steps.crop_fraction
            width, height = image.width * zoom, image.height * zoom
            return Rectangle((frame.width - width) / 2, (frame.height - height) / 2, width, height)
        case "letterbox":
            width, height = (max(1, round(side * min(across, down))) for side in image.size)
            left, top = (frame.width - width) // 2, (frame.height - height) // 2
            return Rectangle(*((left, top) if steps.centred else (0, 0)), width, height)


def to_array(
    image: Image.Image, frame: Frame, steps: Preprocessing, dtype: DTypeLike = np.float32
) -> Array:
    pixels = _lay_out(image, frame, steps)
    colours = pixels[..., :3]  # An alpha channel stays opaque.
    if steps.bgr:
        colours[:] = colours[..., ::-1].copy()
    colours *= np.float32(steps.scale)
    colours -= _per_channel(steps.mean, "mean", colours.shape[-1])
    colours /= _per_channel(steps.std, "deviation", colours.shape[-1])
    arranged = pixels if frame.nhwc else pixels.transpose(2, 0, 1)
    return _as_type(arranged, np.dtype(dtype)).reshape(frame.shape)


def _lay_out(image: Image.Image, frame: Frame, steps: Preprocessing) -> NDArray[np.float32]:
    """The frame's pixels in 0-255, as height x width x channels."""
    at = place(image, frame, steps)
    left, right = max(0, round(at.left)), min(frame.width, round(at.left + at.width))
    top, bottom = max(0, round(at.top)), min(frame.height, round(at.top + at.height))
    across, down = image.width / at.width, image.height / at.height
    # Only the part that shows is resampled, so that a crop of a panorama stays small.
    shown = (
        max(0, (left - at.left) * across),
        max(0, (top - at.top) * down),
        min(image.width, (right - at.left) * across),
        min(image.height, (bottom - at.top) * down),
    )
    part = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, shown)

    usual_fill = 0 if steps.fit == "corner" else 127.5
    fill = usual_fill if steps.fill is None else steps.fill
    pixels = np.full((frame.height, frame.width, frame.channels), fill, np.float32)
    pixels[top:bottom, left:right] = np.atleast_3d(np.asarray(part.convert(_MODES[frame.channels])))
    pixels[..., 3:] = 255
    return pixels


def _per_channel(values: tuple[float, ...], name: str, channels: int) -> NDArray[np.float32]:
    if len(values) not in (1, channels):
        raise Error(f"the {name} has {len(values)} values, for an image of {channels} channel(s)")
    return np.array(values, np.float32)


def _as_type(values: NDArray[np.float32], dtype: np.dtype[np.generic]) -> Array:
    if is_integer(dtype):
        values, bounds = np.rint(values), np.iinfo(dtype.name)
        if values.min() < bounds.min or values.max() > bounds.max:
            raise Error(
                f"it takes {dtype.name}, which cannot hold values from {values.min():g} "
                f"to {values.max():g}; see --scale and --mean"
            )
    elif not is_float(dtype):
        raise Error(f"it takes {dtype.name}, which an image cannot be turned into")
    return values.astype(dtype, order="C")
