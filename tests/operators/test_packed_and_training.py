"""Operators that onnxruntime lacks, against ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnc_wasm.lower.ops.gguf import FORMATS
from tests.support.cases import Cases
from tests.support.graphs import Graph, assert_close


def test_each_packed_format_gives_the_same_bits():
    g, outputs = Graph(29), []
    for name, (elements, size, _) in FORMATS.items():
        data = g.random.integers(0, 256, 40 * size, np.uint8)
        for x in (g.input(value=data), data):
            outputs.append(g.DequantizePacked(x, format=name, shape=[20, 2 * elements]))
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(g.model(*outputs)).run(None, g.feeds)
    for actual, wanted in zip(g.run(*outputs), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_packed_data_that_cannot_be_read_is_refused():
    g = Cases(29)
    x = g.input(value=np.zeros(66, np.uint8))
    g.refuses(g.DequantizePacked(x, format="gguf:iq2_xxs", shape=[256]), "'format'")
    g.refuses(g.DequantizePacked(x, format="gguf:q4_0", shape=[64]), "36 bytes")
    g.refuses(g.DequantizePacked(x, format="gguf:q4_0", shape=[32, 3]), "multiple of 32")


@pytest.mark.parametrize("count", [0, 3])
def test_a_step_of_each_optimizer(count):
    g = Graph()
    common = {"domain": "ai.onnx.preview.training", "norm_coefficient": 0.01}
    decays = {"alpha": 0.8, "beta": 0.6, **common}
    rate, steps = g.input(value=np.float32(0.1)), g.input(value=np.int64(count))
    x, gradient, velocity, squares = g.input(5), g.input(5), g.input(5), g.Abs(g.input(5))
    first = rate, steps, x, gradient
    outputs = [
        *g.Adagrad(*first, squares, outputs=2, decay_factor=0.2, epsilon=0.01, **common),
        *g.Adam(*first, velocity, squares, outputs=3, norm_coefficient_post=0.1, **decays),
        *g.Momentum(*first, velocity, outputs=2, mode="standard", **decays),
        *g.Momentum(*first, velocity, outputs=2, mode="nesterov", **decays),
    ]
    expected = ReferenceEvaluator(g.model(*outputs)).run(None, g.feeds)
    assert_close(g.run(*outputs), [y.astype(np.float32) for y in expected])
