"""The error bounds that runtime_c/float/elementary.h states."""

import math

import numpy as np
import pytest

from onnc_wasm import compiler
from tests.support.graphs import Graph
from tests.support.variants import check_every_variant, run_variant

FLUSHED = 2e-38
FUNCTIONS = {
    "Exp": (np.exp, 2e-7),
    "Log": (np.log, 3e-7),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3e-7),
    "Tanh": (np.tanh, 5e-7),
    "Sin": (np.sin, 3e-7),
    "Cos": (np.cos, 3e-7),
    "Erf": (np.vectorize(math.erf), 6e-7),
}


def with_and_without_fma(g, y):
    program = compiler.plan(g.model(y))
    for variant in ("relaxed", "simd"):
        yield from run_variant(program, g.feeds, variant)


@pytest.mark.parametrize("operator", FUNCTIONS)
def test_stays_within_its_bound(operator):
    exact, bound = FUNCTIONS[operator]
    g = Graph()
    every_exponent = np.arange(0, 2**32, 20011, dtype=np.uint32).view(np.float32)
    dense = [g.random.uniform(-reach, reach, 200_000) for reach in (2, 10, 100)]
    x = np.concatenate([every_exponent, *dense, [0, -0.0, 1, np.inf, -np.inf]], dtype=np.float32)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64))
        expected[expected > np.finfo(np.float32).max] = np.inf
    for actual in with_and_without_fma(g, g.node(operator, g.input(value=x))):
        np.testing.assert_allclose(actual, expected, rtol=bound, atol=FLUSHED)
        if operator in ("Exp", "Cos"):
            assert actual[-5] == 1


@pytest.mark.parametrize("operator", ["Tanh", "Erf"])
def test_saturates_at_exactly_one(operator):
    g = Graph()
    x = g.input(value=np.linspace(-20, 20, 100_001, dtype=np.float32))
    for y in with_and_without_fma(g, g.node(operator, x)):
        assert (y[0], y[-1], np.abs(y).max()) == (-1, 1, 1)


@pytest.mark.parametrize("operator", ["Sin", "Cos"])
def test_small_angles_give_the_same_bits_beside_a_large_one(operator):
    g = Graph()
    zeros = np.arange(-5215, 5216) * np.pi / 2
    x = np.concatenate([zeros, g.random.uniform(-8192, 8192, 50_000), [-0.0]], dtype=np.float32)
    inputs = g.input(value=x), g.input(value=np.append(x, np.float32(1e9)))
    alone, beside = g.run(*(g.node(operator, each) for each in inputs))
    assert alone.tobytes() == beside[:-1].tobytes()
    exact, bound = FUNCTIONS[operator]
    np.testing.assert_allclose(beside, exact(np.append(x, 1e9).astype(np.float64)), rtol=bound)
    assert np.signbit(alone[-1]) == (operator == "Sin")


def test_a_large_angle_inside_a_formula_is_found():
    g = Graph()
    x = g.normal(5, 100)
    scales = np.float32([[1], [1e6], [1], [3], [1e12]])
    (y,) = g.run(g.Cos(g.Add(g.Sin(g.Mul(g.input(value=x), scales)), np.float32(1))))
    np.testing.assert_allclose(y, np.cos(np.sin((x * scales).astype(np.float64)) + 1), atol=1e-6)


def test_formulas_carry_their_values_from_one_function_to_the_next():
    g, cases = Graph(), {}
    for shape in [(1,), (3, 2), (255,), (257,), (7, 513), (150, 260)]:
        a, b = g.normal(*shape), g.normal(shape[-1])
        x = g.input(value=a)
        shared = g.Mul(x, b)
        inner = g.Where(g.Less(x, b), g.Tanh(shared), g.Exp(g.Neg(g.Abs(shared))))
        y = g.Add(g.Mul(shared, g.Sigmoid(g.Add(inner, shared))), g.Cast(g.Less(x, b), to=1))
        product = a.astype(np.float64) * b
        chosen = np.where(a < b, np.tanh(product), np.exp(-np.abs(product)))
        cases[y] = product / (1 + np.exp(-chosen - product)) + (a < b)
        total = g.ReduceSum(g.Exp(g.Sin(g.input(value=a))), np.array([-1]))
        cases[total] = np.exp(np.sin(a.astype(np.float64))).sum(-1, keepdims=True)
    check_every_variant(g, cases)
