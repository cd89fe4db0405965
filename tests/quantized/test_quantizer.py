"""`onnc-wasm quantize`."""

import numpy as np
import onnx
import pytest
from PIL import Image

from onnc_wasm import compiler
from onnc_wasm.quantize import quantize
from tests.support.commands import attempt, fail, succeed
from tests.support.graphs import Graph, reference, run
from tests.support.integers import onnxruntime_session
from tests.support.refusals import refused


def typed(model):
    """With the types and shapes of its outputs, which ONNX's checker asks for."""
    return onnx.shape_inference.infer_shapes(model)


def classifier(opset=17):
    g = Graph(opset)

    def conv(x, *shape, **attributes):
        return g.Conv(x, g.normal(*shape, scale=np.prod(shape[1:]) ** -0.5), **attributes)

    x = conv(g.input(1, 3, 16, 16), 16, 3, 3, 3, pads=[1] * 4, name="stem")
    x = g.Relu(g.BatchNormalization(x, *g.normal(3, 16), g.normal(16) ** 2 + 1))
    y = g.Add(conv(x, 16, 1, 3, 3, pads=[1] * 4, group=16, name="depthwise"), g.normal(16, 1, 1))
    x = g.MaxPool(g.Relu(g.Add(x, y)), kernel_shape=[2, 2], strides=[2, 2])
    parts = conv(x, 8, 16, 1, 1, name="left"), conv(x, 8, 16, 3, 3, pads=[1] * 4, name="right")
    x = g.Flatten(g.GlobalAveragePool(g.Concat(*map(g.Relu, parts), axis=1)))
    x = g.Relu(g.Add(g.MatMul(x, g.Transpose(g.normal(24, 16)), name="hidden"), g.normal(24)))
    x = g.Gemm(x, g.normal(10, 24, scale=0.1), g.normal(10), transB=1, name="head")
    return typed(g.model(g.Softmax(x))), [{"v0": g.normal(1, 3, 16, 16)} for _ in range(9)]


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def nodes(model, operator):
    return [node for node in model.graph.node if node.op_type == operator]


def input_scale(model):
    name = nodes(model, "QuantizeLinear")[0].input[1]
    return onnx.numpy_helper.to_array(next(t for t in model.graph.initializer if t.name == name))


@pytest.mark.parametrize("opset", [9, 17])
def test_the_result_is_standard_close_and_integer_throughout(opset):
    original, (unseen, *samples) = classifier(opset)
    before = original.SerializeToString()
    model, report = quantize(original, samples)
    assert original.SerializeToString() == before
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert list(model.graph.input) == list(original.graph.input)
    assert list(model.graph.output) == list(original.graph.output)

    (ours,), (theirs,) = run(model, unseen), onnxruntime_session(model).run(None, unseen)
    error = relative_error(ours, reference(original, unseen)[0])
    assert relative_error(ours, theirs) < 0.01 and error < 0.05
    (loss,) = report.outputs.values()
    assert error / 4 < loss.relative < error * 4

    labels = [call.label for _, call in compiler.plan(model).calls]
    assert sum(label.startswith("int8") and "pack" not in label for label in labels) == 6 + 2
    # The parts of the Concat are written on its grid, so nothing lies between them and the pool.
    right = next(index for index, label in enumerate(labels) if "x144x8" in label)
    assert not any(label.startswith(("map", "copy")) for label in labels[right - 1 : right + 2])
    assert not nodes(model, "BatchNormalization")


def test_the_layer_that_loses_most_is_named_and_can_be_kept():
    g = Graph()
    # One huge channel, which the second layer ignores, leaves the others only a few steps.
    sizes = np.array([300, *[1] * 15], np.float32)
    x = g.MatMul(g.input(8, 16), g.normal(16, 16) * sizes, name="first")
    x = g.MatMul(x, g.normal(16, 16) * (sizes == 1)[:, None], name="fragile")
    model = g.model(g.MatMul(x, g.normal(16, 16), name="last"))
    samples = [{"v0": g.normal(8, 16)} for _ in range(4)]

    report = quantize(model, samples)[1]
    assert report.layers[0].name == "fragile" and "MatMul 'fragile'" in str(report)
    spared, better = quantize(model, samples, keep_worst=1)
    assert "kept in float: 'fragile'" in str(better)
    (before,), (after,) = report.outputs.values(), better.outputs.values()
    assert after.relative < before.relative / 5
    assert quantize(model, samples, keep_float=["fragile"])[0].graph.node == spared.graph.node


def test_a_percentile_ignores_outliers():
    g = Graph()
    model = g.model(g.MatMul(g.input(100, 100), g.normal(100, 4)))
    x = g.random.uniform(0, 1, (100, 100)).astype(np.float32)
    x[0, :2] = 50, np.inf
    assert input_scale(quantize(model, [{"v0": x}])[0]) == pytest.approx(50 / 255)
    trimmed = quantize(model, [{"v0": x}], percentile=99)[0]
    assert input_scale(trimmed) == pytest.approx(np.percentile(x, 99) / 255, rel=0.01)


def test_biases_make_up_for_the_rounding_of_weights():
    g = Graph()
    # Each small weight rounds to 0, which without a correction would lose their whole sum.
    weights = np.full((200, 4), 0.003, np.float32)
    weights[0] = 1
    samples = [{"v0": g.random.uniform(0.9, 1, (16, 200)).astype(np.float32)} for _ in range(3)]
    original = g.model(g.Gemm(g.input(16, 200), weights))
    model, _ = quantize(original, samples[1:])
    assert relative_error(run(model, samples[0])[0], reference(original, samples[0])[0]) < 0.01


def test_no_steps_are_spent_on_what_a_relu_after_a_sum_discards():
    g = Graph()
    x = g.input(value=g.random.uniform(0, 1, (50, 2)).astype(np.float32))
    branch = g.Gemm(x, np.array([[1, 0], [0, -1000]], np.float32))
    original = g.model(g.Gemm(g.Relu(g.Add(branch, x)), np.eye(2, dtype=np.float32)))
    model, _ = quantize(original, [g.feeds])
    assert relative_error(run(model, g.feeds)[0], reference(original, g.feeds)[0]) < 0.02


def test_awkward_layers():
    g = Graph()
    x, weights = g.input(4, 8, declared=["rows", 8]), g.normal(8, 8)
    dead = weights * np.array([0, 1e-20, *[1] * 6], np.float32)
    seen = g.Gemm(x, dead, g.normal(8) * 5)
    weights = g.Identity(weights)
    tied = g.MatMul(g.MatMul(seen, weights), weights)
    silent = g.MatMul(g.Mul(x, np.float32(0)), weights)
    outputs = seen, tied, g.Tanh(seen), g.Gemm(x, weights, g.normal(1), alpha=2.0), silent
    samples = [{x: g.normal(rows, 8)} for rows in (1, 50, 7)]
    model, _ = quantize(g.model(*outputs), samples)
    assert sum(len(tensor.dims) == 2 for tensor in model.graph.initializer) == 2
    results = run(model, samples[1], dims={"rows": 50})
    expected = reference(g.model(*outputs), samples[1])
    for got, want in zip(results[:-1], expected, strict=False):
        assert relative_error(got, want) < 0.05
    assert not results[-1].any()


@pytest.mark.parametrize(("group", "rank"), [(1, 1), (2, 2), (4, 3)])
def test_what_scales_a_convolution_by_channel_is_folded_and_nothing_else(group, rank):
    g, pixel = Graph(), [1] * rank
    x = g.Conv(g.input(1, 4, *[5] * rank), g.normal(4, 4 // group, *[2] * rank), group=group)
    x = g.BatchNormalization(x, *g.normal(3, 4), g.normal(4) ** 2 + 1)
    scaled = g.Add(g.normal(4, *pixel), g.Mul(x, np.float32(-3)))
    original = g.model(g.Mul(scaled, g.normal(4)), scaled)  # The last is along the width.
    model, _ = quantize(original, [g.feeds])
    assert [node.op_type for node in model.graph.node if "Linear" not in node.op_type] == [
        "Conv",
        "Mul",
    ]
    for ours, theirs in zip(run(model, g.feeds), reference(original, g.feeds), strict=True):
        assert relative_error(ours, theirs) < 0.03


def test_layers_inside_functions():
    original = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "own" : 1]>
        g (float[9,2] x) => (float[9,2] y) <float[2,2] w = {1, -2, 3, 4}> {
            t = own.Dense(x, w)  y = own.Dense(t, w) }
        <domain: "own", opset_import: ["" : 17]>
        Dense (a, w) => (b) { p = MatMul(a, w)  b = Relu(p) }""")
    feeds = {"x": Graph().normal(9, 2)}
    model, report = quantize(original, [feeds])
    onnx.checker.check_model(model, full_check=True)
    assert [layer.quantized for layer in report.layers] == [True, True]
    assert relative_error(run(model, feeds)[0], reference(original, feeds)[0]) < 0.03


def test_embeddings_become_int8_too():
    g = Graph()
    words = g.Gather(g.normal(2000, 64), g.input(value=np.array([3, 1999, 0])), name="words")
    original = g.model(g.MatMul(words, g.normal(64, 64)))
    model, report = quantize(original, [g.feeds])
    assert report.quantized_bytes < 0.28 * report.float_bytes
    assert compiler.plan(model).memory_bytes < 0.28 * report.float_bytes
    assert relative_error(run(model, g.feeds)[0], reference(original, g.feeds)[0]) < 0.03
    assert quantize(original, [g.feeds], keep_float=["words"])[1].quantized_bytes > 4 * 2000 * 64


def test_refusals():
    model, samples = classifier()
    with refused("no layer named 'stem2'", "'stem'"):
        quantize(model, samples, keep_float=["stem2"])
    with refused("would stay in float"):
        quantize(model, samples, keep_worst=6)
    with refused("percentile"):
        quantize(model, samples, percentile=0.99)
    with refused("sample 1", "'v0'"):
        quantize(model, [samples[0], {"v0": np.zeros(3, np.float32)}])
    with refused("no samples"):
        quantize(model, [])
    g = Graph()
    x = g.input(3)
    with refused("no Conv, Gemm or MatMul"):
        quantize(g.model(g.Relu(x)), [g.feeds])
    with refused("quantised already"):
        quantize(g.model(g.QuantizeLinear(x, np.float32(1))), [g.feeds])


def test_the_command(tmp_path):
    model, samples = classifier()
    source, result, folder = tmp_path / "float.onnx", tmp_path / "int8.onnx", tmp_path / "seen"
    onnx.save(model, source)
    command = ("quantize", source, "-o", result, "--calibrate", folder)
    assert "not a folder" in fail(*command)
    (folder / "more").mkdir(parents=True)
    (folder / "notes.txt").write_text("not a sample")
    assert "holds no images" in fail(*command)

    Image.new("RGB", (40, 30), (255, 0, 128)).save(folder / "more" / "a.png")
    np.save(folder / "b.npy", np.clip(samples[0]["v0"][0], 0, 1))
    text = succeed(*command, "--scale", "1/51", "--keep-float", "head")
    assert "quantised 5 of 6 layers on 2 sample(s)" in text
    assert f"size: {result.stat().st_size:,} bytes" in text
    assert input_scale(onnx.load(result)) == pytest.approx(5 / 255)

    before = result.read_bytes()
    (folder / "broken.jpg").write_bytes(b"no image")
    assert "broken.jpg" in fail(*command)
    assert result.read_bytes() == before
    assert attempt("quantize", source, "-o", result).code == 2


def test_progress_is_shown_when_asked_for(capsys):
    g = Graph()
    quantize(g.model(g.MatMul(g.input(2, 4), g.normal(4, 4))), [g.feeds], progress=True)
    assert "calibrating" in capsys.readouterr().err
