"""The integer kernels give exactly what numpy gives, whatever the engine and the threads."""

import itertools

import numpy as np
import pytest

from onnc_wasm.kernels import policy, toom_cook
from tests.support import plain
from tests.support.graphs import Graph, assert_close
from tests.support.integers import BYTES, Grid, check_everywhere, saturated, steps

pytestmark = pytest.mark.usefixtures("lanes")

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


@pytest.fixture(autouse=True)
def _every_call_in_parallel(monkeypatch):
    monkeypatch.setattr(policy, "MIN_PARALLEL_FLOPS", 0)
    monkeypatch.setattr(policy, "MIN_PARALLEL_ELEMENTS", 0)


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_window(random, rank):
    """A kernel, the attributes that go with it, and a space that it fits in."""
    kernel = random.integers(1, 5 if rank < 3 else 3, rank)
    dilations = random.choice([1, 1, 2], rank)
    window = {
        "strides": random.choice([1, 1, 2, 3], rank).tolist(),
        "dilations": dilations.tolist(),
        "pads": random.integers(0, np.tile(kernel, 2)).tolist(),
    }
    space = (kernel - 1) * dilations + random.integers(1, 8, rank)
    return kernel.tolist(), window, space.tolist()


def add_convolution(g, x, w, *, w_zero=None, x_zero=None, constant=True, **window):
    """As ConvInteger and as QLinearConv. Returns the outputs with their right values."""
    random, filters = g.random, len(w)
    x_zero = steps(random, x.dtype)[()] if x_zero is None else x_zero
    w_zero = np.zeros(filters, w.dtype) if w_zero is None else w_zero
    along = (-1, *[1] * (w.ndim - 2))
    centred = w.astype(np.int32) - w_zero.reshape(*along, 1)
    sums = plain.conv(x.astype(np.int32) - x_zero, centred, **window).astype(np.int32)

    spread = max(float(np.abs(sums).max()), 1)
    bias = random.integers(-spread, spread, filters).astype(np.int32) // 4
    x_scale, w_scale = np.float32(0.02), random.uniform(0.01, 0.03, filters).astype(np.float32)
    y = Grid.random(random, pick(random, *BYTES), 4e-4 * spread / 200)
    multipliers = (x_scale * w_scale / y.scale).reshape(along)
    result = saturated((sums + bias.reshape(along)).astype(np.float32) * multipliers, y.zero)

    x, w = g.input(value=x), w if constant else g.input(value=w)
    return {
        g.ConvInteger(x, w, x_zero, w_zero, **window): sums,
        g.QLinearConv(x, x_scale, x_zero, w, w_scale, w_zero, *y, bias, **window): result,
    }


def kinds(labels):
    return {label.split()[1] for label in labels if label.startswith("int8")}


@pytest.mark.parametrize("seed", SEEDS)
def test_convolutions(seed):
    g, cases = Graph(seed=seed), {}
    random = g.random
    for index in range(48):
        kernel, window, space = random_window(random, pick(random, 1, 2, 2, 2, 3))
        if index % 3 == 0:
            groups, inputs, outputs = pick(random, 2, 7, 8, 16, 24, 37), 1, pick(random, 1, 1, 2)
        else:
            groups = pick(random, 1, 1, 2, 3)
            inputs, outputs = int(random.integers(1, 20)), int(random.integers(1, 36))
        x = steps(random, pick(random, *BYTES), pick(random, 1, 2), groups * inputs, *space)
        w = steps(random, pick(random, *BYTES), groups * outputs, inputs, *kernel)
        zero = steps(random, w.dtype, len(w)) if index % 2 else None
        constant = index % 5 != 0
        cases |= add_convolution(g, x, w, w_zero=zero, constant=constant, group=groups, **window)
    assert kinds(check_everywhere(g, cases)) >= {"conv", "depthwise", "pack"}


def test_winograd_along_one_axis_is_exact_by_every_method(lanes, monkeypatch):
    g, cases, chosen = Graph(), {}, {}

    def method_for(conv, target):
        """The kernel needs a whole vector of channels, and the native target's may be wider."""
        return chosen[conv.weights.shape[2]] if conv.source.shape[5] >= 2 * target.lanes else None

    monkeypatch.setattr(policy, "integer_line", method_for)
    random = g.random
    every = [
        (taps, method) for taps in (2, 3, 5, 7, 11, 12) for method in toom_cook.algorithms(taps)
    ]
    for outputs, index in enumerate(random.permutation(len(every))[:20], 9):
        taps, chosen[outputs] = every[index]
        inputs, dilation = 2 * (lanes + int(random.integers(8))), pick(random, 1, 1, 2, 5)
        height = [3] * (outputs % 4 == 0)
        width = taps * dilation + pick(random, 0, 7, 40, 500)
        x = steps(random, pick(random, *BYTES), pick(random, 1, 2), inputs, *height, width)
        w = steps(random, pick(random, *BYTES), outputs, inputs, *[1] * len(height), taps)
        window = {
            "strides": [2] * len(height) + [1],
            "dilations": [1] * len(height) + [dilation],
            "pads": random.integers(0, 9, 2 * (1 + len(height))).tolist(),
        }
        zeros = {"w_zero": steps(random, w.dtype, outputs)} if outputs % 2 else {}
        if outputs % 3 == 0:  # The transformed values are greatest with only the ends of the range.
            x, w = (np.where(each % 2, 255, 0).astype(np.uint8) for each in (x, w))
            zeros = {"x_zero": np.uint8(0), "w_zero": np.full(outputs, 255, np.uint8)}
        cases |= add_convolution(g, x, w, group=1, **zeros, **window)
    labels = check_everywhere(g, cases)
    assert sum(label.startswith("int8 winograd F") for label in labels) == len(cases)


def test_winograd_along_one_axis_leaves_sums_that_it_has_no_bits_for(monkeypatch):
    method = toom_cook.Algorithm(toom_cook.Level(4, 4), toom_cook.Level(3, 3))
    monkeypatch.setattr(policy, "integer_line", lambda *_: method)
    g, cases = Graph(), {}
    # 11 * 255 * 255 a channel: with 186 the sums are just under 2^27, and with 188 past it.
    for inputs in (186, 188):
        x = np.full((1, inputs, 40), 255, np.uint8)
        w = np.stack([np.full((inputs, 11), value, np.uint8) for value in (0, 255)])
        window = {"strides": [1], "dilations": [1], "pads": [5, 5], "group": 1}
        cases |= add_convolution(g, x, w, x_zero=np.uint8(0), w_zero=np.uint8([255, 0]), **window)
    labels = check_everywhere(g, cases)
    assert sum(label.startswith("int8 winograd F") for label in labels) == 2


@pytest.mark.parametrize("seed", SEEDS)
def test_winograd_is_exact_up_to_the_largest_sums_that_it_is_given(seed, lanes):
    g, cases = Graph(seed=seed), {}
    random = g.random
    window = {"strides": [1, 1], "dilations": [1, 1], "group": 1}
    for inputs, outputs in ((16, 1), (24, 17), (32, 40), (40, 16), (16, 9), (64, 32)):
        inputs, space = inputs * lanes // 4, random.integers(12, 24, 2)
        x = steps(random, pick(random, *BYTES), pick(random, 1, 2), inputs, *space)
        w = steps(random, np.int8, outputs, inputs, 3, 3)
        cases |= add_convolution(g, x, w, pads=random.integers(0, 3, 4).tolist(), **window)
    # Stripes and checks make the transformed inputs greatest; one value throughout, the sums.
    # With 112 inputs those are just under 2^25, and with 120 they are past it.
    rows, columns = np.indices((12, 12)) // 2
    patterns = np.stack(
        [np.ones((12, 12)), rows % 2, (rows + columns) % 2, (rows + columns + 1) % 2]
    )
    for inputs, zero in itertools.product((112, 120), (0, 255)):
        x = np.repeat(np.abs(255 * patterns[:, None] - zero), inputs, 1).astype(np.uint8)
        w = np.stack([np.full((inputs, 3, 3), value, np.int8) for value in (-128, 127)])
        cases |= add_convolution(g, x, w, x_zero=np.uint8(zero), pads=[1] * 4, **window)
    labels = check_everywhere(g, cases)
    assert sum(label.startswith("int8 winograd F") for label in labels) == 2 * (6 + 2)
    assert sum(label.startswith("int8 conv") for label in labels) == 2 * 2


@pytest.mark.parametrize("seed", SEEDS)
def test_winograd_with_filters_that_are_transformed_on_each_run(seed):
    g, cases = Graph(seed=seed), {}
    random = g.random
    window = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": 1}
    for batch, *space in (
        (1, 7, 7),
        (1, 8, 8),
        (1, 9, 9),
        (5, 7, 8),
        (3, 4, 4),
        (1, 4, 19),
        (3, 7, 11),
    ):
        inputs, outputs = pick(random, 32, 48, 96), pick(random, 1, 16, 41, 70)
        x = steps(random, pick(random, *BYTES), batch, inputs, *space)
        cases |= add_convolution(g, x, steps(random, np.int8, outputs, inputs, 3, 3), **window)
    labels = check_everywhere(g, cases)
    assert sum("F(4,3) streamed" in label for label in labels) == len(cases)


@pytest.mark.parametrize("seed", SEEDS)
def test_winograd_with_four_taps_and_at_strides(seed, lanes):
    g, cases = Graph(seed=seed), {}
    random = g.random
    layers = [
        (4, 1, 18),
        (7, 2, 3),
        (8, 2, 5),
        (5, 2, 4),
        (6, 2, 3),
        (11, 4, 1),
        (10, 3, 2),
        (3, 1, 22),
    ]
    for taps, stride, inputs in layers:
        inputs, space = inputs * lanes // 4, taps + stride * random.integers(10, 17, 2)
        x = steps(random, pick(random, *BYTES), pick(random, 1, 2), inputs, *space)
        w = steps(random, np.int8, pick(random, 7, 16, 35), inputs, taps, taps)
        window = {"strides": [stride] * 2, "pads": random.integers(0, taps, 4).tolist()}
        cases |= add_convolution(g, x, w, dilations=[1, 1], group=1, **window)
    # The transformed filters are greatest where their signs follow those of a point.
    signs = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [-1, -1, -1, -1], [-1, 1, -1, 1]])
    w = np.where(np.einsum("ay,bx->abyx", signs, signs) > 0, 127, -128).astype(np.int8)
    x, w = steps(random, np.uint8, 1, 16, 14, 15), w.reshape(16, 1, 4, 4).repeat(16, 1)
    cases |= add_convolution(g, x, w, strides=[1, 1], dilations=[1, 1], pads=[0] * 4, group=1)
    labels = check_everywhere(g, cases)
    assert sum(label.startswith("int8 winograd F") for label in labels) == len(cases)


@pytest.mark.parametrize("seed", SEEDS)
def test_matrix_products(seed):
    g, cases = Graph(seed=seed), {}
    random = g.random
    batches = [((), ()), ((), ()), ((3,), ()), ((2,), (2,)), ((2, 1), (3,)), ((), (2,))]
    for index, (left, right) in enumerate(batches * 7):
        rows = pick(random, 1, 2, 3, 7, 101)
        depth, columns = pick(random, 1, 2, 5, 8, 17, 64, 701), pick(random, 1, 3, 8, 16, 29, 48)
        a = steps(random, pick(random, *BYTES), *left, rows, depth)
        b = steps(random, pick(random, *BYTES), *right, depth, columns)
        a_zero = steps(random, a.dtype, *([rows] if index % 7 == 0 else []))
        b_zero = steps(random, b.dtype, *([columns] if index % 2 else [])) * (index % 4 != 0)
        sums = (a.astype(np.int32) - a_zero[..., None]) @ (b.astype(np.int32) - b_zero)
        turned = g.Transpose(
            g.input(value=a.swapaxes(-1, -2).copy()),
            perm=[*range(a.ndim - 2), a.ndim - 1, a.ndim - 2],
        )
        x, w = turned if index % 5 == 0 else g.input(value=a), b if index % 3 else g.input(value=b)
        cases[g.MatMulInteger(x, w, g.input(value=a_zero), b_zero)] = sums

        a_scale = np.full(a_zero.shape, 0.03, np.float32)
        b_scale = random.uniform(0.01, 0.02, b_zero.shape).astype(np.float32)
        y = Grid.random(random, pick(random, *BYTES), 0.04 * depth**0.5)
        scaled = sums.astype(np.float32) * (a_scale[..., None] * b_scale / y.scale)
        product = g.QLinearMatMul(x, a_scale, a_zero, w, b_scale, b_zero, *y)
        cases[product] = saturated(scaled, y.zero)
    assert kinds(check_everywhere(g, cases)) >= {"matmul", "pack"}


def with_outliers(random, zero, share, spread, *shape):
    """Bytes near their zero point, but for a `share` that lie anywhere."""
    near = saturated(random.normal(0, spread, shape), zero)
    return np.where(random.random(shape) < share, steps(random, zero.dtype, *shape), near)


@pytest.mark.parametrize("seed", SEEDS)
def test_dot_products_of_bytes_with_outliers_and_heavy_weights(seed):
    g, cases = Graph(seed=seed), {}
    random = g.random
    for index in range(36):
        dtype = pick(random, *BYTES)
        zero = dtype(np.iinfo(dtype).min + pick(random, 0, 0, 5, 60, 128, 200, 255))
        rows, columns = pick(random, 8, 13, 64, 203), pick(random, 5, 16, 43, 100)
        depth = pick(random, 27, 32, 34, 37, 64, 77, 264)
        a = with_outliers(random, zero, pick(random, 0, 0.01, 0.03), 30, rows, depth)
        a[rows // 2 :: 97] = steps(random, dtype, depth)
        b_zero = (np.int8(0), np.uint8(100))[index % 4 == 0]
        b = with_outliers(random, b_zero, (0, 0.03, 1)[index % 3], 30, depth, columns)
        sums = (a.astype(np.int32) - zero) @ (b.astype(np.int32) - b_zero)
        cases[g.MatMulInteger(g.input(value=a), b, g.input(value=zero), b_zero)] = sums
    for groups, stride in ((1, 2), (3, 1)):
        zero = np.uint8(0)
        x = with_outliers(random, zero, 0.01, 40, 2, groups * 8, 15, 17)
        w = with_outliers(random, np.int8(0), 0.02, 35, groups * 40, 8, 3, 3)
        window = {"strides": [stride] * 2, "dilations": [1, 1], "pads": [1] * 4, "group": groups}
        cases |= add_convolution(g, x, w, x_zero=zero, **window)
    check_everywhere(g, cases)


def test_dot_products_of_bytes_at_the_limits_of_16_bits():
    """Four products are summed in 16 bits where either the weights or the inputs are small."""
    g, cases = Graph(), {}
    together = [0, 1, 4, 5]
    fours = [(127, 127, 4, 0), (127, 127, 5, 0), (-128, -128, -2, 127), (-128, -128, -3, 0)]
    few_heavy = np.zeros((128, 32), np.int8)
    for index, four in enumerate([*fours, (127,) * 4, (-128,) * 4]):
        few_heavy[np.add(together, 8 * index + 2 * (index % 2)), 5 * index] = four
    all_heavy = np.tile(np.int8([127, -128]), (128, 16))
    edges = np.full((24, 128), 64, np.uint8)
    edges[3, together], edges[4, together] = (127, 127, 2, 0), (127, 127, 3, 0)
    edges[5, together], edges[6, together] = (127, 127, 127, 127), (128, 0, 255, 255)
    inputs = [(np.full((24, 128), 127, np.uint8), 0), (edges, 0), (edges, 15), (edges + 64, 128)]
    for (a, zero), b in itertools.product(inputs, (few_heavy, all_heavy)):
        product = g.MatMulInteger(g.input(value=a), b, np.uint8(zero))
        cases[product] = (a.astype(np.int32) - zero) @ b
    check_everywhere(g, cases)


def test_vectors_empty_sums_and_sizes_that_vary():
    g = Graph()
    a, b = steps(g.random, np.uint8, 2, 5, 9), steps(g.random, np.int8, 2, 9, 20)
    image, w = steps(g.random, np.uint8, 1, 16, 9, 13), steps(g.random, np.int8, 16, 16, 3, 3)
    wide = a.astype(np.int32) - 7
    window = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": 1}
    x, zero = g.input(value=a, declared=["batch", "rows", 9]), np.uint8(7)
    pixels = g.input(value=image, declared=[1, 16, "height", "width"])
    photo, stem = steps(g.random, np.uint8, 1, 3, 29, 34), steps(g.random, np.int8, 8, 3, 7, 7)
    strided = window | {"strides": [2, 2], "pads": [3] * 4}
    cases = {
        g.ConvInteger(
            g.input(value=photo, declared=[1, 3, "tall", "wide"]), stem, zero, **strided
        ): plain.conv(photo.astype(np.int32) - 7, stem, **strided).astype(np.int32),
        g.MatMulInteger(x, b[0], zero): wide @ b[0],
        g.MatMulInteger(x, g.input(value=b, declared=["batch", 9, "columns"]), zero): wide @ b,
        g.MatMulInteger(x, b[0, :, 0], zero): wide @ b[0, :, 0],
        g.MatMulInteger(g.input(value=a[0, 0]), b, zero): wide[0, 0] @ b,
        g.MatMulInteger(g.input(value=a[0, 0]), b[0], zero): wide[0, 0] @ b[0],
        g.MatMulInteger(g.input(value=a[..., :0]), b[0, :0]): np.zeros((2, 5, 20), np.int32),
        g.ConvInteger(pixels, w, **window): plain.conv(image, w, **window).astype(np.int32),
    }
    dims = dict.fromkeys(("batch", "rows", "columns", "height", "width", "tall", "wide"), (1, 40))
    assert_close(g.run(*cases, dims=dims), cases.values())


def test_requantisation_rounds_ties_to_even_and_saturates():
    g, cases = Graph(), {}
    sums = np.arange(-128, 128, dtype=np.int8)[:, None]
    one, none = np.float32(1), np.int8(0)
    for scale, zero in itertools.product((2, 1e-3, 1e-9, 1e-25), (np.int8(-3), np.uint8(5))):
        operands = g.input(value=sums), one, none, np.ones((1, 2), np.int8), one, none
        product = g.QLinearMatMul(*operands, np.float32(scale), zero)
        cases[product] = saturated(np.tile(sums, 2) / scale, zero)
    assert_close(g.run(*cases), cases.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_pools(seed):
    g, cases = Graph(opset=19, seed=seed), {}
    random = g.random
    for index in range(30):
        kernel, window, space = random_window(random, pick(random, 1, 2, 2, 3))
        window["kernel_shape"] = kernel
        grid, target = (Grid.random(random, pick(random, *BYTES)) for _ in range(2))
        x = steps(random, grid.zero.dtype, 2, pick(random, 1, 5, 8, 16, 27, 64, 83), *space)
        values = g.input(value=x)
        cases[g.MaxPool(values, **window)] = plain.pool(x, "max", **window).astype(x.dtype)

        centred = x.astype(np.int32) - grid.zero
        taps = plain.windows(
            centred, kernel, window["strides"], window["pads"], window["dilations"], np.nan
        )
        seen = np.array([each for _, each in taps])
        counts = np.float32(len(seen)) if index % 2 else (seen == seen).sum(0, np.float32)
        scaled = np.nansum(seen, 0).astype(np.float32) * (grid.scale / target.scale / counts)
        mean = g.AveragePool(
            g.DequantizeLinear(values, *grid), count_include_pad=index % 2, **window
        )
        cases[g.QuantizeLinear(mean, *target)] = saturated(scaled, target.zero)
    assert kinds(check_everywhere(g, cases)) == {"max", "sum", "average"}


@pytest.mark.parametrize("seed", SEEDS)
def test_sums_and_changes_of_scale(seed):
    g, cases = Graph(seed=seed), {}
    random = g.random
    for index in range(24):
        rows, columns = pick(random, 1, 3, 70), pick(random, 64, 65, 79, 128, 300)

        def operand(rows=rows, columns=columns):
            grid = Grid.random(random, pick(random, *BYTES))
            x = steps(random, grid.zero.dtype, rows, columns + pick(random, 0, 5))
            part = g.Slice(g.input(value=x), *np.array([[0], [columns], [1]]))
            return g.DequantizeLinear(part, *grid), grid.real(x[:, :columns])

        y, real = operand()
        if index % 3:
            other, addend = operand()
            y, real = (
                (g.Add(y, other), real + addend) if index % 2 else (g.Sub(y, other), real - addend)
            )
        if index % 4 == 0:
            y, real = g.Relu(y), np.maximum(real, 0)
        elif index % 4 == 1:
            bounds = np.sort(g.normal(2, scale=3))
            y, real = g.Clip(y, *bounds), np.clip(real, *bounds)
        target = Grid.random(random, pick(random, *BYTES), pick(random, 0.05, 0.1, 1e-9))
        cases[g.QuantizeLinear(y, *target)] = target.quantize(real)
    labels = check_everywhere(g, cases)
    assert sorted(labels) == ["int8 add"] * 16 + ["int8 requantize"] * 8


@pytest.mark.parametrize("seed", SEEDS)
def test_functions_of_one_byte_are_tables(seed):
    g, cases = Graph(seed=seed), {}
    random = g.random
    for index in range(12):
        rows, columns = pick(random, (1, 1031), (9, 130), (70, 64))
        grid, gate, target, last = (Grid.random(random, pick(random, *BYTES)) for _ in range(4))
        x = steps(random, grid.zero.dtype, rows, columns + pick(random, 0, 5))
        part = g.Slice(g.input(value=x), *np.array([[0], [columns], [1]]))
        y, real = g.DequantizeLinear(part, *grid), grid.real(x[:, :columns])
        opening = g.DequantizeLinear(g.QuantizeLinear(g.Tanh(y), *gate), *gate)
        y = g.QuantizeLinear(g.Mul(y, opening), *target)
        wanted = target.quantize(real * gate.real(gate.quantize(np.tanh(real))))
        if index % 3 == 0:
            other = steps(random, grid.zero.dtype, rows, columns)
            addend = g.DequantizeLinear(g.input(value=other), *grid)
            y = g.QuantizeLinear(g.Add(g.DequantizeLinear(y, *target), addend), *last)
            wanted = last.quantize(target.real(wanted) + grid.real(other))
        cases[y] = wanted
    check_everywhere(g, cases)
    assert sorted(g.labels(*cases)) == ["int8 add"] * 4 + ["int8 table"] * 12


def test_no_table_divides_by_a_zero_that_no_run_has():
    g = Graph()
    x = g.input(value=g.random.integers(1, 256, 2000, np.uint8))
    y = g.Div(np.uint8(200), x)
    for _ in range(4):
        y = g.Add(g.Mul(y, np.uint8(3)), np.uint8(7))
    g.check(y)
