"""Linear models."""

from collections.abc import Sequence

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.ops.ml import common
from onnc_wasm.lower.ops.ml.common import ml_operator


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
