"""Reads English text aloud, with a Piper voice."""

import argparse
import json
import shutil
from pathlib import Path

import espeakng_loader
import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from phonemizer import phonemize
from phonemizer.backend.espeak.wrapper import EspeakWrapper

import onnc_wasm

from .pages import write_page

FOLDER = Path("out/speak")
REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def speak(text: str, file: Path) -> None:
    voice = json.loads((FOLDER / "voice.json").read_bytes())
    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    phonemes = phonemize(text, "en-us", strip=True, preserve_punctuation=True, with_stress=True)
    # Piper was trained with a start, an end, and a blank between any two symbols.
    symbols = "_".join(["^", *(each for each in phonemes if each in voice["phoneme_id_map"]), "$"])
    ids = [voice["phoneme_id_map"][symbol][0] for symbol in symbols]
    scales = [voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    with onnc_wasm.load(FOLDER / "model") as model:
        outputs = model.run({"input": [ids], "input_lengths": [len(ids)], "scales": scales})
    soundfile.write(file, np.ravel(outputs["output"]), voice["audio"]["sample_rate"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("text", nargs="?")
    choice.add_argument("--page", action="store_true", help="write the page instead")
    parser.add_argument("-o", dest="file", type=Path, default=FOLDER / "speech.wav")
    options = parser.parse_args()
    onnc_wasm.build(hf_hub_download(REPOSITORY, VOICE), FOLDER / "model")
    shutil.copyfile(hf_hub_download(REPOSITORY, f"{VOICE}.json"), FOLDER / "voice.json")
    if options.page:
        write_page("speak", FOLDER)
    else:
        speak(options.text, options.file)
        print(f"Wrote {options.file}")


if __name__ == "__main__":
    main()
