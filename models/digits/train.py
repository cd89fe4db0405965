"""Trains digits.onnx in numpy: `python -m models.digits.train`.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository): 1,797 images of 8x8 pixels.
"""

import io
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from models.digits import MODEL, SAMPLE
from models.network import Floats, Network
from onnc_wasm.support.atomic import write_file

SIDE, CLASSES, CHANNELS = 8, 10, 16
EPOCHS, BATCH, LEARNING_RATE, MOMENTUM = 40, 32, 0.05, 0.9


class Digits(NamedTuple):
    images: Floats  # N x 1 x 8 x 8, from 0 (paper) to 1 (ink).
    labels: NDArray[np.integer[Any]]


class Weights(NamedTuple):
    """The net is a 3x3 convolution, Relu, 2x2 max pooling, a dense layer and Softmax."""

    filters: Floats
    filter_bias: Floats
    dense: Floats
    dense_bias: Floats


class Activations(NamedTuple):
    patches: Floats  # N x 8 x 8 x 3 x 3
    windows: Floats  # The Relu's output by pooling window: N x C x 4 x 2 x 4 x 2.
    pooled: Floats  # N x C x 4 x 1 x 4 x 1
    probabilities: Floats


def load_data() -> tuple[Digits, Digits]:
    """The training digits, and the fifth that is held out."""
    data = load_digits()
    images = (data.images[:, None] / 16).astype(np.float32)
    held_out = np.arange(len(images)) % 5 == 0
    return (
        Digits(images[~held_out], data.target[~held_out]),
        Digits(images[held_out], data.target[held_out]),
    )


def forward(weights: Weights, images: Floats) -> Activations:
    padded = np.pad(images[:, 0], ((0, 0), (1, 1), (1, 1)))
    patches = sliding_window_view(padded, (3, 3), axis=(1, 2))
    maps = np.einsum("nyxij,cij->ncyx", patches, weights.filters, optimize=True)
    rectified = np.maximum(maps + weights.filter_bias[:, None, None], 0)
    windows = rectified.reshape(-1, CHANNELS, SIDE // 2, 2, SIDE // 2, 2)
    pooled = windows.max(axis=(3, 5), keepdims=True)
    logits = pooled.reshape(len(images), -1) @ weights.dense.T + weights.dense_bias
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return Activations(patches, windows, pooled, powers / powers.sum(axis=1, keepdims=True))


def gradients(weights: Weights, batch: Digits) -> Weights:
    """Of the mean cross-entropy."""
    patches, windows, pooled, probabilities = forward(weights, batch.images)
    count = len(batch.labels)
    by_logits = (probabilities - np.eye(CLASSES)[batch.labels]) / count
    by_pooled = (by_logits @ weights.dense).reshape(pooled.shape)
    # Only a window's largest value has an effect. Blank paper gives ties, which share it.
    largest = windows == pooled
    shares = largest / largest.sum(axis=(3, 5), keepdims=True)
    by_maps = (by_pooled * shares * (windows > 0)).reshape(count, CHANNELS, SIDE, SIDE)
    return Weights(
        filters=np.einsum("ncyx,nyxij->cij", by_maps, patches, optimize=True),
        filter_bias=by_maps.sum(axis=(0, 2, 3)),
        dense=by_logits.T @ pooled.reshape(count, -1),
        dense_bias=by_logits.sum(axis=0),
    )


def train(data: Digits, epochs: int = EPOCHS) -> Weights:
    random = np.random.default_rng(0)
    features = CHANNELS * (SIDE // 2) ** 2
    weights = Weights(
        filters=random.normal(0, np.sqrt(2 / 9), (CHANNELS, 3, 3)),
        filter_bias=np.zeros(CHANNELS),
        dense=random.normal(0, np.sqrt(1 / features), (CLASSES, features)),
        dense_bias=np.zeros(CLASSES),
    )
    velocities = [np.zeros_like(weight) for weight in weights]
    for _ in range(epochs):
        order = random.permutation(len(data.labels))
        for chosen in np.array_split(order, len(order) // BATCH):
            slopes = gradients(weights, Digits(data.images[chosen], data.labels[chosen]))
            for weight, velocity, slope in zip(weights, velocities, slopes, strict=True):
                velocity[...] = MOMENTUM * velocity - LEARNING_RATE * slope
                weight += velocity
    return weights


def export(weights: Weights) -> onnx.ModelProto:
    net = Network("digits", "image", [1, 1, SIDE, SIDE])
    x = net.conv(
        "image", net.weight(weights.filters[:, None]), net.weight(weights.filter_bias), size=3
    )
    x = net.max_pool(net.apply("Relu", x), size=2, stride=2)
    net.apply("Softmax", net.dense(x, net.weight(weights.dense), net.weight(weights.dense_bias)))
    return net.finish("probabilities", [1, CLASSES])


def main() -> None:
    training, held_out = load_data()
    weights = train(training)
    guesses = forward(weights, held_out.images).probabilities.argmax(axis=1)
    print(f"{np.mean(guesses == held_out.labels):.1%} of {len(guesses)} held-out digits are right")

    sample = io.BytesIO()
    np.save(sample, held_out.images[held_out.labels == 7][:1])
    write_file(SAMPLE, sample.getvalue())
    write_file(MODEL, export(weights).SerializeToString())


if __name__ == "__main__":
    main()
