"""What the models share: rows of features in, scores and class labels out."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from onnc_wasm.lower.algebra.arrange import concat
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.reductions import place_of, reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, where
from onnc_wasm.lower.nodes.labels import labelled
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.activations import softmax

ml_operator = functools.partial(operator, domain="ai.onnx.ml")

# In the order of their numbers in TreeEnsemble.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def reals(x: Tensor) -> Tensor:
    """float64 stays; every other type is computed in float32."""
    return x if x.dtype == FLOAT64 else x.cast(FLOAT32)


def samples(x: Tensor) -> Tensor:
    """`[sample, feature]`. A vector is one sample."""
    if x.rank not in (1, 2):
        raise Error(f"its input must be samples by features, not {list(x.shape)}")
    return x.unsqueeze([0]) if x.rank == 1 else x


def table(name: str, values: Sequence[float], rows: int, dtype: DType) -> Tensor:
    """An attribute's flat list as a matrix."""
    if rows < 1 or not values or len(values) % rows:
        raise Error(f"attribute {name!r} holds {len(values)} values, which are not {rows} row(s)")
    return constant(np.reshape(values, (rows, -1)), dtype)


def vector(name: str, values: Sequence[float], length: int, dtype: DType) -> Tensor:
    if len(values) != length:
        raise Error(f"attribute {name!r} must hold {length} value(s), not {len(values)}")
    return constant(values, dtype)


def class_labels(numbers: Sequence[int], strings: Sequence[str]) -> Sequence[int] | Sequence[str]:
    if bool(numbers) == bool(strings):
        raise Error("it must have class labels that are either integers or strings")
    return numbers or strings


def best_label(scores: Tensor, labels: Sequence[int] | Sequence[str]) -> Tensor:
    """The label of each sample's first greatest score."""
    if scores.shape[1] != len(labels):
        raise Error(f"it has {len(labels)} class label(s) for {scores.shape[1]} score(s)")
    best = place_of("max", scores, 1).pick(1, 0)
    if isinstance(labels[0], str):
        return labelled(best, list(map(str, labels)))
    return take(constant(labels, INT64), best, 0)


def two_sided(score: Tensor) -> Tensor:
    """The scores of two classes, from a column that speaks for the second."""
    return concat([-score, score], 1)


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    match post_transform:
        case "NONE":
            return scores
        case "LOGISTIC":
            return apply("sigmoid", scores)
        case "SOFTMAX":
            return softmax(scores)
        case "SOFTMAX_ZERO":
            powers = apply("exp", scores - reduce("max", scores, [1]))
            powers = where(apply("abs", scores) > 1e-7, powers, 0)
            total = reduce("add", powers, [1])
            return where(total > 0, powers / total, 1 / constant(scores.shape[1], FLOAT32))
        case "PROBIT":
            return _inverse_erf(scores * 2 - 1) * math.sqrt(2)
    raise Error(f"attribute 'post_transform' cannot be {post_transform!r}")


def _inverse_erf(x: Tensor) -> Tensor:
    """Winitzki's approximation, good to 0.2%, which is what ONNX's reference computes too."""
    a = 0.147
    logarithm = apply("log", (1 - x) * (x + 1))
    middle = logarithm / 2 + 2 / (math.pi * a)
    size = apply("sqrt", apply("sqrt", middle * middle - logarithm / a) - middle)
    return where(x < 0, -size, size)
