import numpy as np
import pytest
from PIL import Image

from onnc_wasm.formats.pixels import Preprocessing, frame_of, place, to_array
from tests.support.refusals import refused

NOISE = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
IMAGE = Image.fromarray(NOISE)


def prepared(shape, dtype=np.float32, image=IMAGE, **steps):
    steps = Preprocessing(**steps)
    return to_array(image, frame_of(shape, image.size, steps.nhwc), steps, dtype)


def test_the_corner_is_cut_and_filled_with_zeros():
    expected = np.zeros((3, 8, 7), np.float32)
    expected[:, :6] = NOISE[:, :7].transpose(2, 0, 1)
    np.testing.assert_array_equal(prepared((3, 8, 7), fit="corner"), expected, strict=True)


def test_a_crop_keeps_the_middle():
    np.testing.assert_array_equal(prepared((6, 6, 3), fit="crop"), NOISE[:, 2:8])
    middle = prepared((2, 2, 3), fit="crop", crop_fraction=1 / 3)
    np.testing.assert_array_equal(middle, NOISE[2:4, 4:6])


def test_a_letterbox_is_centred_in_grey():
    expected = np.pad(NOISE.astype(float), [(2, 2), (0, 0), (0, 0)], constant_values=127.5)
    np.testing.assert_array_equal(prepared((10, 10, 3), fit="letterbox"), expected)


def test_mean_and_deviation_follow_the_scale_in_the_models_channel_order():
    array = prepared((1, 3, 6, 10), bgr=True, scale=0.5, mean=(1, 2, 3), std=(2, 4, 8))
    np.testing.assert_allclose(array[0, 0], (NOISE[..., 2] * 0.5 - 1) / 2)
    np.testing.assert_allclose(array[0, 2], (NOISE[..., 0] * 0.5 - 3) / 8)


def test_grey_and_rgba_inputs():
    np.testing.assert_allclose(prepared((6, 10)), NOISE @ [0.299, 0.587, 0.114], atol=0.51)
    rgba = np.dstack([NOISE, np.full((6, 10), 255, np.uint8)])
    np.testing.assert_array_equal(prepared((6, 10, 4), np.uint8), rgba, strict=True)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        (("n", 3, "h", "w"), (1, 3, 6, 10)),
        ((None, None, None, 3), (1, 6, 10, 3)),
        (("n", 28, 28), (1, 28, 28)),
        ((1, 28, 28, 1), (1, 28, 28, 1)),
    ],
)
def test_open_sizes_are_the_images_own(declared, shape):
    assert prepared(declared).shape == shape


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((1, 1960), {}, "not that of an image"),
        ((1, 5, 8, 8), {}, "not that of an image"),
        ((2, 3, 8, 8), {}, "several images"),
        ((1, 1, 8, 8), {"mean": (1, 2, 3)}, "3 values"),
        ((1, 3, 6, 10), {"dtype": np.int8}, "cannot hold"),
    ],
)
def test_an_input_that_is_no_image_is_refused(shape, options, cause):
    with refused(cause):
        prepared(shape, **options)


@pytest.mark.parametrize("fit", ["resize", "crop", "letterbox", "corner"])
def test_any_image_fits_any_frame_where_its_placement_says(fit):
    rng = np.random.default_rng(1)
    for _ in range(100):
        width, height, across, down = (int(2 ** rng.uniform(0, 8)) for _ in range(4))
        image = Image.new("RGB", (width, height), "white")
        steps = Preprocessing(fit=fit, fill=0)
        frame = frame_of((1, 3, down, across), image.size)
        at = place(image, frame, steps)
        x, y = np.arange(across) + 0.5 - at.left, np.arange(down)[:, None] + 0.5 - at.top
        covered = (x > 0) & (x < at.width) & (y > 0) & (y < at.height)
        assert covered.any()
        np.testing.assert_array_equal(to_array(image, frame, steps)[0, 0], covered * 255)
