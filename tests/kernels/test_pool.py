"""The pooling kernel against the definition, over random shapes."""

import numpy as np
import pytest

from tests.support import plain
from tests.support.graphs import Graph
from tests.support.variants import check_every_variant


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_windows(rank):
    g = Graph(opset=19, seed=rank)
    cases = {}
    for channels in [*range(1, 10), 15, 16, 17, 32, 39]:
        kernel, strides, dilations = (g.random.integers(1, most + 1, rank) for most in (4, 3, 2))
        attributes = {
            "kernel_shape": kernel.tolist(),
            "strides": strides.tolist(),
            "dilations": dilations.tolist(),
            "pads": g.random.integers(0, np.tile(kernel, 2)).tolist(),
        }
        x = g.normal(2, channels, *(kernel * dilations + g.random.integers(0, 12 // rank, rank)))
        name = g.input(value=x)
        cases[g.MaxPool(name, **attributes)] = plain.pool(x, "max", **attributes)
        cases[g.AveragePool(name, **attributes)] = plain.pool(x, "average", **attributes)
    check_every_variant(g, cases)


def test_the_maximum_passes_over_nan():
    g, cases = Graph(), {}
    window = {"kernel_shape": [3, 3], "strides": [1, 1], "pads": [1] * 4, "dilations": [1, 1]}
    for channels in (1, 4, 17):
        x = g.normal(1, channels, 6, 6)
        x[x > -0.5] = np.nan
        numbers = np.where(np.isnan(x), -np.inf, x)
        cases[g.MaxPool(g.input(value=x), **window)] = plain.pool(numbers, "max", **window)
    check_every_variant(g, cases)


def test_the_maximum_of_minus_infinity_is_minus_infinity():
    """onnxruntime can give the lowest finite float instead."""
    g, cases = Graph(), {}
    for channels in (1, 4, 17):
        name = g.input(value=np.full((1, channels, 4, 4), -np.inf, np.float32))
        for kernel, pad in ((1, 0), (3, 1)):
            y = g.MaxPool(name, kernel_shape=[kernel] * 2, pads=[pad] * 4)
            cases[y] = np.full((1, channels, 4, 4), -np.inf, np.float32)
    check_every_variant(g, cases)
