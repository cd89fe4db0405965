import itertools

import numpy as np
import pytest

from onnc_wasm.edit import preprocess
from tests.support.editing import assert_gives, noise, parse, run
from tests.support.refusals import refused

RGBA = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 4), np.uint8)
RGB = np.ascontiguousarray(RGBA[..., :3])
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def echo(shape, element="float", **versions):
    """A model that shows what reaches it."""
    return parse(
        f"g ({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}", **versions
    )


def planar(pixels):
    return np.moveaxis(pixels, -1, -3)


@pytest.mark.parametrize(
    ("pixels", "bgr", "nhwc", "opset"),
    list(itertools.product([None, "hwc", "rgba"], [False, True], [False, True], [7, 21])),
)
def test_every_combination_matches_numpy(pixels, bgr, nhwc, opset):
    arrange = np.asarray if nhwc else planar
    original = echo("N,H,W,3" if nhwc else "N,3,H,W", opset=opset, ir_version=3 + opset // 3)
    model = preprocess(original, pixels=pixels, scale=1 / 255, mean=MEAN, std=STD, bgr=bgr)
    fed = {None: arrange(RGB).astype(np.float32), "hwc": RGB, "rgba": RGBA}[pixels]
    expected = ((RGB[..., ::-1] if bgr else RGB) / 255 - MEAN) / STD
    assert_gives(model, {"x": fed}, y=arrange(expected))


def test_a_grey_model_gets_the_luma_of_a_canvas():
    model = preprocess(echo("2,1,4,5"), pixels="rgba", scale=-1 / 255, mean=-1)
    assert_gives(model, {"x": RGBA}, y=1 - (RGB @ [0.299, 0.587, 0.114])[:, None] / 255)


def test_no_batch_axis_and_an_old_opset():
    model = preprocess(echo("3,4,5", opset=6, ir_version=3), pixels="hwc", mean=128)
    assert_gives(model, {"x": RGB[0]}, y=planar(RGB[0]) - 128.0)


@pytest.mark.parametrize(("element", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_other_float_types(element, dtype):
    result = run(preprocess(echo("2,3,4,5", element), pixels="rgba", scale=1 / 255), x=RGBA)["y"]
    assert result.dtype == dtype
    np.testing.assert_allclose(result, planar(RGB) / 255, rtol=np.finfo(dtype).eps)


def test_a_uint8_model_is_only_rearranged():
    model = preprocess(echo("2,3,4,5", "uint8"), pixels="rgba", bgr=True)
    assert_gives(model, {"x": RGBA}, y=planar(RGB[..., ::-1]))


def test_the_layout_can_be_stated_where_the_shape_leaves_doubt():
    x = noise(1, 3, 2, 3)
    assert_gives(preprocess(echo("1,3,2,3"), bgr=True), {"x": x}, y=x[:, ::-1])
    assert_gives(preprocess(echo("1,3,2,3"), bgr=True, nhwc=True), {"x": x}, y=x[..., ::-1])


def test_one_input_of_several():
    text = "g (float[1] k, float[2,3,4,5] x) => (float[2,3,4,5] y) { s = Mul(x, k) y = Add(s, x) }"
    model = preprocess(parse(text), input_name="x", pixels="hwc")
    assert_gives(model, {"k": np.float32([2]), "x": RGB}, y=3.0 * planar(RGB))
    with refused("which of the inputs", "'k', 'x'"):
        preprocess(parse(text))


@pytest.mark.parametrize(
    ("model", "steps", "phrase"),
    [
        (echo("1,10"), {}, "not an image"),
        (echo("1,3,4,5"), {"nhwc": True}, "not an image"),
        (echo("1,3,4,5"), {"mean": (1, 2)}, "the mean has 2 values"),
        (echo("1,3,4,5"), {"std": 0}, "cannot be 0"),
        (echo("1,3,4,5"), {"pixels": "yuv"}, "'yuv'"),
        (echo("1,3,4,5"), {"input_name": "image"}, "no input named 'image'"),
        (echo("1,3,4,5", "uint8"), {"scale": 0.5}, "takes integers"),
    ],
)
def test_refusals(model, steps, phrase):
    with refused(phrase):
        preprocess(model, **steps)
