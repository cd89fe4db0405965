"""If, with conditions known at compile time and at run time."""

import numpy as np
import pytest

from onnc_wasm import compiler
from tests.support.graphs import Graph
from tests.support.refusals import refused


def both_ways(*conditions):
    for choice in np.ndindex(*[2] * len(conditions)):
        yield {name: np.array(bool(bit)) for name, bit in zip(conditions, choice, strict=True)}


@pytest.mark.parametrize("optimize", [True, False])
def test_nested_branches_see_the_values_around_them(optimize):
    g = Graph()
    x, outer, inner = g.input(3, 8), g.input(value=True), g.input(value=True)
    shared = g.Relu(x)

    def nested():
        product = g.MatMul(shared, g.normal(8, 8))
        return [g.branch(inner, lambda: g.Add(product, x), lambda: x), g.Neg(product)]

    a, b = g.branch(outer, nested, lambda: [g.normal(3, 8), g.Tanh(shared)], outputs=2)
    g.check_each([g.Mul(a, shared), b], both_ways(outer, inner), optimize=optimize)


def test_branches_of_different_shapes():
    g = Graph()
    x, condition = g.input(4, 6), g.input(value=True)
    y = g.branch(condition, lambda: g.Transpose(x), lambda: g.Concat(x, x, axis=0))
    row = g.branch(condition, lambda: g.ReduceMean(x, axes=[0]), lambda: g.Slice(x, [0], [0]))
    outputs = [y, g.Softmax(y), g.Shape(y), g.MatMul(y, g.Transpose(y)), row]
    g.check_each(outputs, both_ways(condition))


def test_a_shape_that_a_branch_chooses():
    g = Graph()
    x, condition = g.input(4, 6), g.input(value=True)
    shape = g.branch(condition, lambda: np.array([2, 12]), lambda: g.Shape(x))
    g.check_each([g.Softmax(g.Reshape(x, shape)), shape], both_ways(condition))


def test_a_condition_on_a_size_that_varies():
    g = Graph()
    x = g.input(3, 2, declared=["n", 2])
    is_long = g.Greater(g.Shape(x, end=1), [3])
    y = g.branch(is_long, lambda: g.Slice(x, [2], [-1]), lambda: g.Tile(x, [2, 1]))
    g.check_each([y], ({x: g.normal(n, 2)} for n in (1, 3, 4, 9)), dims={"n": (1, 9)})


def test_a_fixed_condition_prunes_even_unsupported_operators():
    g = Graph()
    x, condition = g.input(5), g.input(value=True)
    y = g.branch(condition, lambda: g.Relu(x), lambda: g.Unheard(x))
    assert g.labels(y, consts={condition: True}) == ["map at_least"]
    for consts in ({condition: False}, {}):
        with refused("(If)", "Unheard at opset 17"):
            g.labels(y, consts=consts)


def test_a_branch_that_cannot_fit_fails_only_when_taken():
    g = Graph()
    x, condition = g.input(2, 3), g.input(value=True)
    y = g.branch(condition, lambda: g.Neg(x), lambda: g.MatMul(x, g.normal(4, 4)))
    (note,) = compiler.plan(g.model(y)).graph.notes
    assert "else branch will fail" in note and "cannot be multiplied" in note
    with g.compile(y) as model:
        with refused("do not fit together"):
            model.run(g.feeds | {condition: np.array(False)})
        np.testing.assert_array_equal(model.run(g.feeds)[y], -g.feeds[x])


def test_refusals():
    g = Graph()
    x, condition = g.input(2, 3), g.input(value=True)

    def misfit():
        return g.MatMul(x, x)

    for phrase, y in (
        ("differ in type", g.branch(condition, lambda: x, lambda: g.Cast(x, to=7))),
        ("1 and 2 outputs", g.branch(condition, lambda: x, lambda: [x, x])),
        ("cannot be multiplied", g.branch(condition, misfit, misfit)),
    ):
        with refused("(If)", phrase):
            g.labels(y)
