"""Operators that sort, accumulate, or have outputs whose size depends on the data."""

import itertools

import numpy as np
import onnx
import pytest

from onnc_wasm import compiler
from tests.support.graphs import Graph, assert_close
from tests.support.refusals import refused

DIMS = {"n": (1, 9)}


def few_values(g, *shape, dtype=np.float32):
    """With many ties and zeros."""
    return g.random.integers(-2, 3, shape).astype(dtype)


def test_non_zero_and_compress_feed_further_nodes():
    g = Graph()
    x = g.input(3, 2, 4, declared=["n", 2, 4])
    places = g.NonZero(g.Transpose(x))
    rows = g.Compress(x, g.Greater(g.ReduceSum(x, [1, 2], keepdims=0), np.float32(0)), axis=0)
    outputs = [
        places,
        g.GatherND(g.Transpose(x), g.Transpose(places)),
        g.Relu(g.MatMul(rows, g.normal(4, 5))),
        g.Shape(rows),
        g.Compress(x, [False, True, True]),
        g.Compress(x, g.input(value=[True, False, True]), axis=-1),
        g.NonZero(
            g.ConstantOfShape(g.Shape(x, end=1), value=onnx.numpy_helper.from_array(np.array([1])))
        ),
    ]
    arrays = [few_values(g, n, 2, 4) for n in (1, 4, 9)]
    arrays += [np.full((9, 2, 4), value, np.float32) for value in (0, 1)]
    g.check_each(outputs, ({x: array} for array in arrays), dims=DIMS)


def test_top_k_on_every_axis_with_ties():
    g = Graph()
    x, k = g.input(3, 5, 40, declared=["n", 5, 40]), g.input(value=[1])
    outputs = []
    for to, largest, (axis, count) in zip(
        [1, 6, 7, 11] * 2, [0, 1, 1] * 3, [(0, k), (1, [5]), (-1, [7]), (2, k)] * 2, strict=False
    ):
        outputs += g.TopK(g.Cast(x, to=to), count, axis=axis, largest=largest, outputs=2)
    outputs += g.TopK(x, g.Min(g.Shape(x, end=1), [4]), axis=0, outputs=2)
    feeds = ({x: few_values(g, n, 5, 40), k: np.array([n // 2 + 1])} for n in (1, 4, 9))
    g.check_each(outputs, feeds, dims=DIMS)


def test_top_k_orders_the_extremes_of_each_type():
    g = Graph()
    lists = [
        np.float32([0.0, np.inf, -0.0, np.nan, -np.inf, 1e-45, -1e-45, 0.0, -np.nan]),
        np.float16([2, -65504, 0.5, 65504, -0.5]),
        np.uint64([2**63, 1, 2**64 - 1, 0]),
        np.int64([0, 2**63 - 1, -(2**63), -1]),
        np.int8([127, -128, 0]),
    ]
    outputs = [g.TopK(g.input(value=x), [len(x)], largest=0, outputs=2)[1] for x in lists]
    assert_close(g.run(*outputs), [np.argsort(x, kind="stable") for x in lists])


def test_top_k_checks_k():
    g = Graph()
    x, k = g.input(4), g.input(value=[5])
    with refused("(TopK)", "k must be in 0..4"):
        g.labels(*g.TopK(x, [5], outputs=2))
    with g.compile(*g.TopK(x, k, outputs=2)) as model:
        for wrong in (5, -1, 2**40):
            with refused("out of the range"):
                model.run(g.feeds | {k: np.array([wrong])})
        assert [y.shape for y in model.run(g.feeds | {k: np.array([0])}).values()] == [(0,), (0,)]


def test_unique():
    g = Graph()
    x, outputs = g.input(3, 2, declared=["n", 2]), []
    for is_sorted, axis in itertools.product((0, 1), (None, 0, -1)):
        outputs += g.Unique(x, sorted=is_sorted, axis=axis, outputs=4)
    outputs += g.Unique(g.Cast(x, to=7), outputs=4)
    arrays = [few_values(g, n, 2) // 2 for n in (1, 5, 9, 9)] + [np.ones((9, 2), np.float32)]
    g.check_each(outputs, ({x: array} for array in arrays), dims=DIMS)


def test_unique_of_nothing():
    g = Graph()
    x = g.input(0, declared=["n"])
    results = g.run(*g.Unique(x, sorted=0, outputs=4), dims={"n": (0, 4)})
    assert [result.shape for result in results] == [(0,)] * 4


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    g = Graph()
    boxes, scores = g.input(2, 5, 4, declared=[2, "n", 4]), g.input(2, 3, 5, declared=[2, 3, "n"])
    most, overlap = g.input(value=[3]), g.input(value=np.float32([0.3]))
    outputs = [
        g.NonMaxSuppression(boxes, scores, *limits, center_point_box=centred)
        for limits in ([most, overlap, np.float32([0.4])], [[2**63 - 1], overlap], [[4]], [])
    ]
    outputs.append(g.Gather(boxes, g.Gather(outputs[0], np.array(2), axis=1), axis=1))
    feeds = (
        {
            boxes: g.random.random((2, n, 4), np.float32),
            scores: g.random.random((2, 3, n), np.float32).round(1),
            most: np.array([limit]),
            overlap: g.random.random(1, np.float32) / 2,
        }
        for n, limit in ((1, 5), (30, 0), (30, 4), (200, 1000))
    )
    g.check_each(outputs, feeds, dims={"n": (1, 200)})


def test_running_sums_and_products():
    g = Graph(opset=26)
    outputs, expected = [], []
    dtypes = itertools.cycle([np.float32, np.int64, np.float64, np.int32, np.uint32])
    for (name, ufunc), axis, exclusive, reverse in itertools.product(
        [("CumSum", np.add), ("CumProd", np.multiply)], (0, 1, -1), (0, 1), (0, 1)
    ):
        x = g.random.choice([-2, -1, 1, 3], (3, 4, 5)).astype(next(dtypes))
        operand = x if len(outputs) % 7 == 0 else g.input(value=x)
        outputs.append(g.node(name, operand, np.array(axis), exclusive=exclusive, reverse=reverse))
        y = np.empty_like(x)
        lines, results = (np.moveaxis(a, axis, 0)[:: -1 if reverse else 1] for a in (x, y))
        for place in range(len(lines)):
            results[place] = ufunc.reduce(lines[: place + 1 - exclusive], 0, x.dtype)
        expected.append(y)
    assert_close(g.run(*outputs), expected)


def test_the_manifest_bounds_a_size_that_the_run_finds():
    g = Graph()
    y = g.NonZero(g.input(3, 4))
    assert compiler.plan(g.model(y)).graph.outputs[y].buffer.capacity == 2 * 12 * 8
    with g.compile(y) as model:
        (found,) = model.manifest.dimensions
        assert (found.low, found.high) == (0, 12)
        assert model.manifest.outputs[0].shape == (2, found.name)
