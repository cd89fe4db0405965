"""Forests of 300 trees, which scikit-learn fits to seeded data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

TREES, FEATURES = 300, 30


def samples(count: int, seed: int, missing: float = 0) -> NDArray[np.float32]:
    """With NaN for a share of the values that are `missing`."""
    random = np.random.default_rng(seed)
    values = random.standard_normal((count, FEATURES), np.float32)
    return np.where(random.random(values.shape) < missing, np.float32("nan"), values)


def boosted() -> bytes:
    """Regression by full trees of depth 6, as XGBoost grows them."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    shape = {"max_depth": 6, "max_leaf_nodes": None, "min_samples_leaf": 5}
    model = HistGradientBoostingRegressor(max_iter=TREES, early_stopping=False, **shape)
    x = samples(10_000, seed=1)
    return _exported(model.fit(x, _amounts(x)))


def leafwise() -> bytes:
    """Three classes by lopsided trees of 31 leaves, as LightGBM grows them, with missing values."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(max_iter=TREES // 3, early_stopping=False)
    x = samples(10_000, seed=1, missing=0.05)
    return _exported(model.fit(x, _classes(x)), zipmap=False)


def random() -> bytes:
    """Three classes by trees that are grown until their leaves are pure."""
    from sklearn.ensemble import RandomForestClassifier

    x = samples(3_000, seed=1)
    model = RandomForestClassifier(TREES, random_state=0)
    return _exported(model.fit(x, _classes(x)), zipmap=False)


def _amounts(x: NDArray[np.float32]) -> NDArray[np.float64]:
    """A small random network's, and some noise."""
    random = np.random.default_rng(2)
    weights = random.standard_normal((FEATURES, 8)) / np.arange(1, FEATURES + 1)[:, None] ** 0.5
    return np.asarray(np.tanh(np.nan_to_num(x) @ weights).sum(1) + random.normal(0, 0.3, len(x)))


def _classes(x: NDArray[np.float32]) -> NDArray[np.int64]:
    amounts = _amounts(x)
    return np.asarray(np.digitize(amounts, np.quantile(amounts, [1 / 3, 2 / 3])), np.int64)


def _exported(model: Any, **options: bool) -> bytes:
    from skl2onnx import to_onnx

    exported = to_onnx(model, samples(1, seed=0), options=options or None)
    return bytes(exported.SerializeToString())
