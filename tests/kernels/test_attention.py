"""Attention against numpy, at every remainder of its tiles and blocks."""

import numpy as np
import pytest

from tests.support.graphs import Graph
from tests.support.variants import check_every_variant

F32 = np.float32
LOWEST = np.finfo(F32).min


def operands(g, rows, keys, width, value_width=None, members=1):
    q = g.normal(2, members, rows, width, scale=width**-0.5)
    return q, g.normal(2, 1, keys, width), g.normal(2, 1, keys, value_width or width)


def case(g, q, k, v, bias=None, visible=None, guard=False):
    """An output and its right value. Scores are rounded to float32, where a mask absorbs them."""
    scores = g.MatMul(g.input(value=q), g.Transpose(g.input(value=k), perm=[0, 1, 3, 2]))
    with np.errstate(all="ignore"):
        wanted = np.einsum("...id,...jd->...ij", q.astype(np.float64), k).astype(F32)
        if bias is not None:
            scores, wanted = g.Add(scores, g.input(value=bias)), wanted + bias
        if visible is not None:
            scores = g.Where(g.Cast(g.input(value=F32(visible)), to=9), scores, F32(-np.inf))
            wanted = np.where(visible, wanted, -np.inf)
        powers = np.exp(wanted.astype(np.float64) - wanted.max(-1, keepdims=True))
        weights, wanted = g.Softmax(scores), powers / powers.sum(-1, keepdims=True)
        if guard:
            weights, wanted = g.Where(g.IsNaN(weights), F32(0), weights), np.nan_to_num(wanted)
        return g.MatMul(weights, g.input(value=v)), np.einsum("...ij,...jd->...id", wanted, v)


def check(g, cases):
    labels = check_every_variant(g, dict(cases))
    assert [label.split()[0] for label in labels] == ["attention"] * len(cases)
    assert not any("slices" in label for label in labels)


def causal(rows, keys):
    return np.arange(keys) <= np.arange(keys - rows, keys)[:, None]


@pytest.mark.parametrize("heights", [range(1, 9), range(9, 25)], ids=["few", "many"])
def test_every_remainder(heights):
    g, cases = Graph(), []
    for n in range(2, 42):
        rows, keys, width = heights[n % len(heights)], 2 + n * 7 % 25, 1 + n * 3 % 20
        bias = g.normal(rows, keys) if n % 3 == 0 else None
        cases.append(case(g, *operands(g, rows, keys, width, n, members=1 + n % 5), bias))
    check(g, cases)


def test_across_blocks():
    g = Graph()
    shapes = [(1, 1000, 64), (3, 121, 80), (65, 240, 32), (131, 361, 7), (61, 119, 130)]
    cases = [case(g, *operands(g, *shape, members=3)) for shape in shapes]
    for rows in (2, 20):  # Each block raises the peak, by more than a float's range in all.
        cases.append(case(g, *operands(g, rows, 500, 8), np.arange(500, dtype=F32) / 4))
    check(g, cases)


@pytest.mark.parametrize("rows", [3, 150])
def test_masks_that_hide_whole_blocks_and_rows(rows):
    g, keys = Graph(), 380
    seen = causal(rows, keys)
    window = seen & ~np.roll(seen, -50, 1)
    padded = seen & (np.arange(keys) > keys - rows)  # The first row sees nothing.
    cases = []
    for visible in (np.tri(rows, keys, dtype=bool), window, padded):
        for guard in (False, True):
            cases.append(case(g, *operands(g, rows, keys, 4), visible=visible, guard=guard))
        for fill in (-np.inf, LOWEST):
            cases.append(case(g, *operands(g, rows, keys, 4), np.where(visible, F32(0), F32(fill))))
    check(g, cases)


def test_a_product_may_outweigh_its_mask():
    g = Graph()
    q, k, v = operands(g, 20, 300, 4)
    k[0, 0, 250] = 1e6
    check(g, [case(g, q, k, v, np.where(np.tri(20, 300, dtype=bool), F32(0), F32(-1e4)))])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("rows", [2, 13])
def test_nan_and_infinity_spread_as_through_separate_steps(rows):
    g, cases, visible = Graph(), [], np.tri(rows, 250, 2, dtype=bool)
    bias = np.where(visible, F32(0), F32(-np.inf))
    for value in (np.nan, np.inf, -np.inf):
        # In a query, and in a key or a value that all rows see, that some do, and that none does.
        for operand, place in [(0, 1), *((i, key) for i in (1, 2) for key in (0, 3, 200))]:
            arrays = operands(g, rows, 250, 5)
            arrays[operand][0, 0, place, 4] = value
            cases += [case(g, *arrays, bias, guard=True), case(g, *arrays, visible=visible)]
    check(g, cases)


def test_one_head_over_a_large_image_needs_no_room_for_its_scores():
    """As in SegFormer's first stage at 1920x1920, where they would take 3.3 GB."""
    g = Graph()
    q, k, v = (g.input(1, 1, 32, declared=[1, rows, 32]) for rows in (230_400, 3600, 3600))
    scores = g.Div(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), F32(32**0.5))
    assert g.plan(g.MatMul(g.Softmax(scores), v)).memory_bytes < 70e6


def test_values_whose_sum_would_overflow():
    g, cases = Graph(), []
    for rows in (1, 10):
        q, k, v = operands(g, rows, 200, 4)
        cases.append(case(g, q, k, np.abs(v) * F32(3e37)))
    check(g, cases)
