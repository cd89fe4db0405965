"""What is measured: one row for each model, with how it is built and what it is fed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import models
from benchmarks.machine import CHECKOUT
from onnc_wasm import Error

Arrays = dict[str, NDArray[Any]]

SHARED_MODELS = CHECKOUT.parent / "shared" / "models"


@dataclass(frozen=True)
class Case:
    name: str
    file: Callable[[], Path]
    # Keyword arguments of `onnc_wasm.build`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Without this, each input is seeded noise of its declared shape.
    feeds: Callable[[], Arrays] | None = None
    quantised: bool = False
    # Another build of ours that takes its turns in the same race.
    twin: "Case | None" = None


def _built(name: str, **fields: Any) -> Case:
    return Case(name, partial(models.path, name), **fields)


def _shared(name: str, **fields: Any) -> Case:
    def file() -> Path:
        if not (SHARED_MODELS / name).is_dir():
            raise Error(f"../shared/models/{name} is absent")
        return SHARED_MODELS / name / "model.onnx"

    return Case(name, file, **fields)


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


_RANGED = {"dims": {"batch_size": (1, 4), "sequence_length": (1, 256)}}
_FIXED = {"dims": {"batch_size": 1, "sequence_length": 128}}
_ONE_CHUNK = {"shapes": {"input": (1, 576), "state": (2, 1, 128)}, "consts": {"sr": 16000}}
_MINILM = _built("minilm", options=_RANGED, feeds=_tokens)
_FIXED_MINILM = replace(_MINILM, options=_FIXED)
_ANY_IMAGE = {"shapes": {"gpu_0/data_0": ((1, None), 3, (1, None), (1, None))}}
_RESNET50 = _built("resnet50")

OPEN = ("minilm-open", "resnet50-open")
CLASSIC = (*models.ZOO, "resnet18")
MOBILE = ("fastestdet", "ultraface-rfb-320", "mobilenetv2-tf2onnx")

CASES = {
    case.name: case
    for case in (
        *map(_built, CLASSIC),
        *map(_shared, MOBILE),
        _shared("mnist-8"),
        _shared("silero-vad", options=_ONE_CHUNK, feeds=_audio_chunk),
        replace(_MINILM, twin=_FIXED_MINILM),
        replace(_MINILM, name="minilm-open", options={}, twin=_FIXED_MINILM),
        replace(_RESNET50, name="resnet50-open", options=_ANY_IMAGE, twin=_RESNET50),
        _built("resnet18-int8", quantised=True, twin=_built("resnet18")),
        _built("squeezenet-int8", quantised=True, twin=_built("squeezenet")),
        _built("minilm-int8", options=_RANGED, feeds=_tokens, quantised=True, twin=_MINILM),
    )
}
QUANTISED = tuple(name for name, case in CASES.items() if case.quantised)
