"""Decision trees, checked and laid out for the runtime's special/forest.c."""

import graphlib
from dataclasses import dataclass, field

import numpy as np

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT64, INT32
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import contiguous
from onnc_wasm.lower.algebra.routines import call_special
from onnc_wasm.lower.algebra.tensor import Tensor, constant, where
from onnc_wasm.lower.ops.ml import common

# How a feature can compare with a threshold. A fork holds the set that takes its true side.
LESS, EQUAL, GREATER, MISSING = 1, 2, 4, 8
# In the order of their numbers in TreeEnsemble, as are the aggregates.
COMPARISONS = {
    "BRANCH_LEQ": LESS | EQUAL,
    "BRANCH_LT": LESS,
    "BRANCH_GTE": GREATER | EQUAL,
    "BRANCH_GT": GREATER,
    "BRANCH_EQ": EQUAL,
    "BRANCH_NEQ": LESS | GREATER | MISSING,
}
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")

# Walking one tree for one sample takes some tens of nanoseconds.
MIN_PARALLEL_WALKS = 1 << 11


@dataclass(frozen=True)
class Fork:
    """A link is the number of a fork, or `~n` for leaf n."""

    feature: int
    threshold: float
    outcomes: int
    if_true: int
    if_false: int


@dataclass
class Forest:
    roots: list[int] = field(default_factory=list)
    forks: list[Fork] = field(default_factory=list)
    leaves: list[list[tuple[int, float]]] = field(default_factory=list)  # Targets and weights.

    def scores(self, x: Tensor, targets: int, aggregate: str = "SUM") -> Tensor:
        """float64 `[sample, target]`. A target that no leaf speaks for scores 0."""
        check_choice("aggregate_function", aggregate, AGGREGATES)
        x = common.samples(x)
        self._check(x.shape[1], targets)
        votes = [vote for leaf in self.leaves for vote in leaf]
        links = [(f.feature, f.outcomes, f.if_false, f.if_true) for f in self.forks]
        walks = sizes.high(x.shape[0]) * len(self.roots)
        result = call_special(
            "forest",
            Tensor.empty(FLOAT64, (x.shape[0], targets)),
            label=f"{len(self.roots)} trees",
            parallel=x.shape[0] != 1 and walks >= MIN_PARALLEL_WALKS,
            input=contiguous(x.cast(FLOAT64)),
            roots=constant(self.roots, INT32),
            forks=constant(links, INT32),
            thresholds=constant([fork.threshold for fork in self.forks], FLOAT64),
            leaf_starts=constant(np.cumsum([0, *map(len, self.leaves)]), INT32),
            vote_targets=constant([target for target, _ in votes], INT32),
            vote_weights=constant([weight for _, weight in votes], FLOAT64),
            samples=x.shape[0],
            features=x.shape[1],
            trees=len(self.roots),
            targets=targets,
            aggregate=f"ONNC_FOREST_{'SUM' if aggregate == 'AVERAGE' else aggregate}",
        )
        if aggregate in ("MIN", "MAX"):
            return where(result.equal(result), result, 0)
        return result / len(self.roots) if aggregate == "AVERAGE" else result

    def _check(self, features: sizes.Size, targets: int) -> None:
        """The kernel trusts every number that it is given."""
        children = {number: (f.if_true, f.if_false) for number, f in enumerate(self.forks)}
        links = [*self.roots, *(link for pair in children.values() for link in pair)]
        if not self.roots or min(links) < -len(self.leaves) or max(links) >= len(self.forks):
            raise Error("it has no trees, or they lead to nodes that do not exist")
        try:
            graphlib.TopologicalSorter(children).prepare()
        except graphlib.CycleError:
            raise Error("one of its trees has a cycle") from None
        if targets < 1 or not all(0 <= t < targets for leaf in self.leaves for t, _ in leaf):
            raise Error(f"a leaf speaks for a target or class that is not one of its {targets}")
        used = {fork.feature for fork in self.forks}
        for feature in (min(used), max(used)) if used else ():
            trace.require(0, feature, features - 1, f"it tests feature {feature} of {features}")
