"""int8 files as onnxruntime's own tool writes them: QDQ, with per-channel weights."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.version_converter

from models.network import Floats
from models.resnet import IMAGENET_DEVIATION, IMAGENET_MEAN

_SIDE = 224
_SAMPLES = 16
_PER_CHANNEL_OPSET = 13


def quantise(float_file: Path, samples: Iterator[Floats]) -> bytes:
    from onnxruntime import quantization  # Slow to import.

    model = onnx.version_converter.convert_version(onnx.load(float_file), _PER_CHANNEL_OPSET)
    model.ir_version = 7
    feeds = ({model.graph.input[0].name: sample} for sample in samples)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            result,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return result.read_bytes()


def noise() -> Iterator[Floats]:
    """What the seeded nets are scaled for."""
    random = np.random.default_rng(0)
    for _ in range(_SAMPLES):
        yield random.standard_normal((1, 3, _SIDE, _SIDE), np.float32)


def photo_crops() -> Iterator[Floats]:
    """Parts of scikit-learn's two sample photos, normalised for ImageNet."""
    from sklearn.datasets import load_sample_images  # Slow to import.

    random = np.random.default_rng(0)
    photos = load_sample_images().images
    for index in range(_SAMPLES):
        photo = photos[index % len(photos)]
        top, left = (random.integers(size - _SIDE) for size in photo.shape[:2])
        crop = photo[top : top + _SIDE, left : left + _SIDE] / 255
        normalised = (crop - IMAGENET_MEAN) / IMAGENET_DEVIATION
        yield normalised.transpose(2, 0, 1)[None].astype(np.float32, order="C")
