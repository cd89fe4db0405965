import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from onnc_wasm import Error
from onnc_wasm.formats.images import read_image, write_image
from tests.support.refusals import mutations, refused

# Six flat patches, which survive lossy formats and show any turn or mirroring.
PATCHES = np.array(
    [
        [[200, 30, 30], [30, 200, 30], [30, 30, 200]],
        [[220, 220, 40], [20, 20, 20], [128, 128, 128]],
    ],
    np.uint8,
)
PICTURE = PATCHES.repeat(32, 0).repeat(32, 1)


def patches_of(path):
    image = read_image(path)
    assert image.mode == "RGB"
    return np.asarray(image)[16::32, 16::32].astype(int)


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows), 1)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("x.jpg", "RGB"),
        ("x.jpg", "CMYK"),
        ("x.tif", "CMYK"),
        ("x.png", "RGBA"),
        ("x.webp", "RGB"),
        ("x.avif", "RGB"),
        ("x.bmp", "RGB"),
        ("x.gif", "RGB"),
    ],
)
def test_every_format_shows_the_same_picture(tmp_path, name, mode):
    Image.fromarray(PICTURE).convert(mode).save(tmp_path / name)
    np.testing.assert_allclose(patches_of(tmp_path / name), PATCHES, atol=6)


# How a camera stores the picture under each EXIF orientation.
STORED = {
    1: PICTURE,
    2: PICTURE[:, ::-1],
    3: PICTURE[::-1, ::-1],
    4: PICTURE[::-1],
    5: PICTURE.swapaxes(0, 1),
    6: np.rot90(PICTURE),
    7: PICTURE[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PICTURE, -1),
}


@pytest.mark.parametrize("name", ["x.jpg", "x.webp", "x.png"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_photo_is_turned_upright_once(tmp_path, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation]).save(tmp_path / name, exif=exif)
    np.testing.assert_allclose(patches_of(tmp_path / name), PATCHES, atol=6)
    write_image(tmp_path / "again.png", read_image(tmp_path / name))
    np.testing.assert_allclose(patches_of(tmp_path / "again.png"), PATCHES, atol=6)


def test_damaged_exif_does_not_cost_the_photo(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "x.jpg", exif=b"Exif\0\0nonsense")
    np.testing.assert_allclose(patches_of(tmp_path / "x.jpg"), PATCHES, atol=6)


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("x.png", "u1", 255),
        ("x.png", "u2", 65535),
        ("x.tif", ">u2", 65535),
        ("x.tif", "f4", 1),
        ("x.tif", "i4", 255),
        ("x.pgm", "u2", 65535),
    ],
)
def test_grey_of_any_depth_keeps_its_tones(tmp_path, name, dtype, white):
    Image.fromarray((PICTURE[..., 0].astype(float) * white / 255).astype(dtype)).save(
        tmp_path / name
    )
    np.testing.assert_array_equal(patches_of(tmp_path / name), PATCHES[..., [0, 0, 0]])


def test_sixteen_bit_colour_keeps_its_tones(tmp_path):
    rows = [(row.astype(int) * 257).astype(">u2").tobytes() for row in PICTURE]
    (tmp_path / "x.png").write_bytes(png(96, 64, 16, 2, rows))
    np.testing.assert_array_equal(patches_of(tmp_path / "x.png"), PATCHES)


def test_what_is_transparent_shows_white(tmp_path):
    pixels = np.array([[[255, 0, 0, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / "alpha.png")
    shown = np.asarray(read_image(tmp_path / "alpha.png"))
    np.testing.assert_array_equal(shown, [[[255, 255, 255], [127, 127, 127], [1, 2, 3]]])

    Image.new("P", (1, 1)).save(tmp_path / "palette.png", transparency=0)
    assert read_image(tmp_path / "palette.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.slow
def test_a_photo_of_200_megapixels_is_read(tmp_path):
    (tmp_path / "x.png").write_bytes(png(16320, 12240, 8, 0, [b"\x40" * 16320] * 12240))
    assert read_image(tmp_path / "x.png").getpixel((16319, 12239)) == (64, 64, 64)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"hello", "not an image"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "HEIC"),
        (png(100_000, 100_000, 8, 0, []), "more than 400,000,000 pixels"),
        (png(96, 64, 8, 2, [row.tobytes() for row in PICTURE])[:100], "damaged"),
    ],
    ids=["text", "heic", "vast", "cut"],
)
def test_a_bad_image_is_refused(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with refused("bad.jpg", cause):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.webp"])
def test_a_mutant_is_refused_or_read_as_rgb(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(PICTURE).save(path)
    for mutant in mutations(path.read_bytes(), 100):
        path.write_bytes(mutant)
        try:
            assert read_image(path).mode == "RGB"
        except Error as error:
            assert name in str(error)
