"""What follows a quantised product joins it, through views, unless another step reads a value."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support.graphs import Graph, assert_close, reference
from tests.support.integers import steps

M, K, N = 6, 80, 64
FLOAT = onnx.TensorProto.FLOAT


def integer_stages(g):
    sums = g.MatMulInteger(
        g.input(value=steps(g.random, np.uint8, M, K)), steps(g.random, np.uint8, K, N)
    )
    return sums, [
        lambda y: g.Add(y, g.random.integers(-999, 999, N, np.int32)),
        lambda y: g.Cast(y, to=FLOAT),
        lambda y: g.Mul(g.input(value=g.normal(N, scale=1e-6)), y),
        *float_stages(g),
    ]


def packed_stages(g):
    codes = g.random.integers(-8, 8, (K, N)).astype(ml_dtypes.int4)
    product = g.MatMul(g.input(M, K), g.DequantizeLinear(codes, g.normal(N, scale=0.02)))
    return product, [lambda y: g.Mul(y, g.normal(N)), *float_stages(g)]


def float_stages(g):
    return [
        lambda y: g.Add(g.normal(N), y),
        lambda y: g.Add(y, g.input(M, N)),
        lambda y: g.Clip(y, np.float32(-1), np.float32(2)),
        g.Gelu,
    ]


def chain(g, stages, between=lambda y: y):
    """Every value, from the product's to the last."""
    first, rest = stages(g)
    values = [first]
    for stage in rest:
        values.append(stage(between(values[-1])))
    return values


def check(g, stages, *outputs):
    """Fusion changes no bit of what integer sums become."""
    results = g.run(*outputs)
    assert_close(results, reference(g.model(*outputs), g.feeds))
    if stages is integer_stages:
        assert_close(results, g.run(*outputs, optimize=False), tolerance=0)


@pytest.mark.parametrize("stages", [integer_stages, packed_stages])
@pytest.mark.parametrize("views", [False, True])
def test_every_stage_joins_the_product(stages, views):
    g = Graph(opset=21)

    def there_and_back(y):
        turned = g.Transpose(g.Reshape(y, np.array([2, M // 2, N])), perm=[2, 0, 1])
        return g.Transpose(g.Reshape(turned, np.array([N, M])))

    *_, y = chain(g, stages, there_and_back) if views else chain(g, stages)
    assert len([label for label in g.labels(y) if "pack" not in label]) == 1
    check(g, stages, y)


@pytest.mark.parametrize(
    ("stages", "kept"),
    [*((integer_stages, i) for i in range(7)), *((packed_stages, i) for i in range(5))],
)
def test_fusion_stops_at_a_value_that_another_step_reads(stages, kept):
    g = Graph(opset=21)
    values = chain(g, stages)
    outputs = values[-1], g.Neg(values[kept])
    product, *loops = g.labels(*outputs)
    assert "matmul" in product and "map neg" in loops and len(loops) > 1
    check(g, stages, *outputs)


def test_steps_in_another_order_keep_their_bits():
    g = Graph(opset=21)
    _, (offset, cast, scale, bias, residual, clamp, gelu) = integer_stages(g)
    orders = [
        (offset, offset, cast, scale, scale, bias),
        (cast, bias, scale),
        (cast, scale, residual, bias),
        (cast, scale, bias, bias, bias),
        (cast, clamp, scale, residual),
        (cast, scale, gelu, bias),
        (cast, lambda y: g.Mul(y, g.input(M, 1)), bias),
        (lambda y: g.Max(y, np.int32(1 << 20)), cast),
        (lambda y: g.Add(y, g.input(value=steps(g.random, np.int32, M, N))), cast),
        (lambda y: g.Cast(y, to=onnx.TensorProto.DOUBLE),),
    ]
    outputs = []
    for order in orders:
        sums, _ = integer_stages(g)
        for stage in order:
            sums = stage(sums)
        outputs.append(sums)
    check(g, integer_stages, *outputs)


def test_a_dynamically_quantised_layer_is_one_call_at_any_size():
    g = Graph(opset=21)
    x = g.input(value=g.normal(2, 5, K), declared=["batch", "tokens", K])
    values, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    sums = g.MatMulInteger(values, steps(g.random, np.int8, K, N) // 2, zero)
    scales = g.Mul(scale, g.normal(N, scale=1e-3))
    y = g.Gelu(g.Add(g.normal(N), g.Mul(g.Cast(sums, to=FLOAT), scales)))
    dims = {"batch": (1, 4), "tokens": (1, 32)}
    assert g.labels(y, dims=dims)[-1].startswith("int8 matmul")
    g.check(y, dims=dims)


@pytest.mark.parametrize("scale", [1, 0.03])
@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(200), np.int8(-7)])
def test_requantisation_is_the_last_stage(scale, zero):
    g = Graph(opset=21)
    *_, biased, _, _, activated = chain(g, integer_stages)
    residual = g.normal(M, N)
    residual[0, :5] = np.nan, -np.nan, np.inf, -np.inf, 1e20

    def quantized(y):
        y = g.Transpose(g.Transpose(g.Add(y, g.input(value=residual))))
        return y, g.QuantizeLinear(y, np.float32(scale), zero)

    floats, y = quantized(biased)
    assert len(g.labels(y)) == 1 and len(g.labels(y, floats)) == 2
    for output in (
        y,
        quantized(activated)[1],
        g.QuantizeLinear(activated, np.float32(scale), zero),
    ):
        assert_close(g.run(output), g.run(output, optimize=False))
