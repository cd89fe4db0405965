"""Narrow exports of published architectures, and files that onnxruntime has optimised."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import models
from models.published import language
from models.published.catalogue import PUBLISHED, at_extended_level, optimized_minilm
from onnc_wasm import compiler
from tests.support import graphs, stepping

EXPORTED = Path(__file__).with_name("exported")


def assert_agrees_at_each_size(model, name):
    with compiler.instantiate(compiler.plan(model)) as compiled:
        for feeds in PUBLISHED[name].feeds():
            graphs.assert_close(compiled.run(feeds).values(), graphs.reference(model, feeds), 1e-4)


def calls(model, **options):
    return [call.label for _, call in compiler.plan(model, **options).calls]


def operators(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize(
    "name", ["detector", "detr", "dinov2", "wav2vec2", pytest.param("swin", marks=pytest.mark.slow)]
)
def test_an_export_needs_no_flags(name):
    assert_agrees_at_each_size(EXPORTED / f"{name}.onnx", name)


@pytest.mark.parametrize(
    ("name", "quantised", "tolerance"),
    [
        pytest.param("optimum", Path.read_bytes, 1e-4, marks=pytest.mark.slow),
        pytest.param("optimum", language.in_4_bits, 1e-3, marks=pytest.mark.slow),
        pytest.param("genai", Path.read_bytes, 1e-4, marks=pytest.mark.slow),
        ("genai_q4", Path.read_bytes, 5e-2),  # Its activations are rounded to 8 bits.
    ],
)
def test_a_language_model_takes_a_prompt_and_a_token(name, quantised, tolerance):
    model = onnx.load_from_string(quantised(EXPORTED / f"llama_{name}.onnx"))
    with compiler.instantiate(compiler.plan(model)) as compiled:
        for sizes in PUBLISHED["smollm2-f32"].sizes:
            feeds = language.step(np.random.default_rng(0), *sizes, name == "optimum", tiny=True)
            expected = graphs.reference(model, feeds)
            graphs.assert_close(compiled.run(feeds).values(), expected, tolerance)


@pytest.mark.slow
def test_a_voice_in_the_manner_of_piper():
    with compiler.instantiate(compiler.plan(file := EXPORTED / "vits.onnx")) as compiled:
        for length in (9, 31, 2):
            feeds = {"input_ids": np.random.default_rng(0).integers(0, 38, (1, length))}
            graphs.assert_close(compiled.run(feeds).values(), graphs.reference(file, feeds), 1e-4)


@pytest.mark.slow
def test_whispers_merged_decoder_with_state():
    proto, random = onnx.load(EXPORTED / "whisper_decoder.onnx"), np.random.default_rng(0)
    pasts = [port.name for port in proto.graph.input if port.name.startswith("past")]
    ties = {name.replace("past_key_values", "present"): name for name in pasts}
    theirs = stepping.ByHand(proto, ties, dict.fromkeys(pasts, np.zeros((1, 2, 0, 8), np.float32)))
    heard = random.standard_normal((1, 150, 16), np.float32)
    with stepping.compiled(proto, state=stepping.CACHES) as model:
        for step, count in enumerate([4] + [1] * 20):
            feeds = {
                "input_ids": random.integers(0, 96, (1, count)),
                "encoder_hidden_states": heard,
            }
            theirs.check(model, feeds | {"use_cache_branch": np.array([step > 0])}, 1e-4)


def test_mobilenet_at_the_extended_level_makes_the_same_calls():
    plain = EXPORTED / "mobilenet_v3.onnx"
    fused = onnx.load_from_string(at_extended_level(plain))
    assert "FusedConv" in operators(fused)
    assert calls(fused) == calls(plain)
    assert_agrees_at_each_size(fused, "mobilenetv3")


@pytest.mark.slow
def test_optimised_minilm_makes_no_more_calls():
    fused = onnx.load_from_string(optimized_minilm())
    assert operators(fused) >= {"Attention", "BiasGelu", "EmbedLayerNormalization"}
    for dims in {}, {"batch_size": 1, "sequence_length": 128}:
        ours, plain = (
            Counter(label.split()[0] for label in calls(model, dims=dims))
            for model in (fused, models.path("minilm"))
        )
        assert (ours["attention"], ours["normalization"]) == (6, 13)
        assert (plain["attention"], plain["normalization"]) == (6, 13)
        assert ours["matmul"] == plain["matmul"] - 12  # Q, K and V are one product.
        assert ours["map"] < 6  # None is a layer's own, so Gelu is in an epilogue.
        assert ours.total() <= plain.total()
    assert_agrees_at_each_size(fused, "minilm")
