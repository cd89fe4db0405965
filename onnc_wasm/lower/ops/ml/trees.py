"""Tree ensembles: read from their attributes into a `Forest`."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, Array
from onnc_wasm.lower.algebra.arrange import concat
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.ops.ml import common
from onnc_wasm.lower.ops.ml.common import ml_operator
from onnc_wasm.lower.ops.ml.forests import AGGREGATES, EQUAL, GREATER, LESS, MISSING, Forest, Split

# In the order of their numbers in TreeEnsemble.
COMPARISONS = {
    "BRANCH_LEQ": LESS | EQUAL,
    "BRANCH_LT": LESS,
    "BRANCH_GTE": GREATER | EQUAL,
    "BRANCH_GT": GREATER,
    "BRANCH_EQ": EQUAL,
    "BRANCH_NEQ": LESS | GREATER | MISSING,
}

_MEMBER = len(COMPARISONS)
_Item = TypeVar("_Item")


@ml_operator("TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Tensor,
    *,
    aggregate_function: str = "SUM",
    n_targets: int = 1,
    post_transform: str = "NONE",
    **lists: Any,
) -> Tensor:
    scores = _forest(lists, "target").scores(x, n_targets, aggregate_function)
    if base := _listed(lists, "base_values"):
        scores = scores + common.vector("base_values", base, n_targets, FLOAT64)
    return common.transformed(scores.cast(FLOAT32), post_transform)


@ml_operator("TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **lists: Any,
) -> list[Tensor]:
    labels = common.class_labels(classlabels_int64s, classlabels_strings)
    scores = _forest(lists, "class").scores(x, len(labels))
    base, class_ids = _listed(lists, "base_values"), _listed(lists, "class_ids")
    if len(labels) == 2 and len(set(class_ids)) == 1:
        # Exporters give two classes one score: the second's probability, or else a margin.
        score = (scores.narrow(1, class_ids[0], 1) + (base[-1] if base else 0)).cast(FLOAT32)
        weights = _listed(lists, "class_weights")
        is_probability = min(weights) >= 0 and post_transform in ("NONE", "PROBIT")
        scores = concat([1 - score, score], 1) if is_probability else common.two_sided(score)
    elif base:
        scores = scores + common.vector("base_values", base, len(labels), FLOAT64)
    scores = scores.cast(FLOAT32)
    return [common.best_label(scores, labels), common.transformed(scores, post_transform)]


def _forest(lists: Mapping[str, Any], leaves: str) -> Forest:
    """From the attributes `nodes_*`, and `target_*` or `class_*` for the `leaves`.

    A tree's first node is its root. Hit rates are only a hint for speed.
    """

    def rows(prefix: str, *names: str) -> list[tuple[Any, ...]]:
        return _rows(prefix, *(_listed(lists, f"{prefix}_{name}") for name in names))

    votes = rows(leaves, "treeids", "nodeids", "ids", "weights")
    forest = Forest()
    links: dict[tuple[int, int], int] = {}
    fork_numbers, leaf_numbers = itertools.count(), itertools.count()
    roots: dict[int, int] = {}
    for tree, node, mode in rows("nodes", "treeids", "nodeids", "modes"):
        if mode != "LEAF" and mode not in COMPARISONS:
            raise Error(f"attribute 'nodes_modes' cannot hold {mode!r}")
        if (tree, node) in links:
            raise Error(f"tree {tree} has two nodes numbered {node}")
        links[tree, node] = ~next(leaf_numbers) if mode == "LEAF" else next(fork_numbers)
        roots.setdefault(tree, links[tree, node])

    def link(tree: int, node: int) -> int:
        if (tree, node) not in links:
            raise Error(f"tree {tree} has no node {node}")
        return links[tree, node]

    forest.roots = list(roots.values())
    forest.leaves = [[] for _ in range(next(leaf_numbers))]
    nodes = rows("nodes", "treeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    tracks_true = lists.get("nodes_missing_value_tracks_true") or [0] * len(nodes)
    for node, missing in _rows("nodes", nodes, tracks_true):
        tree, mode, feature, threshold, if_true, if_false = node
        if mode != "LEAF":
            outcomes = COMPARISONS[mode] | (MISSING if missing else 0)
            sides = link(tree, if_true), link(tree, if_false)
            forest.forks.append(Split(feature, threshold, outcomes, *sides))
    for tree, node, target, weight in votes:
        if link(tree, node) < 0:
            forest.leaves[~link(tree, node)].append((target, weight))
    return forest


@ml_operator("TreeEnsemble", since=5)
def tree_ensemble(
    x: Tensor,
    *,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    tree_roots: Sequence[int],
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    n_targets: int = 1,
    nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    post_transform: int = 0,
) -> Tensor:
    leaves = _rows("leaf", leaf_targetids, _floats(leaf_weights))
    nodes = _rows(
        "nodes",
        nodes_modes.ravel().tolist(),
        nodes_featureids,
        _floats(nodes_splits),
        _links(nodes_truenodeids, nodes_trueleafs),
        _links(nodes_falsenodeids, nodes_falseleafs),
        nodes_missing_value_tracks_true or [0] * nodes_modes.size,
    )
    members = iter(_floats(membership_values))
    forks: list[Split] = []
    further: list[Split] = []
    for mode, feature, threshold, if_true, if_false, missing in nodes:
        if mode == _MEMBER:
            # A set becomes a chain of tests for equality, whose later links go after all nodes.
            threshold, *others = _next_set(members)
            for member in others:
                further.append(Split(feature, member, EQUAL, if_true, if_false))
                if_false = len(nodes) + len(further) - 1
        outcomes = _numbered("nodes_modes", mode, [*COMPARISONS.values(), EQUAL])
        outcomes |= MISSING if missing else 0
        forks.append(Split(feature, threshold, outcomes, if_true, if_false))
    forest = Forest(list(tree_roots), forks + further, [[leaf] for leaf in leaves])
    aggregate = _numbered("aggregate_function", aggregate_function, AGGREGATES)
    transform = _numbered("post_transform", post_transform, common.TRANSFORMS)
    return common.transformed(forest.scores(x, n_targets, aggregate).cast(x.dtype), transform)


def _links(numbers: Sequence[int], are_leaves: Sequence[int]) -> list[int]:
    if min(numbers, default=0) < 0:
        raise Error("its trees lead to nodes that do not exist")
    return [~n if is_leaf else n for n, is_leaf in _rows("nodes", numbers, are_leaves)]


def _next_set(members: Iterator[float]) -> list[float]:
    """NaN ends each set, and stands for an empty one since it equals nothing."""
    return list(itertools.takewhile(lambda member: not math.isnan(member), members)) or [math.nan]


def _numbered(name: str, number: int, choices: Sequence[_Item]) -> _Item:
    if number not in range(len(choices)):
        raise Error(f"attribute {name!r} cannot hold {number}")
    return choices[number]


def _listed(lists: Mapping[str, Any], name: str) -> Sequence[Any]:
    """An attribute that may come as a list or, to be float64, as a tensor."""
    tensor = lists.get(f"{name}_as_tensor")
    return list(lists.get(name, ())) if tensor is None else _floats(tensor)


def _floats(tensor: Array | None) -> Sequence[float]:
    return () if tensor is None else np.ravel(tensor).astype(FLOAT64).tolist()


def _rows(prefix: str, *columns: Sequence[Any]) -> list[tuple[Any, ...]]:
    if len(set(map(len, columns))) > 1:
        raise Error(f"its attributes '{prefix}_*' are not all of one length")
    return list(zip(*columns, strict=True))
