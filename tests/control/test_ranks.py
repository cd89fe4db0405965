"""Ranks that only a run can tell: after an If, or a Squeeze without axes."""

import itertools

import numpy as np
import pytest

from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused

OPEN = {"b": (0, None), "n": (0, None)}
BOUNDED = {"b": (0, 4), "n": (0, 4)}
each_kind = pytest.mark.parametrize("dims", [OPEN, BOUNDED], ids=["open", "bounded"])


def squeezed_if_one(g, x, axis):
    """What PyTorch writes for `x.squeeze(axis)`."""
    is_one = g.Equal(g.Gather(g.Shape(x), [axis]), [1])
    return g.branch(is_one, lambda: g.Squeeze(x, [axis]), lambda: x)


def grids(g, x, *rest, sizes=(1, 3)):
    return ({x: g.normal(b, n, *rest)} for b, n in itertools.product(sizes, repeat=2))


@each_kind
def test_nodes_take_each_rank_until_one_settles_it(dims):
    g = Graph()
    x = g.input(2, 2, 4, declared=["b", "n", 4])
    outputs = []
    for y in (squeezed_if_one(g, x, 1), squeezed_if_one(g, squeezed_if_one(g, x, 1), 0)):
        z = g.Softmax(g.Add(g.MatMul(y, g.normal(4, 4)), y), axis=0)
        outputs += [z, g.Reshape(z, [-1, 4]), g.Shape(y), g.Size(g.Shape(y)), g.Transpose(z)]
        outputs += [g.Reshape(g.Neg(x), g.Shape(z)), g.ReduceMax(y, axes=[0], keepdims=0)]
    g.check_each(outputs, grids(g, x, 4), dims=dims)


@each_kind
def test_squeeze_without_axes(dims):
    g = Graph()
    x = g.input(2, 2, 1, declared=["b", "n", 1])
    y = g.Squeeze(x)
    found = g.Squeeze(g.NonZero(g.Greater(g.Reshape(x, [-1]), np.float32(0))))
    quantized = g.DequantizeLinear(g.QuantizeLinear(x, np.float32(0.25)), np.float32(0.25))
    outputs = [y, g.Mul(y, g.Squeeze(g.Neg(x))), g.Unsqueeze(y, [0]), found, g.Squeeze(quantized)]
    g.check_each(outputs, grids(g, x, 1, sizes=(0, 1, 2, 4)), dims=dims)


def test_ranks_and_shapes_that_data_chooses():
    g = Graph()
    x, first, second = g.input(4, 6), g.input(value=True), g.input(value=True)
    y = g.branch(first, lambda: g.ReduceSum(x, [0], keepdims=0), lambda: g.Exp(x))
    z = g.branch(second, lambda: g.Unsqueeze(y, [0]), lambda: g.Relu(y))
    again = g.branch(g.Not(first), lambda: g.Transpose(y, perm=[1, 0]), lambda: g.Unsqueeze(y, [0]))
    shape = g.branch(second, lambda: np.array([24]), lambda: np.array([2, 3, 4]))
    outputs = [g.Add(z, y), again, g.Softmax(g.Reshape(x, shape)), shape]
    choices = itertools.product(map(np.array, (True, False)), repeat=2)
    g.check_each(outputs, ({first: a, second: b} for a, b in choices))


def test_both_versions_of_an_open_build_tell_the_rank():
    g = Graph()
    x, y = (g.input(2, 2, declared=["b", name]) for name in ("n", "m"))
    outputs = [g.Squeeze(g.Add(x, y))]
    assert g.plan(*outputs).graph.fallback
    shapes = [(1, 1), (1, 3), (2, 1), (2, 3)]
    pairs = itertools.product(shapes, repeat=2)
    g.check_each(outputs, ({x: g.normal(*a), y: g.normal(*b)} for a, b in pairs))


def test_a_rank_that_cannot_fit_fails_only_its_runs():
    g = Graph()
    x = g.input(2, 1, 4, declared=["b", "n", 4])
    y = g.Relu(g.Gemm(squeezed_if_one(g, x, 1), g.normal(4, 4)))
    assert [label for label in g.labels(y) if label != "map equal"] == ["matmul (b)x4x4"]
    with g.compile(y) as model:
        with refused("(Gemm)", "a size is 3, and must be 1"):
            model.run({x: g.normal(2, 3, 4)})
        assert_close(model.run(g.feeds).values(), reference(g.model(y), g.feeds))


def test_a_classifier_that_squeezes_its_batch_away():
    g = Graph()
    x = g.input(2, 8, 3, declared=["b", 8, "n"])
    y = g.Gemm(g.Squeeze(g.GlobalAveragePool(x)), g.normal(5, 8), g.normal(5), transB=1)
    g.check_each([y], ({x: g.normal(b, 8, 3)} for b in (1, 2)))


def test_each_rank_keeps_its_fusion_and_all_share_the_weights():
    g = Graph()
    x = g.input(2, 1, 64, declared=["b", "n", 64])

    def layers(y):
        for _ in range(2):
            y = g.Relu(g.Add(g.MatMul(y, g.normal(64, 64)), g.normal(64)))
        return y

    plain, either = (g.plan(layers(y)) for y in (x, squeezed_if_one(g, x, 1)))
    assert either.weight_bytes < 1.05 * plain.weight_bytes
    labels = [call.label.split()[0] for _, call in either.calls]
    assert labels.count("matmul") == 4 and labels.count("map") == 1  # For the condition.


def test_a_squeeze_that_is_undone_costs_nothing():
    g = Graph()
    x = g.input(2, 1, 4, declared=[1, "n", 4])
    y = g.Reshape(squeezed_if_one(g, g.Relu(x), 1), [-1, 4])
    assert g.labels(g.Exp(y)) == ["map at_least exp"]


def test_loops_over_values_of_either_rank():
    g = Graph()
    x, trips = g.input(2, 2, 4, declared=["b", "n", 4]), g.input(value=3)
    y = squeezed_if_one(g, x, 1)

    def body(_, going, state):
        return [going, g.Tanh(g.Add(state, y)), g.Squeeze(g.Neg(x))]

    g.check_each(g.loop(trips, np.array(True), [y], body, outputs=2), grids(g, x, 4))
