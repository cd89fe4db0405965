"""Published language and speech models, step by step beside onnxruntime."""

import numpy as np
import onnx
import pytest
from scipy import signal

import onnc_wasm
from models.published import speech
from models.published.catalogue import path, roughly
from tests.support.graphs import reference
from tests.support.stepping import CACHES, ByHand, compiled, llama_by_hand, tokens

pytestmark = pytest.mark.published

# "<|im_start|>user\nTell me about the sea.<|im_end|>\n<|im_start|>assistant\n"
PROMPT = [1, 4093, 198, 31530, 549, 563, 260, 3426, 30, 2, 198, 1, 520, 9531, 198]
START, END = [50258, 50259, 50359, 50363], 50257  # Whisper's, for English without timestamps.


@pytest.mark.parametrize(
    ("kind", "tolerance"),
    [("f32", 1e-4), ("genai-f32", 1e-4), ("q4", 1e-3), ("genai-q4", None), ("int8", None)],
)
def test_smollm2_over_64_tokens(kind, tolerance):
    proto = onnx.load(file := path(f"smollm2-{kind}"))
    theirs, new, past, agreed = llama_by_hand(proto), PROMPT, 0, 0
    with compiled(file, state=CACHES, last=["logits"]) as model:
        for _ in range(64):
            feeds = tokens(proto, past, len(new)) | {"input_ids": np.array([new])}
            actual, expected = model.run(feeds)["logits"], theirs.run(feeds)["logits"][:, -1:]
            if tolerance:
                assert np.abs(actual - expected).max() < tolerance * np.abs(expected).max()
            agreed += actual.argmax() == expected.argmax()
            new, past = [int(expected.argmax())], past + len(new)
    # Rounding to 8 bits in each run is chaotic, so those files can only mostly agree.
    assert agreed >= (64 if tolerance else 40)


def test_smollm2_at_8192_tokens():
    """In one run, and as a prompt and a token, which take different kernels."""
    proto = onnx.load(file := path("smollm2-genai-q4"))
    feeds = tokens(proto, 0, 8192) | {"input_ids": np.resize(PROMPT, (1, 8192))}
    with compiled(file, state=CACHES, last=["logits"]) as model:
        whole = model.run(feeds)["logits"]
        model.truncate(8191)
        stepped = model.run(feeds | {"input_ids": feeds["input_ids"][:, -1:]})["logits"]
    assert roughly(stepped, whole).agrees


@pytest.fixture(scope="module")
def features():
    """Of Piper's sentence."""
    transformers = pytest.importorskip("transformers")
    (sound,) = reference(path("piper"), speech.for_piper(9))
    samples = signal.resample_poly(sound.ravel(), 320, 441)
    return dict(
        transformers.WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="np")
    )


@pytest.mark.parametrize("kind", ["", "-int8"])
def test_whisper_writes_what_onnxruntime_does(kind, features, tmp_path):
    def transcript(decoder, heard):
        written = []
        while written[-1:] != [END] and len(written) < 30:
            feeds = {"input_ids": np.array([written[-1:] or START]), "encoder_hidden_states": heard}
            logits = decoder.run(feeds | {"use_cache_branch": np.array([bool(written)])})["logits"]
            written.append(int(logits[0, -1].argmax()))
        return written

    encoder, decoder = (path(f"whisper-{part}{kind}") for part in ("encoder", "decoder"))
    empty = speech.for_decoder(np.random.default_rng(0), 1, 0, 1)
    empty = {name: value for name, value in empty.items() if name.startswith("past")}
    ties = {name.replace("past_key_values", "present"): name for name in empty}
    expected = transcript(ByHand(onnx.load(decoder), ties, empty), reference(encoder, features)[0])
    assert 10 < len(expected) < 30
    with onnc_wasm.load(onnc_wasm.build(encoder, tmp_path).folder) as model:
        heard = model.run(features)["last_hidden_state"]
    with compiled(decoder, state=CACHES, last=["logits"]) as model:
        assert transcript(model, heard) == expected
