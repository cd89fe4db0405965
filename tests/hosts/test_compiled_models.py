"""The compiler's own C and kernels, through each target and on any number of threads."""

import dataclasses
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnc_wasm
from onnc_wasm.targets.toolchain import sources, tools
from tests.support import handmade, node
from tests.support.graphs import assert_close

NETWORK = """
    <ir_version: 10, opset_import: ["": 21]>
    network (float[1, 3, 30, 30] x) => (float[1, 10] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, first)
        b = Relu (a)
        c = Conv <pads = [1, 1, 1, 1]> (b, second)
        d = Conv <group = 32, strides = [2, 2]> (c, depthwise)
        e = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
        f = Flatten (e)
        y = MatMul (f, dense)
    }
"""
WEIGHTS = {
    "first": (32, 3, 3, 3),
    "second": (32, 32, 3, 3),
    "depthwise": (32, 1, 3, 3),
    "dense": (32 * 7 * 7, 10),
}
INPUTS = {"x": np.random.default_rng(0).normal(size=(1, 3, 30, 30)).astype(np.float32)}


@pytest.fixture(scope="module")
def network():
    model, rng = onnx.parser.parse_model(NETWORK), np.random.default_rng(1)
    for name, shape in WEIGHTS.items():
        values = rng.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


@pytest.fixture(scope="module")
def assert_right(network):
    (expected,) = ReferenceEvaluator(network).run(None, INPUTS)
    return lambda y: assert_close([y], [expected], 1e-4)


@pytest.mark.slow
def test_threads_change_no_bit(network, assert_right, tmp_path):
    onnc_wasm.build(network, tmp_path, threads=True)
    in_python = [onnc_wasm.load(tmp_path, count).run(INPUTS)["y"] for count in (1, 2, 7)]
    in_node = [node.run(tmp_path, INPUTS, threads=count)["y"] for count in (1, 2, 7)]
    for results in (in_python, in_node):
        assert_right(results[0])
        assert len({result.tobytes() for result in results}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("target", ["wasi", "native"])
def test_embedded_in_a_command(network, assert_right, tmp_path, target):
    onnc_wasm.build(network, tmp_path, target=target, embed=True)
    assert_right(onnc_wasm.load(tmp_path).run(INPUTS)["y"])


@pytest.mark.slow
def test_a_models_memory_costs_the_build_nothing_and_may_pass_two_gibibytes(tmp_path, monkeypatch):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        vast (float[n, 1024] a, float[n, 1024] b) => (float[n, 1024] sum, float[n, 1024] product) {
            sum = Add (a, b)
            product = Mul (a, b)
        }
    """)
    monkeypatch.setenv("ONNC_WASM_CACHE", str(tmp_path / "cache"))
    onnc_wasm.build(model, tmp_path / "small", dims={"n": (1, 1000)})
    # Checked at a size that does no harm if it fails.
    assert max(entry.stat().st_size for entry in (tmp_path / "cache/objects").iterdir()) < 1 << 20
    monkeypatch.undo()

    build = onnc_wasm.build(model, tmp_path / "vast", dims={"n": (1, 220_000)}, threads=True)
    assert build.memory_bytes > 3 << 30
    a, b = np.random.default_rng(0).normal(size=(2, 3, 1024)).astype(np.float32)
    inputs, expected = {"a": a, "b": b}, {"sum": a + b, "product": a * b}
    for threads in (1, 2):
        with onnc_wasm.load(build.folder, threads) as loaded:
            handmade.assert_same(loaded.run(inputs), expected)
        handmade.assert_same(node.run(build.folder, inputs, threads=threads), expected)


def test_all_kernels_fit_in_one_translation_unit(tmp_path):
    """A native build's kept C is one, so no two kernels may share a static's or a macro's name."""
    headers = sources.including(*handmade.kernel_files(".h"))
    scaler = handmade.scaler("model")  # Under this name, other tests' kernels are in the cache.
    source = dataclasses.replace(scaler, code=headers + scaler.code)
    assert set(sources.linked_with(source.code)) == set(handmade.kernel_files(".c"))
    inputs, expected = handmade.scaler_case()
    handmade.build(source, tmp_path, target="native", keep_c=True)
    line = [*tools.native_compiler().command, "-I.", "-shared", "library.c", "-o", "../libmodel.so"]
    line += ["-O0", "-fno-sanitize=undefined"]
    subprocess.run(line, cwd=tmp_path / "c", check=True, env=tools.environment(tmp_path))
    handmade.assert_same(onnc_wasm.load(tmp_path).run(inputs), expected)
