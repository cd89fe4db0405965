"""Convolution and pooling as their definitions state them, in float64."""

import itertools

import numpy as np


def windows(x, kernel, strides, pads, dilations, fill):
    """For each tap of the kernel, its place and what it sees of `[batch, channel, *space]`."""
    rank = len(kernel)
    amounts = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
    x = np.pad(x.astype(np.float64), amounts, constant_values=fill)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, kernel, strides, dilations, x.shape[2:], strict=True)
        yield tap, x[:, :, *(slice(t * d, n - (k - 1 - t) * d, s) for t, k, s, d, n in axes)]


def conv(x, weights, *, strides, pads, dilations, group):
    grouped = weights.reshape(group, -1, *weights.shape[1:])
    total = 0
    for tap, seen in windows(x, weights.shape[2:], strides, pads, dilations, 0):
        seen = seen.reshape(len(x), group, -1, *seen.shape[2:])
        total += np.einsum("ngc...,gmc->ngm...", seen, grouped[:, :, :, *tap])
    return total.reshape(len(x), -1, *total.shape[3:])


def pool(x, kind, *, kernel_shape, strides, pads, dilations):
    seen = [values for _, values in windows(x, kernel_shape, strides, pads, dilations, np.nan)]
    return np.nanmax(seen, axis=0) if kind == "max" else np.nanmean(seen, axis=0)
