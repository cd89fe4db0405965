"""How each file is made, and inputs of three sizes for it."""

import importlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import models
from models.catalogue import BUILT
from models.published import language, speech
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.support.atomic import write_file
from onnc_wasm.tools.verify.compare import Comparison, compare

Feeds = dict[str, Array]
Sizes = tuple[tuple[int, ...], ...]
Judge = Callable[[Array, Array], Comparison]


@dataclass(frozen=True)
class Published:
    make: Callable[[], bytes]
    draw: Callable[..., Feeds]  # From a random generator and one set of sizes.
    sizes: Sizes
    judge: Judge | None = None  # In place of `verify`'s own.

    def feeds(self) -> list[Feeds]:
        return [self.draw(np.random.default_rng(0), *sizes) for sizes in self.sizes]


def roughly(actual: Array, expected: Array) -> Comparison:
    """By Euclidean length. A tie rounded the other way moves a value by a whole step, and later
    layers spread that, so no two int8 engines agree closely. A wrong kernel gives about 1."""
    if actual.shape != expected.shape or not expected.size:
        return compare(actual, expected)
    error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return Comparison(error <= 0.1, f"off by {error:.2g} of its length", error)


def path(name: str) -> Path:
    """Makes the file on first use."""
    if not (file := BUILT / "published" / f"{name}.onnx").exists():
        write_file(file, PUBLISHED[name].make())
    return file


def exported(name: str, tiny: bool = False) -> bytes:
    content: bytes = getattr(importlib.import_module("models.published.exports"), name)(tiny)
    return content


def _deployed(name: str, shape: tuple[int, ...], judge: Judge | None = None) -> Published:
    def make() -> bytes:
        content: bytes = importlib.import_module("models.published.exports").deployed(name, shape)
        return content

    def draw(random: np.random.Generator, *sizes: int) -> Feeds:
        return {"input": _normal(random, *sizes)}

    return Published(make, draw, (shape,), judge)


def at_extended_level(source: bytes | Path) -> bytes:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(saved := Path(folder, "model.onnx"))
        onnxruntime.InferenceSession(source, options)
        return saved.read_bytes()


def optimized_minilm() -> bytes:
    from onnxruntime.transformers.optimizer import optimize_model

    # Its other levels only add a pass of onnxruntime's own, and import PyTorch.
    optimized = optimize_model(str(models.path("minilm")), "bert", 12, 384, opt_level=0)
    optimized.topological_sort()
    content: bytes = optimized.model.SerializeToString()
    return content


def _downloaded(repository: str, revision: str, name: str) -> bytes:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name, revision=revision)).read_bytes()


def _scikit_learn(name: str) -> bytes:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn import compose, impute, linear_model, multioutput, pipeline, preprocessing

    random = np.random.default_rng(1)
    x, classifier = _rows(random, 80)["X"], linear_model.LogisticRegression()
    types: list[tuple[str, Any]] = [("X", FloatTensorType([None, 4]))]
    options = None
    if name == "knn-imputer":
        estimator = impute.KNNImputer(n_neighbors=3).fit(_rows_with_gaps(random, 80)["X"])
    elif name == "multi-output":
        targets = np.stack([x[:, 0] > 0, np.digitize(x[:, 1], [-0.5, 0.5])], 1)
        estimator = multioutput.MultiOutputClassifier(classifier).fit(x, targets)
        options = {"zipmap": False}
    else:
        cities = random.choice(_CITIES[:-1], (80, 1)).astype(object)
        encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
        steps = [("city", encoder, [0]), ("X", preprocessing.StandardScaler(), [1, 2, 3, 4])]
        estimator = pipeline.make_pipeline(compose.ColumnTransformer(steps), classifier)
        estimator.fit(np.hstack([cities, x]), (x[:, 0] + (cities[:, 0] == "Oslo") > 0).astype(int))
        types.insert(0, ("city", StringTensorType([None, 1])))
    content: bytes = to_onnx(estimator, initial_types=types, options=options).SerializeToString()
    return content


_CITIES = ("Lima", "Oslo", "Århus", "unheard of")


def _normal(random: np.random.Generator, *shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def _rows(random: np.random.Generator, count: int) -> Feeds:
    return {"X": _normal(random, count, 4)}


def _rows_with_gaps(random: np.random.Generator, count: int) -> Feeds:
    gaps = random.integers(0, 6, (count, 1)) == np.arange(4)
    return {"X": np.where(gaps, np.nan, _normal(random, count, 4))}


def _rows_with_cities(random: np.random.Generator, count: int) -> Feeds:
    return {"city": random.choice(_CITIES, (count, 1)).astype(object), **_rows(random, count)}


def _images(random: np.random.Generator, batch: int, height: int, width: int) -> Feeds:
    return {"pixel_values": _normal(random, batch, 3, height, width)}


def _masked_images(random: np.random.Generator, batch: int, height: int, width: int) -> Feeds:
    mask = np.ones((batch, height, width), np.int64)
    # An edge at the middle can be a tie in Resize, which onnxruntime rounds unlike PyTorch.
    mask[1:, :, width * 3 // 5 :] = 0
    return {**_images(random, batch, height, width), "pixel_mask": mask}


def _sound(random: np.random.Generator, batch: int, samples: int) -> Feeds:
    return {"input_values": _normal(random, batch, samples)}


def _tokens(random: np.random.Generator, batch: int, length: int) -> Feeds:
    ids, mask = random.integers(1000, 20000, (batch, length)), np.ones((batch, length), np.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def _piper_phonemes(random: np.random.Generator, batch: int, length: int) -> Feeds:
    """The first and last of the scales are those of the noise."""
    ids, lengths = random.integers(14, 60, (batch, length)), length - np.arange(batch)
    return {"input": ids, "input_lengths": lengths, "scales": np.array([0, 1, 0], np.float32)}


def _kokoro(name: str) -> Published:
    make = partial(_downloaded, *_KOKORO, f"onnx/{name}.onnx")
    words = (4,), (9,), (2,)
    judge = partial(speech.sounds_alike, on_average="quantized" in name)
    return Published(make, lambda _, count: speech.for_kokoro(count), words, judge)


def _whisper(name: str, draw: Callable[..., Feeds], sizes: Sizes) -> Published:
    make = partial(_downloaded, *_WHISPER, f"onnx/{name}.onnx")
    return Published(make, draw, sizes, roughly if "quantized" in name else None)


def _smollm2(
    make: Callable[[], bytes], genai: bool = False, judge: Judge | None = None
) -> Published:
    return Published(make, partial(language.step, positions=not genai), _STEPS, judge)


_PIPER = (
    "rhasspy/piper-voices",
    "787e2bde51f316fdd6727dbe37b765f37c766413",
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
)
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "1939ad2a8e416c0acfeecc08a694d14ef25f2231"
_WHISPER = "Xenova/whisper-tiny", "5332fcc35e32a33b86612b9a57a89be7906102b1"
# For 16-bit activations, and for Piper, where onnxruntime itself is up to 3.5e-4 from float64.
_LOOSELY = partial(compare, tolerance=1e-3)
_TEXTS = (1, 16), (3, 41), (2, 1)
_PHOTOS = (1, 224, 224), (2, 126, 182), (1, 75, 301)
_STEPS = (1, 0, 19), (1, 19, 1), (2, 5, 1)
_CLIPS = (1,), (2,), (1,)
_TABLES = (1,), (50,), (7,)

CONVOLUTIONAL = {
    **dict.fromkeys(("mobilenetv2", "mobilenetv3-large", "efficientnet-b0"), (1, 3, 224, 224)),
    **dict.fromkeys(("mobilevit-xs", "unet"), (1, 3, 256, 256)),
    "yolov8n": (1, 3, 640, 640),
}
PRODUCT_BOUND = {
    **dict.fromkeys(("convnext-t", "swin-t", "dinov2-s"), (1, 3, 224, 224)),
    "segformer-b0": (1, 3, 512, 512),
    "wav2vec2-base": (1, 48000),
}

PUBLISHED = {
    **{name: _deployed(name, shape) for name, shape in (CONVOLUTIONAL | PRODUCT_BOUND).items()},
    # Its seeded weights leave onnxruntime 4e-5 from float64, and Winograd up to 3e-4.
    "yolov8n": _deployed("yolov8n", CONVOLUTIONAL["yolov8n"], partial(compare, tolerance=5e-4)),
    "minilm": Published(lambda: models.path("minilm").read_bytes(), _tokens, _TEXTS),
    "minilm-optimized": Published(optimized_minilm, _tokens, _TEXTS),
    "mobilenetv3": Published(partial(exported, "mobilenet_v3"), _images, _PHOTOS),
    "mobilenetv3-extended": Published(
        lambda: at_extended_level(exported("mobilenet_v3")), _images, _PHOTOS
    ),
    "dinov2": Published(partial(exported, "dinov2"), _images, _PHOTOS),
    "detr": Published(partial(exported, "detr"), _masked_images, _PHOTOS),
    "swin": Published(
        partial(exported, "swin"), _images, ((1, 224, 224), (2, 257, 289), (1, 300, 250))
    ),
    "detector": Published(partial(exported, "detector"), _images, _PHOTOS),
    "wav2vec2": Published(partial(exported, "wav2vec2"), _sound, ((1, 16000), (2, 5003), (1, 400))),
    "piper": Published(
        partial(_downloaded, *_PIPER), _piper_phonemes, ((1, 21), (2, 9), (1, 3)), _LOOSELY
    ),
    "kokoro": _kokoro("model"),
    "kokoro-int8": _kokoro("model_quantized"),
    "whisper-encoder": _whisper("encoder_model", speech.for_encoder, _CLIPS),
    "whisper-encoder-int8": _whisper("encoder_model_quantized", speech.for_encoder, _CLIPS),
    "whisper-decoder": _whisper("decoder_model_merged", speech.for_decoder, _STEPS),
    "whisper-decoder-int8": _whisper("decoder_model_merged_quantized", speech.for_decoder, _STEPS),
    "smollm2-f32": _smollm2(language.by_optimum),
    "smollm2-int8": _smollm2(lambda: language.in_int8(path("smollm2-f32")), judge=roughly),
    "smollm2-q4": _smollm2(lambda: language.in_4_bits(path("smollm2-f32")), judge=_LOOSELY),
    "smollm2-q4-tied": _smollm2(
        lambda: language.in_4_bits(path("smollm2-f32"), tied=True), judge=_LOOSELY
    ),
    "smollm2-genai-f32": _smollm2(partial(language.by_genai, "fp32"), genai=True),
    "smollm2-genai-q4": _smollm2(partial(language.by_genai, "int4"), genai=True, judge=roughly),
    "knn-imputer": Published(partial(_scikit_learn, "knn-imputer"), _rows_with_gaps, _TABLES),
    "multi-output": Published(partial(_scikit_learn, "multi-output"), _rows, _TABLES),
    "text-column": Published(partial(_scikit_learn, "text-column"), _rows_with_cities, _TABLES),
}
