"""`quantize --bits 4`: its files run in onnxruntime, and are close to the float model."""

import numpy as np
import onnx
import pytest

from models.published import language
from onnc_wasm import compiler
from onnc_wasm.quantize import quantize_weights
from tests.support.commands import attempt, fail, succeed
from tests.support.graphs import Graph, assert_close, reference
from tests.support.stepping import EXPORTED


def relative(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["optimum", "genai"])
def test_a_language_model(name, tmp_path):
    source, result = EXPORTED / f"llama_{name}.onnx", tmp_path / "q4.onnx"
    assert "whose weights lose most" in succeed("quantize", source, "-o", result, "--bits", "4")
    model = onnx.load(result)
    operators = [node.op_type for node in model.graph.node]
    assert operators.count("GatherBlockQuantized") == 1
    codes = [each for each in model.graph.initializer if each.name.endswith(".codes")]
    assert len(codes) == operators.count("MatMulNBits") > 5  # The embedding shares the last.
    feeds = language.step(np.random.default_rng(0), 1, 0, 9, name == "optimum", tiny=True)
    theirs = reference(model, feeds)[0]
    with compiler.instantiate(compiler.plan(model)) as built:
        assert relative(built.run(feeds)["logits"], theirs) < 1e-3
    assert relative(theirs, reference(source, feeds)[0]) < 0.6
    assert "quantised already" in fail("quantize", result, "-o", tmp_path / "x", "--bits", "4")


def test_each_spelling_of_a_layer_and_the_error_that_is_reported():
    g = Graph(opset=21)
    eye, matrix = g.input(value=np.eye(70, dtype=np.float32)), g.normal(70, 40)
    matrix[:32, 3] = 0
    product = g.subgraph(lambda: g.MatMul(eye, matrix))
    outputs = [
        g.MatMul(eye, matrix),
        g.MatMul(eye, g.Transpose(g.Identity(matrix.T.copy()))),
        g.Sub(g.Gemm(eye, matrix.T.copy(), matrix[0], transB=1), matrix[0]),
        g.If(
            g.input(value=True), then_branch=product, else_branch=g.subgraph(lambda: g.Neg(matrix))
        ),
    ]
    spared = g.Gemm(eye, matrix, alpha=2.0), g.MatMul(eye, matrix[:, :5].copy())
    model, report = quantize_weights(g.model(*outputs, *spared))
    *found, doubled, narrow = reference(model, g.feeds)
    assert_close(found, [found[0]] * 4, noise=1e-6)
    assert_close([doubled, narrow], [2 * matrix, matrix[:, :5]])
    errors = [layer.error for layer in report.layers]
    np.testing.assert_allclose(errors, [relative(found[0], matrix)] * 4, rtol=1e-4)
    blocks = matrix[32:64]
    scales = np.abs(blocks).max(0) / 7
    assert relative(found[0][32:64], blocks) < relative(np.rint(blocks / scales) * scales, blocks)


def test_layers_can_be_spared_and_flags_must_suit(tmp_path):
    g = Graph()
    first = g.MatMul(g.input(1, 32), g.normal(32, 32))
    onnx.save(g.model(g.MatMul(first, g.normal(32, 32))), source := tmp_path / "m.onnx")
    command = "quantize", source, "-o", tmp_path / "out.onnx"
    assert "quantised 1 of 2 layers" in succeed(*command, "--bits", "4", "--keep-float", first)
    assert "no layer named" in fail(*command, "--bits", "4", "--keep-float", "nothing")
    assert "--calibrate FOLDER is required" in attempt(*command).err
    assert "takes no --calibrate" in attempt(*command, "--bits", "4", "--calibrate", tmp_path).err
