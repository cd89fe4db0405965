"""The epilogue of each 8-bit kernel, and of packed weights, against numpy."""

import itertools

import ml_dtypes
import numpy as np
import onnx

from tests.support import plain
from tests.support.epilogues import with_random_epilogue
from tests.support.graphs import Graph
from tests.support.integers import BYTES, Grid, check_everywhere, steps
from tests.support.variants import check_every_variant

ZERO = np.uint8(9)


def dequantized(g, sums, value, axis):
    """With a random epilogue. Its scale is one number or one for each channel, known or not."""
    shape = [n if a == axis else 1 for a, n in enumerate(value.shape)]
    if g.random.random() < 0.5:
        offset = g.random.integers(-9999, 9999, shape, np.int32)
        sums, value = g.Add(sums, offset), value + offset
    scale = g.normal(*(shape if g.random.random() < 0.6 else ()), scale=1e-5)
    floats = g.Cast(sums, to=onnx.TensorProto.FLOAT)
    scaled = g.Mul(floats, g.input(value=scale) if g.random.random() < 0.6 else scale)
    y, value = with_random_epilogue(g, scaled, value.astype(np.float32) * scale, axis)
    if g.random.random() < 0.6 or g.model(y).graph.node[-1].op_type == "LeakyRelu":
        return y, value
    grid = Grid.random(g.random, BYTES[g.random.integers(2)], 0.01)
    return g.QuantizeLinear(y, *grid), grid.quantize(value)


def arithmetic(labels):
    """The loops that are left, but for those that only prepare or move the tests' operands."""
    return {label for label in labels if label.startswith("map")} - {"map neg"}


def test_integer_products_round_as_the_separate_steps_do():
    g, cases = Graph(), {}
    for m, n in itertools.product((1, 2, 7, 8, 101), (2, 5, 16, 33, 64, 70)):
        k = g.random.integers(1, 40)
        a, b = steps(g.random, np.uint8, m, k), steps(g.random, BYTES[n % 2], k, n)
        sums = g.MatMulInteger(g.input(value=a), b, ZERO)
        cases.update([dequantized(g, sums, (a.astype(np.int32) - ZERO) @ b, 1)])
    assert not arithmetic(check_everywhere(g, cases))


def test_integer_convolutions_round_as_the_separate_steps_do():
    g, cases = Graph(), {}
    layers = [(1, 3, 20), (3, 2, 7), (1, 32, 16), (1, 32, 37), (32, 1, 1), (21, 1, 1)]
    for index, (group, inputs, outputs) in enumerate(layers * 8):
        window = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": group}
        x = steps(g.random, BYTES[index // 6 % 2], 2, group * inputs, 10, 13)
        w, zero = steps(g.random, np.int8, group * outputs, inputs, 3, 3), x.dtype.type(9)
        value = plain.conv(x.astype(np.int32) - zero, w.astype(np.int32), **window)
        sums = g.ConvInteger(g.input(value=x), w, zero, **window)
        y, value = dequantized(g, sums, value.astype(np.int32), 1)
        cases[g.Transpose(y, perm=[0, 2, 3, 1])] = value.transpose(0, 2, 3, 1)
    labels = check_everywhere(g, cases)
    assert not arithmetic(labels)
    kinds = {label.split()[1] for label in labels if label.startswith("int8")}
    assert kinds >= {"conv", "depthwise", "winograd"}


def test_packed_weights():
    g, cases = Graph(opset=21), {}
    for m, n, dtype in itertools.product((1, 1, 6), (61, 64, 67, 301), (np.int8, ml_dtypes.int4)):
        a, codes, scales = g.normal(m, 90), g.random.integers(-8, 8, (90, n)), g.normal(n) / 40
        product = g.MatMul(g.input(value=a), g.DequantizeLinear(codes.astype(dtype), scales))
        cases.update([with_random_epilogue(g, product, a @ (codes * scales), 1)])
    labels = check_every_variant(g, cases)
    assert not arithmetic(labels)
    assert sum("-bit weights" in label for label in labels) == len(cases)
