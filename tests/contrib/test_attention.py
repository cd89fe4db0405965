"""onnxruntime's attention operators, against its own kernels."""

import numpy as np
import pytest

import onnc_wasm
from tests.support.cases import ints
from tests.support.contributed import Contributed, check, every_build

STEPS = [
    {"b": b, "s": s, "p": p, "t": p + s, "m": m, "2b": 2 * b, "3b2": 3 * b + 2}
    for b, s, p, m in [(2, 3, 4, 5), (1, 6, 0, 2), (3, 1, 7, 1)]
]


def projected(g, width=8):
    return g.given("b", "s", width)


@every_build
def test_attention(build):
    def describe(g):
        x, w, bias = projected(g, 6), g.normal(6, 24, scale=0.4), g.normal(24)
        b, s = g.sizes["b"], g.sizes["s"]
        ends = g.chance.integers(s // 2 + 1, s + 1, b)
        masks = [
            g.given("b", dtype=np.int32, value=ends),
            g.given("2b", dtype=np.int32, value=[*ends, *ends // 2]),
            g.given("3b2", dtype=np.int32, value=[*ends, *[1] * (2 * b + 2)]),
            g.given("b", "s", dtype=np.int32, value=np.arange(s) < ends[:, None]),
            g.integers("b", "s", "s", below=2),
        ]
        for mask in masks:
            g.add(g.ms.Attention(x, w, bias, mask, num_heads=2, mask_filter_value=-3.0))
        g.add(g.ms.Attention(x, w, bias, masks[3], num_heads=4, scale=0.3))
        g.add(g.ms.Attention(x, w, bias, num_heads=2, qkv_hidden_sizes=[6, 6, 12]))
        g.add(g.ms.Attention(x, w, bias, None, None, g.given(1, 2, "s", "s"), num_heads=2))
        past, mask = g.given(2, "b", 2, "p", 4), g.integers("b", "t", below=2)
        options = {"num_heads": 2, "unidirectional": 1, "outputs": 2}
        g.add(g.ms.Attention(x, w, bias, mask, past, mask_filter_value=-5.0, **options))
        steps = g.integers("b", "s", 6, below=256, dtype=np.uint8)
        weights = g.random.integers(-60, 60, (6, 24)).astype(np.int8)
        for scale, zero in (np.float32(0.01), np.int8(3)), (g.normal(24) / 99, None):
            operands = steps, weights, bias, np.float32(0.01), scale, None, np.uint8(120), zero
            g.add(g.ms.QAttention(*operands, past, **options))

    check(describe, STEPS, build)


@every_build
def test_multi_head_attention(build):
    def describe(g):
        attend, bias = g.ms.MultiHeadAttention, g.normal(24)
        q, k, v = projected(g), projected(g), projected(g)
        memory = g.given("b", "m", 8), g.given("b", "m", 12)
        g.add(attend(q, *memory, g.normal(28), num_heads=2, scale=0.7))
        g.add(attend(q, *memory, num_heads=2, unidirectional=1))
        for mask in g.integers("b", start=1, below=2), g.integers("b", "m", below=2):
            g.add(attend(q, *memory, None, mask, num_heads=2, mask_filter_value=-2.0))
        g.add(attend(q, g.given("b", 2, "m", 4), g.given("b", 2, "m", 4), bias, num_heads=2))
        pasts = g.given("b", 2, "p", 4), g.given("b", 2, "p", 4)
        additive = g.given("b", 1, "s", "t")
        g.add(attend(q, k, v, bias, None, additive, *pasts, num_heads=2, outputs=4))
        g.add(attend(q, k, v, None, None, None, *pasts, num_heads=2, unidirectional=1, outputs=3))
        g.add(attend(q, k, v, bias, num_heads=2, unidirectional=1, outputs=3))

        def packed(*parts):
            return g.Concat(*(g.Reshape(x, ints(0, 0, 2, 1, 4)) for x in parts), axis=3)

        g.like(
            attend(packed(q, k, v), None, None, bias, num_heads=2),
            attend(q, k, v, bias, num_heads=2),
        )
        g.like(attend(q, packed(k, v), num_heads=2), attend(q, k, v, num_heads=2))

        # A buffer with room for the new keys, and two places more.
        def roomy(past, new):
            spare = g.Transpose(g.Reshape(new, ints(0, 0, 2, 4)), perm=[0, 2, 1, 3])
            return g.Pad(g.Concat(past, spare, axis=2), ints(0, 0, 0, 0, 0, 0, 2, 0))

        used = g.given(dtype=np.int32, value=g.sizes["p"])
        options = {"num_heads": 2, "unidirectional": 1, "outputs": 3}
        y, present, _ = attend(
            q, k, v, None, None, None, *(roomy(p, q) for p in pasts), used, **options
        )
        tight = attend(q, k, v, None, None, None, *pasts, **options)
        g.like(y, tight[0])
        g.like(present, g.Pad(tight[1], ints(0, 0, 0, 0, 0, 0, 2, 0)))

    check(describe, STEPS, build)


@every_build
def test_rotary_embedding(build):
    def describe(g):
        rotate, positions = g.ms.RotaryEmbedding, g.integers("b", "s", below=20, dtype=np.int64)
        flat, heads = projected(g, 16), g.given("b", 3, "s", 8)
        for interleaved in (0, 1):
            whole, partial = ([g.normal(20, half), g.normal(20, half)] for half in (4, 2))
            g.add(rotate(flat, positions, *whole, interleaved=interleaved))
            g.add(
                rotate(
                    heads, g.integers(1, below=9, dtype=np.int64), *whole, interleaved=interleaved
                )
            )
            options = {"interleaved": interleaved, "rotary_embedding_dim": 4}
            g.add(rotate(flat, positions, *partial, num_heads=2, **options))
            g.add(rotate(heads, positions, *partial, num_heads=3, **options))
        g.add(rotate(flat, positions, *whole, num_heads=2))

    check(describe, STEPS, build)


def cache_step(s, p, ends):
    return {"b": len(ends), "s": s, "p": p, "t": max(ends), "ends": np.array(ends)}


CACHE_STEPS = [
    cache_step(3, 4, [7]),  # Several tokens after a past.
    cache_step(5, 0, [5, 3]),  # Prompts, one of them padded.
    cache_step(1, 6, [7, 4, 1]),  # One token each, after pasts of different lengths.
    cache_step(4, 9, [4, 2]),  # Prompts into a buffer with room to spare,
    cache_step(1, 9, [3, 6]),  # and the steps after that.
    cache_step(2, 9, [8]),
]


def cache_inputs(g, dtype=np.float32, total=None):
    qkv = [g.given("b", "s", width, dtype=dtype) for width in (64, 32, 32)]
    pasts = [g.given("b", 2, "p", 16, dtype=dtype) for _ in range(2)]
    lengths = g.given("b", dtype=np.int32, value=g.sizes["ends"] - 1)
    return *qkv, *pasts, lengths, total or g.given(dtype=np.int32, value=g.sizes["t"])


def grouped(g, *inputs, **attributes):
    return g.ms.GroupQueryAttention(*inputs, num_heads=4, kv_num_heads=2, outputs=3, **attributes)


@every_build
def test_group_query_attention(build):
    def describe(g):
        inputs, caches = cache_inputs(g), (g.normal(16, 8), g.normal(16, 8))
        q, k, v, *rest = inputs
        g.add(grouped(g, *inputs, *caches, do_rotary=1, local_window_size=2))
        packed = g.Concat(q, k, v, axis=2), None, None, *rest
        positions = g.integers("b", "s", below=9, dtype=np.int64)
        g.add(grouped(g, *packed, *caches, positions, do_rotary=1, rotary_interleaved=1))
        bias, sinks = g.given(1, 4, "s", "t"), g.normal(4, scale=3)
        g.add(grouped(g, *inputs, None, None, None, bias, sinks, softcap=1.5, scale=0.4)[0])
        g.add(grouped(g, *inputs, smooth_softmax=1, causal=0)[0])

        def normalized(x, gain):
            heads = g.SimplifiedLayerNormalization(
                g.Reshape(x, ints(0, 0, -1, 16)), gain, epsilon=0.1
            )
            return g.Reshape(heads, ints(0, 0, -1))

        gains = g.normal(16), g.normal(16)
        y, *_ = grouped(g, *inputs, *[None] * 7, *gains, qk_norm_epsilon=0.1)
        g.like(y, grouped(g, *map(normalized, (q, k), gains), v, *rest)[0])

    check(describe, CACHE_STEPS, build)


@every_build
def test_halves_with_the_length_read_from_a_mask(build):
    def describe(g):
        total = g.Cast(g.Gather(g.Shape(g.given("b", "t")), np.int64(1)), to=6)
        caches = [g.normal(16, 8).astype(np.float16) for _ in range(2)]
        g.add(grouped(g, *cache_inputs(g, np.float16, total), *caches, do_rotary=1))

    check(describe, CACHE_STEPS, build, 3e-3)


def test_heads_that_share_keys_do_not_repeat_them():
    g = Contributed()
    new, past = g.given(1, 1, 64), g.given(1, 1, 1000, 64)
    inputs = g.given(1, 1, 32 * 64), new, new, past, past, g.integers(1, below=1), np.int32(1001)
    y, *_ = g.ms.GroupQueryAttention(*inputs, num_heads=32, kv_num_heads=1, outputs=3)
    assert g.plan(y).arena_bytes < 8 * g.feeds[past].nbytes


def test_lengths_that_do_not_fit_end_the_run():
    g = Contributed(**CACHE_STEPS[0])
    *_, lengths, total = inputs = cache_inputs(g)
    with g.compile(*grouped(g, *inputs), dims={"b": 1, "s": 3, "p": 4}) as model:
        for name, value in (lengths, [7]), (lengths, [-1]), (total, 8), (total, 2), (total, -5):
            with pytest.raises(onnc_wasm.Error):
                model.run(g.feeds | {name: np.array(value, np.int32)})
        assert np.isfinite(next(iter(model.run(g.feeds).values()))).all()


def test_refusals():
    g = Contributed()
    x, w, past = g.given(1, 3, 8), g.normal(8, 24), g.given(1, 2, 4, 4)
    g.refuses(g.ms.Attention(x, w, num_heads=2, do_rotary=1), "'do_rotary'")
    g.refuses(g.ms.Attention(x, w, num_heads=3), "3 heads")
    g.refuses(g.ms.Attention(x, w, num_heads=0), "0 heads")
    g.refuses(g.ms.Attention(x, w, num_heads=2, qkv_hidden_sizes=[8, 8]), "'qkv_hidden_sizes'")
    g.refuses(g.ms.Attention(x, w, None, np.ones((1, 1, 3, 3), np.int32), num_heads=2), "4 axes")
    g.refuses(g.ms.Attention(x, w, None, np.ones(3, np.int32), num_heads=2), "a batch of 1")
    g.refuses(g.ms.MultiHeadAttention(x, x, x, None, None, None, past, num_heads=2), "together")
    g.refuses(g.ms.MultiHeadAttention(x, x, x, *[None] * 6, x, num_heads=2), "'cache_indirection'")
    g.refuses(g.ms.RotaryEmbedding(x, ints(0), w, w, scale=2.0), "'scale'")
    inputs = x, x, x, past, past, np.array([6], np.int32), np.int32(7)
    unsupported = {"k_quant_type": "PER_TENSOR", "sliding_window_cache": 1, "qk_output": 1}
    for name, value in (unsupported | {"kv_num_heads": 3, "do_rotary": 1}).items():
        attributes = {"num_heads": 2, "kv_num_heads": 2, name: value}
        g.refuses(g.ms.GroupQueryAttention(*inputs, **attributes), repr(name))


@pytest.mark.parametrize("dims", [{}, {"b": 1, "s": 40, "p": 24, "t": 64}], ids=["open", "fixed"])
def test_a_layer_is_products_and_fusion_groups(dims):
    g = Contributed(**cache_step(40, 24, [64]))
    x, (gamma, bias) = g.given("b", "s", 256), g.normal(2, 256)
    mask, sinks = g.integers("b", "s", below=2), g.normal(4)
    y = g.ms.Attention(x, g.normal(256, 768), g.normal(768), mask, num_heads=4, unidirectional=1)
    y = g.ms.SkipLayerNormalization(g.MatMul(y, g.normal(256, 256)), x, gamma, gamma, bias)
    y = g.ms.BiasGelu(g.MatMul(y, g.normal(256, 256)), bias)
    kinds = [label.split()[0] for label in g.labels(y, dims={n: dims[n] for n in "bs" if dims})]
    assert kinds[-4:] == ["attention", "matmul", "normalization", "matmul"]
    inputs = cache_inputs(g, total=g.Cast(g.Size(g.given("t")), to=6))
    y, *_ = grouped(g, *inputs, *[None] * 4, sinks, softcap=9.0, local_window_size=8)
    kinds = [label.split()[0] for label in g.labels(y, dims=dims)]
    assert (kinds.count("attention"), kinds.count("matmul")) == (1, 0)
