"""Weights that stay packed in memory, and weights that are only downloaded small."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm import compiler
from tests.support.commands import succeed
from tests.support.graphs import Graph, assert_close, reference
from tests.support.integers import assert_each_close, check_everywhere
from tests.support.refusals import refused

TYPES = (np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4)


def dequantized(g, dtype, shape, axis=0, block=0, zeros=True):
    """A constant behind a DequantizeLinear, and its real values."""
    limits = ml_dtypes.iinfo(dtype)
    grid = [shape[axis]]
    if block:
        grid = [-(-n // block) if a == axis else n for a, n in enumerate(shape)]
    codes, zero = (g.random.integers(limits.min, limits.max + 1, s) for s in (shape, grid))
    scale, zero = g.normal(*grid, scale=0.1), zero * zeros

    def spread(part):
        if block:
            return np.repeat(part, block, axis).take(range(shape[axis]), axis)
        return np.expand_dims(part, [a for a in range(len(shape)) if a != axis])

    node = g.DequantizeLinear(
        codes.astype(dtype), scale, zero.astype(dtype), axis=axis, block_size=block
    )
    return node, ((codes - spread(zero)) * spread(scale)).astype(np.float32)


@pytest.mark.usefixtures("lanes")
def test_products_with_packed_weights(monkeypatch):
    monkeypatch.setattr("onnc_wasm.kernels.policy.MIN_PARALLEL_FLOPS", 0)
    g, cases = Graph(opset=21), {}
    shapes = itertools.cycle([(64, 72), (77, 61), (131, 34), (700, 53), (9, 501)])
    for dtype, block, rows in itertools.product(TYPES, (0, 16, 32), (1, 7)):
        depth, columns = next(shapes)
        x = g.normal(rows, depth)
        if block == 32:
            node, weights = dequantized(g, dtype, (columns, depth), 1, block, zeros=rows == 1)
            bias = g.normal(columns)
            cases[g.Gemm(g.input(value=x), node, bias, transB=1, alpha=0.5)] = (
                0.5 * x @ weights.T + bias
            )
        else:
            node, weights = dequantized(g, dtype, (depth, columns), 0 if block else 1, block)
            cases[g.MatMul(g.input(value=x[None]), node)] = x[None] @ weights
    labels = check_everywhere(g, cases, tolerance=1e-5)
    assert sum("-bit weights" in label for label in labels) == len(cases)


def test_other_uses_of_packed_weights():
    g, cases = Graph(opset=21), {}
    indices, x = np.array([[3, -1, 40], [0, 3, 7]]), g.normal(3, 90)
    for dtype in TYPES:
        for axis, block in ((0, 0), (1, 0), (1, 16), (0, 10)):
            node, table = dequantized(g, dtype, (90, 51), axis, block)
            cases[g.Gather(node, g.input(value=indices))] = table[indices]
            cases[g.Gather(node, g.input(value=indices), axis=1)] = table[:, indices]
            cases[g.MatMul(g.input(value=x), node)] = x @ table
        node, filters = dequantized(g, dtype, (33, 15, 3, 3))
        image = g.normal(1, 15, 3, 3)
        sums = np.einsum("nchw,ochw->no", image, filters)
        cases[g.Conv(g.input(value=image), node)] = sums[..., None, None]
    assert_each_close(g.run(*cases), cases.values())


def convolutions(g, filters):
    """Of each kind of kernel, and one into which a BatchNormalization is folded."""
    x, pads = g.input(1, 64, 14, 14), [1] * 4
    norm = [*g.normal(3, 64), 0.5 + np.abs(g.normal(64))]
    return [
        g.BatchNormalization(g.Conv(x, filters(0, 64, 64, 3, 3), pads=pads), *norm),
        g.Conv(x, filters(0, 77, 64, 3, 3), g.normal(77), strides=[2, 2]),
        g.Conv(x, filters(0, 200, 64, 1, 1)),
        g.Conv(x, filters(0, 64, 32, 3, 2), group=2),
        g.Conv(x, filters(0, 64, 1, 9, 9), group=64),
        g.Conv(g.input(1, 32, 200), filters(0, 48, 32, 7)),
        g.ConvTranspose(x, filters(1, 64, 24, 3, 3), strides=[2, 2]),
    ]


@pytest.mark.parametrize(
    ("dtype", "block", "share"),
    [
        (np.int8, 0, 0.28),
        (np.uint8, 0, 0.28),
        (ml_dtypes.int4, 0, 0.16),
        (ml_dtypes.uint4, 32, 0.19),
    ],
)
def test_convolutions_with_quantised_weights_run_as_float_ones(dtype, block, share):
    def build(choice):
        g = Graph(opset=21)

        def filters(axis, *shape):
            in_blocks = block and axis == 0 and shape[1] > 1
            grid = (1, block) if in_blocks else (axis, 0)
            return dequantized(g, dtype, shape, *grid, zeros=dtype != np.int8)[choice]

        outputs = convolutions(g, filters)
        return g, outputs, compiler.plan(g.model(*outputs))

    (g, outputs, program), (twin, floats, plain) = build(0), build(1)
    labels = [call.label for _, call in program.calls if not call.label.endswith("cast sub mul")]
    assert labels == [call.label for _, call in plain.calls]
    assert program.weight_bytes < share * plain.weight_bytes
    results = g.run(*outputs)
    assert_close(results, reference(twin.model(*floats), twin.feeds), 1e-5)
    assert_close(results[1:], twin.run(*floats)[1:], tolerance=1e-6)


def test_float_weights_beside_quantised_ones_stay_as_they_are():
    g = Graph(opset=21)
    x, (filters, _) = g.input(1, 32, 4, 4), dequantized(g, np.int8, (32, 32, 3, 3))
    nearly = g.random.integers(-9, 9, (32, 32, 1, 1)).astype(np.float32)
    nearly[30, 7] += 1e-4
    others = [g.Conv(x, w) for w in (nearly, g.normal(32, 32, 1, 1), np.full_like(nearly, np.inf))]
    assert_close(g.run(g.Conv(x, filters), *others)[1:], g.run(*others), tolerance=0)


def test_matmul_n_bits():
    g, outputs = Graph(opset=21), []
    for bits, zeros, rows in itertools.product((2, 4, 8), ("none", "packed", "float"), (1, 5)):
        if zeros == "float" and bits != 4:
            continue  # onnxruntime has no such kernel.
        depth, columns, block = (100, 45, 32) if rows == 1 else (144, 37, 16)
        blocks = -(-depth // block)
        packed = g.random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
        zero = {
            "none": None,
            "packed": g.random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
            "float": g.normal(columns, blocks) + 8,
        }[zeros]
        operands = g.input(2, rows, depth), packed, g.normal(columns, blocks), zero
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": 1}
        outputs.append(
            g.MatMulNBits(*operands, None, g.normal(columns), **sizes, domain="com.microsoft")
        )
    assert_each_close(g.run(*outputs), reference(g.model(*outputs), g.feeds))


@pytest.mark.parametrize("depth", [128, 100])
def test_matmul_n_bits_with_group_indices(depth):
    g, cases, columns = Graph(opset=21), {}, 48
    values, scales = g.random.integers(0, 16, (columns, 128), np.uint8), g.normal(columns, 4)
    packed = (values[:, ::2] | values[:, 1::2] << 4).reshape(columns, 4, 16)
    x, in_order = g.normal(3, depth), np.arange(depth, dtype=np.int32) // 32
    sizes = {"K": depth, "N": columns, "block_size": 32, "domain": "com.microsoft"}
    sizes["accuracy_level"] = 1
    for groups in (in_order, g.random.permutation(in_order)):
        weights = (values[:, :depth] - np.float32(8)) * scales[:, groups]
        cases[g.MatMulNBits(g.input(value=x), packed, scales, None, groups, **sizes)] = (
            x @ weights.T
        )
    assert_each_close(g.run(*cases), cases.values())
    assert g.labels(next(iter(cases))) == [f"matmul 3x{depth}x48 with 4-bit weights"]


def test_gather_block_quantized():
    g, outputs = Graph(opset=21), []
    indices, scales = g.input(value=np.array([[5, -2], [0, 79]])), g.normal(80, 3)
    common = {"block_size": 32, "domain": "com.microsoft"}
    for bits, zero_bytes in ((4, 2), (8, 3)):
        data, zeros = (
            g.random.integers(0, 256, (80, n), np.uint8) for n in (12 * bits, zero_bytes)
        )
        outputs.append(g.GatherBlockQuantized(data, indices, scales, bits=bits, **common))
        outputs.append(g.GatherBlockQuantized(data, indices, scales, zeros, bits=bits, **common))
    data, zeros = (g.random.integers(-8, 8, (80, n)).astype(ml_dtypes.int4) for n in (96, 3))
    g.check(*outputs, g.GatherBlockQuantized(data, indices, scales, zeros, **common), tolerance=0)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
def test_gather_block_quantized_of_small_floats(dtype):
    g = Graph(opset=23)
    data, indices = g.normal(80, 64).astype(dtype), g.input(value=np.array([[5, -2], [0, 63]]))
    outputs = [
        g.GatherBlockQuantized(
            data,
            indices,
            g.normal(*shape),
            block_size=block,
            quantize_axis=axis,
            gather_axis=gathered,
            domain="com.microsoft",
        )
        for block, axis, shape in (
            (0, 1, (80, 1)),
            (0, -1, (1, 1)),
            (0, 0, (1, 64)),
            (32, 1, (80, 2)),
            (32, 1, (1, 2)),
        )
        for gathered in (0, 1)
    ]
    g.check(*outputs, tolerance=0)


@pytest.mark.parametrize(("dtype", "share"), [(np.int8, 0.32), (ml_dtypes.int4, 0.19)])
def test_packed_weights_stay_small_in_memory(dtype, share):
    g = Graph(opset=21)
    table, _ = dequantized(g, dtype, (1024, 512), 1, 32)
    matrix, _ = dequantized(g, dtype, (512, 1024), 0, 32)
    program = compiler.plan(g.model(g.MatMul(g.Gather(table, g.input(value=[5, 9])), matrix)))
    assert program.memory_bytes + program.scratch_bytes < share * 4 * 2 * 512 * 1024 * 1.1


def test_a_vast_repetition_of_weights_is_left_to_the_run():
    g, one, side = Graph(), np.float32(1), 5000
    weights = g.Expand(g.DequantizeLinear(np.int8(3), one), np.array([side, side]))
    y = g.MatMul(g.DequantizeLinear(g.input(value=np.ones((1, side), np.uint8)), one), weights)
    assert compiler.plan(g.model(y)).weight_bytes < 1000
    assert_close(g.run(y), [np.full((1, side), 3 * side, np.float32)], tolerance=0)


def float_network(g):
    """Its channels differ in size by a factor of 10,000, which one scale could not serve."""
    sizes = np.logspace(-2, 2, 32, dtype=np.float32)
    x = g.Conv(g.input(1, 16, 20, 20), g.normal(32, 16, 3, 3) * sizes[:, None, None, None])
    x = g.Conv(g.Relu(x), g.normal(32, 1, 3, 3) / sizes[:, None, None, None], group=32)
    words = g.Gather(g.normal(500, 64), g.input(value=np.array([1, 0, 499])))
    return x, g.MatMul(words, g.normal(64, 2000))


@pytest.mark.parametrize(("kind", "share", "error"), [("fp16", 0.51, 1e-3), ("int8", 0.27, 2e-2)])
def test_narrow_weights_shrink_the_download(kind, share, error, tmp_path):
    g = Graph()
    outputs = float_network(g)
    plain = onnc_wasm.build(g.model(*outputs), tmp_path / "plain")
    small = onnc_wasm.build(g.model(*outputs), tmp_path / "small", weights=kind)
    assert small.files["model.weight"] <= share * plain.files["model.weight"]
    assert small.memory_bytes <= 1.3 * plain.memory_bytes
    assert f"weights stored as {kind} are off by" in small.notes[0]
    with onnc_wasm.load(small.folder) as model:
        results, expected = list(model.run(g.feeds).values()), g.run(*outputs)
    assert_close(results, expected, error)
    assert_each_close(results, expected, 5 * error)


def test_only_weights_that_fit_are_narrowed():
    g = Graph()
    x = g.input(4, 64)
    huge, exact = g.normal(64, 64, scale=1e6), g.normal(4, 64)
    outputs = g.MatMul(x, huge), g.Add(x, exact)
    assert_close(g.run(*outputs, weights="fp16"), g.run(*outputs), tolerance=0)
    with refused("fp16 or int8", "'int4'"):
        g.run(*outputs, weights="int4")


def test_the_command_reports_the_error(tmp_path):
    g = Graph()
    outputs = float_network(g)
    onnx.save(g.model(*outputs), tmp_path / "net.onnx")
    text = succeed("build", tmp_path / "net.onnx", "-o", tmp_path / "out", "--weights", "int8")
    assert "note: weights stored as int8 are off by 0." in text
    assert f"note: output {outputs[1]!r} on random inputs: error 0." in text
