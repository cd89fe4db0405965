"""What the passes make of common patterns: which calls remain, and that the results hold."""

import numpy as np
import pytest

from tests.support.graphs import Graph


@pytest.fixture
def g():
    return Graph()


def kernels(g, *outputs, noise=0, **options):
    """Checks the results, and gives the first word of each call."""
    g.check(*outputs, noise=noise, winograd=False, **options)
    return [label.split()[0] for label in g.labels(*outputs, winograd=False, **options)]


def image(g, channels, side=9):
    """Given channels last, so that no copy has to put it so."""
    return g.Transpose(g.input(1, side, side, channels), perm=[0, 3, 1, 2])


def result(g, y):
    return g.Transpose(y, perm=[0, 2, 3, 1])


def conv(g, x, inputs, outputs, side=3, group=1, **attributes):
    weights = g.normal(outputs, inputs // group, side, side, scale=0.2)
    attributes.setdefault("pads", [side // 2] * 4)
    return g.Conv(x, weights, g.normal(outputs), group=group, **attributes)


def normalize(g, x, channels):
    return g.BatchNormalization(x, *g.normal(3, channels), g.normal(channels) ** 2 + 0.5)


def ints(*values):
    return np.array(values, np.int64)


def test_a_residual_block_is_two_calls(g):
    x = image(g, 6)
    inner = g.Relu(normalize(g, conv(g, x, 6, 5), 5))
    y = g.Relu(g.Add(x, normalize(g, conv(g, inner, 5, 6), 6)))
    assert kernels(g, result(g, y)) == ["conv", "conv"]


@pytest.mark.parametrize("name", ["silu", "gelu", "hard swish", "leaky", "tanh"])
def test_any_activation_joins_its_product(g, name):
    x, half = g.Add(g.MatMul(g.input(7, 5), g.normal(5, 9)), g.normal(9)), np.float32(0.5)
    y = {
        "silu": lambda: g.Mul(x, g.Sigmoid(x)),
        "gelu": lambda: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, half**half)), 2 * half)), half),
        "hard swish": lambda: g.Mul(x, g.HardSigmoid(x)),
        "leaky": lambda: g.LeakyRelu(x),
        "tanh": lambda: g.Tanh(x),
    }[name]()
    # Far below 0, this spelling of gelu adds 1 to nearly -1.
    assert kernels(g, y, noise=1e-6 * (name == "gelu")) == ["matmul"]


def test_nothing_is_fused_past_a_value_that_another_step_needs(g):
    plain = conv(g, image(g, 3), 3, 4)
    assert kernels(g, result(g, plain), result(g, g.Relu(plain))) == ["conv", "map"]


def test_a_factor_after_a_relu_stays_out_of_the_weights(g):
    y = g.Mul(g.Relu(g.MatMul(g.input(4, 3), g.normal(3, 6))), -np.abs(g.normal(6)))
    assert kernels(g, y) == ["matmul", "map"]


def test_a_chain_with_a_diamond_is_one_loop(g):
    x = g.Add(g.input(5, 33), g.input(33))
    assert kernels(g, g.Sub(g.Exp(x), g.Mul(g.Tanh(x), g.input(5, 1)))) == ["map"]


def test_a_broadcast_value_is_not_computed_again_for_each_use(g):
    assert kernels(g, g.Add(g.input(50, 8), g.Exp(g.input(8)))) == ["map", "map"]


def test_a_dense_block_concatenates_in_place(g):
    x, channels = conv(g, image(g, 3), 3, 8), 8
    for _ in range(3):
        grown = conv(g, g.Relu(normalize(g, x, channels)), channels, 4, side=1)
        x, channels = g.Concat(x, grown, axis=1), channels + 4
    assert kernels(g, result(g, x)) == ["conv", "matmul", "matmul", "matmul"]


def test_split_copies_nothing(g):
    left, right = g.Split(conv(g, image(g, 3), 3, 12), ints(5, 7), axis=1, outputs=2)
    y = g.Concat(conv(g, right, 7, 4), conv(g, left, 5, 6, side=1), axis=1)
    assert kernels(g, result(g, y)) == ["conv", "conv", "matmul"]


@pytest.mark.parametrize(("groups", "size"), [(2, 12), (3, 7), (4, 34)])
def test_a_channel_shuffle_copies_nothing(g, groups, size):
    channels = groups * size
    x = conv(g, image(g, channels), channels, channels, side=1, group=groups)
    x = g.Transpose(g.Reshape(x, ints(1, groups, size, 9, 9)), perm=[0, 2, 1, 3, 4])
    y = conv(g, g.Reshape(x, ints(1, channels, 9, 9)), channels, channels, group=channels)
    assert kernels(g, result(g, y)) == ["matmul", "depthwise"]


@pytest.mark.parametrize(
    ("pads", "value", "fuses"),
    [
        ((0, 0, 0, 0, 0, 0, 1, 1), 0, True),
        ((0, 0, 2, 1, 0, 0, 0, 3), 0, True),
        ((0, 0, 1, 1, 0, 0, 1, 1), 1, False),
        ((0, 1, 1, 1, 0, 0, 1, 1), 0, False),
    ],
)
def test_only_zeros_around_an_image_become_a_convolutions_padding(g, pads, value, fuses):
    padded = g.Pad(conv(g, image(g, 3), 3, 6), ints(*pads), np.float32(value))
    y = conv(g, padded, 6 + pads[1], 5, strides=[2, 2], pads=[1, 0, 0, 1])
    assert (kernels(g, result(g, y)) == ["conv", "conv"]) == fuses


@pytest.mark.parametrize(
    ("rectified", "pads", "expected"),
    [
        (False, 0, ["average", "matmul"]),
        (False, 1, ["average", "matmul"]),
        (True, 0, ["matmul", "average"]),
    ],
)
def test_averaging_moves_before_a_linear_layer(g, rectified, pads, expected):
    y = conv(g, image(g, 6), 6, 5, side=1)
    y = g.AveragePool(
        g.Relu(y) if rectified else y, kernel_shape=[2, 2], strides=[2, 2], pads=[pads] * 4
    )
    assert kernels(g, result(g, y)) == expected


@pytest.mark.parametrize("style", ["operator", "divide", "reciprocal"])
def test_layer_normalization_is_one_call(g, style):
    x, (scale, shift), epsilon = g.input(2, 5, 300), g.normal(2, 300), np.float32(1e-5)
    if style == "operator":
        y = g.LayerNormalization(x, scale, shift)
    else:
        centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
        spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, np.float32(2)), axes=[-1]), epsilon))
        y = g.Div(centred, spread) if style == "divide" else g.Mul(centred, g.Reciprocal(spread))
        y = g.Add(g.Mul(y, scale), shift)
    assert kernels(g, y) == ["normalization"]


@pytest.mark.parametrize("dims", [{"b": 2, "n": 19}, {"b": (1, 3), "n": (1, 40)}])
def test_attention_is_one_call_with_no_transposing(g, dims):
    x, mask = g.input(2, 19, 24, declared=["b", "n", 24]), g.input(2, 19, declared=["b", "n"])

    def heads(*order):
        projected = g.MatMul(x, g.normal(24, 24, scale=0.2))
        return g.Transpose(g.Reshape(projected, ints(0, 0, 3, 8)), perm=order)

    query, key, value = heads(0, 2, 1, 3), heads(0, 2, 3, 1), heads(0, 2, 1, 3)
    scores = g.Add(g.Div(g.MatMul(query, key), np.float32(3)), g.Unsqueeze(mask, ints(1, 2)))
    mixed = g.Transpose(g.MatMul(g.Softmax(scores), value), perm=[0, 2, 1, 3])
    y = g.Reshape(mixed, ints(0, 0, 24))
    assert kernels(g, y, dims=dims) == ["matmul", "matmul", "matmul", "attention"]


def test_rows_that_depend_on_each_other_are_not_taken_apart(g):
    x = g.input(300, 300)
    centred = g.Sub(g.Exp(x), g.ReduceMax(x, axes=[1]))
    g.check(g.Softmax(g.Add(centred, g.Transpose(centred))), centred)


def test_constants_fold_away(g):
    weights = g.Transpose(g.Mul(g.Reshape(g.normal(12), ints(4, 3)), g.Sqrt(np.float32(2))))
    assert kernels(g, g.MatMul(g.input(5, 3), weights)) == ["matmul"]


def test_group_norm_between_reshapes_keeps_channels_last(g):
    image = g.Conv(g.input(1, 5, 9, 11), g.normal(12, 5, 3, 3))
    outputs = []
    for groups in (1, 3, 12, 7):  # Seven groups cut through the channels.
        rows = g.Reshape(image, np.array([0, groups, -1]))
        normalised = g.InstanceNormalization(rows, g.normal(groups), g.normal(groups))
        back = g.Reshape(normalised, g.Shape(image))
        outputs.append(g.Conv(g.Mul(back, g.normal(12, 1, 1)), g.normal(4, 12, 3, 3)))
    g.check(*outputs, normalised)
    plain = g.labels(g.Conv(image, g.normal(4, 12, 3, 3)))
    mixed = [call for _, call in g.plan(outputs[1]).calls if call.label == "copy"]
    assert sum(call.writes[0].size > 24 for call in mixed) == plain.count("copy")
