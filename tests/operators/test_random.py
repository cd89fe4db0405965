"""The random operators: their generator, their distributions, and when they draw anew."""

import math

import numpy as np
import onnx
import pytest
from scipy import stats

from onnc_wasm import compiler
from tests.support.graphs import Graph
from tests.support.refusals import refused
from tests.support.threefry import threefry, uniforms

COUNT = 200_000
MIN_P_VALUE = 1e-3
DOUBLE, HALF, INT64 = onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16, onnx.TensorProto.INT64


def runs(g, outputs, count=1, seed=7, **options):
    with compiler.instantiate(g.plan(*outputs, **options), seed) as model:
        return [list(model.run(g.feeds).values()) for _ in range(count)]


def assert_independent(rows):
    rows = np.asarray(rows, float)
    correlations = np.corrcoef(rows) - np.eye(len(rows))
    assert np.abs(correlations).max() < 4.5 / math.sqrt(rows.shape[1])


@pytest.mark.parametrize(
    ("counter", "key", "block"),
    [
        ("0 0 0 0", "0 0 0 0", "9c6ca96a e17eae66 fc10ecd4 5256a7d8"),
        ("ffffffff " * 4, "ffffffff " * 4, "2a881696 57012287 f6c7446e a16a6732"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0 082efa98 ec4e6c89",
            "59cd1dbb b8879579 86b5d00c ac8b6d84",
        ),
    ],
)
def test_the_reference_gives_the_known_answers_of_random123(counter, key, block):
    counter, key, block = ([int(w, 16) for w in text.split()] for text in (counter, key, block))
    assert threefry(counter, key).ravel().tolist() == block


def test_the_words_are_threefrys_at_every_size():
    g = Graph()
    y = g.RandomUniformLike(g.input(1, declared=["n"]))
    with compiler.instantiate(g.plan(y, dims={"n": (0, 300)}), seed=5 << 32 | 9) as model:
        for draw, count in enumerate([300, *range(70)]):
            (values,) = model.run({"v0": np.zeros(count, np.float32)}).values()
            np.testing.assert_array_equal(values, uniforms(count, draw, [9, 5, 0, 0]))


def test_distributions():
    g = Graph(22)
    x, halves = g.input(COUNT), g.input(value=np.zeros(COUNT, np.float16))
    cases = {
        g.RandomNormal(shape=[400, 500]): (np.float32, stats.norm()),
        g.RandomNormalLike(x, mean=3.0, scale=0.5, dtype=DOUBLE): (np.float64, stats.norm(3, 0.5)),
        g.RandomNormalLike(halves): (np.float16, stats.norm()),
        g.RandomUniform(shape=[COUNT], low=-2.0, high=5.0): (np.float32, stats.uniform(-2, 7)),
        g.RandomUniformLike(x, dtype=DOUBLE): (np.float64, stats.uniform()),
        g.RandomUniformLike(x, dtype=HALF): (np.float16, stats.uniform()),
    }
    (results,) = runs(g, cases)
    for values, (dtype, distribution) in zip(results, cases.values(), strict=True):
        assert (values.dtype, values.size) == (dtype, COUNT)
        low, high = distribution.support()
        assert low <= values.min() and values.max() < high
        assert stats.kstest(values.ravel().astype(float), distribution.cdf).pvalue > MIN_P_VALUE
    normals = results[0].ravel()
    far = int((np.abs(normals) > 3.5).sum())
    assert stats.binomtest(far, COUNT, 2 * stats.norm.sf(3.5)).pvalue > MIN_P_VALUE
    assert len(np.unique(results[4])) == COUNT
    assert_independent([*(values.ravel() for values in results), np.roll(normals, 1), normals**2])


def test_choices():
    g, chances = Graph(22), np.array([0, 0.02, 0.5, 0.9, 1], np.float32)
    weights = np.array([[1, 0, 2, 7], [0, 5, 5, 0]]) / 10
    with np.errstate(divide="ignore"):
        logits = g.input(value=np.log(weights).astype(np.float32) + np.float32([[200], [-200]]))
    flips = g.Bernoulli(np.tile(chances, (20_000, 1)), dtype=onnx.TensorProto.BOOL)
    picks = g.Multinomial(logits, sample_size=20_000, dtype=INT64)
    ((flips, picks, only),) = runs(g, [flips, picks, g.Multinomial(g.input(3, 1))])
    assert (flips.dtype, picks.dtype, only.dtype) == (bool, np.int64, np.int32)
    assert only.tolist() == [[0]] * 3
    counts = [*flips.sum(0), *(n for row in picks for n in np.bincount(row, minlength=4))]
    for count, chance in zip(counts, [*chances, *weights.flat], strict=True):
        assert stats.binomtest(int(count), 20_000, float(chance)).pvalue > MIN_P_VALUE


def test_dropout_drops_only_in_training_mode():
    g = Graph(22)
    x, ratio, mode = g.input(20_000), g.input(value=np.float32(0.3)), g.input(value=True)
    steps, scale = g.input(value=np.full(2000, 6, np.int8)), np.float32(0.5)
    quantized = g.Dropout(g.DequantizeLinear(steps, scale), None, np.True_)
    program = g.plan(*g.Dropout(x, ratio, mode, outputs=2), quantized)
    with compiler.instantiate(program, seed=1) as model:
        y, mask, halved = model.run(g.feeds).values()
        same, full, _ = model.run(g.feeds | {mode: False}).values()
    np.testing.assert_allclose(y, g.feeds[x] * mask / 0.7, 1e-6)
    assert stats.binomtest(int(mask.sum()), mask.size, 0.7).pvalue > MIN_P_VALUE
    assert set(halved) == {0, 6}
    assert full.all() and np.array_equal(same, g.feeds[x])
    assert not g.plan(g.Dropout(x, ratio, np.False_)).is_random


def test_each_node_iteration_and_run_draws_anew():
    g, ones = Graph(), np.ones(500, np.float32)

    def draws():
        return [g.RandomNormal(shape=[500], seed=1.0), g.RandomUniformLike(ones)]

    def branch(_, goes_on):
        inner = {key: g.subgraph(lambda: draws()[1]) for key in ("then_branch", "else_branch")}
        return [goes_on, *draws(), g.If(g.input(value=True), **inner)]

    body = g.subgraph(branch, np.int64, bool, scalars=2)
    outputs = [*draws(), *draws(), *g.Loop(np.int64(3), None, body=body, outputs=3)]
    rows = [row for run in runs(g, outputs, 3) for y in run for row in y.reshape(-1, 500)]
    assert len(rows) == 3 * (4 + 9)
    assert_independent(rows)


def test_every_reader_sees_the_same_draw():
    g = Graph()
    noise = g.RandomNormal(shape=[30, 30])
    outputs = g.Sub(noise, noise), g.Relu(noise), g.Neg(g.Transpose(noise)), g.Softmax(noise)
    ((zeros, positive, negated, softened),) = fused = runs(g, outputs)
    assert not zeros.any() and negated.std() > 0.9
    np.testing.assert_array_equal(positive, np.maximum(-negated.T, 0))
    np.testing.assert_allclose(
        softened, np.exp(-negated.T) / np.exp(-negated).sum(0)[:, None], 1e-5
    )
    np.testing.assert_array_equal(runs(g, outputs, optimize=False)[0][2], fused[0][2])


def test_a_nodes_own_seed_repeats_its_draws_at_each_load():
    g = Graph()
    outputs = g.RandomUniform(shape=[50], seed=2.5), g.RandomUniform(shape=[50])
    first, second, seeded = (runs(g, outputs, seed=seed)[0] for seed in (None, None, 7))
    own_key = [int(np.float32(2.5).view(np.uint32)), 1]
    np.testing.assert_array_equal(first[0], uniforms(50, 0, [0, 0, *own_key]))
    np.testing.assert_array_equal(first[0], second[0])
    assert not np.array_equal(first[1], second[1])
    np.testing.assert_array_equal(seeded[0], uniforms(50, 0, [7, 0, *own_key]))


def test_a_failed_run_uses_up_no_draws():
    g = Graph()
    place = g.input(value=np.arange(3))
    y = g.Gather(g.RandomNormal(shape=[3]), place)
    with compiler.instantiate(g.plan(y), seed=7) as model:
        first = model.run(g.feeds)[y]
        with refused("out of range"):
            model.run({place: [0, 1, 3]})
        np.testing.assert_array_equal([[first], [model.run(g.feeds)[y]]], runs(g, [y], 2))
