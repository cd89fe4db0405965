"""A model's own functions, and those that ONNX's schemas define."""

import numpy as np
import onnx

from tests.support import graphs
from tests.support.cases import Cases, both_ways, floats
from tests.support.refusals import refused

X = floats([-1, 2, 3], [4, -5, 6])


def run(body, functions, x=X):
    text = f"""
        <ir_version: 10, opset_import: ["" : 18, "own" : 1]>
        main (float[2,3] x) => (y) {{ {body} }}
        {functions}
    """
    return graphs.run(onnx.parser.parse_model(text), {"x": x})[0]


def function(text, opset=18):
    return f'<domain: "own", opset_import: ["" : {opset}, "own" : 1]> {text}'


def test_calls_nest_and_pass_attributes_on():
    leak = function(
        "Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"
    )
    twice = function("Twice <a> (x) => (y) { t = own.Leak<slope: float = @a>(x)  y = own.Leak(t) }")
    y = run("t = own.Twice<a = 0.25>(x)  u = own.Twice(x)  y = Add(t, u)", leak + twice)
    np.testing.assert_array_equal(y, np.where(X < 0, X / 8 + X / 4, 2 * X))


def test_absent_inputs_and_outputs():
    bound = function("Bound (x, low, high) => (a, b) { a = Neg(x)  b = Clip(x, low, high) }")
    y = run('one = Constant<value_float = 1.0>()  "", y = own.Bound(x, "", one)', bound)
    np.testing.assert_array_equal(y, np.minimum(X, 1))


def test_a_function_has_its_own_opset():
    old = function("Old (x) => (y) { y = Softmax<axis = 0>(x) }", opset=11)
    np.testing.assert_allclose(run("y = own.Old(x)", old), np.exp(X) / np.exp(X).sum(), 1e-5)


def test_branches_in_a_function_see_its_values():
    pick = function("""Pick (v) => (y) {
        x = Neg(v)  zero = Constant<value_float = 0.0>()
        total = ReduceSum<keepdims = 0>(v)  positive = Greater(total, zero)
        y = If(positive) <then_branch = a () => (r) { r = Identity(x) },
                          else_branch = b () => (r) { r = Add(v, v) }>
    }""")
    np.testing.assert_array_equal(run("t = own.Pick(x)  y = own.Pick(t)", pick), -2 * X)


def test_unsupported_operators_inside_functions_are_listed_at_once():
    with refused("Frobnicate", "Twiddle"):
        run("t = own.F(x)  y = Twiddle(t)", function("F (x) => (y) { y = Frobnicate(x) }"))


def test_bad_calls_are_refused():
    negate = function("F (x) => (y) { y = Neg(x) }")
    with refused("'F'", "'extra'"):
        run("y = own.F<extra = 1>(x)", negate)
    with refused("(F)", "more inputs"):
        run("y = own.F(x, x)", negate)
    with refused("'F' calls itself"):
        run("y = own.F(x)", function("F (x) => (y) { y = own.F(x) }"))


@both_ways
def test_attention_and_rotary_embedding(varies):
    g = Cases(23, varies)
    queries, keys, values = (g.sized(2, heads, 5, 8, axes=[0, 2]) for heads in (4, 2, 2))
    past = [g.sized(2, 2, 3, 8, axes=[0, 2]) for _ in range(2)]
    g.add(g.Attention(queries, keys, values, is_causal=1))
    g.add(g.Attention(queries, keys, values, g.sized(5, 5), scale=0.5))
    g.add(g.Attention(queries, keys, values, None, *past, outputs=3))
    flat = g.sized(2, 5, 16, axes=[0, 1])
    g.add(g.Attention(flat, flat, flat, q_num_heads=2, kv_num_heads=2))
    places = g.sized(value=g.random.integers(0, 9, (2, 5)))
    for interleaved in (0, 1):
        tables = g.normal(9, 4), g.normal(9, 4)
        g.add(g.RotaryEmbedding(queries, *tables, places, interleaved=interleaved))
    g.verify()
