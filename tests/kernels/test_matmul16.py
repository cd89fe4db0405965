"""`products="int16"`: as exact as float16, and never an overflow."""

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm.verify import verify
from tests.support.epilogues import with_random_epilogue
from tests.support.graphs import Graph
from tests.support.variants import check_every_variant

INT16 = {"products": "int16"}


def test_every_remainder_and_epilogue():
    g, cases = Graph(), {}
    for index in range(14):
        m, k, n = 9 + 11 * index, 64 + 59 * index, 64 + index * 5 % 17
        a, b = g.normal(m, k, scale=k**-0.5), g.normal(k, n)
        left = g.Transpose(g.input(value=a.T.copy())) if index % 5 == 4 else g.input(value=a)
        node, expected = with_random_epilogue(g, g.MatMul(left, b), a.astype(np.float64) @ b, 1)
        cases[node] = expected
    labels = check_every_variant(g, cases, tolerance=5e-4, **INT16)
    assert sum(label.endswith("in int16") for label in labels) == len(cases)


def test_is_nearer_than_operands_in_float16():
    g = Graph()
    a, b = g.normal(40, 1024), g.normal(1024, 80)
    (y,) = g.run(g.MatMul(g.input(value=a), b), **INT16)
    exact, halves = a.astype(np.float64) @ b, np.float64(np.float16(a)) @ np.float16(b)
    assert 0 < np.linalg.norm(y - exact) < np.linalg.norm(halves - exact)


def test_rows_that_point_as_their_weights_do_at_any_size():
    """Those give the greatest sums."""
    g = Graph()
    b = g.normal(512, 64)
    b[:, 0], b[:, 1], b[1:, 2], b[:, 3] = 1, np.sign(b[:, 1]), 0, 0
    sizes = np.float32([[1], [-1e-25], [1e30], [0]]).repeat(64, 0)
    a = np.tile(b.T, (4, 1)) * sizes
    a[5, 300], a[6, 7] = np.nan, np.inf
    (y,) = g.run(g.MatMul(g.input(value=a), b), **INT16)
    assert np.isnan(y[5:7]).all()
    exact = np.delete(a, (5, 6), 0).astype(np.float64) @ b
    errors = np.abs(np.delete(y, (5, 6), 0) - exact)
    assert (errors <= 1e-3 * np.abs(exact).max(1, keepdims=True)).all()


def test_other_products_stay_in_floats():
    g = Graph()
    weights = g.normal(64, 64)
    spoiled = np.where(np.eye(64), np.inf, weights).astype(np.float32)
    pairs = [
        ((9, 64), g.input(64, 64)),
        ((9, 64), spoiled),
        ((1, 64), weights),
        ((9, 8), weights[:8]),
    ]
    outputs = [g.MatMul(g.input(*shape), right) for shape, right in pairs]
    assert not any("int16" in label for label in g.labels(*outputs, **INT16))
    with pytest.raises(onnc_wasm.Error, match="int16, not in 'int4'"):
        g.plan(*outputs, products="int4")


def test_verify_reports_the_cost():
    g = Graph()
    model = g.model(g.MatMul(g.input(20, 300), g.normal(300, 70)))
    verdict = verify(model, runs=1, **INT16)
    assert verdict
    assert all(1e-5 < check.error < 1e-3 for check in verdict.checks)
    assert not verify(model, runs=1, tolerance=1e-6, **INT16)
