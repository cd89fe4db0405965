"""Arithmetic, logic, activations and casts, in every type."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support.cases import Cases, both_ways, floats

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
SPECIAL = floats(0, -0.0, 1, -1, 0.5, -2.5, 1e-30, 80, -80, 1e30, -1e30, np.inf, -np.inf, np.nan)


@both_ways
def test_activations_agree_with_onnxruntime(varies):
    g = Cases(22, varies)
    x = g.sized(value=g.normal(3, 37, scale=3))
    for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Mish", "Selu"):
        g.add(g.node(name, x))
    for name in ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu", "HardSigmoid"):
        g.add(g.node(name, x), g.node(name, x, alpha=0.3))
    g.add(g.Celu(x, alpha=-4.0))
    g.add(g.Gelu(x), g.Gelu(x, approximate="tanh"), g.Selu(x, alpha=2.0, gamma=3.0))
    g.add(g.Shrink(x, bias=0.5, lambd=1.5), g.PRelu(x, g.sized(37)), g.Sign(x), g.Round(x))
    g.add(g.Clip(x, None, np.float32(1)), g.Clip(x, np.float32(2), np.float32(1)))
    g.verify()


def test_activations_keep_their_digits_near_zero_and_in_the_tails():
    x = np.concatenate([sign * np.logspace(-20, 1.9, 60) for sign in (1, -1)]).astype(np.float32)
    g, exact = Cases(), x.astype(np.float64)
    fed = g.input(value=x)
    elu, softplus = g.run(g.Elu(fed), g.Softplus(fed))
    np.testing.assert_allclose(elu, np.where(x < 0, np.expm1(exact), exact), 2e-6)
    np.testing.assert_allclose(softplus, np.logaddexp(0, exact), 2e-6)


def test_gelu_keeps_its_digits_in_the_negative_tail():
    g, x = Cases(20), np.linspace(-5.5, 20, 5001, dtype=np.float32)
    exact = x * np.vectorize(math.erfc)(x.astype(float) * -math.sqrt(0.5)) / 2
    result, special = g.run(g.Gelu(g.input(value=x)), g.Gelu(g.input(value=SPECIAL[7:])))
    np.testing.assert_allclose(result, exact, 2e-4)
    assert np.all(np.abs(result - exact) <= 5e-7 * np.abs(x))
    np.testing.assert_array_equal(special, np.maximum(SPECIAL[7:], 0))


def test_float64_is_never_narrowed():
    g = Cases()
    x = g.random.uniform(0.1, 0.9, 11)
    fed = g.input(value=x)
    for name in ("Sqrt", "Exp", "Log", "Tanh", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Reciprocal"):
        g.expect(g.node(name, fed), getattr(np, name.lower())(x))
    for name in ("sin", "cos", "tan", "sinh", "tanh"):
        g.expect(g.node(f"A{name}", fed), getattr(np, f"arc{name}")(x))
    g.expect(g.Erf(fed), np.vectorize(math.erf)(x))
    g.expect(g.Softplus(fed), np.log1p(np.exp(x)))
    g.expect(g.Softmax(fed), np.exp(x) / np.exp(x).sum())
    g.expect(g.Pow(fed, np.float64(1.3)), x**1.3)
    g.expect(g.MatMul(fed, fed), x @ x)
    g.expect(g.Mean(fed, x * 2, x * 4), x * 7 / 3)
    g.verify(1e-14)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_truncate_the_same_folded_as_run(dtype):
    g, limits = Cases(18), np.iinfo(dtype)
    a = g.random.integers(limits.min, limits.max, 21, dtype, endpoint=True)
    a[:2] = limits.min, limits.max
    b = g.random.choice([1, 2, 3, 7, 100] + [-2, -5] * (dtype.kind == "i"), 21).astype(dtype)
    expected = {
        "Add": a + b,
        "Sub": a - b,
        "Mul": a * b,
        "Div": (a - np.fmod(a, b)) // b,
        "Mod": a % b,
        "Min": np.minimum(a, b),
        "Max": np.maximum(a, b),
        "Equal": a == b,
        "Less": a < b,
        "Greater": a > b,
        "LessOrEqual": a <= b,
        "GreaterOrEqual": a >= b,
        "BitwiseAnd": a & b,
        "BitwiseOr": a | b,
        "BitwiseXor": a ^ b,
    }
    for left in (a, g.input(value=a)):
        for name, value in expected.items():
            g.expect(g.node(name, left, b), value)
        g.expect(g.Mod(left, b, fmod=1), np.fmod(a, b))
        g.expect(g.Sign(left), np.sign(a))
        g.expect(g.Abs(left), np.abs(a))
    g.verify()


def test_constant_powers_match_the_general_one_on_special_values():
    g, exponents = Cases(), floats(-2, -1, -0.5, 0, 0.5, 1, 2, 3, 8, 9, 2.5)
    x = g.input(value=SPECIAL)
    results = g.run(*(g.Pow(x, exponent) for exponent in exponents))
    with np.errstate(all="ignore"):
        for result, exponent in zip(results, exponents, strict=True):
            exact = np.power(SPECIAL.astype(float), np.full(len(SPECIAL), exponent, float))
            np.testing.assert_allclose(result, exact.astype(np.float32), 1e-6, err_msg=exponent)


def test_powers_of_mixed_types():
    g = Cases()
    whole = g.input(value=np.array([2, -3, 9, 1], np.int32))
    g.expect(g.Pow(whole, np.array([10, 3, -1, -5])), np.array([1024, -27, 0, 1], np.int32))
    g.expect(g.Pow(whole, floats(2.5, 2, 0.5, 7)), np.array([5, 9, 3, 1], np.int32))
    g.expect(g.Pow(g.input(value=floats(-2, 3)), np.array([3, 2], np.uint8)), floats(-8, 9))
    g.expect(g.Pow(g.input(value=np.array([3])), np.array([39])), np.array([3**39]))
    g.verify()


def test_nan_and_infinity():
    g = Cases(20)
    x = g.input(value=SPECIAL)
    g.expect(g.IsNaN(x), np.isnan(SPECIAL))
    g.expect(g.IsInf(x), np.isinf(SPECIAL))
    g.expect(g.IsInf(x, detect_negative=0), np.isposinf(SPECIAL))
    g.expect(g.IsInf(x, detect_positive=0), np.isneginf(SPECIAL))
    g.expect(g.IsInf(x, detect_positive=0, detect_negative=0), np.zeros_like(SPECIAL, bool))
    g.expect(g.Max(floats(0), x), np.maximum(SPECIAL, 0))
    g.expect(g.Min(x, floats(0)), np.minimum(SPECIAL, 0))
    g.expect(g.Relu(x), np.maximum(SPECIAL, 0))
    g.expect(g.Sign(x), np.sign(SPECIAL))
    g.expect(g.Cast(x, to=onnx.TensorProto.BOOL), SPECIAL != 0)
    g.verify(0)


def test_casts_between_all_types():
    g = Cases()
    dtypes = [*INTEGERS, *map(np.dtype, ("bool", "float16", "float32", "float64"))]
    for source in dtypes:
        values = np.array([0, 1, 2.75, 100, 127.5]).astype(source)
        fed = g.input(value=values)
        for target in dtypes:
            to = onnx.helper.np_dtype_to_tensor_dtype(target)
            g.expect(g.Cast(fed, to=to), values.astype(target))
    wide = np.array([200, -1, 70000], np.int32)
    g.expect(g.CastLike(g.input(value=wide), np.int8(0)), wide.astype(np.int8))
    g.verify(0)


def test_casts_of_types_below_16_bits_agree_with_ml_dtypes():
    g = Cases(25)
    x = np.concatenate([g.normal(300, scale=scale) for scale in (0.002, 1, 300, 40000)])
    fed = g.input(value=x)
    for name in ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float4_e2m1fn"):
        dtype = np.dtype(getattr(ml_dtypes, name))
        to, limit = onnx.helper.np_dtype_to_tensor_dtype(dtype), float(ml_dtypes.finfo(dtype).max)
        for saturate, expected in ((1, x.clip(-limit, limit)), (0, x)):
            small = g.Cast(fed, to=to, saturate=saturate)
            g.expect(g.CastLike(small, fed), expected.astype(dtype).astype(np.float32))
    nibbles = g.Cast(g.input(value=np.array([-9, -8, 7, 8])), to=onnx.TensorProto.INT4)
    g.expect(g.CastLike(nibbles, fed), floats(7, -8, 7, -8))
    sizes = g.input(value=floats(1, 1.25, 1.5, 2**-127, 0, np.inf, np.nan))
    for attributes, powers in [
        ({"round_mode": "up"}, [0, 1, 1, -127, -127, 127, np.nan]),
        ({"round_mode": "down"}, [0, 0, 0, -127, -127, 127, np.nan]),
        ({"round_mode": "nearest", "saturate": 0}, [0, 0, 1, -127, np.nan, np.nan, np.nan]),
    ]:
        scales = g.Cast(sizes, to=onnx.TensorProto.FLOAT8E8M0, **attributes)
        g.expect(g.CastLike(scales, fed), np.exp2(powers).astype(np.float32))
    g.verify(0)


@both_ways
def test_logic_broadcasts(varies):
    g = Cases(varies=varies)
    a, b = g.sized(value=g.normal(3, 1, 5) > 0, axes=[0, 2]), g.input(value=g.normal(4, 1) > 0)
    g.add(g.And(a, b), g.Or(a, b), g.Xor(a, b), g.Not(a), g.Equal(a, b))
    g.add(g.Where(a, g.input(4, 1), g.sized(5)))
    g.verify()
