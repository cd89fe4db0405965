"""The quantisation operators, against onnxruntime and against ml_dtypes."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support.graphs import Graph, assert_close, reference
from tests.support.integers import BYTES, Grid, assert_each_close, steps
from tests.support.refusals import refused

MICROSOFT = {"domain": "com.microsoft"}


def test_every_granularity_and_width():
    g, outputs = Graph(opset=21), []
    x = g.input(value=np.round(g.normal(3, 10, 7, scale=60)) / 4)
    for dtype in (*BYTES, np.int16, np.uint16):
        for shape, attributes in (
            ((), {}),
            ((1,), {}),
            ((10,), {}),
            ((7,), {"axis": -1}),
            ((3, 2, 7), {"block_size": 5}),
            ((3, 10, 2), {"axis": 2, "block_size": 4}),
        ):
            # With these scales, many values are ties.
            scale = g.random.choice([0.5, 0.25, 0.1], shape).astype(np.float32)
            grid = g.input(value=scale), steps(g.random, dtype, *shape)
            values = g.QuantizeLinear(x, *grid, **attributes)
            outputs += [values, g.DequantizeLinear(values, *grid, **attributes)]
    g.check(*outputs, tolerance=0)


def test_what_is_out_of_range_saturates_and_nan_is_the_least_value():
    g = Graph()
    x = np.array([np.nan, -np.inf, np.inf, -3e38, 3e38, 2.0**24, -(2.0**24)], np.float32)
    outputs = [g.QuantizeLinear(v, np.float32(0.5), np.int8(3)) for v in (x, g.input(value=x))]
    expected = np.array([-128, -128, 127, -128, 127, 127, -128], np.int8)
    assert_close(g.run(*outputs), [expected] * 2)


def test_small_floats_round_as_ml_dtypes_does():
    g, cases = Graph(opset=23), {}
    # Every value of these types, and every tie between two, is a float16.
    with np.errstate(invalid="ignore"):
        x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = x[~np.isnan(x)]
    values, one = g.input(value=x), np.float32(1)
    for name in (
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float4_e2m1fn",
    ):
        dtype = np.dtype(name)
        kind, most = onnx.helper.np_dtype_to_tensor_dtype(dtype), float(ml_dtypes.finfo(dtype).max)
        for saturate in (0, 1):
            codes = g.QuantizeLinear(values, one, output_dtype=kind, saturate=saturate)
            with np.errstate(all="ignore"):
                rounded = (np.clip(x, -most, most) if saturate else x).astype(dtype)
            cases[g.DequantizeLinear(codes, one)] = rounded.astype(np.float32)
    assert_close(g.run(*cases), cases.values(), tolerance=0)


def test_dynamic_quantisation():
    g = Graph()
    samples = [g.normal(5, 67), np.abs(g.normal(33)), -np.abs(g.normal(2, 3)), np.zeros(9, "f4")]
    samples += [np.array([-0.0, 0.0, 1.5], "f4"), g.normal()]
    outputs = [y for x in samples for y in g.DynamicQuantizeLinear(g.input(value=x), outputs=3)]
    g.check(*outputs, tolerance=0)


@pytest.mark.parametrize("dtype", BYTES)
def test_onnxruntimes_own_operators(dtype):
    g = Graph()

    def grid(scale=0.05):
        return Grid.random(g.random, dtype, scale)

    def operand(*shape):
        return g.input(value=steps(g.random, dtype, *shape)), *grid()

    image, other = operand(2, 6, 5, 7), operand(2, 6, 5, 7)
    unit = Grid(np.float32(1 / 256), dtype(np.iinfo(dtype).min))
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    # These weights have 7 bits, since with 8 onnxruntime's sums saturate on some processors.
    weights = steps(g.random, np.int8, 9, 20) // 2, g.normal(9) ** 2 / 99, np.zeros(9, np.int8)
    bias = g.random.integers(-999, 999, 9).astype(np.int32)
    mask = g.input(value=g.normal(2, 6, 5, 7) > 0)
    outputs = [
        g.QLinearAdd(*image, *operand(6, 1, 1), *grid(0.1), **MICROSOFT),
        g.QLinearMul(*image, *other, *grid(0.5), **MICROSOFT),
        g.QLinearSigmoid(*image, *unit, **MICROSOFT),
        g.QLinearLeakyRelu(*image, *grid(), alpha=0.2, **MICROSOFT),
        g.QLinearSoftmax(*image, *unit, opset=13, **MICROSOFT),
        g.QLinearSoftmax(*image, *unit, opset=11, axis=2, **MICROSOFT),
        g.QLinearAveragePool(*image, *grid(), **window, **MICROSOFT),
        g.QLinearAveragePool(*image, *grid(), **window, channels_last=1, **MICROSOFT),
        g.QLinearAveragePool(*image, *grid(), **window, count_include_pad=1, **MICROSOFT),
        g.QLinearGlobalAveragePool(*image, *grid(), **MICROSOFT),
        g.QLinearGlobalAveragePool(*image, *grid(), channels_last=1, **MICROSOFT),
        g.QLinearConcat(*grid(), *image, *other, axis=-1, **MICROSOFT),
        g.QLinearWhere(mask, *image, *other, *grid(), **MICROSOFT),
        g.QGemm(*operand(4, 20), *weights, bias, *grid(0.2), transB=1, alpha=0.5, **MICROSOFT),
        g.QGemm(*operand(20, 4), *weights, bias, transA=1, transB=1, **MICROSOFT),
    ]
    if dtype == np.uint8:
        b, (a, a_scale, a_zero) = weights[0].T.copy(), operand(3, 20)
        outputs += [
            g.DynamicQuantizeMatMul(g.input(2, 3, 20), b, *weights[1:], g.normal(9), **MICROSOFT),
            g.MatMulIntegerToFloat(a, b, a_scale, weights[1], a_zero, **MICROSOFT),
        ]
    for got, want in zip(g.run(*outputs), reference(g.model(*outputs), g.feeds), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got.astype("f8"), want, 1e-5, 1 if got.dtype == dtype else 1e-4)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_qlinear_average_pool_counts_as_onnxruntime_does(rank):
    g, outputs = Graph(seed=rank), []
    for padding, ceil_mode, counts_pads, channels_last in itertools.product(
        ("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), *[(0, 1)] * 3
    ):
        dtype, kernel = BYTES[len(outputs) % 2], g.random.integers(1, 4, rank)
        window = {"kernel_shape": kernel.tolist(), "auto_pad": padding, "ceil_mode": ceil_mode}
        window["strides"] = g.random.integers(1, 6, rank).tolist()
        if padding == "NOTSET":
            window["pads"] = g.random.integers(0, np.tile(kernel, 2)).tolist()
        space = kernel + g.random.integers(0, 8, rank)
        x = steps(g.random, dtype, *((2, *space, 3) if channels_last else (2, 3, *space)))
        grid = Grid.random(g.random, dtype)
        flags = {"count_include_pad": counts_pads, "channels_last": channels_last, **MICROSOFT}
        outputs.append(g.QLinearAveragePool(g.input(value=x), *grid, *grid, **window, **flags))
    for got, want in zip(g.run(*outputs), reference(g.model(*outputs), g.feeds), strict=True):
        assert got.shape == want.shape
        assert np.abs(got.astype(int) - want).max() <= 1


def test_qlinear_average_pool_of_sizes_that_vary():
    g, grid = Graph(), (np.float32(0.5), np.uint8(0))
    x = g.input(value=steps(g.random, np.uint8, 1, 2, 9), declared=[1, 2, "width"])
    common = {"kernel_shape": [3], "strides": [6], "count_include_pad": 1, **MICROSOFT}
    outputs = [
        g.QLinearAveragePool(x, *grid, *grid, **window, **common)
        for window in ({"ceil_mode": 1, "pads": [1, 0]}, {"auto_pad": "SAME_UPPER"})
    ]
    feeds = [{x: steps(g.random, np.uint8, 1, 2, width)} for width in range(3, 16)]
    g.check_each(outputs, feeds, dims={"width": (3, 15)})


def test_scales_of_matmul_integer_to_float_broadcast_to_its_result():
    g = Graph()
    a, b = g.input(value=steps(g.random, np.uint8, 4, 4)), steps(g.random, np.int8, 4, 4) // 2
    outputs = [
        g.MatMulIntegerToFloat(a, b, g.normal(*of_a), g.normal(*of_b), **MICROSOFT)
        for of_a, of_b in itertools.product([(), (1,), (4,), (4, 1)], [(), (4,)])
    ]
    assert_each_close(g.run(*outputs), reference(g.model(*outputs), g.feeds))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_results_have_the_type_of_their_scales(dtype):
    g, half = Graph(opset=21), dtype(0.5)
    x, w = steps(g.random, np.uint8, 2, 16), steps(g.random, np.uint8, 16, 16)
    a, scales, rows = g.input(value=x), np.full((16, 1), half), g.input(value=np.array([3, 1]))
    blocks, real = {"bits": 8, "block_size": 16, **MICROSOFT}, (w - 128.0) / 2
    cases = {
        g.MatMulIntegerToFloat(a, w, half, dtype(2**-8), **MICROSOFT): x @ (w / 512),
        g.GatherBlockQuantized(w, rows, scales, **blocks): real[[3, 1]],
        g.MatMulNBits(
            g.input(value=x.astype(dtype) / dtype(256)), w[:, None], scales, K=16, N=16, **blocks
        ): x / 256 @ real.T,
        g.DequantizeLinear(a, half, **MICROSOFT): x / 2,
    }
    expected = [value.astype(dtype) for value in cases.values()]
    assert_close(g.run(*cases), expected, tolerance=0)


def test_qlinear_reduce_mean():
    """onnxruntime defines it, and has no kernel for it."""
    g = Graph()
    x, (grid, target) = steps(g.random, np.int8, 3, 4, 5), (Grid.random(g.random, t) for t in BYTES)
    mean = g.QLinearReduceMean(
        g.input(value=x), *grid, *target, axes=[0, 2], keepdims=0, **MICROSOFT
    )
    assert_close(g.run(mean), [target.quantize(grid.real(x).mean((0, 2)))])


ONE, BYTE = np.float32(1), np.zeros((2, 4), np.uint8)
PACKED = np.zeros((4, 1, 8), np.uint8), np.ones(4, np.float32)
N_BITS = {"K": 4, "N": 4, "block_size": 16, **MICROSOFT}


@pytest.mark.parametrize(
    ("add_node", "phrases"),
    [
        (lambda g, x, q: g.QuantizeLinear(x, np.ones(3, "f4")), ["scale must have the shape [4]"]),
        (lambda g, x, q: g.QuantizeLinear(x, np.ones(4, "f4"), axis=2), ["axis 2"]),
        (lambda g, x, q: g.QuantizeLinear(x, np.ones((2, 3), "f4"), block_size=2), ["[2, 2]"]),
        (lambda g, x, q: g.QuantizeLinear(x, ONE, block_size=-1), ["'block_size'"]),
        (lambda g, x, q: g.QuantizeLinear(x, ONE, np.int8(0), output_dtype=2), ["zero point"]),
        (lambda g, x, q: g.QuantizeLinear(x, ONE, output_dtype=1), ["to float32"]),
        (lambda g, x, q: g.MatMulInteger(q, BYTE), ["cannot be multiplied"]),
        (lambda g, x, q: g.MatMulInteger(q, BYTE.T, None, BYTE[0]), ["does not broadcast"]),
        (lambda g, x, q: g.QLinearSigmoid(x, ONE, None, ONE, **MICROSOFT), ["not int8 or uint8"]),
        (lambda g, x, q: g.QLinearSigmoid(q, ONE, None, ONE, beta=1, **MICROSOFT), ["'beta'"]),
        (
            lambda g, x, q: g.QLinearSigmoid(q, ONE, None, None, BYTE[0, 0], **MICROSOFT),
            ["missing"],
        ),
        (lambda g, x, q: g.QGemm(q, None, None, q, ONE, BYTE[0, 0], **MICROSOFT), ["missing"]),
        (lambda g, x, q: g.QLinearConcat(ONE, BYTE[0, 0], q, axis=0, **MICROSOFT), ["each part"]),
        (lambda g, x, q: g.MatMulNBits(x, *PACKED, bits=9, **N_BITS), ["'bits'"]),
        (lambda g, x, q: g.MatMulNBits(x, *PACKED, bits=2.5, **N_BITS), ["'bits'"]),
        (lambda g, x, q: g.MatMulNBits(x, *PACKED, bits=8, **N_BITS), ["'B' must hold"]),
        (lambda g, x, q: g.MatMulNBits(x, *PACKED, None, BYTE[0] + 1, **N_BITS), ["'g_idx'"]),
    ],
)
def test_refusals_name_the_node(add_node, phrases):
    g = Graph(opset=21)
    output = add_node(g, g.input(2, 4), g.input(value=BYTE))
    with refused(f"node {output!r}", *phrases):
        g.run(output)
