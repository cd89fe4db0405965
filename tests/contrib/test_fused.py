"""onnxruntime's fused norms, activations and products, against its own kernels."""

import numpy as np
import pytest

from tests.support.cases import combinations, ints
from tests.support.contributed import Contributed, check, every_build

SIZES = [{"b": 2, "s": 5}, {"b": 1, "s": 9}, {"b": 3, "s": 1}]


@every_build
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_layer_norms_and_gelus(build, dtype):
    def describe(g):
        x, skip = g.given("b", "s", 12, dtype=dtype), g.given("b", "s", 12, dtype=dtype)
        gamma, beta, bias = (g.normal(12).astype(dtype) for _ in range(3))
        g.add(g.SimplifiedLayerNormalization(x, gamma, epsilon=0.1))
        g.add(g.ms.SkipLayerNormalization(x, skip, gamma, beta, bias, outputs=4)[::3])
        g.add(g.ms.SkipLayerNormalization(x, g.given("s", 12, dtype=dtype), gamma, epsilon=0.2))
        g.add(g.ms.SkipSimplifiedLayerNormalization(x, skip, gamma, bias, outputs=4)[::3])
        g.add(g.ms.Gelu(x), g.ms.BiasGelu(x, bias), g.ms.FastGelu(x), g.ms.FastGelu(x, bias))
        g.add(g.ms.QuickGelu(x), g.ms.QuickGelu(x, alpha=1.0))
        g.like(g.ms.BiasAdd(x, bias, skip), g.Add(g.Add(x, bias), skip))
        values, gates = g.Split(g.Add(x, bias), axis=2, outputs=2)
        g.like(g.ms.BiasSplitGelu(x, bias), g.Mul(values, g.ms.Gelu(gates)))

    check(describe, SIZES, build, 1e-5 if dtype == np.float32 else 3e-3)


@every_build
def test_embeddings(build):
    def describe(g):
        ids, kinds, mask = (g.integers("b", "s", below=count) for count in (700, 2, 2))
        tables = words, places, _ = [g.normal(rows, 8) for rows in (700, 10, 2)]
        affine, embed = (g.normal(8), g.normal(8)), g.ms.EmbedLayerNormalization
        g.add(embed(ids, kinds, *tables, *affine, mask, outputs=3))
        positions = g.integers(1, "s", below=10)
        g.add(embed(ids, None, words, places, None, *affine, None, positions, outputs=2))
        steps = [g.random.integers(0, 256, x.shape, np.uint8) for x in (*tables, *affine)]
        parameters = *np.float32([0.01, 0.02, 0.03, 0.04, 0.05]), *np.uint8([9, 99, 130, 120, 140])
        g.add(g.ms.QEmbedLayerNormalization(ids, kinds, *steps, mask, *parameters, outputs=2))

    check(describe, SIZES, build)


@every_build
def test_group_norms(build):
    def describe(g):
        x, (gamma, beta, bias) = g.given("b", "s", 3, 6), g.normal(3, 6)

        def first(image):
            return g.Transpose(image, perm=[0, 3, 1, 2])

        def spelled(image):
            rows = g.Reshape(first(image), ints(0, 2, -1))
            rows = g.InstanceNormalization(rows, np.ones(2, "f"), np.zeros(2, "f"), epsilon=0.1)
            y = g.Transpose(g.Reshape(rows, g.Shape(first(image))), perm=[0, 2, 3, 1])
            return g.Add(g.Mul(y, gamma), beta)

        options = {"groups": 2, "epsilon": 0.1}
        y = g.ms.GroupNorm(first(x), gamma, beta, activation=0, channels_last=0, **options)
        g.like(y, first(spelled(x)))
        whole, rows = g.given("b", "s", 3, 6), g.given("b", 6)
        for skip, lined_up in (whole, whole), (rows, g.Unsqueeze(rows, ints(1, 2))):
            y, total = g.ms.SkipGroupNorm(
                x, gamma, beta, skip, bias, activation=1, outputs=2, **options
            )
            g.like(total, added := g.Add(g.Add(x, lined_up), bias))
            g.like(y, g.ms.QuickGelu(spelled(added), alpha=1.0))

    check(describe, SIZES, build)


@every_build
def test_products(build):
    def describe(g):
        image, filters, bias = g.given("b", 4, "s", 5), g.normal(6, 2, 3, 3, scale=0.3), g.normal(6)
        window = {"group": 2, "pads": [1, 1, 1, 1]}
        activations = {"LeakyRelu": [0.1], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}
        for name in ("Relu", "Tanh", "Sigmoid", *activations):
            options = window | {"activation": name, "activation_params": activations.get(name)}
            g.add(g.ms.FusedConv(image, filters, bias, **options))
        g.add(g.ms.FusedConv(image, filters, None, g.given("b", 6, "s", 5), **options))
        last = [g.Transpose(x, perm=[0, 2, 3, 1]) for x in (image, filters)]
        plain = g.Transpose(g.Conv(image, filters, bias, **window), perm=[0, 2, 3, 1])
        g.like(g.ms.NhwcConv(*last, bias, **window), plain)

        rows, weights = g.given("s", 4), g.normal(6, 4)
        alpha, beta = {"activation_alpha": 0.3}, {"activation_beta": 0.6}
        activations = {"Relu": {}, "Softsign": {}, "Softplus": {}, "Elu": alpha, "LeakyRelu": alpha}
        activations |= {"HardSigmoid": alpha | beta, "ScaledTanh": alpha | beta}
        for name, options in (activations | {"Selu": alpha | {"activation_gamma": 2.0}}).items():
            g.add(
                g.ms.FusedGemm(rows, weights, bias, transB=1, beta=0.5, activation=name, **options)
            )
        g.like(
            g.ms.GemmFastGelu(rows, weights.T, bias), g.ms.FastGelu(g.MatMul(rows, weights.T), bias)
        )

        def operand(matrix, turned, batch_inside):
            first, second = matrix[::-1] if turned else matrix
            return (
                g.given(first, "b", 2, second) if batch_inside else g.given("b", 2, first, second)
            )

        for flags in combinations(transA=(0, 1), transB=(0, 1), transBatchA=(0, 1)):
            a = operand(("s", 4), flags["transA"], flags["transBatchA"])
            b = operand((4, 3), flags["transB"], flags["transA"])
            g.add(g.ms.FusedMatMul(a, b, alpha=0.5, transBatchB=flags["transA"], **flags))
        g.add(g.ms.TransposeMatMul(g.given(4), weights, transA=1, transB=1))

    check(describe, SIZES, build)


def bnb4(g, x, depth, columns, **attributes):
    codes = g.random.integers(0, 256, (depth * columns + 1) // 2, np.uint8)
    scales = g.normal(-(-depth * columns // 16))
    return g.ms.MatMulBnb4(x, codes, scales, K=depth, N=columns, block_size=16, **attributes)


@every_build
def test_quantised_weights(build):
    def describe(g):
        x = g.given("s", "b", 7)
        g.add(bnb4(g, x, 7, 5, quant_type=0), bnb4(g, x, 7, 900, quant_type=1))
        for direction, count, columns in ("forward", 1, ()), ("bidirectional", 2, (16,)):
            w, r = (g.random.integers(-60, 60, (count, rows, 16), np.int8) for rows in (7, 4))
            scale = np.abs(g.normal(count, *columns)) / 100 + np.float32(0.002)
            states = g.given(count, "b", 4), g.given(count, "b", 4)
            inputs = x, w, r, g.normal(count, 32), None, *states, g.normal(count, 12)
            parameters = [scale, np.zeros(scale.shape, np.int8)] * 2
            options = {"direction": direction, "hidden_size": 4, "outputs": 3}
            g.add(g.ms.DynamicQuantizeLSTM(*inputs, *parameters, **options))

    check(describe, SIZES, build)


def test_four_bit_codes_stay_packed():
    g = Contributed()
    assert g.plan(bnb4(g, g.given(2, 256), 256, 256, quant_type=1)).weight_bytes < 256 * 256


def test_refusals():
    g = Contributed()
    image, filters, rows = g.given(1, 2, 3, 3), g.normal(2, 2, 1, 1), g.given(3, 3)
    g.refuses(g.ms.FusedConv(image, filters, activation="Exp"), "'activation'")
    g.refuses(g.ms.FusedConv(image, filters, activation="Clip"), "'activation_params'")
    g.refuses(g.ms.FusedConv(image, filters, strides=1.5), "'strides'")
    g.refuses(g.ms.FusedGemm(rows, rows, activation="Relu", activation_alpha=1.0), "'alpha'")
    g.refuses(g.ms.GroupNorm(image, rows, rows, groups=1, activation=2), "'activation'")
    g.refuses(g.ms.BiasSplitGelu(rows, g.normal(3)), "halved")
    g.refuses(bnb4(g, rows, 3, 3, quant_type=2), "'quant_type'")
    g.refuses(bnb4(g, rows, 3, 3, quant_type=1, transB=0), "'transB'")
