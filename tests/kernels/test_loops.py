"""Generated loops, at the sizes where they change their ways."""

import numpy as np
import onnx

from tests.support.graphs import Graph, assert_close
from tests.support.variants import check_every_variant


def test_the_mean_of_a_large_flat_image_in_either_layout():
    g = Graph()
    planar = np.broadcast_to(np.float32([0.1, 0.7, 255]).reshape(1, 3, 1, 1), (1, 3, 1080, 1920))
    interleaved = g.Transpose(g.input(value=planar.transpose(0, 2, 3, 1)), perm=[0, 3, 1, 2])
    means = g.run(g.GlobalAveragePool(g.input(value=planar)), g.GlobalAveragePool(interleaved))
    assert_close(means, [planar[:, :, :1, :1]] * 2, tolerance=1e-6)


def test_long_transposes_whether_or_not_they_fall_into_tiles():
    g = Graph()
    cases = {}
    for shape in [(256, 5), (130, 140), (131, 3), (2, 20, 15, 7), (3, 192, 2, 9)]:
        x, order = g.normal(*shape), np.roll(range(len(shape)), 1)
        other = g.normal(*x.transpose(order).shape)
        turned = g.Transpose(g.input(value=x), perm=order.tolist())
        cases[turned] = x.transpose(order)
        cases[g.Add(g.input(value=other), turned)] = other + x.transpose(order)
    check_every_variant(g, cases)


def test_a_clamp_treats_nan_alike_in_every_module():
    g = Graph()
    x = np.resize(np.float32([np.nan, -np.nan, -9, 9, 0.5]), 64)
    fed, bounds = g.input(value=x), (np.float32(-1), np.float32(2))
    quantized = g.QuantizeLinear(fed, np.float32(0.5), np.uint8(200))
    cases = {
        g.Clip(fed, *bounds): np.clip(x, *bounds),
        g.Relu(fed): np.maximum(x, 0),
        g.Exp(fed): np.exp(x),
        g.Tanh(fed): np.tanh(x),
        g.Cast(quantized, to=onnx.TensorProto.FLOAT): np.nan_to_num(2 * x + 200),
    }
    check_every_variant(g, cases)
