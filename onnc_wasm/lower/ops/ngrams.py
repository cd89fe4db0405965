"""TfIdfVectorizer, on tokens that are integers or strings."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, INT64, STRING, Array
from onnc_wasm.lower.algebra.arrange import concat
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant
from onnc_wasm.lower.nodes import labels
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.gathering import scatter_elements
from onnc_wasm.lower.trace import Builder


@operator("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
    builder: Builder,
) -> Tensor:
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    if pool_strings or labels.element_type(x) == STRING:
        x = labels.as_words(builder, x)
        pool_int64s = labels.word_indices(builder, pool_strings).tolist()
    if x.rank not in (1, 2) or x.dtype.kind != "i":
        raise Error(f"it takes integers or strings of rank 1 or 2, not {x.dtype}{list(x.shape)}")
    pools = _pools(pool_int64s, ngram_counts)
    if sum(map(len, pools)) != len(ngram_indexes) or min(ngram_indexes, default=-1) < 0:
        raise Error("attribute 'ngram_indexes' must hold a place for each n-gram")
    if len(weights) not in (0, len(ngram_indexes)):
        raise Error("attribute 'weights' must hold a weight for each n-gram")

    def count(pool: Array) -> Tensor:
        total, length = constant(0, FLOAT32).expand((*x.shape[:-1], len(pool))), pool.shape[1]
        skips = min(max_skip_count, sizes.high(x.shape[-1])) if length > 1 else 0
        for skip in range(skips + 1 if min_gram_length <= length <= max_gram_length else 0):
            total = total + _occurrences(x.cast(INT64), pool, skip + 1)
        return total

    counts = concat(list(map(count, pools)), x.rank - 1)
    if mode == "IDF":
        counts = apply("at_most", counts, 1)
    if mode != "TF" and weights:
        counts = counts * constant(weights, FLOAT32)
    zeros = constant(0, FLOAT32).expand((*x.shape[:-1], max(ngram_indexes) + 1))
    places = constant(ngram_indexes, INT64).expand(counts.shape)
    return scatter_elements(zeros, places, counts, axis=-1, reduction="add")


def _pools(tokens: Sequence[int], starts: Sequence[int]) -> list[Array]:
    """A matrix for each length, with an n-gram in each row."""
    spans = list(enumerate(itertools.pairwise([*starts, len(tokens)]), start=1))
    if any(not 0 <= start <= end or (end - start) % length for length, (start, end) in spans):
        raise Error("attribute 'ngram_counts' does not divide the pool into whole n-grams")
    return [np.array(tokens[a:b], INT64).reshape(-1, length) for length, (a, b) in spans]


def _occurrences(x: Tensor, pool: Array, step: int) -> Tensor:
    """Fusion turns the comparisons into one loop nest, so the matches are never stored."""
    places = sizes.maximum(x.shape[-1] - (pool.shape[1] - 1) * step, 0)
    matches = (
        x.narrow(-1, index * step, places).unsqueeze([x.rank]).equal(constant(column, INT64))
        for index, column in enumerate(pool.T)
    )
    return reduce("add", functools.reduce(Tensor.__and__, matches).cast(FLOAT32), [-2]).pick(-2, 0)
