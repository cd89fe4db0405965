"""RNN, GRU and LSTM."""

import itertools

import numpy as np
import pytest

from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 5
VARIANTS = {
    "RNN": [{}, {"clip": 0.5}],
    "GRU": [{}, {"linear_before_reset": 1}, {"clip": 0.5, "linear_before_reset": 1}, {"clip": 0.5}],
    "LSTM": [{}, {"input_forget": 1}, {"clip": 0.5}],
}


def weights(g, kind, directions=1, inputs=3):
    width = GATES[kind] * HIDDEN
    shapes = (width, inputs), (width, HIDDEN), (2 * width,)
    return [g.normal(directions, *shape, scale=0.5) for shape in shapes]


def layer(g, kind, *inputs, **attributes):
    return g.node(kind, *inputs, hidden_size=HIDDEN, outputs=2 + (kind == "LSTM"), **attributes)


@pytest.mark.parametrize("kind", GATES)
def test_every_direction_with_lengths_and_initial_states(kind):
    g = Graph()
    x = g.input(4, 2, 3, declared=["time", "batch", 3])
    lengths = g.input(value=np.int32([4, 2]), declared=["batch"])
    start = g.input(2, 2, HIDDEN, declared=[2, "batch", HIDDEN])
    outputs = []
    directions = itertools.cycle(["bidirectional", "reverse", "forward"])
    for attributes, direction in zip(VARIANTS[kind] * 2, directions, strict=False):
        count = 1 + (direction == "bidirectional")
        inputs = [x, *weights(g, kind, count)]
        if len(outputs) < (2 + (kind == "LSTM")) * len(VARIANTS[kind]):
            h = g.Slice(start, [0], [count])
            inputs += [lengths, h] + [g.Neg(h), g.normal(count, 3 * HIDDEN)] * (kind == "LSTM")
        outputs += layer(g, kind, *inputs, direction=direction, **attributes)
    feeds = (
        {x: g.normal(time, len(n), 3), lengths: np.int32(n), start: g.normal(2, len(n), HIDDEN)}
        for time, n in ((1, [1]), (4, [4, 2]), (7, [3, 0, 6]))
    )
    g.check_each(outputs, feeds, 1e-4, dims={"time": (1, 7), "batch": (1, 3)})


def test_every_activation():
    g = Graph()
    x, outputs = g.input(3, 2, 3), []
    for names, alphas, betas in (
        (["HardSigmoid", "Softsign", "Affine"], [0.3, 0.7], [0.4, 0.1]),
        (["Sigmoid", "Elu", "ScaledTanh"], [0.8, 1.5], [0.6]),
        (["Softplus", "LeakyRelu", "ThresholdedRelu"], [0.2, 0.1], [0.0]),
        (["Sigmoid", "Relu", "Tanh"], [0.0], [0.0]),
    ):
        attributes = {"activations": names, "activation_alpha": alphas, "activation_beta": betas}
        outputs += layer(g, "LSTM", x, *weights(g, "LSTM"), **attributes)
    outputs += layer(g, "GRU", x, *weights(g, "GRU")[:2], activations=["Softsign", "Relu"])
    both = {"direction": "bidirectional", "activations": ["Relu", "Sigmoid"]}
    outputs += layer(g, "RNN", x, *weights(g, "RNN", 2), **both)
    g.check(*outputs, tolerance=1e-4)


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_layout_in_float64_with_weights_as_inputs(kind):
    """onnxruntime has neither, so it runs the transposed layer in float32."""
    plain, g = Graph(), Graph()
    x, h, given = g.normal(4, 3, 3), g.normal(2, 3, HIDDEN), weights(g, kind, 2)
    usual = layer(plain, kind, plain.input(value=x), *given, None, h, direction="bidirectional")
    y, *last = reference(plain.model(*usual), plain.feeds)
    arrays = (x.swapaxes(0, 1), *given, h.swapaxes(0, 1))
    *inputs, start = (g.input(value=array.astype(np.float64)) for array in arrays)
    outputs = layer(g, kind, *inputs, None, start, direction="bidirectional", layout=1)
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    assert_close(g.run(*outputs), [array.astype(np.float64) for array in expected])


@pytest.mark.parametrize("time", [0, (0, 3)])
def test_an_empty_sequence_keeps_its_state(time):
    g = Graph()
    x, h = g.input(0, 2, 3, declared=["time", 2, 3]), g.normal(1, 2, HIDDEN)
    outputs = layer(g, "GRU", x, *weights(g, "GRU"), None, h, direction="reverse")
    assert_close(g.run(*outputs, dims={"time": time}), [np.zeros((0, 1, 2, HIDDEN), "f"), h])


def test_the_input_is_projected_once_before_the_loop():
    g = Graph()
    y, *_ = layer(g, "LSTM", g.input(6, 2, 3), *weights(g, "LSTM"))
    assert [label for label in g.labels(y) if "matmul" in label] == ["matmul 12x3x20"]


def test_refusals():
    g = Graph()
    x, given = g.input(4, 2, 3), weights(g, "GRU")
    for phrase, attributes in (
        ("'direction'", {"direction": "sideways"}),
        ("W must have the shape [2, 15, 3]", {"direction": "bidirectional"}),
        ("'Swish'", {"activations": ["Swish", "Tanh"]}),
        ("2 name(s)", {"activations": ["Tanh"]}),
        ("'activation_alpha'", {"activations": ["ScaledTanh", "Tanh"]}),
    ):
        with refused("(GRU)", phrase):
            g.labels(*layer(g, "GRU", x, *given, **attributes))
    with refused("out of the range"):
        g.run(*layer(g, "GRU", x, *given, g.input(value=np.int32([5, 1]))))
