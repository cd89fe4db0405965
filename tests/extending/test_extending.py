"""Operators that a user registers from outside the package."""

import importlib
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm.lower.nodes import registry
from tests.support.graphs import Graph, assert_close
from tests.support.refusals import refused
from tests.support.shared import CHECKOUT

EXAMPLE = CHECKOUT / "examples" / "eig"


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture
def extend(monkeypatch):
    """Builds are not cached once an operator is added, so none may stay for other tests."""
    monkeypatch.setattr(registry, "plugins", {})
    return importlib.import_module("onnc_wasm.extend")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eig")
    done = python(EXAMPLE / "decorrelate.py", folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_example_whitens_as_numpy_does(example):
    random = np.random.default_rng(1)
    with onnc_wasm.load(example / "build") as model:
        for samples, features in ((2, 1), (37, 5), (1000, 16)):
            mixing = np.eye(features) + 0.15 * random.normal(size=(features, features))
            x = (random.normal(size=(samples, features)) @ mixing + 3).astype(np.float32)
            values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(x.T, ddof=0)))
            expected = (x - x.mean(0)) @ (vectors / np.sqrt(values) @ vectors.T)
            assert_close(model.run({"X": x}).values(), [expected.astype(np.float32)], 1e-4)


def test_the_command_takes_a_plugin(example):
    build = ["-m", "onnc_wasm", "build", example / "decorrelate.onnx", "-o", example / "again"]
    build += ["--shape", "X=9x3"]
    without = python(*build)
    assert without.returncode == 1 and "example.Eig" in without.stderr
    assert python(*build, "--plugin", EXAMPLE / "operators.py").returncode == 0
    broken = python(*build, "--plugin", EXAMPLE / "eig.c")
    assert broken.returncode == 2 and "SyntaxError" in broken.stderr
    assert "Traceback" not in broken.stderr


def test_an_edited_plugin_is_not_hidden_by_the_cache(extend, tmp_path):
    g = Graph()
    x = g.input(3)
    onnx.save(g.model(g.Scale(x, domain="test")), tmp_path / "m.onnx")
    for factor in (2, 3):
        extend.operator("Scale", domain="test")(lambda x, factor=factor: x * factor)
        onnc_wasm.build(tmp_path / "m.onnx", tmp_path / "out")
        with onnc_wasm.load(tmp_path / "out") as model:
            assert_close(model.run(g.feeds).values(), [factor * g.feeds[x]])


def test_the_guide_s_operators(extend):
    page = (CHECKOUT / "docs" / "extending.md").read_text()
    outside = page[: page.index("## Inside the package")]
    exec("\n".join(re.findall(r"```python\n(.*?)```", outside, re.DOTALL)), {})
    g = Graph()
    x = g.input(3, 5, declared=["n", 5])
    flipped = g.Transpose(x)
    outputs = [g.RootMeanSquare(x, axis=0, domain="example"), g.Smooth(flipped, domain="example")]
    outputs.append(g.Smooth(x, keep=0.25, domain="example"))

    def smooth(values, keep):
        result = values.copy()
        for i in range(1, values.shape[1]):
            result[:, i] = keep * result[:, i - 1] + (1 - keep) * values[:, i]
        return result

    data = g.feeds[x]
    expected = [np.sqrt((data**2).mean(0, keepdims=True)), smooth(data.T, 0.9), smooth(data, 0.25)]
    assert_close(g.run(*outputs, dims={"n": (1, 8)}), expected)
    with refused("example.Smooth", "attribute 'drop' is not supported"):
        g.run(g.Smooth(x, drop=0.5, domain="example"))


def test_a_c_function_that_uses_libm_and_one_that_does_not_compile(extend):
    source = "static void angle(double *y, const double *x) { *y = __builtin_atan2(x[0], x[1]); }"
    for name, text in (("Angle", source), ("Broken", source.replace("x[1]", "z"))):
        function = extend.CFunction("angle", text, needs_libm=True)
        extend.operator(name, domain="test")(lambda x, f=function: f(x, outputs=[("float64", ())]))
    g = Graph()
    x = g.input(value=[1.0, -2.0])
    assert_close(g.run(g.Angle(x, domain="test")), [np.arctan2(1, -2)], 1e-15)
    with refused("undeclared identifier 'z'"):
        g.run(g.Broken(x, domain="test"))


def test_work_that_starts_from_no_input_joins_the_program(extend):
    source = "static void iota(float *y, int32_t n) { while (n--) y[n] = n; }"

    @extend.operator("Table", domain="test")
    def table(x):
        (counted,) = extend.CFunction("iota", source)(300, outputs=[("float32", [300])])
        steps = extend.constant(np.arange(300), "float32")
        extend.require_equal(x.shape[0], 2, "two are needed")
        return extend.reduce("add", steps.unsqueeze([1]) * steps + counted, [0]) + x.pick(0, 0)

    g = Graph()
    x = g.input(2, declared=["n"])
    y, steps = g.node("Table", x, domain="test"), np.arange(300.0)
    with g.compile(y, dims={"n": (1, 3)}) as model:
        expected = (steps[:, None] * steps + steps).sum(0, keepdims=True) + g.feeds[x][0]
        np.testing.assert_allclose(model.run(g.feeds)[y], expected, 1e-5)
        with pytest.raises(onnc_wasm.Error, match="sizes"):
            model.run({x: g.normal(3)})


CHECK_THE_GUIDE = """
from tests.support.graphs import Graph

g = Graph()
image = g.Transpose(g.input(1, 8, 8, 5), perm=[0, 3, 1, 2])
pooled = g.MaxPool(g.Relu(image), kernel_shape=[2, 2], strides=[2, 2])
rows = g.input(2, 3, 11)
outputs = g.Transpose(pooled, perm=[0, 2, 3, 1]), g.Div(rows, g.ReduceL2(rows, axes=[-1]))
g.check(*outputs)
print(g.labels(*outputs))
"""


def test_the_guide_s_fusion_and_fused_kernel(tmp_path):
    for folder in ("onnc_wasm", "runtime_c", "tests/support"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    guide = (CHECKOUT / "docs" / "extending.md").read_text().partition("\n## A fusion")[2]
    changed = []
    for prose, code in re.findall(r"(.*?)```\w*\n(.*?)```", guide, re.DOTALL):
        for name in re.findall(r"`((?:onnc_wasm|runtime_c)/\S+\.\w+)`", prose):
            with (tmp_path / name).open("a") as file:
                file.write(code)
            changed.append(name)
    assert len(changed) == 1 + 3
    command = [sys.executable, "-c", CHECK_THE_GUIDE]
    labels = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert labels == "['max pool', 'map at_least', 'unit rows']\n"
