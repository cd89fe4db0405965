"""The error bounds that runtime_c/float/elementary.h states."""

import math
import re

import numpy as np
import pytest

from onnc_wasm import compiler
from onnc_wasm.codegen.emit import emit
from tests.support.graphs import Graph
from tests.support.variants import check_every_variant, run_variant

FLUSHED = 2e-38
FUNCTIONS = {
    "Exp": (np.exp, 2e-7),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 3e-7),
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


def silu(g, x):
    return g.Mul(g.Sigmoid(x), x)


def gelu(g, x, root=2**0.5, half=0.5):
    gate = g.Add(g.Erf(g.Div(x, np.float32(root))), np.float32(1))
    return g.Mul(g.Mul(x, gate), np.float32(half))


def gelu_halved_first(g, x):
    gate = g.Add(np.float32(1), g.Erf(g.Mul(np.float32(0.5**0.5), x)))
    return g.Mul(gate, g.Div(x, np.float32(2)))


def exact_gelu(x, root=2**0.5, half=0.5):
    return x * half * np.vectorize(math.erfc)(-x / root)


def gates_in(g, *outputs):
    source = emit(compiler.plan(g.model(*outputs)), "model")
    return set(re.findall(r"onnc_((?:silu|gelu)\w*)\(", source.code))


def gate_inputs(g):
    dense = [g.random.uniform(-reach, reach, 200_000) for reach in (2, 10, 100)]
    ends = [0, 1e-30, -1e30, 1e30, np.inf, -np.inf, np.nan]
    x = np.concatenate([*dense, ends], dtype=np.float32)
    return g.input(value=x), x.astype(np.float64)


def test_silu_stays_within_its_bound():
    g = Graph()
    name, x = gate_inputs(g)
    with np.errstate(all="ignore"):
        expected = x / (1 + np.exp(-x))
    y = silu(g, name)
    assert gates_in(g, y) == {"silu"}
    for actual in with_and_without_fma(g, y):
        np.testing.assert_allclose(actual, expected, rtol=3e-7, atol=2e-36)


@pytest.mark.parametrize("spelling", [gelu, gelu_halved_first])
def test_gelu_stays_within_its_bound(spelling):
    g = Graph()
    name, x = gate_inputs(g)
    y = spelling(g, name)
    assert gates_in(g, y) == {"gelu"}
    with np.errstate(invalid="ignore"):
        expected, saturated = exact_gelu(x), x * (x > 0)
    for actual in with_and_without_fma(g, y):
        is_near = np.abs(x) < 6
        assert (np.abs(actual[is_near] - expected[is_near]) <= 4e-7 * np.abs(x[is_near])).all()
        np.testing.assert_array_equal(actual[~is_near], saturated[~is_near])


def test_gates_end_products_of_any_width():
    g, cases = Graph(), {}
    for rows, columns in [(1, 1), (7, 3), (11, 21), (6, 700)]:
        a, b = g.normal(rows, 300), g.normal(300, columns, scale=0.1)
        x = a.astype(np.float64) @ b
        cases[silu(g, g.MatMul(g.input(value=a), b))] = x / (1 + np.exp(-x))
        cases[gelu(g, g.MatMul(g.input(value=a), b))] = exact_gelu(x)
    assert gates_in(g, *cases) >= {"silu_rows", "gelu_rows"}
    check_every_variant(g, cases)


def test_what_is_nearly_a_gate_stays_as_it_is():
    g = Graph()
    x, other = g.normal(50), g.normal(50)
    name, sigmoid = g.input(value=x), 1 / (1 + np.exp(-x))
    cases = {
        gelu(g, name, root=1.414): exact_gelu(x, root=1.414),
        gelu(g, name, half=0.6): exact_gelu(x, half=0.6),
        g.Mul(g.input(value=other), g.Sigmoid(name)): other * sigmoid,
        g.Mul(name, g.Sigmoid(g.Mul(name, np.float32(1.702)))): x / (1 + np.exp(-1.702 * x)),
    }
    assert not gates_in(g, *cases)
    check_every_variant(g, cases)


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
