"""Every pattern, with views between its nodes and with a second reader of each inner value."""

import functools

import numpy as np
import pytest

from onnc_wasm import compiler, rewrite
from onnc_wasm.kernels import policy
from onnc_wasm.rewrite import linear
from tests.support.graphs import Graph, assert_close, reference, run
from tests.support.integers import steps

F32 = np.float32
PATTERNS = {name: each.patterns for each in rewrite.PASSES for name in each.patterns}
CASES = {}


def case(*patterns):
    """A case passes each inner value, which has four axes, through `inner`."""

    def register(build):
        CASES[build.__name__] = build, patterns
        return build

    return register


def image(g):
    return g.Transpose(g.input(2, 6, 6, 4), perm=[0, 3, 1, 2])


def conv(g, x, side=3, **attributes):
    """The views below keep all four channels and no more."""
    inputs = 4 // attributes.get("group", 1)
    return g.Conv(x, g.normal(4, inputs, side, side, scale=0.3), **attributes)


def output(g, y):
    return g.Transpose(y, perm=[0, 2, 3, 1])


@case("absorb_clamp")
def clamped_convolution(g, inner):
    return output(g, g.Clip(inner(conv(g, image(g))), F32(-0.5), F32(0.7)))


@case("fold_constant")
def normalized_convolution(g, inner):
    scaled = g.Mul(inner(conv(g, image(g))), g.normal(4, 1, 1))
    return output(g, g.Sub(inner(scaled), g.normal(4, 1, 1)))


@case("absorb_addend")
def residual(g, inner):
    x = image(g)
    return output(g, g.Add(x, inner(conv(g, x, pads=[1] * 4))))


@case("absorb_offset", "absorb_cast", "absorb_dequantization", "absorb_quantization")
def quantized_convolution(g, inner):
    x = g.Transpose(g.input(value=steps(g.random, np.uint8, 2, 6, 6, 4)), perm=[0, 3, 1, 2])
    sums = g.ConvInteger(x, steps(g.random, np.uint8, 4, 4, 1, 1), np.uint8(128), np.uint8(128))
    sums = g.Add(sums, g.random.integers(-999, 999, (4, 1, 1), np.int32))
    scaled = g.Mul(inner(g.Cast(sums, to=1)), g.input(value=g.normal(4, 1, 1, scale=1e-4)))
    y = g.QuantizeLinear(inner(g.Add(inner(scaled), g.normal(4, 1, 1))), F32(0.03), np.uint8(99))
    return output(g, y)


@case("inline_formula", "absorb_activation")
def product_and_silu(g, inner):
    y = inner(g.MatMul(g.input(2, 4, 6, 5), g.normal(5, 6)))
    return g.Mul(y, g.Sigmoid(y))


@case("inline_formula")
def chain_and_reduction(g, inner):
    return g.ReduceMax(inner(g.Tanh(inner(g.Neg(g.input(2, 4, 6, 6))))), axes=[2])


@case("average_first")
def pooled_pointwise_convolution(g, inner):
    y = inner(g.Add(conv(g, image(g), side=1), g.normal(4, 1, 1)))
    return output(g, g.AveragePool(y, kernel_shape=[2, 2], strides=[2, 2]))


@case("compose_products")
def products_in_a_row(g, inner):
    wide = inner(g.Add(g.MatMul(g.input(2, 4, 6, 2), g.normal(2, 6)), g.normal(6)))
    return g.Add(g.MatMul(wide, g.normal(6, 2)), g.normal(2))


def enlarged(g, x, mode="linear"):
    return g.Resize(x, None, F32([1, 1, 2, 2]), mode=mode)


@case("multiply_before_enlarging")
def pointwise_convolution_of_an_enlarged_image(g, inner):
    return output(g, g.Relu(conv(g, inner(enlarged(g, inner(image(g)))), side=1)))


@case("multiply_parts", "multiply_before_enlarging")
def pointwise_convolution_of_two_scales(g, inner):
    small = g.MaxPool(image(g), kernel_shape=[2, 2], strides=[2, 2])
    parts = inner(enlarged(g, small, "nearest")), inner(image(g))
    return output(g, g.Conv(inner(g.Concat(*parts, axis=1)), g.normal(4, 8, 1, 1), g.normal(4)))


@case("add_while_interpolating")
def pyramid(g, inner):
    large = g.Transpose(g.input(2, 12, 12, 4), perm=[0, 3, 1, 2])
    return output(g, g.Add(inner(large), inner(enlarged(g, image(g)))))


@case("transpose_before_enlarging")
def enlarged_planes(g, inner):
    return inner(enlarged(g, inner(image(g))))


@case("shuffle_while_staging")
def depthwise_convolution_of_planes(g, inner):
    return output(g, conv(g, inner(g.input(2, 4, 6, 6)), group=4))


@case("scale_while_staging")
def preactivated_product(g, inner):
    scaled = g.Mul(g.input(2, 4, 6, 6), g.normal(6))
    return g.MatMul(inner(g.Relu(inner(g.Add(inner(scaled), g.normal(6))))), g.normal(6, 5))


@case("write_in_place")
def concatenation(g, inner):
    parts = [inner(conv(g, image(g))), inner(conv(g, image(g)))]
    return output(g, conv(g, inner(g.Concat(*parts, axis=0))))


@case("join_copies")
def split_and_concatenated(g, inner):
    whole = inner(conv(g, image(g)))
    halves = [g.Slice(whole, [start], [start + 2], [1]) for start in (0, 2)]
    return output(g, g.Concat(*halves, g.Neg(halves[1]), axis=1))


@case("pad_in_the_kernel")
def padded_convolution(g, inner):
    return output(g, conv(g, inner(g.Pad(image(g), np.array([0, 0, 1, 2, 0, 0, 1, 0])))))


@case("fuse_attention")
def attention(g, inner):
    scores = inner(g.MatMul(g.input(2, 4, 18, 3), g.input(2, 4, 3, 18)))
    weights = inner(g.Softmax(inner(g.Add(scores, g.input(2, 1, 1, 18)))))
    return g.MatMul(weights, g.input(2, 4, 18, 3))


@case("fuse_attention")
def attention_with_its_softmax_spelled_out(g, inner):
    scores = g.MatMul(g.input(2, 4, 6, 3), g.input(2, 4, 3, 6))
    peaks = g.Expand(g.ReduceMax(scores, axes=[3]), g.Shape(scores))
    powers = g.Exp(g.Sub(scores, inner(peaks)))
    weights = g.Div(inner(powers), g.ReduceSum(inner(powers), [3]))
    return g.MatMul(weights, g.input(2, 4, 6, 3))


@case("fuse_attention")
def attention_with_repeated_heads_and_a_computed_mask(g, inner):
    def repeated():
        heads = g.Expand(g.input(2, 2, 1, 6, 6), np.array([2, 2, 2, 6, 6]))
        return g.Reshape(heads, np.array([2, 4, 6, 6]))

    scores = g.MatMul(g.input(2, 4, 6, 6), swap(g, inner(g.Mul(repeated(), F32(0.4)))))
    mask = g.Where(g.Less(g.input(2, 4, 6, 1), g.input(6)), F32(0), F32(-3))
    return g.MatMul(g.Softmax(g.Add(scores, inner(mask))), inner(repeated()))


@case("group_by_slices")
def normalization(g, inner):
    x = inner(g.Neg(g.input(2, 4, 18, 18)))
    centred = inner(g.Sub(x, g.ReduceMean(x, axes=[2, 3])))
    variance = g.ReduceMean(inner(g.Mul(centred, centred)), axes=[2, 3])
    return g.Div(centred, g.Sqrt(g.Add(variance, F32(0.1))))


def flip(g, x, axis):
    return g.Slice(x, [-1], [-(2**62)], [axis], [-1])


def swap(g, x):
    return g.Transpose(x, perm=[0, 1, 3, 2])


@case("expand_into_depthwise", "project_from_depthwise")
def inverted_residual(g, inner):
    wide = inner(conv(g, image(g), 1))
    return output(g, conv(g, inner(conv(g, wide, group=4)), 1))


def regroup(g, x, *shape):
    return g.Reshape(g.Reshape(x, np.array(shape)), g.Shape(x))


# These end where they began, so every pattern must still apply.
ROUND_TRIPS = [
    lambda g, x: swap(g, swap(g, x)),
    lambda g, x: flip(g, flip(g, x, 1), 1),
    lambda g, x: g.Squeeze(g.Unsqueeze(x, [2]), [2]),
    lambda g, x: regroup(g, x, 0, 2, 2, -1),
]
# These keep the shape and move the values, so a pattern must follow them or stand back.
VIEWS = [
    swap,
    *(functools.partial(flip, axis=axis) for axis in range(4)),
    lambda g, x: g.Expand(g.Slice(x, [1], [2], [1]), g.Shape(x)),
    lambda g, x: g.Expand(g.Slice(x, [0], [1], [2]), g.Shape(x)),
    lambda g, x: g.Reshape(g.Transpose(x, perm=[0, 2, 3, 1]), g.Shape(x)),
    lambda g, x: g.Reshape(g.Transpose(x, perm=[1, 0, 2, 3]), g.Shape(x)),
]


@pytest.fixture(autouse=True)
def _small_images_pay(monkeypatch):
    for name in ("CACHED_FLOATS", "MIN_EXPANDED_WIDTH", "MIN_BANDED_HEIGHT"):
        monkeypatch.setattr(policy, name, 0)
    monkeypatch.setattr(linear, "MIN_TERMS", 0)


@pytest.fixture
def applied(monkeypatch):
    """The names of the patterns that the engine has applied."""
    names = set()

    def watched(name, pattern, flow, step):
        for found in pattern(flow, step):
            if flow.delayed_by(found.steps) is not None:
                names.add(name)
            yield found

    for name, patterns in PATTERNS.items():
        monkeypatch.setitem(patterns, name, functools.partial(watched, name, patterns[name]))
    return names


def check(g, outputs):
    model = g.model(*outputs)
    assert_close(run(model, g.feeds, winograd=False), reference(model, g.feeds), 2e-5)


def test_every_pattern_has_a_case():
    assert {name for _, names in CASES.values() for name in names} == set(PATTERNS)


@pytest.mark.parametrize("name", CASES)
def test_a_pattern_sees_through_views_that_cancel(name, applied):
    build, patterns = CASES[name]
    for view in (lambda _, x: x, *ROUND_TRIPS):
        g = Graph()
        applied.clear()
        compiler.plan(g.model(build(g, functools.partial(view, g))))
        assert applied >= set(patterns)


def changing(build, g, place, change):
    """The case with one inner value changed, or None if it has fewer."""
    seen = []

    def inner(x):
        seen.append(x)
        return change(x) if len(seen) == place + 1 else x

    y = build(g, inner)
    return y if len(seen) > place else None


@pytest.mark.parametrize("name", CASES)
def test_any_view_may_stand_between_its_nodes(name):
    g, (build, _) = Graph(), CASES[name]
    views = [functools.partial(view, g) for view in (*VIEWS, *ROUND_TRIPS[:2])]
    check(g, filter(None, (changing(build, g, i, view) for i in range(3) for view in views)))


@pytest.mark.parametrize("name", CASES)
def test_each_inner_value_may_have_a_second_reader(name):
    g, (build, _), others = Graph(), CASES[name], []

    def also_read(reader, x):
        others.append(reader(x))
        return x

    readers = [g.Identity, lambda x: g.Sin(swap(g, x)), lambda x: g.ReduceMin(x, axes=[0])]
    changes = [functools.partial(also_read, reader) for reader in readers]
    outputs = [changing(build, g, place, change) for place in range(3) for change in changes]
    check(g, [*others, *filter(None, outputs)])
