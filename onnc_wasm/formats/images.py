"""Reads a photo as a viewer would show it, whatever the camera or the editor saved."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from onnc_wasm.errors import Error
from onnc_wasm.formats.files import read_file
from onnc_wasm.support.atomic import write_file

# Phones take 200 megapixels, which is past the limit that Pillow comes with.
MAX_PIXELS = 400_000_000

# Pillow's other formats are not photos, and one of them starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")


def read_image(path: Path) -> Image.Image:
    """The file's first picture, `as_shown`."""
    data = read_file(path)
    try:
        with _own_limits():
            image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
            image.load()
            return as_shown(image)
    except UnidentifiedImageError as error:
        if data[4:12] in _HEIC_BRANDS:
            raise Error(f"{path}: HEIC photos cannot be read; export it as a JPEG") from error
        raise Error(f"{path}: not an image in a known format ({', '.join(_FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise Error(f"{path}: the image has more than {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise many kinds, from SyntaxError to EOFError.
        raise Error(f"{path}: the image is damaged: {error}") from error


def as_shown(image: Image.Image) -> Image.Image:
    """Upright and in 8-bit RGB, with what is transparent laid over white. Uses up `image`."""
    # Viewers show a photo with damaged EXIF data as it is stored, and so do we.
    with contextlib.suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _eight_bit_grey(image)
    elif image.mode == "CMYK":
        image = _from_inks(image)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()  # The orientation and the profile no longer describe these pixels.
    return image


def image_format(path: Path) -> str:
    """Pillow's name for the format in which `write_image` would save this file."""
    name = Image.registered_extensions().get(path.suffix.lower())
    if name not in _FORMATS:
        raise Error(f"{path}: the name must end as an image's does, such as .jpg, .png or .webp")
    return name


def write_image(path: Path, image: Image.Image) -> None:
    buffer = io.BytesIO()
    try:
        image.save(buffer, image_format(path), quality=92)
    except (OSError, ValueError) as error:
        raise Error(f"{path}: cannot encode the image: {error}") from error
    write_file(path, buffer.getvalue())


@contextlib.contextmanager
def _own_limits() -> Iterator[None]:
    # Pillow's limit is a global. It warns at the limit and refuses at twice that.
    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = usual


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    stored = np.asarray(image)
    values = np.nan_to_num(stored.astype(np.float32))
    # Floats and 32-bit integers state no range, so take the first usual one that holds them.
    ranges = {"F": (1, 255), "I": (255,)}.get(image.mode, ())
    white = next((top for top in ranges if values.max() <= top), 65535)
    grey = np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[stored == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _from_inks(image: Image.Image) -> Image.Image:
    """Amounts of ink mean a colour only through the press's profile, so use it if there is one."""
    if profile := image.info.get("icc_profile"):
        with contextlib.suppress(ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            shown = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
            return shown or image
    return image
