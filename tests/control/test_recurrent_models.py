"""Trained recurrent models, as their authors exported them."""

import numpy as np
import onnxruntime
import pytest

from onnc_wasm import compiler
from tests.support.graphs import assert_close, reference
from tests.support.shared import shared


def vowel(rate, count):
    """Harmonics of a gliding pitch that come and go, which the model takes for a voice."""
    time = np.arange(count) / rate
    phase = 2 * np.pi * np.cumsum(120 + 30 * np.sin(5 * time)) / rate
    formants = np.array([[700], [1200], [2600]]) * (1 + 0.3 * np.sin(9 * time))
    voice = sum(
        np.sin(k * phase) * np.exp(-(((120 * k - formants) / 150) ** 2)).sum(0)
        for k in range(1, 30)
    )
    noise = np.random.default_rng(0).normal(0, 0.002, count)
    return (0.1 * voice * (np.sin(4 * time) > 0) + noise).astype(np.float32)


@pytest.mark.parametrize(
    ("rate", "width", "is_fixed"), [(16000, 576, True), (16000, 576, False), (8000, 288, False)]
)
def test_silero_vad_carries_its_state_over_100_chunks(rate, width, is_fixed):
    path, hop = shared("models", "silero-vad", "model.onnx"), width * 8 // 9
    shapes, sr = {"input": (1, width), "state": (2, 1, 128)}, {"sr": np.array(rate)}
    program = compiler.plan(path, shapes=shapes, consts=sr if is_fixed else {})
    session, sound = onnxruntime.InferenceSession(path), vowel(rate, 101 * hop)
    ours = theirs = np.zeros((2, 1, 128), np.float32)
    chances = []
    with compiler.instantiate(program) as model:
        for start in range(0, 100 * hop, hop):
            chunk = {"input": sound[None, start : start + width]}
            chance, ours = model.run(chunk | {"state": ours} | ({} if is_fixed else sr)).values()
            expected, theirs = session.run(None, chunk | {"state": theirs} | sr)
            np.testing.assert_allclose(chance, expected, atol=1e-4)
            assert_close([ours], [theirs], 1e-4)
            chances.append(chance.item())
    assert min(chances) < 0.1 and max(chances) > 0.5


def test_nnsplit_at_any_batch_and_length():
    path = shared("models", "nnsplit-bilstm", "model.onnx")
    recorded = np.load(path.with_name("io.npz"))
    text = np.frombuffer(b"This is a test This is another test. And one more " * 8, np.uint8)
    program = compiler.plan(path, dims={"batch": (1, 4), "length": (1, 1000)})
    with compiler.instantiate(program) as model:
        assert_close(model.run({"input": recorded["input"]}).values(), [recorded["Add_26"]], 1e-4)
        for batch, length in ((1, 1), (3, 37), (4, 100)):
            feeds = {"input": text[: batch * length].reshape(batch, length)}
            assert_close(model.run(feeds).values(), reference(path, feeds), 1e-4)
