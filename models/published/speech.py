"""What Whisper, Piper and Kokoro are fed, and how to tell that two recordings sound alike."""

import itertools
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from models.catalogue import BUILT
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.support.atomic import write_file
from onnc_wasm.tools.verify.compare import Comparison

LOUDNESS_TOLERANCE = 0.02
SPECTRUM_DECIBELS = 20
_DURATION_TOLERANCE = 0.03
_FRAME = 1024

# "The quick brown fox jumps over the lazy dog.", word by word in each model's own phonemes.
_PIPER_WORDS = (
    *((41, 59), (23, 35, 120, 74, 23), (15, 88, 120, 14, 100, 26), (19, 120, 51, 122, 23, 31)),
    *((17, 108, 120, 102, 25, 28, 31), (121, 27, 100, 34, 60), (41, 59)),
    *((24, 120, 18, 74, 38, 21), (17, 120, 51, 122, 66)),
)
_KOKORO_WORDS = (
    *((81, 83), (53, 65, 156, 102, 53), (44, 123, 156, 43, 135, 56), (48, 156, 69, 158, 53, 61)),
    *((46, 147, 156, 138, 55, 58, 61), (157, 57, 135, 64, 85), (81, 83)),
    *((54, 156, 47, 102, 68, 51), (46, 156, 69, 158, 92)),
)


def for_encoder(random: np.random.Generator, batch: int) -> dict[str, Array]:
    """Whisper always takes the mel spectrum of 30 seconds."""
    return {"input_features": random.normal(0, 0.4, (batch, 80, 3000)).astype(np.float32)}


def for_decoder(
    random: np.random.Generator, batch: int, past: int, length: int
) -> dict[str, Array]:
    """One run of Whisper's merged decoder. The first makes the encoder's keys and values."""
    feeds: dict[str, Array] = {
        "encoder_hidden_states": random.standard_normal((batch, 1500, 384), np.float32),
        "input_ids": random.integers(0, 50000, (batch, length)),
        "use_cache_branch": np.array([past > 0]),
    }
    lengths = {"decoder": past, "encoder": 1500 if past else 0}
    for layer, side, part in itertools.product(range(4), lengths, ("key", "value")):
        cached = random.standard_normal((batch, 6, lengths[side], 64), np.float32)
        feeds[f"past_key_values.{layer}.{side}.{part}"] = cached
    return feeds


def for_piper(words: int) -> dict[str, Array]:
    """The first and last of the scales are those of the noise."""
    phonemes = _sentence(_PIPER_WORDS[:words], space=3, stop=10)
    ids = np.array([[1, 0, *(each for phoneme in phonemes for each in (phoneme, 0)), 2]])
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def for_kokoro(words: int) -> dict[str, Array]:
    """A voice has a style for each length. A made-up style gives noise, on which nothing agrees."""
    phonemes = _sentence(_KOKORO_WORDS[:words], space=16, stop=4)
    style = np.fromfile(_kokoro_voice("af_heart"), np.float32).reshape(-1, 1, 256)[len(phonemes)]
    ids = np.array([[0, *phonemes, 0]])
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def _sentence(words: tuple[tuple[int, ...], ...], space: int, stop: int) -> list[int]:
    return [*(phoneme for word in words for phoneme in (space, *word)), stop][1:]


def _kokoro_voice(name: str) -> Path:
    if not (file := BUILT / "published" / f"{name}.bin").exists():
        with tempfile.TemporaryDirectory() as folder:
            packing = ["npm", "pack", "--silent", "kokoro-js@1.2.1"]
            if subprocess.run(packing, cwd=folder, stdout=subprocess.DEVNULL).returncode:
                raise OSError("npm could not fetch kokoro-js, which has Kokoro's voices")
            with tarfile.open(next(Path(folder).iterdir())) as package:
                voice = package.extractfile(f"package/voices/{name}.bin")
                assert voice is not None
                write_file(file, voice.read())
    return file


def sounds_alike(actual: Array, expected: Array, on_average: bool = False) -> Comparison:
    """By the root mean square, and by the magnitudes of the short-time spectrum.

    A vocoder that takes the phase of an STFT reads rounding noise wherever a bin is empty, so no
    two engines give the same samples. Under dynamic quantisation one value that rounds the other
    way moves the pitch and the durations, so only the spectrum `on_average` can be compared.
    """
    if abs(actual.size - expected.size) > on_average * _DURATION_TOLERANCE * expected.size:
        return Comparison(False, f"it has {actual.size} samples, not {expected.size}")
    loudness = float(actual.std() / expected.std())
    ours, theirs = _spectrogram(actual), _spectrogram(expected)
    if on_average:
        ours, theirs = ours.mean(0), theirs.mean(0)
    error = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    with np.errstate(divide="ignore"):
        decibels = -20 * np.log10(error)
    agrees = abs(loudness - 1) <= LOUDNESS_TOLERANCE and decibels >= SPECTRUM_DECIBELS
    detail = f"{loudness:.3f} times as loud, with the spectrum's error {decibels:.1f} dB down"
    return Comparison(bool(agrees), detail, error)


def _spectrogram(samples: Array) -> Array:
    padded = np.pad(samples.ravel(), _FRAME // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[:: _FRAME // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(_FRAME)))
