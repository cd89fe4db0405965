"""Seeded forests of every shape, against a plain walk of the file's own nodes."""

import operator

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from onnc_wasm import compiler
from tests.support.graphs import Graph, reference
from tests.support.variants import check_every_variant

TESTS = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
}
COMBINE = {"SUM": sum, "MIN": min, "MAX": max}
FEATURES, TARGETS = 5, 13
# Doubles that floats lie just beside, and those at the ends of a float's range.
EDGES = [0.0, -0.0, 0.1, -0.1, 1.0, 1e-50, -1e-50, 1e-45, 1e300, -1e300, np.inf, -np.inf, np.nan]


class RandomForest:
    """A fork is (mode, feature, threshold, missing is true, if true, if false); a leaf, a list."""

    def __init__(self, g, count, depth, votes, thresholds=EDGES):
        self.g, self.votes, self.thresholds = g, votes, thresholds
        self.trees = [self._grown(number, depth) for number in range(count)]

    def _grown(self, tree, depth):
        pick = self.g.random
        if depth <= 0 or pick.random() < 0.03:
            return self.votes(pick, tree)
        sides = [self._grown(tree, depth - 1), self._grown(tree, min(depth - 1, pick.integers(4)))]
        test = str(pick.choice(list(TESTS))), int(pick.integers(FEATURES))
        rest = float(pick.choice(self.thresholds)), int(pick.integers(2))
        return (*test, *rest, *sides[:: pick.choice([1, -1])])

    def node(self, x, aggregate="SUM", are_doubles=True):
        nodes, votes = [], []

        def add(tree, node):
            nodes.append(row := [tree, len(nodes), "LEAF", 0, 0.0, 0, 0, 0])
            if isinstance(node, list):
                votes.extend((tree, row[1], *vote) for vote in node)
            else:
                row[2:] = *node[:4], add(tree, node[4]), add(tree, node[5])
            return row[1]

        for each in enumerate(self.trees):
            add(*each)
        names = "treeids nodeids modes featureids values missing_value_tracks_true"
        names = [f"nodes_{name}" for name in f"{names} truenodeids falsenodeids".split()]
        names += [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
        columns = *zip(*nodes, strict=True), *zip(*votes, strict=True)
        lists = dict(zip(names, columns, strict=True))
        for name in ("nodes_values", "target_weights") if are_doubles else ():
            lists[f"{name}_as_tensor"] = from_array(np.array(lists.pop(name)))
        self.g.opsets["ai.onnx.ml"] = 3
        return self.g.TreeEnsembleRegressor(
            x, aggregate_function=aggregate, n_targets=TARGETS, domain="ai.onnx.ml", **lists
        )

    def scores(self, samples, aggregate):
        result = np.zeros((len(samples), TARGETS), np.float32)
        for sample, scores in zip(samples.tolist(), result, strict=True):
            votes = [vote for tree in self.trees for vote in self._leaf(tree, sample)]
            for target in {target for target, _ in votes}:
                scores[target] = COMBINE[aggregate](w for t, w in votes if t == target)
        return result

    def _leaf(self, node, sample):
        while isinstance(node, tuple):
            mode, feature, threshold, missing, if_true, if_false = node
            x = sample[feature]
            node = if_true if TESTS[mode](x, threshold) or (missing and x != x) else if_false
        return node


def boosted(pick, tree):
    return [(tree % TARGETS, float(np.float32(pick.normal())))]


def any_few(pick, tree):
    return [(int(t), pick.normal()) for t in pick.integers(TARGETS, size=pick.integers(4))]


def mostly_zeros(pick, tree):
    return list(enumerate(np.eye(TARGETS)[pick.integers(TARGETS)].tolist()))


def most_targets(pick, tree):
    return [(target, pick.normal()) for target in range(TARGETS) if pick.random() < 0.9]


def samples(g, rows, dtype):
    """On the thresholds, and next to them on both sides."""
    if np.dtype(dtype).kind == "i":
        return g.random.integers(-2, 3, (rows, FEATURES)).astype(dtype)
    with np.errstate(over="ignore"):
        edges = np.array(EDGES).astype(dtype)
        near = [edges, *(np.nextafter(edges, dtype(end)) for end in (np.inf, -np.inf))]
    return g.random.choice(np.concatenate(near), (rows, FEATURES))


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float64, pytest.param(np.int64, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
def test_every_test_and_kind_of_leaf_at_every_remainder(dtype, seed, sanitizing):
    g = Graph(seed=seed)
    x = g.input(value=samples(g, 1, dtype), declared=["rows", FEATURES])
    cases = [
        (RandomForest(g, 19, 4, boosted), "SUM"),
        (RandomForest(g, 8, 30, boosted), "SUM"),
        (RandomForest(g, 3, 12, mostly_zeros), "SUM"),
        (RandomForest(g, 9, 5, most_targets), "SUM"),
        *((RandomForest(g, 9, 7, any_few), aggregate) for aggregate in COMBINE),
    ]
    outputs = [forest.node(x, aggregate) for forest, aggregate in cases]
    program = g.plan(*outputs, dims={"rows": (0, None)})
    forms = {call.arguments.get("aggregate") for _, call in program.calls} - {None}
    assert len(forms) == 5  # All that the kernel has.
    with compiler.instantiate(program) as model:
        for rows in (*range(10), 16, 23, 803):
            values = samples(g, rows, dtype)
            for got, (forest, how) in zip(model.run({x: values}).values(), cases, strict=True):
                np.testing.assert_array_equal(got, forest.scores(values, how))


@pytest.mark.slow
def test_every_module_agrees_with_onnxruntime_on_any_number_of_threads():
    g = Graph()
    x = g.input(value=g.random.choice(np.float32([-1, 0, 0.5, 1, 2, np.nan]), (1003, FEATURES)))
    forests = [RandomForest(g, 20, 10, votes, [-1, 0, 1]) for votes in (boosted, mostly_zeros)]
    outputs = [forest.node(x, are_doubles=False) for forest in forests]
    check_every_variant(g, dict(zip(outputs, reference(g.model(*outputs), g.feeds), strict=True)))
