"""Resize, GridSample and the pooling of regions."""

import numpy as np
import pytest

from tests.support.cases import Cases, both_ways, combinations, floats, ints
from tests.support.refusals import refused

TRANSFORMATIONS = [
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
]


@both_ways
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, varies):
    g = Cases(varies=varies)
    x = g.sized(2, 3, 7, 9, axes=[0, 2, 3])
    for transformation in TRANSFORMATIONS:
        attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
        g.add(g.Resize(x, None, floats(1, 1, 2, 0.75), **attributes))
        g.add(g.Resize(x, None, None, ints(1, 13), axes=[2, 3], **attributes))
    g.verify()


@both_ways
def test_whole_scales_in_every_rounding(varies):
    g = Cases(varies=varies)
    x = g.sized(1, 2, 3, 5, axes=[2, 3])
    for attributes in combinations(
        coordinate_transformation_mode=["half_pixel", "asymmetric"],
        nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    ):
        g.add(g.Resize(x, None, floats(1, 1, 4, 2), **attributes))
    g.verify(0)


def test_growing_by_a_whole_scale_is_one_copy():
    g = Cases()
    features = g.Relu(g.Conv(g.input(1, 8, 6, 6), g.normal(8, 8, 1, 1)))
    grown = g.Resize(features, None, floats(1, 1, 2, 2))
    before = g.labels(g.Conv(features, g.normal(8, 8, 1, 1)))
    after = g.labels(g.Conv(grown, g.normal(8, 8, 1, 1)))
    assert after.count("copy") == before.count("copy") + 1
    assert len(after) == len(before) + 1


@both_ways
def test_resize_options(varies):
    g = Cases(varies=varies)
    x = g.sized(1, 2, 11, 9, axes=[2, 3])
    for mode in ("linear", "cubic"):
        g.add(g.Resize(x, None, None, ints(4, 5), axes=[2, 3], mode=mode, antialias=1))
    sharper = {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1}
    g.add(g.Resize(x, None, floats(1, 1, 1.5, 2), **sharper))
    region = g.input(value=floats(0, 0, 0.2, -0.3, 1, 1, 1.4, 0.8))
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    g.add(g.Resize(x, region, None, ints(1, 2, 5, 6), mode="linear", **crop))
    g.add(g.Resize(g.sized(2, 1, 3, 4, axes=[2, 3]), None, floats(1, 1, 0.7, 1.3)))
    g.verify()


def test_the_size_follows_the_product_in_float32():
    """41 times the float32 nearest to 3/41 is just short of 3."""
    scales = floats(*(k / 41 for k in range(2, 9)), 0.7)
    for varies in (False, True):
        g = Cases(varies=varies)
        x = g.sized(41)
        for scale in scales:
            g.expect(g.Shape(g.Resize(x, None, floats(scale))), ints(np.float32(41) * scale))
        g.verify()


@both_ways
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, varies):
    g = Cases(20, varies)
    x, grid = g.sized(2, 3, 5, 6), g.sized(2, 4, 7, 2, axes=[0, 1, 2])
    for attributes in combinations(
        padding_mode=["zeros", "border", "reflection"], align_corners=[0, 1]
    ):
        g.add(g.GridSample(x, grid, mode=mode, **attributes))
    if mode != "cubic":
        g.add(g.GridSample(g.input(1, 2, 3, 4, 5), g.input(1, 2, 3, 2, 3), mode=mode))
    g.verify(2e-5)


def test_a_wild_grid_stays_inside_the_image():
    g = Cases(20)
    wild = g.input(value=floats(1e30, 0, 0, -1e30, 3e9, 3e9).reshape(1, 1, 3, 2))
    ones = g.input(value=np.ones((1, 1, 3, 3), np.float32))
    g.expect(g.GridSample(ones, wild), np.zeros((1, 1, 1, 3), np.float32))
    g.expect(g.GridSample(ones, wild, padding_mode="border"), np.ones((1, 1, 1, 3), np.float32))
    g.verify()


@both_ways
def test_regions(varies):
    g = Cases(16, varies)
    x = g.sized(2, 5, 9, 11)
    corners = np.sort(g.random.uniform(-6, 28, (7, 2, 2)), 1).reshape(7, 4).astype(np.float32)
    corners[0] = 3, 3, 3.2, 3.4
    images = g.random.integers(0, 2, 7)
    boxes, fed_images = g.sized(value=corners, axes=[0]), g.sized(value=images)
    for attributes in combinations(
        mode=["avg", "max"],
        sampling_ratio=[0, 2],
        coordinate_transformation_mode=["half_pixel", "output_half_pixel"],
    ):
        bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        g.add(g.RoiAlign(x, boxes, fed_images, **bins, **attributes))
    rois = g.sized(value=np.column_stack([images, corners]).astype(np.float32), axes=[0])
    g.add(g.MaxRoiPool(x, rois, pooled_shape=[3, 2], spatial_scale=0.5))
    g.verify()


def test_a_region_of_no_image_ends_the_run():
    g = Cases(16)
    pooled = g.RoiAlign(g.input(2, 1, 4, 4), floats([0, 0, 2, 2]), g.input(value=ints(2)))
    with refused("index"):
        g.run(pooled)
