"""Builds with no flags, whose sizes have no bound or come from the data."""

import itertools
import math
import re

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm import compiler
from onnc_wasm.artifact.manifest import OPEN_HIGH
from onnc_wasm.ir import sizes
from tests.support import node
from tests.support.commands import succeed
from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused

F32 = np.float32


def extent(g, x, axis):
    return g.Shape(x, start=axis, end=axis + 1)


def u_net():
    """It takes heights and widths that divide by 8."""
    g = Graph()
    y = x = g.input(1, 4, 16, 16, declared=["batch", 4, "height", "width"])
    skips = []
    for _ in range(3):
        skips.append(g.Relu(g.Conv(y, g.normal(4, 4, 3, 3, scale=0.2), pads=[1] * 4)))
        y = g.MaxPool(skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    for level, skip in enumerate(reversed(skips)):
        up = g.ConvTranspose(y, g.normal(4, 4, 2, 2, scale=0.3), strides=[2, 2])
        y = g.Conv(g.Concat(up, skip, axis=1, name=f"join{level}"), g.normal(4, 8, 1, 1, scale=0.3))
    return g, x, y


@pytest.mark.parametrize(("target", "threads"), [("wasm", 1), ("wasm", 3), ("native", 1)])
def test_a_u_net_takes_any_size_that_fits_and_names_the_node_otherwise(target, threads, tmp_path):
    g, x, y = u_net()
    onnc_wasm.build(g.model(y), tmp_path, target=target, threads=threads > 1)
    with onnc_wasm.load(tmp_path, threads) as model:
        for batch, height, width in ((1, 8, 8), (3, 40, 264), (0, 16, 16), (1, 16, 24)):
            with refused("'join0' (Concat)", "[1, 4, 24, 24]", "[1, 4, 25, 25]"):
                model.run({x: g.normal(1, 4, 100, 100)})
            feeds = {x: g.normal(batch, 4, height, width)}
            assert_close(model.run(feeds).values(), reference(g.model(y), feeds), 1e-4, 1e-5)


def test_an_open_arena_is_about_as_small_as_a_fixed_one():
    g, _, y = u_net()
    program = g.plan(y)
    for given in ((1, 128, 128), (1, 32, 512), (5, 64, 64)):
        dims = dict(zip(("batch", "height", "width"), given, strict=True))
        values = {symbol: dims[symbol.name] for symbol in program.graph.given_symbols}
        assert program.arena_at(values) <= 1.25 * g.plan(y, dims=dims).arena_bytes


@pytest.mark.parametrize(
    ("declared", "dims", "operator", "highs"),
    [
        (["n", 4], {}, "Relu", []),
        (["n", 4], {"n": (1, None)}, "Relu", [OPEN_HIGH]),
        (["n", "m"], {}, "Relu", [OPEN_HIGH, OPEN_HIGH]),
        (["n", "m"], {"m": (1, 9)}, "Relu", [9]),
        (["n", 4], {}, "RandomNormalLike", [OPEN_HIGH]),
    ],
)
def test_a_lone_leading_size_is_1_only_where_the_first_release_built_the_model(
    declared, dims, operator, highs, tmp_path
):
    g = Graph()
    y = g.node(operator, g.input(1, 4, declared=declared))
    manifest = onnc_wasm.build(g.model(y), tmp_path, dims=dims).manifest
    assert [size.high for size in manifest.dimensions] == highs
    assert manifest.format == (2 if OPEN_HIGH in highs else 1)


def test_an_open_size_keeps_its_lower_bound():
    g = Graph()
    x = g.input(3, declared=["n"])
    with g.compile(g.Neg(x), dims={"n": (3, None)}) as model:
        with refused("3 or more"):
            model.run({x: g.normal(2)})
        assert_close(model.run(g.feeds).values(), [-g.feeds[x]])


def test_padding_to_whole_windows_adds_less_than_a_window():
    g = Graph()
    x = g.input(2, 9, 9, declared=[2, "h", "w"])
    extra = g.Mod(g.Sub([7], g.Mod(g.Shape(x, start=1), [7])), [7])
    y = g.Tanh(g.Pad(x, g.Concat([0, 0, 0, 0], extra, axis=0)))
    program = g.plan(y, dims={"h": (1, 128), "w": (1, 128)})
    assert [sizes.high(size) for size in program.graph.outputs[y].shape] == [2, 133, 133]
    assert program.arena_bytes < 4 * (2 * 133 * 133 * 4)
    g.check_each([y], ({x: g.normal(2, h, w)} for h, w in ((1, 7), (8, 13), (140, 141))))


def test_size_arithmetic_that_no_algebra_follows():
    g = Graph()
    x = g.input(6, 4, declared=["h", "w"])
    h, w = (extent(g, x, axis) for axis in (0, 1))
    real_h, real_w = g.Cast(h, to=1), g.Cast(w, to=1)
    shapes = [
        g.Concat(g.Div(h, w), g.Mod(h, w), axis=0),
        g.Cast(g.Concat(g.Sqrt(g.Mul(real_h, real_w)), g.Log(real_h), axis=0), to=7),
        g.Cast(g.Round(g.Mul(g.Div(real_h, g.Min(real_h, real_w)), F32([5.5]))), to=7),
        g.Cast(g.Ceil(g.Pow(real_w, F32([0.7]))), to=7),
    ]
    outputs = [g.Expand(g.ReduceMax(x), shape) for shape in shapes]
    outputs.append(g.Range(g.Squeeze(h), g.Squeeze(g.Neg(w)), g.Squeeze(g.Neg(w))))
    outputs.append(g.Range(F32(0), F32(1), g.Squeeze(g.Reciprocal(real_w))))
    outputs.append(g.Slice(x, [0], h, [0], w))
    pairs = itertools.product((1, 7, 30, 301), (1, 3, 10, 49))
    g.check_each(outputs, ({x: g.normal(*shape)} for shape in pairs))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_by_scales_or_to_sizes_that_are_data(mode):
    g = Graph(19)
    x = g.input(1, 2, 5, 7, declared=[1, 2, "h", "w"])
    scales, wanted = g.input(value=F32([1, 1])), g.input(value=[4, 4])
    outputs = [g.Resize(x, None, g.Concat(F32([1, 1]), scales, axis=0), mode=mode)]
    for policy in ("stretch", "not_larger", "not_smaller"):
        how = {"axes": [2, 3], "keep_aspect_ratio_policy": policy, "mode": mode}
        outputs.append(g.Resize(x, None, None, wanted, **how))
    feeds = (
        {x: g.normal(1, 2, *shape), scales: F32(by), wanted: np.array(to)}
        for shape, by, to in [
            ((5, 7), (2, 1.5), (9, 4)),
            ((16, 3), (0.3, 4.25), (7, 7)),
            ((40, 61), (1, 0.5), (3, 90)),
        ]
    )
    g.check_each(outputs, feeds, 1e-4)


def frames():
    """As a voice does: each row is repeated for its duration, and then convolved."""
    g = Graph()
    x, durations = g.input(3, 4, declared=["n", 4]), g.input(value=[1, 1, 1], declared=["n"])
    ends = g.CumSum(durations, np.int64(0))
    times = g.Range(np.int64(0), g.ReduceSum(durations, keepdims=0), np.int64(1))
    passed = g.Cast(g.GreaterOrEqual(g.Unsqueeze(times, [1]), ends), to=7)
    rows = g.Gather(x, g.ReduceSum(passed, [1], keepdims=0))
    y = g.Conv(g.Unsqueeze(g.Transpose(rows), [0]), g.normal(8, 4, 3), pads=[1, 1])
    return g, x, durations, g.NonZero(g.Greater(y, F32(2))), y


def test_stages_whose_sizes_come_from_the_data(tmp_path):
    g, x, durations, *outputs = frames()
    feeds = [
        {x: g.normal(n, 4), durations: g.random.integers(1, longest, n)}
        for n, longest in ((3, 2), (40, 300), (1, 5), (200, 9))
    ]
    g.check_each(outputs, feeds, 1e-4)
    onnc_wasm.build(g.model(*outputs), tmp_path, threads=True)
    results = node.run_each([(tmp_path, each) for each in feeds], threads=2)
    for each, result in zip(feeds, results, strict=True):
        assert_close(result.values(), reference(g.model(*outputs), each), 1e-4)


def test_state_grows_above_hundreds_of_tensors():
    g = Graph()
    x, trips = g.input(3, 2, declared=["n", "m"]), g.input(value=np.int64(3))
    kept = [g.Add(x, F32(number)) for number in range(300)]
    grown = g.loop(trips, None, [x], lambda _, go, state: [go, g.Concat(state, state, axis=0)])
    g.check(grown, *kept)


def test_a_size_that_is_negative_or_vast_ends_one_run_only():
    g = Graph()
    shape = g.input(value=[2, 3, 4])
    y = g.Exp(g.Expand(g.input(1), shape, name="spread"))
    faults = [
        ([2, -3, 4], "'spread' (Expand)"),
        ([2**31, 1, 1], "'spread' (Expand)"),
        ([2**32 + 2, 1, 1], "'spread' (Expand)"),
        ([2**16, 2**16, 1], "'spread' (Expand)"),
        ([2**30, 2**30, 16], "'spread' (Expand)"),
        ([2**10, 2**10, 2**10], "out of memory"),
    ]
    with g.compile(y) as model:
        for value, phrase in faults:
            with refused(phrase):
                model.run(g.feeds | {shape: np.array(value)})
            assert_close(model.run(g.feeds).values(), reference(g.model(y), g.feeds))


def test_either_of_two_open_sizes_may_be_1_and_one_name_may_have_two():
    g = Graph()
    a, b = (g.input(2, 8, declared=["n", 8]) for _ in range(2))
    weights = g.normal(8, 256)
    y = g.MatMul(g.Add(a, b, name="sum"), weights)
    dims = {"n": (0, None)}
    pairs = (3, 3), (1, 5), (5, 1), (0, 1), (1, 1)
    g.check_each([y], ({a: g.normal(n, 8), b: g.normal(m, 8)} for n, m in pairs), dims=dims)
    program = g.plan(y, dims=dims)
    assert program.graph.fallback and program.weight_bytes < 1.1 * weights.nbytes
    with compiler.instantiate(program) as model, refused("'sum' (Add)", "[2, 8]", "[3, 8]"):
        model.run({a: g.normal(2, 8), b: g.normal(3, 8)})


def test_a_build_that_needs_too_much_names_its_largest_tensors():
    g = Graph()
    x = g.input(2, 8, declared=["n", 8])
    scores = g.MatMul(x, g.Transpose(x), name="scores")
    outputs = scores, g.Erf(scores)
    with refused("4 GiB", "3.6 GB for MatMul 'scores'", "960 kB for input"):
        g.plan(*outputs, dims={"n": (1, 30_000)})


def test_the_tools_choose_sizes_that_the_model_takes(tmp_path):
    g, _, y = u_net()
    onnx.save(g.model(y), path := tmp_path / "u.onnx")
    heights = set(map(int, re.findall(r"height=(\d+)", succeed("verify", path))))
    assert len(heights) == 3 and all(height % 8 == 0 for height in heights)

    def arena(**at):
        return onnc_wasm.inspection.inspect(path, at=at).plan.arena_bytes

    assert math.isclose(
        arena(height=512, width=256), 8 * arena(height=128, width=128), rel_tol=0.01
    )
    assert "cannot take them" in succeed("inspect", path, "--at", "height=100")
    assert "conv" in succeed("profile", path, "--at", "height=16", "--seconds", "0.01")
    with refused("'depth'", "'height'"):
        arena(depth=3)
