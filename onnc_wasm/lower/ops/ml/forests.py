"""A forest, checked and laid out for special/forest.c, whose header explains the layout."""

import graphlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from onnc_wasm import limits
from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import contiguous
from onnc_wasm.lower.algebra.routines import call_special
from onnc_wasm.lower.algebra.tensor import Tensor, constant, where
from onnc_wasm.lower.ops.ml import common

# How a feature can compare with a threshold. A fork holds the set that takes its true side.
LESS, EQUAL, GREATER, MISSING = 1, 2, 4, 8
# In the order of their numbers in TreeEnsemble.
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")

LANES = 8  # ONNC_FOREST_LANES.
NODE_BYTES, KEY_BYTES = 12, 4
# Each tree is fetched once for a block of samples, whose keys should stay in the first cache.
BLOCK_BYTES, MIN_BLOCK_GROUPS = 1 << 14, 8
# In a tree up to this deep, some lane nearly always goes all the way.
SHALLOW_DEPTH = 8
# A vote in a list takes as long to count as this many in a whole row.
CELLS_PER_VOTE = 6
# Walking one tree for one sample takes some nanoseconds.
MIN_PARALLEL_WALKS = 1 << 13

_LEAST_KEY, _GREATEST_KEY = -(2**31), 2**31 - 1

Votes: TypeAlias = list[tuple[int, float]]  # Targets and weights.


class Split(NamedTuple):
    """A link is the number of a fork, or `~n` for leaf n."""

    feature: int
    threshold: float
    outcomes: int
    if_true: int
    if_false: int


class _Cut(NamedTuple):
    """A fork that parts the line of numbers in two."""

    feature: int
    threshold: float
    equal_is_high: bool
    missing_is_high: bool
    low: int
    high: int


@dataclass
class Forest:
    roots: list[int] = field(default_factory=list)
    forks: list[Split] = field(default_factory=list)
    leaves: list[Votes] = field(default_factory=list)

    def scores(self, x: Tensor, targets: int, aggregate: str = "SUM") -> Tensor:
        """float64 `[sample, target]`. A target that no leaf speaks for scores 0."""
        check_choice("aggregate_function", aggregate, AGGREGATES)
        x = common.samples(x)
        self._check(x.shape[1], targets)
        x = x.cast(FLOAT32 if x.dtype == FLOAT32 or x.dtype.itemsize < 4 else FLOAT64)
        cuts = _as_cuts(self.forks)
        keys = _Keys(cuts, is_double=x.dtype == FLOAT64)
        shapes = _shapes(self.roots, cuts, self.leaves)
        ballots = _ballots(self.leaves, shapes, targets, aggregate)
        trees = [(shape.steps, shape.targets[1] if shape.has_votes else 0) for shape in shapes]
        rows, group_bytes = sizes.high(x.shape[0]), LANES * KEY_BYTES * (len(keys.columns) + 1)
        groups = min(max(BLOCK_BYTES // group_bytes, MIN_BLOCK_GROUPS), rows // LANES + 1)
        result = call_special(
            "forest",
            Tensor.empty(FLOAT64, (x.shape[0], targets)),
            groups * group_bytes,
            label=f"{len(self.roots)} trees",
            parallel=x.shape[0] != 1 and rows * len(self.roots) >= MIN_PARALLEL_WALKS,
            input=contiguous(x),
            cuts=_table(keys.cuts, FLOAT64),
            columns=_table(keys.columns, INT32),
            trees=_table(trees, INT32),
            nodes=_table(_nodes(self.roots, cuts, keys, ballots.leaves), INT32),
            vote_targets=_table(ballots.targets, INT32),
            vote_weights=_table(ballots.weights, FLOAT64),
            samples=x.shape[0],
            features=x.shape[1],
            targets=targets,
            column_count=len(keys.columns),
            tree_count=len(self.roots),
            block=groups * LANES,
            aggregate=f"ONNC_FOREST_{ballots.aggregate}",
        )
        if aggregate in ("MIN", "MAX"):
            return where(result.equal(result), result, 0)
        return result / len(self.roots) if aggregate == "AVERAGE" else result

    def _check(self, features: sizes.Size, targets: int) -> None:
        """The kernel trusts every number that it is given. `_shapes` finds cycles."""
        links = [*self.roots, *(link for f in self.forks for link in (f.if_true, f.if_false))]
        if not self.roots or min(links) < -len(self.leaves) or max(links) >= len(self.forks):
            raise Error("it has no trees, or they lead to nodes that do not exist")
        if targets < 1 or not all(0 <= t < targets for leaf in self.leaves for t, _ in leaf):
            raise Error(f"a leaf speaks for a target or class that is not one of its {targets}")
        limits.check_shape("its scores", [2 * targets])
        used = {fork.feature for fork in self.forks}
        for feature in (min(used), max(used)) if used else ():
            complaint = f"it tests feature {feature} of {features}"
            trace.require(0, feature, features - 1, complaint)


def _as_cuts(forks: list[Split]) -> list[_Cut]:
    """A test for equality takes two, and the second goes after all those of the forks."""
    cuts: list[_Cut] = []
    further: list[_Cut] = []
    for feature, threshold, outcomes, if_true, if_false in forks:
        less = if_true if outcomes & LESS else if_false
        equal = if_true if outcomes & EQUAL else if_false
        greater = if_true if outcomes & GREATER else if_false
        missing = if_true if outcomes & MISSING else if_false
        if math.isnan(threshold):  # Every number differs from it, and none is less or greater.
            number = less if less == greater else if_false
            cuts.append(_Cut(feature, math.inf, False, True, number, missing))
        elif less != greater:
            cuts.append(_Cut(feature, threshold, equal != less, missing != less, less, greater))
        else:
            further.append(_Cut(feature, threshold, False, missing == greater, equal, greater))
            cuts.append(_Cut(feature, threshold, True, True, less, len(forks) + len(further) - 1))
    return cuts + further


class _Keys:
    """The columns of keys that the cuts read, and for each cut its column and integer threshold."""

    def __init__(self, cuts: list[_Cut], is_double: bool) -> None:
        kinds = np.array([2 * cut.feature + cut.missing_is_high for cut in cuts], INT64)
        values = np.array([cut.threshold for cut in cuts], FLOAT64)
        equal_is_high = np.array([cut.equal_is_high for cut in cuts], bool)
        kinds, self.column_of = np.unique(kinds, return_inverse=True)
        self.columns = np.zeros((len(kinds), 4), INT64)
        self.columns[:, 0] = kinds // 2
        self.columns[:, 1] = np.where(kinds % 2, _GREATEST_KEY, _LEAST_KEY)
        self.cuts: Array = np.empty(0)
        if is_double:
            pairs = np.stack([self.column_of, values + 0.0], 1)  # Both zeros are one cut.
            pairs, ranks = np.unique(pairs, axis=0, return_inverse=True)
            counts = np.bincount(pairs[:, 0].astype(INT64), minlength=len(kinds))
            self.columns[:, 2], self.columns[:, 3] = counts.cumsum() - counts, counts
            self.cuts = pairs[:, 1]
            own_keys = 2 * (ranks.ravel() - self.columns[self.column_of, 2]) + 1
            self.thresholds = own_keys - equal_is_high
        else:
            with np.errstate(over="ignore", under="ignore"):
                nearest = values.astype(FLOAT32)
            bits = np.abs(nearest).view(INT32).astype(INT64)
            is_high = (nearest > values) | ((nearest == values) & equal_is_high)
            self.thresholds = np.where(nearest < 0, -bits, bits) - is_high


class _TreeShape(NamedTuple):
    shallowest: int
    deepest: int
    targets: tuple[float, float]  # The least and the greatest that it speaks for.

    @property
    def has_votes(self) -> bool:
        return self.targets[1] >= 0

    @property
    def steps(self) -> int:
        return self.deepest if self.deepest <= SHALLOW_DEPTH else self.shallowest


def _shapes(roots: list[int], cuts: list[_Cut], leaves: list[Votes]) -> list[_TreeShape]:
    """Trees may share nodes, so each node is visited once, after its children."""
    found = {}
    for number, votes in enumerate(leaves):
        spoken_for = (min(votes)[0], max(votes)[0]) if votes else (math.inf, -1)
        found[~number] = _TreeShape(0, 0, spoken_for)
    children = {number: (cut.low, cut.high) for number, cut in enumerate(cuts)}
    try:
        order = [link for link in graphlib.TopologicalSorter(children).static_order() if link >= 0]
    except graphlib.CycleError:
        raise Error("one of its trees has a cycle") from None
    for number in order:
        a, b = found[cuts[number].low], found[cuts[number].high]
        targets = min(a.targets[0], b.targets[0]), max(a.targets[1], b.targets[1])
        depths = min(a.shallowest, b.shallowest) + 1, max(a.deepest, b.deepest) + 1
        found[number] = _TreeShape(*depths, targets)
    return [found[root] for root in roots]


class _Ballots(NamedTuple):
    """What each leaf holds, and the table of votes that this may point into."""

    aggregate: str  # As the kernel names it.
    leaves: Array
    targets: Sequence[int] = ()
    weights: Array | Sequence[float] = ()


def _ballots(leaves: list[Votes], trees: list[_TreeShape], targets: int, how: str) -> _Ballots:
    """In the quickest form that holds them exactly."""
    if how in ("MIN", "MAX"):
        return _as_lists(how, [votes or [(0, math.nan)] for votes in leaves])
    has_one_target = all(tree.targets[0] >= tree.targets[1] for tree in trees)
    if has_one_target and all(len(votes) < 2 for votes in leaves):
        weights = np.array([votes[0][1] if votes else 0 for votes in leaves], FLOAT64)
        with np.errstate(over="ignore", under="ignore"):
            narrow = weights.astype(FLOAT32)
        if np.array_equal(narrow, weights):
            return _Ballots("PLAIN", narrow.view(INT32))
    counted = [[vote for vote in votes if vote[1]] or [(0, 0.0)] for votes in leaves]
    cells = targets * len(leaves)
    is_no_larger = 2 * cells <= 3 * sum(map(len, leaves))  # Than the file's lists.
    is_quicker = cells <= CELLS_PER_VOTE * sum(map(len, counted))
    if is_no_larger and is_quicker and all(len(dict(votes)) == len(votes) for votes in counted):
        return _as_rows(counted, targets)
    return _as_lists("SUM", counted)


def _distinct(leaves: list[Votes]) -> tuple[list[tuple[tuple[int, float], ...]], Array]:
    """Pure leaves have the same votes, and share them. Also which of these each leaf has."""
    numbers: dict[tuple[tuple[int, float], ...], int] = {}
    which = [numbers.setdefault(tuple(votes), len(numbers)) for votes in leaves]
    return list(numbers), np.array(which, INT64)


def _as_rows(leaves: list[Votes], targets: int) -> _Ballots:
    distinct, which = _distinct(leaves)
    rows = np.zeros((len(distinct), targets), FLOAT64)
    for row, votes in zip(rows, distinct, strict=True):
        for target, weight in votes:
            row[target] = weight
    return _Ballots("ROWS", which * targets, weights=rows)


def _as_lists(aggregate: str, leaves: list[Votes]) -> _Ballots:
    distinct, which = _distinct(leaves)
    starts = np.cumsum([0, *map(len, distinct)])
    targets = [2 * target + 1 for votes in distinct for target, _ in votes]
    for end in starts[1:]:
        targets[end - 1] -= 1
    weights = [weight for votes in distinct for _, weight in votes]
    return _Ballots(aggregate, starts[which], targets, weights)


def _nodes(roots: list[int], cuts: list[_Cut], keys: _Keys, leaves: Array) -> Array:
    """The roots, and then the two children of each cut. A node with two parents is there twice."""
    children = itertools.chain.from_iterable((cut.low, cut.high) for cut in cuts)
    links = np.array([*roots, *children], INT64)
    limits.check_shape("its trees", [len(links), NODE_BYTES])
    (forks,), (ends,) = np.nonzero(links >= 0), np.nonzero(links < 0)
    nodes = np.zeros((len(links), 3), INT64)
    nodes[ends, 0] = leaves[~links[ends]]
    nodes[forks, 0] = keys.thresholds[links[forks]]
    nodes[forks, 1] = (keys.column_of[links[forks]] + 1) * LANES * KEY_BYTES
    nodes[forks, 2] = (len(roots) + 2 * links[forks] - forks) * NODE_BYTES
    return nodes


def _table(values: Array | Sequence[object], dtype: DType) -> Tensor | None:
    return contiguous(constant(np.asarray(values, dtype), dtype)) if len(values) else None
