"""Sums and biases that pass 32 bits, in models that are defined in real numbers."""

import numpy as np
import pytest

from onnc_wasm import compiler
from tests.support import plain
from tests.support.graphs import Graph, assert_close
from tests.support.integers import Grid, saturated, steps

pytestmark = pytest.mark.usefixtures("sanitizing")

MICROSOFT = {"domain": "com.microsoft"}
LIMITS = np.iinfo(np.int32)
X = Grid(np.float32(1 / 64), np.uint8(3))
Y = Grid(np.float32(1 / 32), np.uint8(120))
# The shapes of the input and the weights, and the groups.
LAYERS = {
    "matmul": ((5, 40), (6, 40), 1),
    "conv": ((1, 3, 5, 5), (6, 3, 3, 3), 1),
    "depthwise": ((1, 6, 5, 5), (6, 1, 3, 3), 6),
    "winograd": ((1, 16, 12, 12), (6, 16, 3, 3), 1),
}


def layer(g, kind, dead_weights):
    """Four of six channels have a bias at a limit. Gives the operands, and the exact totals."""
    x_shape, w_shape, groups = LAYERS[kind]
    x, w = steps(g.random, np.uint8, *x_shape), steps(g.random, np.int8, *w_shape)
    w[:4] = np.clip(w[:4], -dead_weights, dead_weights)
    bias = np.array([LIMITS.max, LIMITS.min, LIMITS.max - 999, LIMITS.min + 1, 900, 0], np.int32)
    scales = np.array([6e-8, 7e-8, 9e-8, 1e-3, 4e-4, 3e-4], np.float32)
    centred, window = x.astype(np.int64) - X.zero, {}
    if kind == "matmul":
        sums = centred @ w.T
    else:
        window = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": groups}
        sums = plain.conv(centred, w, **window)
    along = (-1, *[1] * (x.ndim - 2))
    totals = sums + bias.astype(np.int64).reshape(along)
    assert totals.max() > LIMITS.max or totals.min() < LIMITS.min
    return g.input(value=x), w, scales, bias, window, totals, (X.scale * scales).reshape(along)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_bias_at_its_limit(kind):
    g, reals, rounded = Graph(), {}, {}
    for dead_weights, is_fed in ((3, False), (127, False), (127, True)):
        x, w, scales, bias, window, totals, scale = layer(g, kind, dead_weights)
        bias = g.input(value=bias) if is_fed else bias
        operands = [
            g.DequantizeLinear(x, *X),
            g.DequantizeLinear(w, scales, axis=0),
            g.DequantizeLinear(bias, X.scale * scales, axis=0),
        ]
        quantized = x, *X, w, scales, np.zeros(6, np.int8)
        exact = totals * scale.astype(np.float64)
        if kind == "matmul":
            real = g.Gemm(*operands, transB=1)
            fused = g.QGemm(*quantized, bias, *Y, transB=1, **MICROSOFT)
            reals[g.QGemm(*quantized, bias, transB=1, **MICROSOFT)] = exact
        else:
            real = g.Conv(*operands, **window)
            fused = g.QLinearConv(*quantized, *Y, bias, **window)
        expected = saturated(exact / Y.scale, Y.zero)
        rounded |= {fused: expected, g.QuantizeLinear(real, *Y): expected}
        rounded[g.QuantizeLinear(g.Relu(real), *Y)] = np.maximum(expected, Y.zero)
        reals[real] = exact
    results = g.run(*rounded, *reals)
    assert_close(results[: len(rounded)], rounded.values())
    for got, want in zip(results[len(rounded) :], reals.values(), strict=True):
        np.testing.assert_allclose(got, want, 3e-7)


@pytest.mark.parametrize("kind", LAYERS)
def test_dead_channels_keep_the_layers_kernel(kind):
    def labels(dead_weights):
        g = Graph()
        x, w, scales, bias, window, *_ = layer(g, kind, dead_weights)
        operands = x, *X, w, scales, np.zeros(6, np.int8)
        if kind == "matmul":
            return g.labels(g.QGemm(*operands, bias, *Y, transB=1, **MICROSOFT))
        return g.labels(g.QLinearConv(*operands, *Y, bias, **window))

    assert any(label.startswith(f"int8 {kind}") for label in labels(127))
    assert not any("add" in label for label in labels(3))


def test_a_dead_channel_that_relu_hides_costs_nothing():
    g, zero = Graph(), np.uint8(0)
    x, w = steps(g.random, np.uint8, 9, 2000), steps(g.random, np.int8, 2, 2000)
    bias, scales = np.array([LIMITS.min, 5], np.int32), np.array([9e-8, 1e-5], np.float32)
    operands = g.input(value=x), *X, w, scales, np.zeros(2, np.int8), bias, Y.scale, zero
    y = g.QGemm(*operands, transB=1, **MICROSOFT)
    totals = (x.astype(np.int64) - X.zero) @ w.T + bias
    assert_close(g.run(y), [saturated(totals * (X.scale * scales / Y.scale), zero)])
    assert g.labels(y) == ["int8 matmul 9x2000x2"]


def test_very_long_sums():
    g, depth, one, none = Graph(), 70_000, np.float32(1), np.uint8(0)
    x, w = (
        np.full((1, depth), 255, np.uint8),
        np.tile(np.array([127, -128, 1], np.int8), (depth, 1)),
    )
    exact = x.astype(np.int64) @ w
    a, image = g.input(value=x), g.input(value=x[..., None])
    filters, y = w.T[..., None].copy(), Grid(np.float32(2**25), np.int8(0))
    real, rounded = exact.astype(np.float32), y.quantize(exact)
    cases = {
        g.MatMul(g.DequantizeLinear(a, one), g.DequantizeLinear(w, one)): real,
        g.MatMul(g.DequantizeLinear(a, one), g.DequantizeLinear(g.input(value=w), one)): real,
        g.Conv(g.DequantizeLinear(image, one), g.DequantizeLinear(filters, one)): real[..., None],
        g.QLinearMatMul(a, one, none, w, one, y.zero, *y): rounded,
        g.QLinearConv(image, one, none, filters, one, y.zero, *y): rounded[..., None],
        g.MatMulIntegerToFloat(a, w, one, one, **MICROSOFT): real,
    }
    assert_close(g.run(*cases), cases.values(), tolerance=0)
    assert all("could pass 32 bits" in note for note in compiler.plan(g.model(*cases)).graph.notes)
    # Small weights cannot get that far.
    small = g.QLinearMatMul(a, one, none, w // 4, one, y.zero, *y)
    assert g.labels(small)[0].startswith("int8 matmul")


def test_averages_of_vast_images():
    g, side = Graph(), 2950
    x = g.input(value=np.full((1, 1, side, side), 255, np.uint8))
    grid = np.float32(1), np.uint8(0)
    outputs = [
        g.QLinearGlobalAveragePool(x, *grid, *grid, **MICROSOFT),
        g.QLinearAveragePool(x, *grid, *grid, kernel_shape=[side, side], **MICROSOFT),
    ]
    assert [result.item() for result in g.run(*outputs)] == [255, 255]


def test_an_int32_far_from_its_zero_point():
    g = Graph()
    y = g.DequantizeLinear(g.input(value=np.int32(LIMITS.max)), np.float32(1), np.int32(-9))
    assert g.run(y) == [2.0**31]
