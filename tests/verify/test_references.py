"""Right builds pass where onnxruntime is coarse or off, and wrong ones still fail there."""

import copy

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm.tools.run import compiling
from onnc_wasm.tools.verify.reference import Reference
from onnc_wasm.verify import verify
from tests.support.editing import noise, parse

# Each has a weight `k`, which `miscompile` changes.
HALF_INSIDE = """g (float[4,64] x) => (float[4,64] y, float[4,64] z) <float k = {3}> {
    z = Mul(x, k)  h = Cast<to = 10>(z)
    a = Mul(h, h)  b = Add(a, h)  c = Tanh(b)  d = Mul(c, a)
    y = Cast<to = 1>(d)
}"""
WIDE_NORM = """g (float[1,1,720,720] x) => (float[1,1,720,720] y)
    <float k = {2}, float[1] one = {1}, float[1] zero = {0}, float floor = {0.9}> {
    a = Max(x, floor)  [norm] b = InstanceNormalization(a, one, zero)  [scale] y = Mul(b, k)
}"""
FAINT_SIGMOID = """g (float[64] x) => (float[64] y) <float k = {2}, float far = {17}> {
    a = Sub(x, far)  [squash] b = Sigmoid(a)  [scale] y = Mul(b, k)
}"""


def miscompile(monkeypatch, factor):
    def build(model, folder, **options):
        model = copy.deepcopy(model)
        model.graph.initializer[0].float_data[0] *= factor
        return onnc_wasm.build(model, folder, **options)

    monkeypatch.setattr(compiling, "build", build)


def test_halves_inside_widen_the_tolerance_of_what_comes_from_them(monkeypatch):
    verdict = verify(parse(HALF_INSIDE), runs=1)
    assert verdict and "(it is computed in float16)" in str(verdict)
    assert not verify(parse(HALF_INSIDE), runs=1, tolerance=1e-6)
    for factor, wrong in ((1.001, {"z"}), (1.1, {"y", "z"})):
        miscompile(monkeypatch, factor)
        checks = verify(parse(HALF_INSIDE), runs=1).checks
        assert {check.output for check in checks if not check.agrees} == wrong


@pytest.mark.parametrize(
    ("body", "half"),
    [
        ("w = Cast<to = 1>(stored)  y = Mul(x, w)", None),
        ("t = Transpose(stored)  w = Cast<to = 1>(t)  y = Mul(x, w)", None),
        ("s = Mul(stored, stored)  w = Cast<to = 1>(s)  y = Mul(x, w)", "float16"),
        ("h = Cast<to = 16>(x)  g = Cast<to = 10>(h)  y = Cast<to = 1>(g)", "bfloat16"),
        ("y = own.Round(x)", "float16"),
        (
            """y = If(c) <then_branch = a () => (float[1] t) { t = own.Round(x) },
                          else_branch = b () => (float[1] e) { e = Neg(x) }>""",
            "float16",
        ),
    ],
)
def test_weights_that_are_only_stored_as_halves_do_not_count(body, half):
    text = f"""g (float[1] x, bool c) => (float[1] y) <float16[1] stored = {{15360}}> {{ {body} }}
        <domain: "own", opset_import: ["" : 17]>
        Round (a) => (b) {{ h = Cast<to = 10>(a)  b = Cast<to = 1>(h) }}"""
    assert Reference(parse(text, imports=', "own" : 1'), {}).halves.get("y") == half


@pytest.mark.parametrize("graph", [WIDE_NORM, FAINT_SIGMOID], ids=["norm", "sigmoid"])
def test_where_onnxruntime_is_off_float64_decides(graph, monkeypatch):
    verdict = verify(parse(graph), runs=1)
    assert verdict and all(check.in_float64 for check in verdict.checks)
    assert "against the graph in float64; the reference is off by" in str(verdict)

    miscompile(monkeypatch, 1.001)  # Which may well be nearer than onnxruntime.
    verdict = verify(parse(graph), runs=1)
    assert not verdict and verdict.fault.node == "scale"
    assert "against the graph in float64 it is off by 1.0e-03" in str(verdict)


def test_test_data_that_onnxruntime_made_is_judged_likewise(tmp_path):
    model, x = parse(FAINT_SIGMOID), noise(64)
    (tmp_path / "test_data_set_0").mkdir()
    onnx.save(model, tmp_path / "model.onnx")
    for name, array in {"input": x, **Reference(model, {}).values({"x": x}, ["y"])}.items():
        file = tmp_path / "test_data_set_0" / f"{name.replace('y', 'output')}_0.pb"
        onnx.save_tensor(onnx.numpy_helper.from_array(array), file)
    assert "with the graph in float64" in str(verify(tmp_path))


@pytest.mark.parametrize("opset", [7, 11, 13, 22])
@pytest.mark.parametrize(
    "call",
    [
        *(f"{name}<axis = 1>(x)" for name in ("Softmax", "LogSoftmax", "Hardmax")),
        *(f"{name}(x)" for name in ("GlobalAveragePool", "Elu", "Selu", "Sigmoid", "Softplus")),
        *(f"LpNormalization<p = {p}, axis = 1>(x)" for p in (1, 2)),
        "InstanceNormalization<epsilon = 0.1>(x, w, w)",
        "AveragePool<kernel_shape = [2]>(x)",
    ],
)
def test_the_exact_reference_means_what_onnxruntime_does_at_every_opset(call, opset):
    text = f"g (float[2,3,4] x) => (y) <float[3] w = {{1, 2, 3}}> {{ y = {call} }}"
    reference, inputs = Reference(parse(text, opset), {}), {"x": noise(2, 3, 4)}
    exact, usual = reference.exact_values(inputs, ["y"]), reference.values(inputs, ["y"])
    np.testing.assert_allclose(exact["y"], usual["y"], rtol=1e-5, atol=1e-6, strict=False)
