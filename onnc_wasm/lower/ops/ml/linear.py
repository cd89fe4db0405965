"""Linear models, and support vector machines, which are linear in their similarities."""

import itertools
from collections.abc import Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, Array
from onnc_wasm.lower.algebra.arrange import contiguous, fitted
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.routines import call_special
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, where
from onnc_wasm.lower.ops.ml import common
from onnc_wasm.lower.ops.ml.common import ml_operator

# libsvm keeps the chance of one class against another this far from 0 and 1.
MIN_CHANCE = 1e-7


@ml_operator("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    return common.transformed(_scores(x, coefficients, intercepts, targets), post_transform)


@ml_operator("LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor]:
    """`multi_class` tells how the model was trained; `post_transform` already follows from it."""
    labels = common.class_labels(classlabels_ints, classlabels_strings)
    rows = len(coefficients) // max(sizes.high(common.samples(x).shape[1]), 1)
    scores = _scores(x, coefficients, intercepts, len(intercepts) or rows)
    if (scores.shape[1], len(labels)) == (1, 2):
        scores = common.two_sided(scores)
    return [common.best_label(scores, labels), common.transformed(scores, post_transform)]


def _scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Tensor:
    x = common.reals(common.samples(x))
    scores = matmul(x, common.table("coefficients", coefficients, count, x.dtype).move_axis(0, 1))
    if intercepts:
        scores = scores + common.vector("intercepts", intercepts, count, x.dtype)
    return scores.cast(FLOAT32)


@ml_operator("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
) -> Tensor:
    """Without support vectors, the coefficients weigh the features themselves."""
    x = common.reals(common.samples(x))
    if n_supports:
        vectors = common.table("support_vectors", support_vectors, n_supports, x.dtype)
        x = _similarities(x, vectors, kernel_type, kernel_params)
    weights = common.table("coefficients", coefficients, 1, x.dtype).move_axis(0, 1)
    scores = (matmul(x, weights) + common.vector("rho", rho, 1, x.dtype)).cast(FLOAT32)
    if one_class:
        scores = where(scores > 0, constant(1, FLOAT32), -1)
    return common.transformed(scores, post_transform)


@ml_operator("SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    rho: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> list[Tensor]:
    """Each pair of classes holds a contest, and the class that wins the most is the label."""
    x = common.reals(common.samples(x))
    labels = common.class_labels(classlabels_ints, classlabels_strings)
    if not any(vectors_per_class):
        weights = common.table("coefficients", coefficients, len(labels), x.dtype).move_axis(0, 1)
        scores = (matmul(x, weights) + common.vector("rho", rho[:1], 1, x.dtype)).cast(FLOAT32)
        return [common.best_label(scores, labels), common.transformed(scores, post_transform)]
    if len(vectors_per_class) != len(labels) or min(vectors_per_class) < 0:
        raise Error(f"attribute 'vectors_per_class' must hold {len(labels)} counts")

    pairs = list(itertools.combinations(range(len(labels)), 2))
    vectors = common.table("support_vectors", support_vectors, sum(vectors_per_class), x.dtype)
    weights = common.table("coefficients", coefficients, len(labels) - 1, x.dtype)
    weights = fitted("'coefficients'", weights, (len(labels) - 1, sum(vectors_per_class)))
    by_pair = Tensor.of(_weights_by_pair(weights.array, vectors_per_class))
    margins = matmul(_similarities(x, vectors, kernel_type, kernel_params), by_pair)
    margins = margins + common.vector("rho", rho, len(pairs), x.dtype)

    first, second = (np.eye(len(labels))[list(side)] for side in zip(*pairs, strict=True))
    wins = matmul((margins > 0).cast(FLOAT32), constant(first - second, FLOAT32))
    label = common.best_label(wins + constant(second.sum(0), FLOAT32), labels)
    if prob_a or prob_b:
        slope = common.vector("prob_a", prob_a, len(pairs), x.dtype)
        shift = common.vector("prob_b", prob_b, len(pairs), x.dtype)
        scores = _coupled(apply("sigmoid", -(margins * slope + shift)), len(labels))
    else:
        scores = common.two_sided(margins) if len(pairs) == 1 else margins
    return [label, common.transformed(scores.cast(FLOAT32), post_transform)]


def _similarities(x: Tensor, vectors: Tensor, kind: str, parameters: Sequence[float]) -> Tensor:
    """The kernel function, for each sample and support vector."""
    if len(parameters) not in (0, 3):
        raise Error("attribute 'kernel_params' must hold gamma, coef0 and degree")
    gamma, shift, degree = parameters or (0, 0, 0)
    x = fitted("its input", x, (x.shape[0], vectors.shape[1]))
    if kind == "RBF":
        # Expanding the square into a product would cancel away the digits of near neighbours.
        gaps = x.unsqueeze([1]) - vectors
        return apply("exp", reduce("add", gaps * gaps, [2]).pick(2, 0) * -gamma)
    products = matmul(x, vectors.move_axis(0, 1))
    match kind:
        case "LINEAR":
            return products
        case "POLY":
            return apply("pow", products * gamma + shift, degree)
        case "SIGMOID":
            return apply("tanh", products * gamma + shift)
    raise Error(f"attribute 'kernel_type' cannot be {kind!r}")


def _weights_by_pair(weights: Array, vectors_per_class: Sequence[int]) -> Array:
    """libsvm gives each vector a weight against each other class. This is `[vector, pair]`."""
    owners = np.repeat(np.arange(len(vectors_per_class)), vectors_per_class)
    columns = [
        np.where(owners == first, weights[second - 1], weights[first] * (owners == second))
        for first, second in itertools.combinations(range(len(vectors_per_class)), 2)
    ]
    return np.stack(columns, 1)


def _coupled(chances: Tensor, classes: int) -> Tensor:
    """The probabilities of all classes, from the chance of the first in each pair."""
    chances = apply("min", apply("max", chances.cast(FLOAT64), MIN_CHANCE), 1 - MIN_CHANCE)
    return call_special(
        "couple",
        Tensor.empty(FLOAT64, (chances.shape[0], classes)),
        scratch_bytes=8 * classes * (classes + 1),
        parallel=False,
        chances=contiguous(chances),
        samples=chances.shape[0],
        classes=classes,
    )
