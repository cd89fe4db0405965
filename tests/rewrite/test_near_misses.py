"""What looks like a pattern and is none, and folds that would cost digits."""

import itertools

import numpy as np
import pytest

from onnc_wasm import Error
from tests.support.graphs import Graph, assert_close

F32 = np.float32


@pytest.mark.parametrize("channels", [1, 3])
def test_zeros_padded_before_a_reshape_are_no_border(channels):
    g, outputs = Graph(), []
    weights = g.normal(2, channels, 3, 3)
    for length, period, lead, spare in itertools.product((2, 5, 6), (3, 4), (0, 1, 4), (0, 1)):
        rows = -(-(lead + length) // period) + spare
        series = g.input(1, length, channels)
        padded = g.Pad(series, np.array([0, lead, 0, 0, rows * period - lead - length, 0]))
        image = g.Transpose(g.Reshape(padded, np.array([1, rows, period, -1])), perm=[0, 3, 1, 2])
        outputs.append(g.Conv(image, weights, pads=[1] * 4))
    g.check(*outputs)


def test_a_series_of_any_length_is_folded_into_rows():
    g = Graph()
    padded = g.Pad(g.input(1, 1, 5, declared=[1, 1, "n"]), np.array([0, 0, 0, 0, 0, 1]))
    y = g.Conv(g.Reshape(padded, np.array([1, 1, -1, 3])), g.normal(1, 1, 3, 3), pads=[1] * 4)
    g.check_each([y], [{"v0": g.normal(1, 1, n)} for n in (2, 5, 11)], dims={"n": (2, 11)})


def spellings(g, x, offset, scale):
    """Each is `(x - offset) * scale` beside a product that is exact."""
    eye, means, ones = np.eye(4, dtype=F32), np.full(4, offset, F32), np.ones(4, F32)
    image, filters = g.Reshape(x, np.array([-1, 4, 1, 1])), eye.reshape(4, 4, 1, 1)
    depthwise = np.pad(np.ones((4, 1, 1, 1), F32), [(0, 0), (0, 0), (1, 1), (1, 1)])

    def normalized(y):
        return g.BatchNormalization(y, scale * ones, 0 * ones, means, ones, epsilon=0.0)

    return [
        g.MatMul(g.Mul(g.Add(x, -offset), scale), eye),
        g.MatMul(g.Relu(g.Mul(g.Sub(x, means), scale)), eye),
        g.Mul(g.Add(g.MatMul(x, eye), -means), scale),
        g.Div(g.Sub(g.MatMul(x, eye), offset), 1 / scale),
        g.Mul(g.Gemm(x, eye, -means), scale),
        g.Sub(g.Add(g.Mul(g.Gemm(x, eye, -means), scale), scale), scale),
        g.Mul(g.Sub(g.Add(g.Sub(g.MatMul(x, eye), means), F32(0.3)), F32(0.3)), scale),
        normalized(x),
        g.MatMul(normalized(x), eye),
        g.Flatten(normalized(g.Conv(image, filters))),
        g.Flatten(normalized(g.Conv(image, depthwise, group=4, pads=[1] * 4))),
        g.Flatten(g.Conv(normalized(image), filters)),
    ]


@pytest.mark.parametrize(("offset", "scale"), [(100, 0.37), (1e4, 3e-5), (1.7e6, 0.37), (-3e5, 70)])
def test_a_large_offset_comes_off_before_the_scale(offset, scale):
    g, steps = Graph(), np.arange(12, dtype=F32).reshape(3, 4)
    outputs = spellings(g, g.input(value=steps + F32(offset)), F32(offset), F32(scale))
    assert_close(g.run(*outputs), [steps * F32(scale)] * len(outputs))


def test_a_small_residual_outlasts_a_large_bias():
    g = Graph()
    x, eye = g.input(value=np.full((3, 4), 1.7e6, F32)), np.eye(4, dtype=F32)
    g.check(g.Add(g.Gemm(x, eye, np.full(4, -1.7e6, F32)), g.input(3, 4)))


def test_a_factor_that_would_overflow_the_weights_stays_apart():
    g = Graph()
    x = g.input(value=g.normal(3, 4, scale=1e-30))
    after = g.Mul(g.MatMul(x, g.normal(4, 4, scale=1e20)), F32(1e30))
    g.check(after, g.MatMul(g.Mul(g.Mul(x, F32(1e25)), F32(1e25)), g.normal(4, 4)))


def test_the_mean_of_raw_pixels_still_folds():
    g, ones = Graph(), np.ones(4, F32)
    y = g.MatMul(g.input(value=200 + g.normal(5, 27, scale=30)), np.abs(g.normal(27, 4)))
    y = g.BatchNormalization(y, ones, ones, 4000 * ones, 1e5 * ones)
    g.check(y)
    assert len(g.labels(y)) == 1


def test_a_long_sum_of_constants_keeps_its_digits():
    g = Graph()
    (total,) = g.run(g.ReduceSum(np.full((300_000, 2), 0.1, F32), np.array([0]), keepdims=0))
    np.testing.assert_allclose(total, 30_000, 1e-6)


def test_nothing_is_written_to_a_place_whose_sizes_are_not_yet_checked():
    """The second part is computed first, at an offset that is negative for a short input."""
    g = Graph()
    x = g.input(1, 1, 50, declared=[1, 1, "n"])
    last = g.Neg(g.input(1, 1, 48))
    y = g.Concat(g.Conv(x, g.normal(1, 1, 50)), last, axis=2)
    with g.compile(y, dims={"n": (1, 60)}) as model:
        before = model.run(g.feeds)[y]
        with pytest.raises(Error, match="size"):
            model.run(g.feeds | {x: g.normal(1, 1, 1)})
        np.testing.assert_array_equal(model.run(g.feeds)[y], before)
    steps = g.plan(y, dims={"n": (1, 60)}).graph.steps
    assert type(steps[0].primitive).__name__ == "Require"
