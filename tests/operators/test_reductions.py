"""Reductions, softmaxes, normalisations and products."""

import numpy as np

from tests.support.cases import Cases, both_ways, combinations, floats, ints

KINDS = ("Sum", "Prod", "Min", "Max", "Mean", "SumSquare", "L1", "L2", "LogSum", "LogSumExp")


@both_ways
def test_the_reduce_family(varies):
    g = Cases(18, varies)
    x = g.sized(value=g.random.uniform(0.5, 1.5, (2, 3, 9)).astype(np.float32))
    for kind in KINDS:
        g.add(g.node(f"Reduce{kind}", x, keepdims=0), g.node(f"Reduce{kind}", x, ints(-1, 0)))
    g.add(g.ReduceSum(x, ints(1), keepdims=0), g.ReduceSum(x, noop_with_empty_axes=1))
    g.verify()


def test_reductions_of_integers_bools_and_nothing():
    g = Cases(20)
    whole = np.array([[2**60, 3, -7], [5, 12, 0]])
    x, flags, empty = g.input(value=whole), g.input(value=whole > 0), g.input(2, 0)
    g.expect(g.ReduceSum(x, keepdims=0), whole.sum())
    g.expect(g.ReduceMean(g.input(value=ints(-7, 2)), keepdims=0), np.int64(-2))
    g.expect(g.ReduceL2(g.input(value=ints(5, 12)), keepdims=0), np.int64(13))
    g.expect(g.ReduceMax(flags, ints(0), keepdims=0), [True, True, False])
    g.expect(g.ReduceMin(flags, ints(0), keepdims=0), [True, True, False])
    for kind, value in {"Sum": 0, "Prod": 1, "Max": -np.inf, "LogSumExp": -np.inf}.items():
        g.expect(g.node(f"Reduce{kind}", empty, ints(1), keepdims=0), floats(value, value))
    extremes = g.input(value=floats([1000, 1000], [-np.inf, -np.inf], [np.inf, 0]))
    sums = floats(1000 + np.log(2), -np.inf, np.inf)
    g.expect(g.ReduceLogSumExp(extremes, ints(1), keepdims=0), sums)
    g.verify()


@both_ways
def test_the_places_of_extremes(varies):
    g = Cases(varies=varies)
    x = g.sized(value=g.random.integers(0, 3, (3, 4, 19)).astype(np.float32))
    for attributes in combinations(axis=[0, -1], keepdims=[0, 1], select_last_index=[0, 1]):
        g.add(g.ArgMax(x, **attributes), g.ArgMin(x, **attributes))
    g.add(g.Hardmax(x), g.Hardmax(x, axis=1))
    g.expect(g.ArgMax(g.input(value=floats(1, np.nan, 5, np.nan))), ints(1))
    g.verify()


@both_ways
def test_normalisations(varies):
    g = Cases(23, varies)
    x = g.sized(value=g.normal(2, 6, 5, 7) + 3, axes=[0, 2, 3])
    scale, bias, variance = g.normal(6), g.normal(6), np.abs(g.normal(6))
    for image in (x, g.MaxPool(x, kernel_shape=[1, 1])):
        g.add(g.InstanceNormalization(image, scale, bias, epsilon=0.1))
        g.add(g.GroupNormalization(image, scale, bias, num_groups=3))
        g.add(g.BatchNormalization(image, scale, bias, g.normal(6), variance, epsilon=0.01))
        g.add(g.LRN(image, size=3), g.LRN(image, size=5, alpha=0.3, beta=0.6, bias=2.0))
        g.add(g.Softmax(image, axis=1), g.LogSoftmax(image, axis=1))
    g.add(g.LayerNormalization(x, g.sized(5, 7), g.sized(5, 7), axis=2, outputs=3))
    g.add(
        g.RMSNormalization(x, g.sized(7)), g.LpNormalization(x, p=1), g.LpNormalization(x, axis=1)
    )
    centred = g.feeds[x] - g.feeds[x].mean((0, 2, 3), keepdims=True)
    g.expect(g.MeanVarianceNormalization(x), centred / centred.std((0, 2, 3), keepdims=True))
    g.expect(g.LpNormalization(g.input(value=floats(0, 0))), floats(0, 0))
    g.verify(2e-5)


def test_batch_normalization_in_training_mode():
    g = Cases(15)
    parameters = [np.abs(g.normal(3)) for _ in range(4)]
    x = g.input(4, 3, 5)
    y, mean, variance = g.BatchNormalization(
        x, *parameters, training_mode=1, momentum=0.75, outputs=3
    )
    data, (scale, bias) = g.feeds[x], (p[:, None] for p in parameters[:2])
    centre, spread = data.mean((0, 2)), data.var((0, 2))
    g.expect(y, (data - centre[:, None]) / np.sqrt(spread[:, None] + 1e-5) * scale + bias)
    g.expect(mean, parameters[2] * 0.75 + centre * 0.25)
    g.expect(variance, parameters[3] * 0.75 + spread * 0.25)
    g.verify()


@both_ways
def test_products(varies):
    g = Cases(varies=varies)
    for left, right in [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 5), (4, 5, 6)),
        ((2, 1, 4, 3, 5), (1, 7, 1, 5, 6)),
    ]:
        a, b = (g.sized(*s, axes=np.flatnonzero(np.array(s) > 1)) for s in (left, right))
        g.add(g.MatMul(a, b))
    square = g.sized(5, 5)
    for attributes in combinations(transA=[0, 1], transB=[0, 1], alpha=[0.5], beta=[-2.0]):
        g.add(g.Gemm(square, g.sized(5, 5), g.sized(5, 1, axes=[0]), **attributes))
    g.add(g.Gemm(square, square), g.Det(g.sized(3, 4, 4)), g.Det(square))
    g.expect(g.Det(g.input(value=floats([0, 1, 2], [0, 3, 4], [0, 5, 6]))), np.float32(0))
    g.verify()


@both_ways
def test_einsum_agrees_with_numpy(varies):
    g = Cases(varies=varies)
    extents = {"i": (2,), "j": (3,), "k": (4,), "l": (5,), "B": (6,), ".": (7, 2)}
    for equation in [
        *("ij", "ji", "ii", "ii->i", "iji->j", "ij->", "...j->...", "i...i", "kB"),
        *("i,j", "i,i", "ij,jk", "ij,ij->ij", "ij,kj->ki", "Bij,Bjk->Bik", "ijk,jil->kl"),
        *("...ij,...jk->...ik", "...i,ij->j...", "ij,jk,kl->il", "ij,ik,il->jkl", ",ij -> j"),
    ]:
        terms = equation.partition("->")[0].replace("...", ".").strip().split(",")
        inputs = [g.sized(*(n for label in term for n in extents[label])) for term in terms]
        g.expect(
            g.Einsum(*inputs, equation=equation), np.einsum(equation, *map(g.feeds.get, inputs))
        )
    a, b = g.input(1, 2, 3), g.input(4, 5, 3, 2)
    g.expect(g.Einsum(a, b, equation="...ij,...jk"), g.feeds[a] @ g.feeds[b])
    g.verify()
