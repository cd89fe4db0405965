"""One build for a range of sizes."""

import itertools

import numpy as np
import onnx
import pytest

import models
import onnc_wasm
from onnc_wasm import cli, compiler
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall
from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused
from tests.support.shared import shared

F32 = np.float32


def extent(g, x, axis):
    return g.Shape(x, start=axis, end=axis + 1)


def test_height_and_width_through_an_encoder_and_decoder():
    g = Graph()
    x = g.input(1, 3, 8, 8, declared=["n", 3, "h", "w"])
    skip = g.Relu(g.Conv(x, g.normal(16, 3, 3, 3), pads=[1] * 4))
    down = g.MaxPool(skip, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    down = g.Conv(down, g.normal(16, 16, 3, 3, scale=0.1), pads=[1] * 4)
    down = g.Conv(down, g.normal(16, 1, 3, 3), group=16, strides=[2, 2], auto_pad="SAME_UPPER")
    up = g.ConvTranspose(down, g.normal(16, 16, 2, 2, scale=0.2), strides=[2, 2])
    joined = g.Concat(skip, g.Resize(up, None, None, g.Shape(skip), mode="linear"), axis=1)
    outputs = [
        g.Conv(joined, g.normal(5, 32, 1, 1)),
        g.AveragePool(up, kernel_shape=[2, 2], auto_pad="SAME_LOWER", strides=[2, 1]),
        g.Resize(down, None, F32([1, 1, 2, 1.5])),
        g.Flatten(g.GlobalAveragePool(joined)),
    ]
    shapes = [(1, 4, 4), (2, 5, 31), (1, 18, 7), (2, 32, 32)]
    feeds = ({x: g.normal(n, 3, h, w)} for n, h, w in shapes)
    g.check_each(outputs, feeds, 1e-4, dims={"n": (1, 2), "h": (4, 32), "w": (4, 32)})


def test_shape_arithmetic_through_floats():
    g = Graph()
    x = g.input(6, 4, declared=["h", "w"])
    h, w = (g.Cast(extent(g, x, axis), to=1) for axis in (0, 1))
    one = np.array([1], F32)

    def whole(*values):
        return g.Cast(g.Concat(*values, axis=0), to=7)

    shapes = [
        whole(g.Floor(g.Mul(h, 2 * one)), g.Ceil(g.Div(w, 3 * one))),
        whole(g.Mul(h, 0.7 * one), g.Round(g.Mul(w, 0.5 * one))),
        whole(g.Sqrt(g.Mul(h, w)), g.Div(h, w)),
    ]
    outputs = [g.Expand(g.ReduceMax(x), shape) for shape in shapes]
    outputs.append(g.Range(F32(0), g.Squeeze(w), F32(0.5)))
    outputs.append(g.Reshape(x, whole(g.Mul(h, w))))
    dims = {"h": (1, 40), "w": (1, 9)}
    feeds = ({x: g.normal(*shape)} for shape in itertools.product((1, 7, 10, 30, 40), (1, 3, 5, 9)))
    g.check_each(outputs, feeds, dims=dims)
    graph = compiler.plan(g.model(*outputs), dims=dims).graph
    height, width = graph.inputs[x].shape
    assert graph.outputs[outputs[0]].shape == (2 * height, (width + 2) // 3)


def test_work_follows_the_actual_size():
    g = Graph()
    x = g.input(1, 8, declared=["n", 8])
    y = g.Softmax(g.MatMul(g.Tanh(x), g.normal(8, 16)))
    graph = compiler.plan(g.model(y), dims={"n": (1, 512)}).graph
    flops = sizes.total(
        s.primitive.flops for s in graph.steps if isinstance(s.primitive, KernelCall)
    )
    (n,) = graph.given_symbols
    assert sizes.evaluate(flops, {n: 512}) == 512 * sizes.evaluate(flops, {n: 1}) > 0


def test_an_empty_batch():
    g = Graph()
    x = g.input(0, 4, 5, 5, declared=["n", 4, 5, 5])
    y = g.Flatten(g.MaxPool(g.Conv(x, g.normal(8, 4, 3, 3)), kernel_shape=[2, 2]))
    y = g.Softmax(g.MatMul(y, g.normal(32, 6)))
    gram = g.MatMul(g.Transpose(y), y)
    outputs = [y, g.Add(gram, g.normal(6)), g.ReduceSum(y, [0])]
    g.check_each(outputs, ({x: g.normal(n, 4, 5, 5)} for n in (3, 0, 1)), dims={"n": (0, 3)})


def test_sizes_that_do_not_fit_fail_one_run_only():
    g = Graph()
    a, b = g.input(4, declared=["a"]), g.input(4, declared=["b"])
    y = g.Reshape(g.Add(a, b), [-1, 2])
    with g.compile(y, dims={"a": (2, 8), "b": (2, 8)}) as model:
        for phrase, n, m in (("2..8", 9, 9), ("fit together", 4, 6), ("fit together", 5, 5)):
            with refused(phrase):
                model.run({a: g.normal(n), b: g.normal(m)})
        assert_close(model.run(g.feeds).values(), [(g.feeds[a] + g.feeds[b]).reshape(2, 2)])


@pytest.mark.parametrize("optimize", [True, False])
def test_a_size_that_turns_out_to_be_1_broadcasts(optimize):
    g = Graph()
    x, data = g.input(3, 3, declared=["n", "m"]), g.normal(3, 3)
    flags = [g.input(value=np.ones(3, bool)) for _ in range(2)]
    a, b = (g.Tanh(g.Compress(data, each, axis=0)) for each in flags)
    outputs = [g.Add(g.Relu(x), data), g.Sub(a, b), g.Where(g.Less(a, b), data, a)]
    outputs.append(g.Mul(g.ReduceMax(x, axes=[1]), b))
    outputs.append(g.MatMul(g.Unsqueeze(a, [1]), g.normal(3, 3, 4)))
    one, three = np.array([False, True, False]), np.ones(3, bool)
    feeds = (
        {x: g.normal(n, m), flags[0]: first, flags[1]: second}
        for n, m, first, second in itertools.product((1, 3), (1, 3), *[(one, three)] * 2)
    )
    g.check_each(outputs, feeds, dims={"n": (1, 3), "m": (1, 3)}, optimize=optimize)
    with g.compile(outputs[1], dims={"n": 3, "m": 3}) as model:
        for first, second in ((one, ~three), (~three, one), (~three, ~three)):
            (empty,) = model.run(g.feeds | {flags[0]: first, flags[1]: second}).values()
            assert empty.shape == (0, 3)
        for first, second in ((~one, three), (three, ~one), (~three, three)):
            with refused("fit together"):
                model.run(g.feeds | {flags[0]: first, flags[1]: second})


def test_slices_whose_ends_are_data():
    g = Graph()
    x, starts, ends = g.input(5, 7, declared=["n", 7]), g.input(value=[0, 0]), g.input(value=[1, 1])
    outputs = [g.Slice(x, starts, ends, [0, 1], steps) for steps in ([1, 2], [-1, -3])]
    places = [-(2**62), -9, -2, 0, 1, 3, 6, 2**62]
    feeds = (
        {x: g.normal(n, 7), starts: g.random.choice(places, 2), ends: g.random.choice(places, 2)}
        for n in [1, 2, 5] * 20
    )
    g.check_each(outputs, feeds, dims={"n": (1, 5)})


@pytest.fixture
def saved(tmp_path):
    """A model with an unnamed size, a size of -1, a dotted name and a scalar input."""
    g = Graph()
    x, scale = g.input(2, 3, 4, 5, declared=[None, -1, "a.b", 5]), g.input(value=F32(2))
    inner = g.Relu(x)
    onnx.save(g.model(g.Mul(inner, scale)), tmp_path / "m.onnx")
    return tmp_path / "m.onnx", x, scale, inner


def test_sizes_with_no_name_are_open_and_named_after_their_input(saved, capsys):
    path, x, *_ = saved
    assert cli.main(["build", str(path), "-o", str(path.parent / "out")]) == 0
    assert f"[{x}.0, {x}.1, a.b, 5]" in capsys.readouterr().out


def test_flags_bind_sizes_fix_inputs_and_cut_the_model(saved):
    (path, x, scale, inner), data = saved, np.linspace(-1, 1, 60, dtype=F32).reshape(2, 3, 2, 5)
    dims = [f"--dim={x}.0=1..4", f"--dim={x}.1=3", "--dim=a.b=2..9"]
    for flags, factor in (
        ([*dims, "--const", f"{scale}=2.5"], 2.5),
        (["--shape", f"{x}=2x1..3x2x5", "--output", inner], 1),
    ):
        assert cli.main(["build", str(path), "-o", str(path.parent / "out"), *flags]) == 0
        with onnc_wasm.load(path.parent / "out") as model:
            assert_close(model.run({x: data}).values(), [np.maximum(data, 0) * F32(factor)])


def test_super_resolution_at_any_batch():
    path, random = shared("models", "super-resolution-10", "model.onnx"), np.random.default_rng(0)
    with compiler.instantiate(compiler.plan(path, dims={"batch_size": (1, 2)})) as model:
        feeds = {"input": random.random((2, 1, 224, 224), F32)}
        assert_close(model.run(feeds).values(), reference(path, feeds), 1e-4)


@pytest.mark.slow
def test_minilm_built_once_agrees_at_odd_sizes():
    path, random = models.path("minilm"), np.random.default_rng(0)
    program = compiler.plan(path, dims={"batch_size": (1, 4), "sequence_length": (1, 256)})
    with compiler.instantiate(program) as model:
        for batch, length in ((1, 1), (3, 7), (2, 61), (1, 129), (4, 256)):
            ids = random.integers(1000, 20000, (batch, length))
            mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
            feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
            feeds["token_type_ids"] = ids % 2
            assert_close(model.run(feeds).values(), reference(path, feeds), 1e-4)


def test_slices_whose_steps_are_data():
    g = Graph()
    x, (starts, ends, steps) = g.input(5, 4), (g.input(value=np.array([1, 1])) for _ in range(3))
    choices = {starts: range(-7, 7), ends: range(-7, 7), steps: [-9, -2, -1, 1, 2, 3, 9]}
    feeds = [
        {name: g.random.choice(among, 2) for name, among in choices.items()} for _ in range(60)
    ]
    g.check_each([g.Slice(x, starts, ends, np.array([0, 1]), steps)], feeds)
