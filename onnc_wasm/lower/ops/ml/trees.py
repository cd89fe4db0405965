"""Tree ensembles: the lists of attributes that spell them, read into a `Forest`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, Array
from onnc_wasm.lower.algebra.arrange import concat
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.ops.ml import common
from onnc_wasm.lower.ops.ml.common import ml_operator
from onnc_wasm.lower.ops.ml.forest import AGGREGATES, COMPARISONS, EQUAL, MISSING, Forest, Fork

_MEMBER = len(COMPARISONS)
_Item = TypeVar("_Item")


@ml_operator("TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Tensor,
    *,
    aggregate_function: str = "SUM",
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    n_targets: int = 1,
    post_transform: str = "NONE",
    target_ids: Sequence[int] = (),
    target_nodeids: Sequence[int] = (),
    target_treeids: Sequence[int] = (),
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Array | None = None,
    **nodes: Any,
) -> Tensor:
    weights = _either(target_weights, target_weights_as_tensor)
    votes = _rows("target", target_treeids, target_nodeids, target_ids, weights)
    scores = _forest(votes, **nodes).scores(x, n_targets, aggregate_function)
    if base := _either(base_values, base_values_as_tensor):
        scores = scores + common.vector("base_values", base, n_targets, FLOAT64)
    return common.transformed(scores.cast(FLOAT32), post_transform)


@ml_operator("TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Tensor,
    *,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    class_ids: Sequence[int] = (),
    class_nodeids: Sequence[int] = (),
    class_treeids: Sequence[int] = (),
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **nodes: Any,
) -> list[Tensor]:
    labels = common.class_labels(classlabels_int64s, classlabels_strings)
    weights = _either(class_weights, class_weights_as_tensor)
    base = _either(base_values, base_values_as_tensor)
    votes = _rows("class", class_treeids, class_nodeids, class_ids, weights)
    scores = _forest(votes, **nodes).scores(x, len(labels))
    if len(labels) == 2 and len(set(class_ids)) == 1:
        # Exporters give two classes one score: the second's probability, or else a margin.
        score = (scores.narrow(1, class_ids[0], 1) + (base[-1] if base else 0)).cast(FLOAT32)
        is_probability = min(weights) >= 0 and post_transform in ("NONE", "PROBIT")
        scores = concat([1 - score, score], 1) if is_probability else common.two_sided(score)
    elif base:
        scores = scores + common.vector("base_values", base, len(labels), FLOAT64)
    scores = scores.cast(FLOAT32)
    return [common.best_label(scores, labels), common.transformed(scores, post_transform)]


def _forest(
    votes: Sequence[tuple[Any, ...]],
    *,
    nodes_falsenodeids: Sequence[int] = (),
    nodes_featureids: Sequence[int] = (),
    nodes_hitrates: Sequence[float] = (),
    nodes_hitrates_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_modes: Sequence[str] = (),
    nodes_nodeids: Sequence[int] = (),
    nodes_treeids: Sequence[int] = (),
    nodes_truenodeids: Sequence[int] = (),
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Array | None = None,
) -> Forest:
    """A tree's first node is its root. Hit rates are only a hint for speed."""
    forest = Forest()
    links: dict[tuple[int, int], int] = {}
    fork_numbers, leaf_numbers = itertools.count(), itertools.count()
    roots: dict[int, int] = {}
    for tree, node, mode in _rows("nodes", nodes_treeids, nodes_nodeids, nodes_modes):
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
    for tree, mode, feature, threshold, if_true, if_false, missing in _rows(
        "nodes",
        nodes_treeids,
        nodes_modes,
        nodes_featureids,
        _either(nodes_values, nodes_values_as_tensor),
        nodes_truenodeids,
        nodes_falsenodeids,
        nodes_missing_value_tracks_true or [0] * len(nodes_modes),
    ):
        if mode != "LEAF":
            outcomes = COMPARISONS[mode] | (MISSING if missing else 0)
            sides = link(tree, if_true), link(tree, if_false)
            forest.forks.append(Fork(feature, threshold, outcomes, *sides))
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
    leaves = _rows("leaf", leaf_targetids, _either((), leaf_weights))
    nodes = _rows(
        "nodes",
        nodes_modes.ravel().tolist(),
        nodes_featureids,
        _either((), nodes_splits),
        _links(nodes_truenodeids, nodes_trueleafs),
        _links(nodes_falsenodeids, nodes_falseleafs),
        nodes_missing_value_tracks_true or [0] * nodes_modes.size,
    )
    members = iter(_either((), membership_values))
    forks: list[Fork] = []
    further: list[Fork] = []
    for mode, feature, threshold, if_true, if_false, missing in nodes:
        if mode == _MEMBER:
            # A set becomes a chain of tests for equality, whose later links go after all nodes.
            threshold, *others = _next_set(members)
            for member in others:
                further.append(Fork(feature, member, EQUAL, if_true, if_false))
                if_false = len(nodes) + len(further) - 1
        outcomes = _numbered("nodes_modes", mode, [*COMPARISONS.values(), EQUAL])
        outcomes |= MISSING if missing else 0
        forks.append(Fork(feature, threshold, outcomes, if_true, if_false))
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


def _either(listed: Sequence[float], tensor: Array | None) -> Sequence[float]:
    """An attribute that may come as a list or, to be float64, as a tensor."""
    return listed if tensor is None else np.ravel(tensor).astype(FLOAT64).tolist()


def _rows(prefix: str, *columns: Sequence[Any]) -> list[tuple[Any, ...]]:
    if len(set(map(len, columns))) > 1:
        raise Error(f"its attributes '{prefix}_*' are not all of one length")
    return list(zip(*columns, strict=True))
