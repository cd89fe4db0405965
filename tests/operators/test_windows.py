"""Convolutions and pools, with their attributes drawn at random."""

import numpy as np
import pytest

from tests.support.cases import Cases, both_ways, ints

ranks = pytest.mark.parametrize(("rank", "varies"), [(1, True), (2, False), (2, True), (3, False)])
AUTO_PADS = ("VALID", "SAME_UPPER", "SAME_LOWER")


def image(g, rank, channels=4):
    return g.sized(2, channels, *(9, 7, 8)[:rank], axes=[0, *range(2, 2 + rank)])


def window(g, rank):
    """Pads stay below the kernel's size, as onnxruntime demands of pools."""
    kernel = g.random.integers(1, 4, rank)
    return {
        "kernel_shape": kernel.tolist(),
        "strides": g.random.integers(1, 4, rank).tolist(),
        "dilations": g.random.integers(1, 3, rank).tolist(),
        "pads": g.random.integers(0, np.tile(kernel, 2)).tolist(),
    }


def automatic(g, rank, auto_pad):
    return {"kernel_shape": [3, 4, 3][:rank], "strides": [2, 3, 1][:rank], "auto_pad": auto_pad}


@ranks
def test_convolutions(rank, varies):
    g = Cases(varies=varies)
    x = image(g, rank)
    windows = [window(g, rank) for _ in range(6)] + [automatic(g, rank, pad) for pad in AUTO_PADS]
    for attributes, group in zip(windows, [1, 2, 4] * 3, strict=True):
        weights = g.normal(8, 4 // group, *attributes["kernel_shape"])
        g.add(g.Conv(x, weights, g.normal(8), group=group, **attributes))
    g.verify()


@ranks
def test_transposed_convolutions(rank, varies):
    g = Cases(varies=varies)
    x = image(g, rank)
    windows = [window(g, rank) for _ in range(6)] + [automatic(g, rank, pad) for pad in AUTO_PADS]
    for attributes in windows[:3]:
        attributes["output_padding"] = g.random.integers(0, attributes["strides"]).tolist()
    windows += [{"kernel_shape": [2] * rank, "strides": [2] * rank}] * 2
    windows.append(automatic(g, rank, "NOTSET") | {"output_shape": [18, 19, 10][:rank]})
    for attributes, group in zip(windows, [1, 2, 4] * 4, strict=True):
        weights = g.normal(4, 3, *attributes["kernel_shape"])
        g.add(g.ConvTranspose(x, weights, g.normal(3 * group), group=group, **attributes))
    g.add(g.ConvTranspose(x, g.input(4, 5, *[3] * rank)))
    g.verify()


@ranks
def test_pools(rank, varies):
    g = Cases(varies=varies)
    x = image(g, rank, channels=5)
    windows = [window(g, rank) | {"ceil_mode": turn % 2} for turn in range(4)]
    for attributes in windows + [automatic(g, rank, pad) for pad in AUTO_PADS]:
        g.add(g.MaxPool(x, **attributes), g.AveragePool(x, **attributes))
        undilated = {"dilations": [1] * rank} if attributes.get("ceil_mode") else {}
        g.add(g.AveragePool(x, count_include_pad=1, **attributes | undilated))
    for p, attributes in enumerate(windows[:3], start=1):
        g.add(g.LpPool(x, p=p, **attributes), g.GlobalLpPool(x, p=p))
    for order in (0, 1):
        g.add(g.MaxPool(x, storage_order=order, outputs=2, **windows[order]))
    g.add(g.GlobalMaxPool(x), g.GlobalAveragePool(x))
    g.verify()


def test_windows_in_other_types():
    g = Cases()
    x, weights = g.random.normal(size=(1, 2, 9)), g.random.normal(size=(1, 2, 3))
    fed = g.input(value=x)
    sliding = sum(np.correlate(x[0, c], weights[0, c]) for c in range(2))
    g.expect(g.Conv(fed, weights), sliding[None, None])
    g.expect(g.AveragePool(fed, kernel_shape=[3], strides=[3]), x.reshape(1, 2, 3, 3).mean(-1))
    spread = sum(np.convolve(x[0, c], weights[0, c]) for c in range(2))
    g.expect(g.ConvTranspose(fed, weights.reshape(2, 1, 3)), spread[None, None])
    small = g.input(value=g.random.integers(-128, 0, (1, 2, 5, 5), np.int8))
    g.add(g.MaxPool(small, kernel_shape=[3, 3], pads=[1, 1, 1, 1]))
    g.verify(1e-14)


@both_ways
def test_windows_put_back(varies):
    g = Cases(varies=varies)
    x, halving = g.sized(2, 3, 6, 8), {"kernel_shape": [2, 2], "strides": [2, 2]}
    greatest, places = g.MaxPool(x, outputs=2, **halving)
    g.add(g.MaxUnpool(greatest, places, **halving))
    g.add(g.MaxUnpool(greatest, places, g.Shape(x), **halving))
    columns = g.sized(2, 18, 12, axes=[0])
    g.add(g.Col2Im(columns, ints(4, 6), ints(2, 3)), g.Col2Im(columns, ints(13), ints(2)))
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    g.add(g.Col2Im(columns, ints(5, 6), ints(2, 3), **attributes))
    g.verify()


@both_ways
def test_deformable_convolution(varies):
    g = Cases(22, varies)
    x = g.sized(2, 4, 6, 7, axes=[0])
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    offsets, mask = g.sized(2, 24, 3, 5, axes=[0]), g.sized(2, 12, 3, 5, axes=[0])
    weights, bias = g.normal(6, 2, 2, 3), g.normal(6)
    g.add(g.DeformConv(x, weights, offsets, bias, mask, group=2, offset_group=2, **attributes))
    still = g.input(value=np.zeros((1, 3, 7), np.float32))
    line, taps = g.input(1, 2, 9), g.normal(1, 2, 3)
    plain = sum(np.correlate(g.feeds[line][0, c], taps[0, c]) for c in range(2))
    g.expect(g.DeformConv(line, taps, still), plain[None, None])
    g.verify()


@pytest.mark.parametrize("varies", [False, True])
def test_transposed_convolutions_of_whole_strides(varies):
    g = Cases(varies=varies)
    x = image(g, 1)
    for stride, taps, pads, extra in [
        (1, 3, [1, 0], 0),
        (2, 4, [1, 1], 1),
        (3, 9, [0, 0], 2),
        (8, 16, [4, 4], 0),
        (5, 10, [9, 2], 4),
    ]:
        window = {"strides": [stride], "pads": pads, "output_padding": [extra]}
        g.add(g.ConvTranspose(x, g.normal(4, 3, taps), g.normal(3), **window))
    g.add(g.ConvTranspose(x, g.input(4, 5, 4), strides=[2], auto_pad="SAME_UPPER"))
    g.verify()
