"""Products whose weights stay narrow in memory, for one row and for many."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from onnc_wasm import compiler
from onnc_wasm.kernels import policy
from tests.support.epilogues import with_random_epilogue
from tests.support.graphs import Graph, assert_close, reference
from tests.support.integers import check_everywhere, steps
from tests.support.refusals import refused

MS = {"domain": "com.microsoft"}


@pytest.fixture
def small_weights_stream(monkeypatch):
    monkeypatch.setattr(policy, "MIN_STREAMED_WEIGHTS", 0)


def n_bits(g, x, k, n, bits=4, block=32, zeros=False, codes=None, **attributes):
    """A MatMulNBits node, and its weights."""

    def packed(values):
        if bits == 4:
            values = np.pad(values, ((0, 0), (0, values.shape[1] % 2)))
            values = values[:, ::2] | values[:, 1::2] << 4
        return values.astype(np.uint8)

    blocks = -(-k // block)
    codes = g.random.integers(0, 1 << bits, (n, blocks * block)) if codes is None else codes
    zero = g.random.integers(0, 1 << bits, (n, blocks)) if zeros else 1 << bits - 1
    scales = g.normal(n, blocks, scale=k**-0.5 / 2**bits)
    weights = (codes.reshape(n, blocks, block).T - np.transpose(zero)).T * scales[..., None]
    operands = packed(codes).reshape(n, blocks, -1), scales, packed(zero) if zeros else None
    node = g.MatMulNBits(x, *operands, K=k, N=n, bits=bits, block_size=block, **attributes, **MS)
    return node, weights.reshape(n, -1)[:, :k].T


def rounded(x, bits):
    """Each 32 values of a row, to the nearest multiple of a part of their largest."""
    blocks = np.pad(x, ((0, 0), (0, -x.shape[1] % 32))).reshape(len(x), -1, 32)
    peak, size = np.float32(2 ** (bits - 1) - 1), np.abs(blocks).max(-1, keepdims=True)
    values = np.rint(blocks * (peak / size)) * (size / peak).astype(np.float64)
    return values.reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.usefixtures("lanes", "small_weights_stream")
def test_integer_dot_products_at_every_remainder():
    g, cases = Graph(opset=21), {}
    shapes = itertools.cycle([(64, 72), (77, 61), (131, 34), (1400, 3), (9, 501), (290, 17)] * 2)
    forms, heights = [(4, 0), (4, 4), (8, 4)], (1, 2, 3, 5, 8, 134, 1)
    for (bits, level), m, zeros in itertools.product(forms, heights, (False, True)):
        (k, n), block = next(shapes), g.random.choice([32, 32, 64, 128])
        x = g.normal(m, k) * 2 ** g.normal(1, k)
        node, weights = n_bits(g, g.input(value=x), k, n, bits, block, zeros, accuracy_level=level)
        product = rounded(x, 8 if (bits, level) == (4, 4) else 16) @ weights
        node, expected = with_random_epilogue(g, node, product, 1)
        cases[node] = expected.astype(np.float32)
    labels = check_everywhere(g, cases, tolerance=1e-5, check=assert_close)
    assert sum(label.startswith("quantize blocks") for label in labels) == len(cases)


def test_extreme_activations_and_codes():
    """The sums are then at their bounds. No NaN or infinity may come out as a number."""
    g, cases, k, n = Graph(opset=21), {}, 96, 48
    x = np.ones((9, k), np.float32) * [[1], [-1], [0], [1e-30], [1e30], [1e-44], [1], [1], [1]]
    x = x.astype(np.float32)
    x[0, 32:64], x[6:, 40] = 0, [np.nan, np.inf, -np.inf]
    for (bits, level), rows in itertools.product([(4, 0), (4, 4), (8, 0)], (9, 2)):
        codes = np.repeat(np.arange(n) % 2 * (2**bits - 1), k).reshape(n, k)
        for part in (x[first : first + rows] for first in range(0, len(x), rows)):
            sizes = np.where(np.isin(np.abs(part[:, 0]), x[3:5, 0]), part[:, 0], 1)[:, None]
            source = g.input(value=part)
            node, weights = n_bits(g, source, k, n, bits, 32, True, codes, accuracy_level=level)
            kept = np.where(np.abs(part) < 2.0**-128, 0, part)  # Below the least step.
            expected = np.where(np.isfinite(part), kept, np.nan) @ weights / sizes
            cases[g.Div(node, g.input(value=sizes))] = expected.astype(np.float32)
    check_everywhere(g, cases, tolerance=1e-5, check=assert_close)


def test_a_row_gives_the_same_bits_alone_and_in_a_prompt():
    g = Graph(opset=21)
    x = g.input(11, 320, declared=["rows", 320])
    outputs = [n_bits(g, x, 320, 50, zeros=True, accuracy_level=level)[0] for level in (0, 4)]
    outputs.append(g.MatMul(x, g.normal(320, 210)))
    with g.compile(*outputs, dims={"rows": (1, None)}) as model:
        whole = model.run(g.feeds)
        for rows in 1, 2, 3:
            for name, result in model.run({x: g.feeds[x][:rows]}).items():
                np.testing.assert_array_equal(result, whole[name][:rows])


@pytest.mark.parametrize(
    ("level", "block", "bits", "tolerance"),
    [
        (0, 32, 16, 5e-5),
        (1, 32, None, 1e-6),
        (3, 64, 16, 5e-5),
        (4, 32, 8, 2e-2),
        (4, 16, None, 2e-2),
    ],
)
def test_accuracy_levels_agree_with_onnxruntime(level, block, bits, tolerance):
    g = Graph(opset=21)
    y, _ = n_bits(g, g.input(2, 3, 192), 192, 40, block=block, accuracy_level=level)
    assert g.labels(y)[:-1] == ([f"quantize blocks to {bits} bits"] if bits else [])
    assert g.plan(y).graph.reproducible == (bits == 8)
    (ours,), (theirs,) = g.run(y), reference(g.model(y), g.feeds)
    assert np.abs(ours - theirs).max() < tolerance * np.abs(theirs).max()


def test_an_unknown_accuracy_level_is_refused():
    g = Graph(opset=21)
    with refused("MatMulNBits", "'accuracy_level' cannot be 5"):
        g.run(n_bits(g, g.input(1, 32), 32, 4, accuracy_level=5)[0])


@pytest.mark.usefixtures("lanes", "small_weights_stream")
def test_weights_that_fit_16_bits():
    g, cases = Graph(), {}
    shapes = itertools.cycle([(64, 72), (77, 61), (1, 34), (1500, 53), (9, 3)])
    for dtype, m, size in itertools.product((np.float16, ml_dtypes.bfloat16), (1, 2, 7), (1, 2e4)):
        k, n = next(shapes)
        weights = (g.normal(k, n).clip(-3, 3) * size).astype(dtype).astype(np.float32)
        weights[0, :3] = 2**-24, -(2**-15), -0.0
        x = g.normal(m, k, scale=k**-0.5 / size)
        product = g.MatMul(g.input(value=x), weights)
        node, expected = with_random_epilogue(g, product, x.astype(np.float64) @ weights, 1)
        cases[node] = expected.astype(np.float32)
    labels = check_everywhere(g, cases, tolerance=1e-5, check=assert_close)
    assert sum("16-bit weights" in label for label in labels) >= len(cases) // 2


def test_every_finite_half_keeps_its_value():
    g, halves = Graph(), np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(4, -1)
    weights = np.where(np.isfinite(halves), halves, 0).astype(np.float32)
    small, rows = np.where(np.abs(weights) < 1, weights, 0), np.eye(4, dtype=np.float32)
    cases = {
        g.MatMul(g.input(value=x), matrix): x @ matrix
        for x, matrix in itertools.product((rows, rows[:1]), (weights, small))
    }
    assert all("16-bit weights" in label for label in g.labels(*cases))
    assert_close(g.run(*cases), cases.values(), tolerance=0)


def test_a_row_of_any_size_meets_float16_weights():
    g = Graph()
    weights = (g.normal(256, 256) / 64).astype(np.float16).astype(np.float32)
    rows = [g.normal(1, 256) * np.float32(size) for size in (0, 1e-30, 1e5, 1e20, 3e37)]
    outputs = [g.MatMul(g.input(value=row), weights) for row in rows]
    assert all("16-bit weights" in label for label in g.labels(*outputs))
    for row, y in zip(rows, g.run(*outputs), strict=True):
        expected = row.astype(np.float64) @ weights
        np.testing.assert_allclose(y, expected, atol=1e-5 * np.abs(expected).max())


def test_only_exact_weights_of_few_rows_stay_in_16_bits():
    g = Graph()
    fitting = g.normal(256, 256).astype(np.float16).astype(np.float32)

    def is_narrow(rows, last=1, **options):
        weights = fitting.copy()
        weights[-1, -1] = last
        y = g.MatMul(g.input(rows, 256), weights)
        return "16-bit weights" in g.labels(y, **options)[0]

    assert is_narrow(1)
    assert not any([is_narrow(1, 1 + 2**-20), is_narrow(1, np.inf), is_narrow(100)])
    assert not is_narrow(1, weights="int8")


def test_bitsandbytes_weights_are_not_widened():
    g, outputs = Graph(), []
    for kind, (m, k, n) in itertools.product((0, 1), [(1, 512, 131), (6, 72, 65)]):
        codes, scales = g.random.integers(0, 256, k * n // 2, np.uint8), g.normal(-(-k * n // 64))
        sizes = {"K": k, "N": n, "block_size": 64, "quant_type": kind}
        outputs.append(g.MatMulBnb4(g.input(m, k), codes, scales, **sizes, **MS))
    assert all("4-bit weights" in label for label in g.labels(*outputs))
    g.check(*outputs)


@pytest.mark.usefixtures("lanes", "small_weights_stream")
def test_bytes_with_any_zero_point_stay_bytes():
    g, cases = Graph(), {}
    shapes = itertools.cycle([(128, 40), (129, 16), (7, 33), (300, 5), (255, 70)])
    for dtype, m in itertools.product((np.uint8, np.int8), (1, 2, 5, 8)):
        k, n = next(shapes)
        x, weights = steps(g.random, np.uint8, m, k), steps(g.random, dtype, k, n)
        x[0], zeros = 255, steps(g.random, dtype, n)
        node = g.MatMulInteger(g.input(value=x), weights, np.uint8(m // 2), zeros)
        cases[node] = (x.astype(np.int32) - m // 2) @ (weights.astype(np.int32) - zeros)
    check_everywhere(g, cases)
    assert not compiler.plan(g.model(*cases)).expanded
