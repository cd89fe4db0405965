"""Linear steps in another order: less work, and the same results."""

import numpy as np
import pytest

from tests.support.graphs import Graph

F32 = np.float32
METHODS = [
    {"mode": "nearest"},
    {"mode": "linear"},
    {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1},
]


def image(g, channels, height, width, **declared):
    return g.Transpose(g.input(2, height, width, channels, **declared), perm=[0, 3, 1, 2])


def layer(g, x, inputs, outputs):
    return g.Conv(x, g.normal(outputs, inputs, 1, 1, scale=inputs**-0.5), g.normal(outputs))


def products(g, *outputs, **options):
    return sorted(label for label in g.labels(*outputs, **options) if label.startswith("matmul"))


@pytest.mark.parametrize("seed", range(6))
def test_any_pyramid_under_a_pointwise_layer(seed):
    g, outputs = Graph(seed=seed), []
    for _ in range(5):
        parts, widths = [], g.random.choice([1, 7, 24, 33], g.random.integers(1, 6)).tolist()
        for width in widths:
            scales = g.random.choice([1, 2, 3, 6], 2)
            x = image(g, width, *(6 // scales))
            if g.random.random() < 0.3:
                x = layer(g, image(g, 3, *(6 // scales)), 3, width)
            parts.append(g.Resize(x, None, F32([1, 1, *scales]), **g.random.choice(METHODS)))
        n = int(g.random.choice([1, 5, 40]))
        y = layer(g, g.Concat(*parts, axis=1), sum(widths), n)
        y = g.Add(y, image(g, n, 6, 6)) if g.random.random() < 0.5 else y
        outputs += [g.node(g.random.choice(["Identity", "Relu", "Tanh"]), y)]
        outputs += parts[:1] if g.random.random() < 0.3 else []
    g.check(*outputs, noise=1e-6)


def test_each_part_is_multiplied_at_its_own_size():
    g = Graph()
    small = g.Resize(image(g, 32, 3, 4), None, F32([1, 1, 4, 4]), mode="linear")
    wide = layer(g, image(g, 4, 12, 16), 4, 48)
    y = g.Relu(layer(g, g.Concat(small, wide, axis=1), 80, 20))
    g.check(y, noise=1e-6)
    assert products(g, y) == ["matmul 24x32x20", "matmul 384x4x20"]


@pytest.mark.parametrize("method", METHODS)
def test_at_open_sizes(method):
    g = Graph()
    small = image(g, 32, 3, 4, declared=["n", "h", "w", 32])
    large = g.Resize(small, None, F32([1, 1, 2, 2]), **method)
    y = layer(g, g.Concat(large, g.Tanh(large), axis=1), 64, 8)
    (name,) = g.feeds
    g.check_each([y], [{name: g.normal(*shape, 32)} for shape in ((1, 1, 1), (2, 5, 3))])


def test_a_resize_of_channels_stays_before_the_layer():
    g = Graph()
    y = layer(g, g.Resize(image(g, 16, 3, 3), None, F32([1, 2, 1, 1]), mode="nearest"), 32, 8)
    g.check(y)
    assert products(g, y) == ["matmul 18x32x8"]


def test_layers_stay_apart_where_joining_them_would_cost():
    def chain(g, k, h, n, shift=1):
        x = g.Add(g.MatMul(g.input(5, k), g.normal(k, h)), g.normal(h) * F32(shift))
        return g.MatMul(x, g.normal(h, n))

    for arguments, count in (((4, 32, 8), 1), ((32, 4, 32), 2), ((4, 32, 8, 1e6), 2)):
        y = chain(g := Graph(), *arguments)
        g.check(y)
        assert len(products(g, y)) == count


def test_a_layer_that_is_also_the_next_one_s_residual_stays():
    g = Graph()
    wide = layer(g, image(g, 1, 2, 5), 1, 24)
    g.check(g.Add(wide, layer(g, wide, 24, 24)))


def test_a_product_of_constants_runs_at_load():
    g = Graph()
    weights, table = g.normal(24, 24), g.normal(40, 24)
    positions = g.Add(g.MatMul(g.Relu(g.MatMul(table, weights)), weights), g.normal(24))
    x = g.input(7, 24, declared=["n", 24])
    y = g.MatMul(g.MatMul(x, weights), g.Transpose(positions))
    g.check_each([y], [{x: g.normal(rows, 24)} for rows in (7, 1, 30)], dims={"n": (1, None)})
    assert [label for label in products(g, y) if "40x24x24" in label] == []


def test_a_product_of_constants_may_be_an_output_or_part_of_a_concat():
    g = Graph()
    first, second = (g.MatMul(g.normal(6, 9), g.normal(9, 4)) for _ in range(2))
    x = g.input(6, 4)
    joined = g.MatMul(g.Concat(second, g.Neg(x), axis=1), g.normal(8, 3))
    g.check_each([first, joined], [{x: g.normal(6, 4)} for _ in range(2)])
