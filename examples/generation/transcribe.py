"""Writes down up to 30 seconds of English speech, with Whisper."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from transformers import WhisperProcessor

import onnc_wasm

from .pages import write_page

FOLDER = Path("out/transcribe")
REPOSITORY = "Xenova/whisper-tiny"
RATE, SAMPLES, MAX_TOKENS = 16_000, 480_000, 440
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
# Whisper's front end, as a model, so that the page needs no signal processing of its own.
SPECTRUM = """
<ir_version: 8, opset_import: ["" : 18]>
spectrum (float[1, 480000] samples) => (float[1, 80, 3000] input_features)
<int64[4] pads = {0, 200, 0, 199}, int64 hop = {160}, int64 size = {400}, int64[1] last = {-1},
 float least = {1e-10}, float scale = {0.10857362}, float one = {1}, float two = {2}> {
    padded = Pad <mode = "reflect"> (samples, pads)
    window = HannWindow(size)
    bins = STFT(padded, hop, window)
    power = ReduceSumSquare <keepdims = 0> (bins, last)
    mel = Einsum <equation = "btf,fm->bmt"> (power, filters)
    audible = Max(mel, least)
    logs = Log(audible)
    levels = Mul(logs, scale)
    top = ReduceMax(levels)
    floor = Sub(top, two)
    kept = Max(levels, floor)
    input_features = Add(kept, one)
}
"""


def build(processor: WhisperProcessor) -> None:
    spectrum = onnx.parser.parse_model(SPECTRUM)
    filters = processor.feature_extractor.mel_filters.astype(np.float32)
    spectrum.graph.initializer.append(onnx.numpy_helper.from_array(filters, "filters"))
    onnc_wasm.build(spectrum, FOLDER / "spectrum")
    encoder = hf_hub_download(REPOSITORY, "onnx/encoder_model.onnx")
    onnc_wasm.build(encoder, FOLDER / "encoder", shapes={"input_features": (1, 80, 3000)})
    decoder = hf_hub_download(REPOSITORY, "onnx/decoder_model_merged.onnx")
    state = {"present.*": "past_key_values.*"}
    onnc_wasm.build(decoder, FOLDER / "decoder", state=state, last=["logits"])


def transcribe(samples: np.ndarray, prompt: list[int], end: int) -> list[int]:
    spectrum, encoder, decoder = (
        onnc_wasm.load(FOLDER / name) for name in ("spectrum", "encoder", "decoder")
    )
    padded = np.pad(samples, (0, SAMPLES - len(samples)))
    heard = encoder.run(spectrum.run({"samples": padded[None]}))["last_hidden_state"]
    tokens: list[int] = []
    while len(tokens) < MAX_TOKENS and tokens[-1:] != [end]:
        ids, is_later = np.array([tokens[-1:] or prompt]), np.array([bool(tokens)])
        feeds = {"input_ids": ids, "use_cache_branch": is_later, "encoder_hidden_states": heard}
        tokens.append(int(decoder.run(feeds)["logits"].argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("sound", nargs="?", type=Path, metavar="SPEECH.wav")
    choice.add_argument("--page", action="store_true", help="write the page instead")
    options = parser.parse_args()
    build(
        processor := WhisperProcessor.from_pretrained(
            REPOSITORY, clean_up_tokenization_spaces=False
        )
    )
    tokenizer = processor.tokenizer
    if options.page:
        tokenizer.save_pretrained(FOLDER)
        write_page("transcribe", FOLDER)
        return
    channels, rate = soundfile.read(options.sound, dtype="float32", always_2d=True)
    if len(samples := soxr.resample(channels.mean(1), rate, RATE)) > SAMPLES:
        parser.error(f"{options.sound} is longer than 30 seconds")
    tokens = transcribe(samples, tokenizer.convert_tokens_to_ids(PROMPT), tokenizer.eos_token_id)
    print(tokenizer.decode(tokens, skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
