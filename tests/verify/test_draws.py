"""verify checks all of a model but its random draws."""

import numpy as np
import onnx
import pytest

from onnc_wasm import extend
from onnc_wasm.lower.nodes import registry
from onnc_wasm.verify import verify
from tests.support.graphs import Graph, reference


def noisy(opset=21):
    g = Graph(opset)
    x = g.input(4, 5)
    outputs = [g.Add(x, g.RandomNormalLike(x)), g.RandomUniform(shape=[3], low=2.0, high=3.0)]
    outputs += [g.Multinomial(x, sample_size=3), g.RandomUniformLike(g.Cast(x, to=11))]
    if opset >= 15:
        body = g.subgraph(lambda _, on: [on, g.Bernoulli(g.Sigmoid(x))], np.int64, bool, scalars=2)
        outputs += [
            g.Loop(np.int64(2), np.True_, body=body),
            *g.Dropout(x, None, np.True_, outputs=2),
        ]
    return g.model(g.Neg(outputs[0]), *outputs[1:]), g.feeds


@pytest.mark.parametrize("opset", [9, 21])
def test_a_right_build_passes(opset):
    verdict = verify(noisy(opset)[0], runs=1)
    assert verdict and "fixed noise" in str(verdict), str(verdict)


def test_a_fault_behind_a_draw_is_found(monkeypatch):
    monkeypatch.setitem(registry.plugins, ("", "Neg"), {})
    extend.operator("Neg")(lambda x: x)
    verdict = verify(noisy()[0], runs=1)
    assert not verdict and verdict.fault.operator == "Neg"


def test_test_data_counts_where_no_draw_goes_in(tmp_path):
    g = Graph()
    x = g.input(6)
    onnx.save(model := g.model(g.Add(x, g.RandomNormalLike(x)), g.Neg(x)), tmp_path / "model.onnx")
    (folder := tmp_path / "test_data_set_0").mkdir()
    files = {"input_0": g.feeds[x]} | dict(
        zip(("output_0", "output_1"), reference(model, g.feeds), strict=True)
    )
    for error in (0, 1):
        files["output_1"] += error
        for name, array in files.items():
            onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{name}.pb")
        assert bool(verify(tmp_path)) == (error == 0)
