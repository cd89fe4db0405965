"""What is measured: one row for each model, with how it is built and what it is fed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import models
from benchmarks.machine import CHECKOUT
from models import forests
from models.published import catalogue, language, speech
from onnc_wasm import Error
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.tools.verify.compare import compare

Arrays = dict[str, Array]

SHARED_MODELS = CHECKOUT.parent / "shared" / "models"


@dataclass(frozen=True)
class Case:
    name: str
    file: Callable[[], Path]
    # Keyword arguments of `onnc_wasm.build`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Without this, each input is seeded noise of its declared shape.
    feeds: Callable[[], Arrays] | None = None
    # Another build of ours that takes its turns in the same race.
    twin: "Case | None" = None
    # With state: how many positions its caches hold, and the run that put them there.
    past: int = 0
    prompt: Callable[[], Arrays] | None = None
    # Without this, an output must be right to 1e-4 of its largest value.
    judge: catalogue.Judge | None = None


def _built(name: str, **fields: Any) -> Case:
    return Case(name, partial(models.path, name), **fields)


def _shared(name: str, **fields: Any) -> Case:
    def file() -> Path:
        if not (SHARED_MODELS / name).is_dir():
            raise Error(f"../shared/models/{name} is absent")
        return SHARED_MODELS / name / "model.onnx"

    return Case(name, file, **fields)


def _published(file: str, suffix: str = "", **fields: Any) -> Case:
    fields.setdefault("judge", catalogue.PUBLISHED[file].judge)
    return Case(file + suffix, partial(catalogue.path, file), **fields)


def _seeded(draw: Callable[..., Arrays], *sizes: int, **how: bool) -> Callable[[], Arrays]:
    return lambda: draw(np.random.default_rng(0), *sizes, **how)


def _decoding(file: str, suffix: str, past: int, length: int) -> Case:
    """`length` tokens after `past` others."""
    step = speech.for_decoder
    if file.startswith("smollm2"):
        step = partial(language.step, positions="genai" not in file)
    prompt = _seeded(step, 1, 0, past) if past else None
    feeds = _seeded(step, 1, past, length)
    return _published(file, suffix, options=STATE, feeds=feeds, past=past, prompt=prompt)


def _tokens() -> Arrays:
    words = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    return {
        "input_ids": words,
        "attention_mask": np.ones_like(words),
        "token_type_ids": np.zeros_like(words),
    }


def _audio_chunk() -> Arrays:
    return {
        "input": np.random.default_rng(0).normal(0, 0.1, (1, 576)).astype(np.float32),
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": np.array(16000, np.int64),
    }


def _forest(kind: str, rows: int, suffix: str = "") -> Case:
    def feeds() -> Arrays:
        return {"X": forests.samples(rows, seed=0, missing=0.05 * (kind == "leafwise"))}

    case = _built(f"forest-{kind}", options={"dims": {"X.0": (1, None)}}, feeds=feeds)
    return replace(case, name=case.name + suffix)


_INT16: dict[str, Any] = {"products": "int16"}
_AS_HALVES = partial(compare, tolerance=2e-3)
_RANGED: dict[str, Any] = {"dims": {"batch_size": (1, 4), "sequence_length": (1, 256)}}
_FIXED = {"dims": {"batch_size": 1, "sequence_length": 128}}
_ONE_CHUNK = {"shapes": {"input": (1, 576), "state": (2, 1, 128)}, "consts": {"sr": 16000}}
STATE: dict[str, Any] = {"state": {"present.*": "past_key_values.*"}, "last": ["logits"]}
_MINILM = _built("minilm", options=_RANGED, feeds=_tokens)
_FIXED_MINILM = replace(_MINILM, options=_FIXED)
_ANY_IMAGE = {"shapes": {"gpu_0/data_0": ((1, None), 3, (1, None), (1, None))}}
_RESNET50 = _built("resnet50")
_SMOLLM2 = [f"smollm2-{kind}" for kind in ("q4", "genai-q4", "f32", "genai-f32", "int8")]
_LANGUAGE = (
    *(_decoding(file, "-token", 32, 1) for file in _SMOLLM2),
    *(_decoding(file, "-prompt", 0, 128) for file in _SMOLLM2[:2]),
    replace(
        _decoding("smollm2-q4", "-late-token", 1000, 1), twin=_decoding("smollm2-q4", "", 32, 1)
    ),
)
_HEARD = {"outputs": ["last_hidden_state"]}  # The file also gives 216 MB of attention weights.
_CLIP, _SENTENCE = _seeded(speech.for_encoder, 1), partial(speech.for_kokoro, 9)
_SPEECH = (
    *(_published(f"whisper-encoder{kind}", options=_HEARD, feeds=_CLIP) for kind in ("", "-int8")),
    *(_decoding(f"whisper-decoder{kind}", "", 16, 1) for kind in ("", "-int8")),
    _published("piper", feeds=partial(speech.for_piper, 9)),
    *(_published(f"kokoro{kind}", feeds=_SENTENCE) for kind in ("", "-int8")),
)
_FOREST_KINDS = ("boosted", "leafwise", "random")
_FORESTS = [_forest(kind, 1000) for kind in _FOREST_KINDS]
_FOREST_ROWS = [_forest(kind, 1, "-row") for kind in _FOREST_KINDS]

FORESTS, FOREST_ROWS = ([case.name for case in cases] for cases in (_FORESTS, _FOREST_ROWS))
LANGUAGE, SPEECH = ([case.name for case in cases] for cases in (_LANGUAGE, _SPEECH))
CONVOLUTIONAL, PRODUCT_BOUND = tuple(catalogue.CONVOLUTIONAL), (*catalogue.PRODUCT_BOUND, "minilm")
IN_INT16 = tuple(f"{name}-int16" for name in PRODUCT_BOUND)
OPEN = ("minilm-open", "resnet50-open")
CLASSIC = (*models.ZOO, "resnet18")
THREADED = (*CLASSIC, *CONVOLUTIONAL, *PRODUCT_BOUND)
QUANTISED = ("resnet18-int8", "squeezenet-int8", "minilm-int8")
MOBILE = ("fastestdet", "ultraface-rfb-320", "mobilenetv2-tf2onnx")

CASES = {
    case.name: case
    for case in (
        *map(_built, CLASSIC),
        *map(_published, catalogue.CONVOLUTIONAL | catalogue.PRODUCT_BOUND),
        *(
            _published(name, "-int16", options=_INT16, judge=_AS_HALVES)
            for name in catalogue.PRODUCT_BOUND
        ),
        replace(_MINILM, name="minilm-int16", options=_RANGED | _INT16, judge=_AS_HALVES),
        *map(_shared, MOBILE),
        _shared("mnist-8"),
        _shared("silero-vad", options=_ONE_CHUNK, feeds=_audio_chunk),
        replace(_MINILM, twin=_FIXED_MINILM),
        replace(_MINILM, name="minilm-open", options={}, twin=_FIXED_MINILM),
        replace(_RESNET50, name="resnet50-open", options=_ANY_IMAGE, twin=_RESNET50),
        _built("resnet18-int8", judge=catalogue.roughly, twin=_built("resnet18")),
        _built("squeezenet-int8", judge=catalogue.roughly, twin=_built("squeezenet")),
        _built(
            "minilm-int8", options=_RANGED, feeds=_tokens, judge=catalogue.roughly, twin=_MINILM
        ),
        *_FORESTS,
        *_FOREST_ROWS,
        *_LANGUAGE,
        *_SPEECH,
    )
}
