"""Depthwise convolutions with the pointwise ones around them, against the definition."""

import numpy as np
import pytest

from onnc_wasm import compiler
from onnc_wasm.kernels import policy
from tests.support import plain
from tests.support.epilogues import with_random_epilogue
from tests.support.graphs import Graph, assert_close
from tests.support.variants import check_every_variant, run_variant


@pytest.fixture(autouse=True)
def _small_images_in_bands(monkeypatch):
    for name in ("CACHED_FLOATS", "MIN_EXPANDED_WIDTH", "MIN_BANDED_HEIGHT"):
        monkeypatch.setattr(policy, name, 0)
    monkeypatch.setattr(policy, "BAND_FLOATS", 1500)


def channels_last(g, *shape):
    """An image as an earlier layer leaves it."""
    x = g.normal(*shape)
    return g.Transpose(g.Neg(g.input(value=np.moveaxis(-x, 1, 3))), perm=[0, 3, 1, 2]), x


def conv(g, image, outputs, kernel=(1, 1), group=1, ends=True, **window):
    name, value = image
    inputs = value.shape[1] // group
    weights = g.normal(outputs, inputs, *kernel, scale=(inputs * np.prod(kernel)) ** -0.5)
    window = {"strides": [1, 1], "pads": [0] * 4, "dilations": [1, 1], "group": group} | window
    result = g.Conv(name, weights, **window), plain.conv(value, weights, **window)
    return with_random_epilogue(g, *result, 1) if ends else result


def fused(labels):
    return [label for label in labels if label.startswith("separable")]


@pytest.mark.parametrize(("expands", "projects"), [(True, False), (False, True), (True, True)])
def test_any_window(expands, projects):
    g, cases = Graph(seed=2 * expands + projects), {}
    for index, wide in enumerate([2, 5, 8, 13, 16, 31, 48, 49, 64, 96, 101, 150]):
        is_common = index % 3 > 0
        kernel = [3 + 2 * (index % 4 % 3)] * 2 if is_common else g.random.integers(2, 6, 2)
        strides, dilations = g.random.integers(1, [[3], [2]] if is_common else [[5], [4]], (2, 2))
        reach = (np.array(kernel) - 1) * dilations + 1
        pads = g.random.integers(0, np.tile(reach + 1, 2))
        space = np.maximum(reach - pads.reshape(2, 2).sum(0), 1) + g.random.integers(4, 22, 2)
        narrow, outputs = g.random.integers(2, 20, 2)
        y = channels_last(g, 1 + index % 2, narrow if expands else wide, *space)
        y = conv(g, y, wide) if expands else y
        window = {"strides": strides, "pads": pads, "dilations": dilations}
        y = conv(g, y, wide, kernel, wide, **{key: each.tolist() for key, each in window.items()})
        cases.update([conv(g, y, outputs) if projects else y])
    labels = fused(check_every_variant(g, cases))
    assert len(labels) == len(cases)
    assert {(" from " in label, " to " in label) for label in labels} == {(expands, projects)}


def inverted_residual(g, x, wide):
    y = conv(g, conv(g, x, wide, ends=False), wide, (3, 3), wide, ends=False, pads=[1] * 4)
    y = conv(g, y, x[1].shape[1], ends=False)
    return g.Add(x[0], y[0]), x[1] + y[1]


def test_a_result_does_not_replace_the_input_that_is_also_its_residual():
    g = Graph()
    y = channels_last(g, 2, 12, 17, 9)
    for _ in range(3):
        y = inverted_residual(g, y, 72)
    assert len(fused(check_every_variant(g, dict([y])))) == 3


def test_a_wide_tensor_that_another_step_reads_is_stored():
    g = Graph()
    wide = conv(g, channels_last(g, 1, 6, 9, 9), 20)
    same = conv(g, wide, 20, (3, 3), 20, ends=False, pads=[1] * 4)
    own = conv(g, channels_last(g, 1, 20, 9, 9), 20, (3, 3), 20, ends=False)
    mixed = conv(g, own, 20, ends=False)
    cases = {g.Add(wide[0], same[0]): wide[1] + same[1], g.Add(own[0], mixed[0]): own[1] + mixed[1]}
    assert not fused(check_every_variant(g, cases))


def test_products_in_16_bits_stay_apart():
    g = Graph()
    y = inverted_residual(g, channels_last(g, 1, 64, 6, 6), 128)
    assert not fused(check_every_variant(g, dict([y]), 2e-3, products="int16"))


@pytest.mark.parametrize("high", [40, None])
def test_sizes_that_vary(high):
    def network(*shape):
        g = Graph()
        layers = [g.normal(56, 5, 1, 1), g.normal(56, 1, 3, 3), g.normal(7, 56, 1, 1)]
        windows = [{}, {"group": 56, "pads": [1] * 4, "strides": [2, 1]}, {}]
        y = g.Neg(g.input(*shape))
        y = g.Transpose(y, perm=[0, 3, 1, 2])
        for weights, window in zip(layers, windows, strict=True):
            y = g.Relu(g.Conv(y, weights, **window))
        return g.model(y), g.feeds

    model, feeds = network(1, 1, 1, 5)
    (name,) = feeds
    for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim[:3]):
        dim.dim_param = f"size{axis}"
    program = compiler.plan(model, shapes={name: ((1, high), (1, high), (1, high), 5)})
    assert fused(call.label for _, call in program.calls)
    for shape in [(1, 1, 1), (2, 37, 11), (3, 4, 40)]:
        fixed, feeds = network(*shape, 5)
        expected = run_variant(compiler.plan(fixed, optimize=False), feeds, "simd")
        assert_close(run_variant(program, feeds, "relaxed", threads=3), expected, 1e-5)
