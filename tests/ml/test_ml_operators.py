"""The operators of ai.onnx.ml, in the forms that scikit-learn's exporter does not reach."""

import numpy as np
import pytest

import onnc_wasm
from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused

ML = {"domain": "ai.onnx.ml"}
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def graph(version=3):
    g = Graph()
    g.opsets["ai.onnx.ml"] = version
    return g


def floats(g, count):
    return g.normal(count).tolist()


def coarse_samples(g):
    """With values on the thresholds, and missing ones."""
    return g.input(value=g.random.choice(np.float32([-1, 0, 1, 2, np.nan]), (50, 4)))


def random_trees(g, prefix, targets, count=6):
    """Full trees of seven forks, whose leaves vote for one target each."""
    trees, nodes = (ids.ravel().tolist() for ids in np.indices((count, 15)))
    leaves = [(tree, node) for tree, node in zip(trees, nodes, strict=True) if node >= 7]
    return {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": [str(g.random.choice(MODES)) if n < 7 else "LEAF" for n in nodes],
        "nodes_featureids": g.random.integers(0, 4, len(nodes)).tolist(),
        "nodes_values": g.random.choice([-1.0, 0.0, 1.0], len(nodes)).tolist(),
        "nodes_truenodeids": [2 * n + 1 if n < 7 else 0 for n in nodes],
        "nodes_falsenodeids": [2 * n + 2 if n < 7 else 0 for n in nodes],
        "nodes_missing_value_tracks_true": g.random.integers(0, 2, len(nodes)).tolist(),
        f"{prefix}_treeids": [tree for tree, _ in leaves],
        f"{prefix}_nodeids": [node for _, node in leaves],
        f"{prefix}_ids": g.random.integers(0, targets, len(leaves)).tolist(),
        f"{prefix}_weights": floats(g, len(leaves)),
        **ML,
    }


def test_trees_with_every_comparison_aggregate_and_transform():
    g = graph()
    x, outputs = coarse_samples(g), []
    forms = {"SUM": "LOGISTIC", "AVERAGE": "SOFTMAX_ZERO", "MIN": "NONE", "MAX": "SOFTMAX"}
    for aggregate, transform in forms.items():
        for targets, rest in ((3, {"post_transform": transform}), (1, {"base_values": [0.7]})):
            attributes = random_trees(g, "target", targets) | {"n_targets": targets} | rest
            outputs.append(g.TreeEnsembleRegressor(x, aggregate_function=aggregate, **attributes))
    for targets, labels in ((3, [5, 6, 9]), (1, [0, 1])):
        attributes = {"classlabels_int64s": labels, "base_values": floats(g, targets), "outputs": 2}
        outputs += g.TreeEnsembleClassifier(x, **random_trees(g, "class", targets), **attributes)
    g.check(*outputs)


def test_a_tree_that_is_one_leaf():
    g = graph()
    leaf = {name: values[7:8] for name, values in random_trees(g, "target", 1, 1).items()}
    leaf |= {"target_treeids": [0], "target_nodeids": [7], "target_weights": [2.5], **ML}
    y = g.TreeEnsembleRegressor(g.input(3, 4), n_targets=1, **leaf)
    assert_close(g.run(y), [np.full((3, 1), 2.5, np.float32)])


@pytest.mark.parametrize(("target", "threads"), [("wasm", 2), ("native", 1)])
def test_the_kernels_in_c_with_threads_and_natively(target, threads, tmp_path):
    g = graph()
    x = g.input(701, 4)
    scores = g.TreeEnsembleRegressor(x, n_targets=3, **random_trees(g, "target", 3))
    machine = {"support_vectors": floats(g, 12), "coefficients": floats(g, 6), "rho": [0.1] * 3}
    machine |= {"prob_a": [-1.0] * 3, "prob_b": [0.1] * 3, "kernel_params": [0.0] * 3, **ML}
    lists = g.Transpose(g.Tile(x, [1, 2]))
    outputs = [
        scores,
        *g.SVMClassifier(
            x, vectors_per_class=[1] * 3, classlabels_ints=[0, 1, 2], outputs=2, **machine
        ),
        *g.TopK(lists, [9], outputs=2),
        g.CumSum(lists, np.array(1)),
        g.NonZero(g.Relu(x)),
        g.NonMaxSuppression(g.Unsqueeze(x, [0]), g.Unsqueeze(lists, [0]), [20], np.float32([0.2])),
    ]
    onnc_wasm.build(g.model(*outputs), tmp_path, target=target, threads=threads > 1)
    with onnc_wasm.load(tmp_path, threads=threads) as model:
        assert_close(model.run(g.feeds).values(), reference(g.model(*outputs), g.feeds), 1e-4)


def test_damaged_trees_are_refused():
    g = graph()
    x, sound = coarse_samples(g), random_trees(g, "target", 1, count=1)
    for phrase, name, first in (
        ("cycle", "nodes_truenodeids", [0]),
        ("no node 99", "nodes_falsenodeids", [99]),
        ("feature 4 of 4", "nodes_featureids", [4]),
        ("feature -1 of 4", "nodes_featureids", [-1]),
        ("not one of its 1", "target_ids", [1]),
        ("two nodes numbered 1", "nodes_nodeids", [1]),
        ("'BRANCH_ODD'", "nodes_modes", ["BRANCH_ODD"]),
        ("one length", "nodes_values", []),
    ):
        with refused("TreeEnsembleRegressor", phrase):
            g.labels(g.TreeEnsembleRegressor(x, **sound | {name: first + sound[name][1:]}))


def test_support_vector_machines_and_linear_models():
    g = graph()
    x, outputs = g.input(9, 4), []
    for kind, counts in zip(
        ["LINEAR", "POLY", "RBF", "SIGMOID"], [[2, 3], [1, 2, 2]] * 2, strict=True
    ):
        pairs = len(counts) * (len(counts) - 1) // 2
        shared = {"kernel_type": kind, "kernel_params": [0.3, 0.5, 3.0], **ML}
        shared["support_vectors"] = floats(g, 20)
        outputs += g.SVMClassifier(
            x,
            vectors_per_class=counts,
            coefficients=floats(g, 5 * (len(counts) - 1)),
            rho=floats(g, pairs),
            classlabels_ints=[4, 2, 8][: len(counts)],
            outputs=2,
            **shared,
        )
        regression = {"n_supports": 5, "coefficients": floats(g, 5), "rho": [0.1]}
        outputs.append(g.SVMRegressor(x, one_class=int(kind == "RBF"), **regression, **shared))
    flat = {"kernel_params": [0.0] * 3, "rho": [0.2], **ML}
    outputs.append(g.SVMRegressor(x, coefficients=floats(g, 4), **flat))
    linear = {"coefficients": floats(g, 12), "classlabels_ints": [1, 2, 3], "outputs": 2}
    outputs += g.SVMClassifier(x, **linear, **flat)
    outputs += g.LinearClassifier(x, intercepts=floats(g, 3), **linear, **ML)
    chances = {"coefficients": [0.05] * 8, "intercepts": [0.3, 0.6], "targets": 2}
    outputs.append(g.LinearRegressor(x, post_transform="PROBIT", **chances, **ML))
    g.check(*outputs, tolerance=1e-4)


def test_features():
    g = graph(version=4)
    x, holed = g.input(value=np.vstack([g.normal(3, 4), np.zeros((1, 4), "f")])), coarse_samples(g)
    whole = g.input(value=np.array([[3, 1, -1], [7, 3, 0]]))
    g.check(
        *(g.Normalizer(x, norm=norm, **ML) for norm in ("MAX", "L1", "L2")),
        g.Scaler(x, offset=floats(g, 4), scale=floats(g, 4), **ML),
        g.Scaler(whole, offset=[0.5], scale=[2.0], **ML),
        g.Binarizer(x, threshold=0.3, **ML),
        g.Imputer(holed, imputed_value_floats=floats(g, 4), replaced_value_float=np.nan, **ML),
        g.Imputer(whole, imputed_value_int64s=[9], replaced_value_int64=3, **ML),
        g.OneHotEncoder(whole, cats_int64s=[7, 3, 5], **ML),
        g.LabelEncoder(
            whole, keys_int64s=[3, 7], values_floats=[0.5, 2.0], default_float=9.0, **ML
        ),
        g.LabelEncoder(holed, keys_floats=[1.0, np.nan], values_int64s=[10, 20], **ML),
        g.ArrayFeatureExtractor(x, g.input(value=[[3], [0]]), **ML),
        g.ArrayFeatureExtractor(g.normal(9), g.Abs(whole), **ML),
        g.FeatureVectorizer(x, x, inputdimensions=[2, 6], **ML),
    )


def test_an_unknown_category_is_a_fault_where_zeros_are_not_allowed():
    g = graph()
    x = g.input(value=[1, 2])
    with g.compile(y := g.OneHotEncoder(x, cats_int64s=[2, 1], zeros=0, **ML)) as model:
        assert model.run(g.feeds)[y].tolist() == [[0, 1], [1, 0]]
        with refused("an index is out of range"):
            model.run({x: np.array([1, 3])})


def test_strings_reach_the_caller_through_nodes_that_move_them():
    g = graph()
    x = g.input(value=[[0, 2, 5], [1, 1, 0]])
    words = g.LabelEncoder(x, keys_int64s=[0, 1, 2], values_strings=["a", "b", ""], **ML)
    outputs = [
        g.Flatten(g.Transpose(words), axis=0),
        g.Gather(np.array(["x", "y", "x", "z", "y", "w"], object), x),
        g.CategoryMapper(x, cats_int64s=[5], cats_strings=["five"], default_string="?", **ML),
        g.Concat(words, words, axis=0),
    ]
    expected = reference(g.model(*outputs), g.feeds)
    assert [y.tolist() for y in g.run(*outputs)] == [y.tolist() for y in expected]
    with refused("strings can be rearranged"):
        g.run(g.Cast(words, to=1))
    with refused("LabelEncoder", "it looks up strings"):
        g.run(g.LabelEncoder(x, keys_strings=["a"], values_int64s=[1], **ML))
