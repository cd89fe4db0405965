"""Random endings for a product or a convolution, each with its effect in numpy."""

import numpy as np


def with_random_epilogue(g, name, value, channel_axis):
    shape = [1] * value.ndim
    shape[channel_axis] = value.shape[channel_axis]
    if g.random.random() < 0.7:
        bias = g.normal(*shape)
        name, value = g.Add(name, bias), value + bias
    if g.random.random() < 0.4:
        # Stored channels last, as the result of an earlier layer is.
        residual, last = g.normal(*value.shape), value.ndim - 1
        order = list(range(last))
        order.insert(channel_axis, last)
        stored = g.Neg(g.input(value=np.moveaxis(-residual, channel_axis, last)))
        name, value = g.Add(name, g.Transpose(stored, perm=order)), value + residual
    match g.random.integers(4):
        case 0:
            return g.Relu(name), np.maximum(value, 0)
        case 1:
            return g.Clip(name, np.float32(-1), np.float32(2)), np.clip(value, -1, 2)
        case 2:
            return g.LeakyRelu(name, alpha=0.25), np.where(value < 0, value / 4, value)
    return name, value
