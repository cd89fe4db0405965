"""Each convolution kernel against the definition, over random shapes."""

import math

import numpy as np
import pytest

from onnc_wasm.kernels import policy
from onnc_wasm.lower.spatial import convolution
from tests.support import plain
from tests.support.epilogues import with_random_epilogue
from tests.support.graphs import Graph
from tests.support.variants import check_every_variant


def case(g, group, inputs, outputs, kernel, strides, dilations, slack=9, constant=True):
    reach = (np.array(kernel) - 1) * dilations + 1
    pads = g.random.integers(0, np.tile(reach + 1, 2))
    space = np.maximum(reach - pads.reshape(2, -1).sum(0), 1) + g.random.integers(
        0, slack, len(kernel)
    )
    x = g.normal(g.random.integers(1, 3), group * inputs, *space)
    weights = g.normal(group * outputs, inputs, *kernel, scale=(inputs * np.prod(kernel)) ** -0.5)
    attributes = {"strides": strides, "pads": pads.tolist(), "dilations": dilations, "group": group}
    y = g.Conv(g.input(value=x), weights if constant else g.input(value=weights), **attributes)
    return with_random_epilogue(g, y, plain.conv(x, weights, **attributes), 1)


def force_winograd(monkeypatch, tile):
    """Also on images so small that some taps would be dropped."""
    monkeypatch.setattr(policy, "winograd_tile", lambda conv, target: tile)
    monkeypatch.setattr(convolution, "_without_idle_taps", lambda _, *both: both)


def draw(g, low, high, count=None):
    return g.random.integers(low, high + 1, count).tolist()


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_any_window_and_groups(rank):
    g = Graph(seed=rank)
    cases = dict(
        case(
            g,
            draw(g, 1, 3),
            draw(g, 1, 9),
            draw(g, 1, 27),
            kernel=draw(g, 1, 4 if rank < 3 else 2, rank),
            strides=draw(g, 1, 3, rank),
            dilations=draw(g, 1, 2, rank),
            slack=20 // rank,
            constant=index % 4 > 0,
        )
        for index in range(24 if rank < 4 else 3)
    )
    check_every_variant(g, cases, winograd=False)


def test_first_layers_and_deep_patches():
    g = Graph()
    shapes = [(3, 16, 3, 2), (3, 24, 7, 2), (1, 8, 5, 1), (3, 10, 11, 4), (150, 70, 3, 1)]
    cases = dict(case(g, 1, c, m, [k, k], [s, s], [1, 1], slack=40) for c, m, k, s in shapes)
    check_every_variant(g, cases, winograd=False)


@pytest.mark.parametrize("side", [3, 5, 7, None])
def test_depthwise(side):
    g = Graph(seed=side or 0)
    cases = dict(
        case(
            g,
            channels,
            inputs=1,
            outputs=1 + (channels == 7),
            kernel=[side, side] if side else draw(g, 1, 7, 2),
            strides=draw(g, 1, 2 if side else 3, 2),
            dilations=[1, 1] if side else draw(g, 1, 2, 2),
            slack=70 if channels % 5 == 0 else 12,
            constant=channels % 4 > 0,
        )
        for channels in [*range(2, 21), 32, 35, 50]
    )
    assert sum("depthwise" in label for label in check_every_variant(g, cases)) == len(cases)


def test_last_layers_with_wide_kernels():
    g = Graph()
    shapes = [(32, 3, [9, 9]), (16, 1, [7]), (20, 4, [2, 6]), (9, 2, [15]), (8, 1, [2, 3, 6])]
    cases = dict(
        case(g, 1, c, m, kernel, [*draw(g, 1, 2, len(kernel) - 1), 1], draw(g, 1, 2, len(kernel)))
        for c, m, kernel in shapes * 2
    )
    assert sum(label.startswith("map add") for label in check_every_variant(g, cases)) >= 8


def test_long_depthwise_rows():
    g = Graph()
    shapes = [(draw(g, 2, 60), [1] * (taps % 3 == 0) + [taps]) for taps in (2, 4, 8, 9, 15, 31, 75)]
    cases = dict(case(g, c, 1, 1, k, [1] * len(k), [1] * len(k), slack=90) for c, k in shapes)
    assert sum("depthwise" in label for label in check_every_variant(g, cases)) == len(cases)


def test_taps_that_meet_only_padding_are_dropped():
    g = Graph()
    x, w = g.normal(1, 8, 6, 20), g.normal(5, 8, 3, 3)
    for gap, label in ((5, "conv 3x3"), (6, "conv 1x3"), (20, "matmul 120x8x5")):
        window = {"strides": [1, 1], "dilations": [gap] * 2, "pads": [gap] * 4, "group": 1}
        y = g.Conv(g.input(value=x), w, **window)
        labels = check_every_variant(g, {y: plain.conv(x, w, **window)}, winograd=False)
        assert any(each.startswith(label) for each in labels)
    w[0, 0, 0, 0] = np.inf
    (y,) = g.run(g.Conv(g.input(value=x), w, **window))
    assert np.isnan(y[0, 0]).all() and np.isfinite(y[0, 1:]).all()


@pytest.mark.parametrize(("tile", "side"), [(2, 3), (4, 3), (2, 5)])
def test_winograd_at_a_dilation_and_with_any_outputs(tile, side, lanes, monkeypatch):
    force_winograd(monkeypatch, tile)
    g = Graph(seed=tile * side)
    shapes = [(lanes * draw(g, 1, 3), draw(g, 1, 21), draw(g, 1, 7, 2)) for _ in range(20)]
    cases = dict(case(g, 1, c, m, [side, side], [1, 1], gaps, slack=30) for c, m, gaps in shapes)
    labels = check_every_variant(g, cases, tolerance=3e-5)
    assert sum(f"winograd F({tile},{side})" in label for label in labels) == len(cases)


@pytest.mark.parametrize(("tile", "side"), [(2, 3), (4, 3), (3, 4), (2, 5)])
def test_winograd(tile, side, lanes, monkeypatch):
    force_winograd(monkeypatch, tile)
    g = Graph(seed=tile * side)
    vectors = [(draw(g, 1, 6), draw(g, 2, 7)) for _ in range(14)] + [(2, 51), (130, 1)]
    channels = [(lanes * inputs, lanes * outputs) for inputs, outputs in vectors]
    cases = dict(
        case(g, draw(g, 1, 2), inputs, outputs, [side, side], [1, 1], [1, 1], slack=26)
        for inputs, outputs in channels
    )
    labels = check_every_variant(g, cases, tolerance=3e-5)
    assert sum(f"winograd F({tile},{side})" in label for label in labels) == len(cases)


@pytest.mark.parametrize(("tile", "side"), [(4, 3), (3, 4)])
def test_winograd_at_a_stride(tile, side, lanes, monkeypatch):
    force_winograd(monkeypatch, tile)
    g = Graph(seed=side)
    cases = {}
    for stride in (2, 2, 2, 2, 2, 4, 4):
        taps = side * stride - draw(g, 0, stride - 1)
        shape = draw(g, 1, 2), lanes // 4 * draw(g, 2, 5), lanes * draw(g, 1, 5)
        cases.update([case(g, *shape, [taps, taps], [stride, stride], [1, 1], slack=30)])
    labels = check_every_variant(g, cases, tolerance=3e-5)
    assert sum(f"winograd F({tile},{side})" in label for label in labels) == len(cases)


def test_winograd_by_phases(lanes, monkeypatch):
    force_winograd(monkeypatch, 4)
    g = Graph()
    vectors = [(draw(g, 1, 4), draw(g, 2, 6)) for _ in range(20)] + [(1, 51), (40, 2)]
    cases = dict(
        case(g, draw(g, 1, 2), lanes * c, lanes * m, [3, 3], [2, 2], [1, 1], slack=3 * index + 1)
        for index, (c, m) in enumerate(vectors)
    )
    labels = check_every_variant(g, cases, tolerance=3e-5)
    assert sum("winograd F(4,2)" in label for label in labels) == len(cases)


@pytest.mark.parametrize(
    ("points", "lengths"), [(5, [2]), (6, [3]), (7, [3, 4, 6, 7, 11]), (8, [5, 9, 12])]
)
def test_winograd_along_one_axis(points, lengths, lanes, monkeypatch):
    def choice(conv, _):
        taps = math.ceil(conv.window.kernel[2] / conv.window.strides[2])
        return points, 1 + math.ceil((taps - (points - 3)) / 4)

    monkeypatch.setattr(policy, "winograd_line", choice)
    g, cases = Graph(seed=points), {}
    for index in range(16):
        kernel = [1] * (index % 4 == 3) + [lengths[index % len(lengths)]]
        shape = draw(g, 1, 2), draw(g, 5, 19), 141 if index == 5 else draw(g, 9, 22)
        window = kernel, [2, 1][-len(kernel) :], draw(g, 1, 5, len(kernel))
        if index % 3 == 1:
            stride = draw(g, 2, 4)
            window = [kernel[-1] * stride - draw(g, 0, stride - 1)], [stride], [1]
        cases.update([case(g, *shape, *window, slack=900 if index < 3 else 30)])
    labels = check_every_variant(g, cases, tolerance=3e-5)
    assert sum(f"winograd F(4,{points - 3})" in label for label in labels) == len(cases)


def test_groups_of_one_vector(lanes):
    g = Graph()
    cases = dict(
        case(
            g, groups, lanes, lanes, draw(g, 2, 4, 2), draw(g, 1, 2, 2), draw(g, 1, 2, 2), slack=14
        )
        for groups in range(2, 14)
    )
    assert sum("depthwise" in label for label in check_every_variant(g, cases)) == len(cases)
