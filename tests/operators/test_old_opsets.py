"""What changed between opsets, and the operators that have left the standard."""

import numpy as np
import pytest

from tests.support.cases import Cases, floats, ints


def test_opset_6():
    """onnxruntime runs little of it, so numpy says what is right."""
    g = Cases(6)
    x = g.input(2, 3, 4, 3)
    data, per_channel, plane = g.feeds[x], np.abs(g.normal(3)), g.normal(3, 4)
    column = per_channel[:, None, None]
    for name, compute in {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Div": np.divide,
        "Less": np.less,
        "Greater": np.greater,
    }.items():
        g.expect(g.node(name, x, per_channel, broadcast=1, axis=1), compute(data, column))
        g.expect(g.node(name, x, per_channel, broadcast=1), compute(data, per_channel))
    g.expect(g.Add(x, plane, broadcast=1, axis=1), data + plane[..., None])
    g.expect(g.Pow(g.Abs(x), per_channel, broadcast=1, axis=1), np.abs(data) ** column)
    g.expect(g.PRelu(x, per_channel), np.where(data < 0, data * column, data))
    g.expect(g.Clip(x, min=-0.5), np.maximum(data, -0.5))
    g.expect(g.Dropout(x, is_test=1, ratio=0.3), data)
    g.expect(g.Softsign(x), data / (1 + np.abs(data)))
    g.expect(g.Elu(x), np.where(data < 0, np.expm1(data), data))
    g.expect(g.Tile(x, ints(1, 2, 1, 1)), np.tile(data, (1, 2, 1, 1)))
    grown = g.Upsample(x, height_scale=2.0, width_scale=3.0)
    g.expect(grown, data.repeat(2, 2).repeat(3, 3))
    normalised = g.BatchNormalization(x, *[per_channel] * 4, is_test=1, epsilon=0.5)
    g.expect(normalised, (data - column) / np.sqrt(column + 0.5) * column + column)
    bias = g.normal(4)
    g.expect(
        g.Gemm(g.input(value=plane), plane, bias, transA=1, broadcast=1), plane.T @ plane + bias
    )
    g.verify()


@pytest.mark.parametrize("opset", [7, 9])
def test_attributes_that_later_became_inputs(opset):
    g = Cases(opset)
    x = g.input(2, 4, 1, 5)
    g.add(g.Slice(x, starts=[1, -3], ends=[9, -1], axes=[1, 3]), g.Slice(x, starts=[1], ends=[2]))
    g.add(g.Pad(x, pads=[0, 1, 0, 2, 0, 0, 3, 1], value=1.5))
    g.add(g.Pad(x, pads=[0, 0, 0, 2, 0, 0, 0, 1], mode="reflect"))
    g.add(g.Split(x, axis=1, split=[3, 1], outputs=2), g.Split(x, outputs=2))
    g.add(g.Squeeze(x, axes=[2]), g.Squeeze(x), g.Unsqueeze(x, axes=[0, 5]))
    g.add(g.Clip(x, min=-1.0, max=0.5), g.Dropout(x, ratio=0.5))
    g.add(g.ReduceSum(x, axes=[1, 3], keepdims=0), g.ReduceMax(x, axes=[0]), g.ReduceL2(x))
    for mode, scales in (("nearest", [1, 1, 2, 1.5]), ("linear", [1, 1, 3, 2.5])):
        if opset == 7:
            g.add(g.Upsample(x, mode=mode, scales=floats(*scales).tolist()))
        else:
            g.add(g.Upsample(x, floats(*scales), mode=mode))
    g.verify()


def test_statistics_for_each_activation_at_opset_7():
    g = Cases(7)
    parameters = [np.abs(g.normal(3, 4)) for _ in range(4)]
    g.add(g.BatchNormalization(g.input(2, 3, 4), *parameters, spatial=0))
    g.verify()


@pytest.mark.parametrize("opset", [9, 11, 13])
def test_the_softmaxes_flatten_before_opset_13(opset):
    g = Cases(opset)
    x = g.input(2, 3, 4)
    for name in ("Softmax", "LogSoftmax", "Hardmax"):
        g.add(g.node(name, x), g.node(name, x, axis=0), g.node(name, x, axis=2))
    g.verify()


def test_opset_10():
    g = Cases(10)
    x = g.input(1, 2, 7, 8)
    for mode in ("nearest", "linear"):
        g.add(*(g.Resize(x, floats(1, 1, *s), mode=mode) for s in ([0.6, 0.3], [2.5, 2], [0.5, 3])))
    g.add(g.RoiAlign(x, floats([1, 1, 5, 6]), ints(0), output_height=2, output_width=2))
    g.add(g.Scatter(g.input(3, 2), ints(2, 0)[None], g.input(1, 2)), g.ThresholdedRelu(x))
    g.expect(
        g.OneHot(g.input(value=ints(-1, 1)), np.int64(2), floats(0, 1)), floats([0, 0], [0, 1])
    )
    g.verify()


def test_resize_at_opset_11_takes_empty_inputs():
    g = Cases(11)
    x, nothing = g.input(1, 2, 5, 4), floats()
    legacy = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    g.add(g.Resize(x, nothing, nothing, ints(1, 2, 3, 7), **legacy))
    g.add(g.Resize(x, nothing, floats(1, 1, 2, 2), mode="linear"))
    g.verify()


def test_modes_and_parameters_before_opsets_20_and_21():
    g = Cases(18)
    x, grid = g.input(1, 4, 3, 5), g.input(1, 2, 2, 2)
    g.add(g.GridSample(x, grid), g.GridSample(x, grid, mode="bicubic"))
    groups = g.feeds[x].reshape(2, -1)
    scaled = (groups - groups.mean(1)[:, None]) / groups.std(1)[:, None] * floats([2], [3]) + 1
    normalised = g.GroupNormalization(x, floats(2, 3), floats(1, 1), num_groups=2, epsilon=0.0)
    g.expect(normalised, scaled.reshape(1, 4, 3, 5))
    g.verify()


def test_retired_operators():
    g = Cases(7)
    x = g.input(2, 3, 6, 7)
    g.add(g.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0]), g.Affine(x, alpha=2.0, beta=-1.0))
    g.add(g.Crop(x, border=[1, 2, 3, 1]), g.Crop(x, border=[2, 1, 0, 0], scale=[3, 4]))
    g.add(g.Scale(x, scale=3.0), g.ThresholdedRelu(x, alpha=0.2))
    g.add(g.ScaledTanh(x, alpha=2.0, beta=0.5), g.ParametricSoftplus(x, alpha=2.0, beta=0.5))
    g.add(g.DynamicSlice(x, ints(1), ints(-1), ints(2)))
    g.add(g.MeanVarianceNormalization(x), g.MeanVarianceNormalization(x, across_channels=1))
    g.add(g.MeanVarianceNormalization(x, normalize_variance=0))
    g.verify()
