"""Matrix products against numpy, at every remainder of the register tiles and cache blocks."""

import itertools

import numpy as np
import pytest

from tests.support.epilogues import with_random_epilogue
from tests.support.graphs import Graph
from tests.support.variants import check_every_variant


def case(g, m, k, n):
    left, right = g.normal(m, k), g.normal(k, n, scale=k**-0.5)
    product = g.MatMul(g.input(value=left), right)
    return with_random_epilogue(g, product, left.astype(np.float64) @ right, 1)


@pytest.mark.parametrize("heights", [(1, 2), (3, 4), (5, 7, 23)])
def test_every_remainder(heights):
    g = Graph(seed=heights[0])
    shapes = itertools.product(heights, [*range(1, 22), 37, 47])
    cases = dict(case(g, m, g.random.integers(1, 10), n) for m, n in shapes)
    check_every_variant(g, cases)


def test_across_cache_blocks():
    g = Graph()
    shapes = [(250, 20, 9), (7, 1100, 150), (1, 1300, 70), (11, 257, 700), (361, 530, 13)]
    shapes += [(49, 160, 960), (16, 1031, 301), (5, 3, 12000)]
    check_every_variant(g, dict(case(g, *shape) for shape in shapes))


@pytest.mark.parametrize("rows", [2, 9])
def test_a_large_residual_does_not_swallow_small_terms(rows):
    g = Graph()
    x, residual = np.ones((rows, 1000), np.float32), np.full((rows, 20), 2**20, np.float32)
    weights = np.full((1000, 20), 2**-6, np.float32)
    (y,) = g.run(g.Add(g.MatMul(g.input(value=x), weights), g.input(value=residual)))
    np.testing.assert_allclose(y - residual, x @ weights, atol=0.25)


def test_batches_of_transposed_and_repeated_operands():
    g = Graph()

    def operand(shape):
        value, order = g.normal(*shape), g.random.permutation(len(shape))
        stored = g.input(value=value.transpose(order))
        return g.Transpose(stored, perm=np.argsort(order).tolist()), value.astype(np.float64)

    cases = {}
    for _ in range(24):
        batch = g.random.integers(1, 4, g.random.integers(0, 4))
        m, k, n = g.random.integers(1, 15, 3)
        left, a = operand([*np.where(g.random.random(len(batch)) < 0.7, batch, 1), m, k])
        right, b = operand([*np.where(g.random.random(len(batch)) < 0.7, batch, 1), k, n])
        cases[g.MatMul(left, right)] = a @ b
    check_every_variant(g, cases)


def test_few_rows_read_a_computed_matrix_where_it_lies():
    g, cases = Graph(), {}
    shapes = [(k, n) for k in (1, 6, 33) for n in (1, 3, 37, 70)] + [(530, 45), (70, 600)]
    for (k, n), is_transposed, m in itertools.product(shapes, (False, True), (1, 2)):
        left, right = g.normal(2, m, k), g.normal(2, k, n, scale=k**-0.5)
        b = g.input(value=right.mT.copy() if is_transposed else right)
        b = g.Transpose(b, perm=[0, 2, 1]) if is_transposed else b
        product = g.MatMul(g.input(value=left), b)
        cases.update([with_random_epilogue(g, product, left.astype(np.float64) @ right, 2)])
    assert "pack" not in check_every_variant(g, cases)


def test_only_the_run_may_tell_whether_rows_are_few():
    g = Graph()
    x, b = g.input(5, 9, declared=["rows", 9]), g.input(9, 7)
    with g.compile(y := g.Relu(g.MatMul(x, b)), dims={"rows": (0, None)}) as model:
        for rows in (5, 1, 3, 0, 2):
            feeds = {x: g.normal(rows, 9), b: g.normal(9, 7)}
            expected = np.maximum(feeds[x] @ feeds[b], 0)
            np.testing.assert_allclose(model.run(feeds)[y], expected, atol=1e-5)


def test_scale_shift_and_relu_on_the_way_in():
    g = Graph()
    cases = {}
    for m, k in [(1, 2), (5, 7), (130, 16), (70, 201)]:
        x, scale, shift, right = g.normal(m, k), *g.normal(2, k), g.normal(k, 10)
        left = g.Relu(g.Add(g.Mul(g.input(value=x), scale), shift))
        cases[g.MatMul(left, right)] = np.maximum(x * scale + shift, 0).astype(np.float64) @ right
    assert all(label.startswith("matmul") for label in check_every_variant(g, cases))


def test_a_clamp_lets_nan_through():
    g = Graph()
    x = np.array([[np.nan, 1], [1, 2], [np.inf, 0]], np.float32)
    y = g.Clip(
        g.MatMul(g.input(value=x), np.ones((2, 5), np.float32)), np.float32(0), np.float32(6)
    )
    check_every_variant(g, {y: np.repeat([[np.nan], [3], [6]], 5, axis=1)})
