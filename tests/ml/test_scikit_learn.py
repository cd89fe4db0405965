"""Models as skl2onnx exports them by default, against scikit-learn's own predictions."""

import warnings

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.algebra import onnx_ops
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import (
    compose,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
)

import onnc_wasm
from onnc_wasm import compiler
from onnc_wasm.verify import verify
from tests.support.graphs import assert_close, reference, run

X, CLASSES = datasets.make_classification(
    260, 8, n_informative=5, n_classes=4, n_clusters_per_class=1, random_state=0
)
X = X.astype(np.float32)
TRAIN, TEST = X[:200], X[200:]
TARGETS = {
    "strings": np.array(["ash", "élan", 'say "oak"', "yew"])[CLASSES[:200]],
    "two numbers": np.array([-3, 7])[CLASSES[:200] % 2],
}
AMOUNTS = np.sin(TRAIN[:, 0]) + TRAIN[:, 1] * TRAIN[:, 2]

CLASSIFIERS = {
    "logistic regression": linear_model.LogisticRegression(),
    "SVC": svm.SVC(probability=True, random_state=0),
    "random forest": ensemble.RandomForestClassifier(15, min_samples_leaf=3, random_state=0),
    "gradient boosting": ensemble.GradientBoostingClassifier(n_estimators=15, random_state=0),
    "MLP": neural_network.MLPClassifier((12, 7), max_iter=60, random_state=0),
    "scaler and PCA": pipeline.make_pipeline(
        preprocessing.StandardScaler(), decomposition.PCA(5), linear_model.LogisticRegression()
    ),
}
OTHERS = {
    "ridge": (linear_model.Ridge(), "predict"),
    "SVR": (svm.SVR(kernel="poly", degree=2, coef0=1), "predict"),
    "boosted regression": (ensemble.GradientBoostingRegressor(n_estimators=9), "predict"),
    "extra trees": (ensemble.ExtraTreesRegressor(5, random_state=0), "predict"),
    "nearest neighbours": (neighbors.KNeighborsRegressor(3), "predict"),
    "features": (
        pipeline.make_pipeline(
            impute.SimpleImputer(),
            preprocessing.MinMaxScaler(),
            preprocessing.Normalizer(),
            decomposition.PCA(3, whiten=True),
        ),
        "transform",
    ),
}


def exported(estimator, targets, data=TRAIN):
    with warnings.catch_warnings(action="ignore"):
        return to_onnx(estimator.fit(data, targets), data[:1])


def predict(model, samples):
    return run(model, {"X": samples}, dims={"X.0": (1, 64)})


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(name, targets):
    classifier = CLASSIFIERS[name]
    labels, probabilities = predict(exported(classifier, TARGETS[targets]), TEST)
    assert labels.tolist() == classifier.predict(TEST).tolist()
    np.testing.assert_allclose(probabilities, classifier.predict_proba(TEST), atol=2e-5)


@pytest.mark.parametrize(
    "classifier", [svm.SVC(kernel="sigmoid"), svm.LinearSVC(), naive_bayes.GaussianNB()], ids=repr
)
@pytest.mark.parametrize("targets", TARGETS)
def test_labels_of_further_classifiers(classifier, targets):
    labels, _ = predict(exported(classifier, TARGETS[targets]), TEST)
    assert labels.tolist() == classifier.predict(TEST).tolist()


@pytest.mark.parametrize("name", OTHERS)
def test_regressors_and_transformers(name):
    estimator, method = OTHERS[name]
    samples = TEST.copy()
    if name == "features":
        samples[::3, 2] = np.nan
    (result,) = predict(exported(estimator, AMOUNTS), samples)
    expected = getattr(estimator, method)(samples).reshape(len(samples), -1)
    assert_close([result], [expected.astype(np.float32)], 1e-4)


def text_pipeline():
    words = np.array(["ash", "élan", "", "yew"], object)[np.c_[CLASSES, CLASSES[::-1]]]
    filled = impute.SimpleImputer(missing_values="", strategy="constant", fill_value="none")
    lenient = pipeline.make_pipeline(filled, preprocessing.OneHotEncoder(handle_unknown="ignore"))
    columns = [
        ("lenient", lenient, [0]),
        ("strict", preprocessing.OneHotEncoder(drop="first"), [1]),
        ("ordinal", preprocessing.OrdinalEncoder(), [1]),
        ("numbers", preprocessing.StandardScaler(), [2, 3]),
    ]
    transformer = compose.ColumnTransformer(columns)
    steps = pipeline.make_pipeline(transformer, linear_model.LogisticRegression())
    steps.fit(np.c_[words[:200], TRAIN[:, :2]], TARGETS["strings"])
    types = [("words", StringTensorType([None, 2])), ("X", FloatTensorType([None, 2]))]
    words[200::3, 0] = "never seen"
    return to_onnx(steps, initial_types=types), {"words": words[200:], "X": TEST[:, :2]}


def knn_imputer():
    """Each row keeps a value: the export's branch for one with none fails in onnxruntime too."""
    gappy = np.where(np.random.default_rng(0).random((260, 3)) < [0, 0.3, 0.3], np.nan, X[:, :3])
    return exported(impute.KNNImputer(n_neighbors=3), None, gappy[:200]), {"X": gappy[200:]}


def several_outputs():
    forests = multioutput.MultiOutputClassifier(ensemble.RandomForestClassifier(3, random_state=0))
    targets = np.c_[TARGETS["strings"], np.where(AMOUNTS > 0, "up", "down")]
    return exported(forests, targets), {"X": TEST}


def as_tensors(outputs):
    """onnxruntime's lists of maps and of tensors, as a build gives them."""
    for y in outputs:
        if isinstance(y, list) and isinstance(y[0], dict):
            yield np.float32([[row[key] for key in sorted(row)] for row in y])
        else:
            yield from y if isinstance(y, list) else [y]


@pytest.mark.parametrize("make", [text_pipeline, knn_imputer, several_outputs])
def test_default_exports_agree_with_onnxruntime_at_any_batch(make):
    model, samples = make()
    for dims, counts in (({}, [1]), ({f"{name}.0": (1, None) for name in samples}, [1, 60, 7])):
        with compiler.instantiate(compiler.plan(model, dims=dims)) as compiled:
            for count in counts:
                feeds = {name: values[:count] for name, values in samples.items()}
                assert_close(compiled.run(feeds).values(), as_tensors(reference(model, feeds)))


@pytest.mark.parametrize("make", [text_pipeline, several_outputs])
def test_verify_seeds_strings_and_compares_sequences(make):
    model, samples = make()
    verdict = verify(model, dims={f"{name}.0": 5 for name in samples})
    assert verdict, str(verdict)


def test_string_labels_survive_a_build_and_the_note_names_the_columns(tmp_path):
    classifier = linear_model.LogisticRegression()
    built = onnc_wasm.build(exported(classifier, TARGETS["strings"]), tmp_path)
    assert built.manifest.outputs[0].labels == tuple(classifier.classes_)
    assert any("'yew', 'élan'" in note for note in built.notes)
    with onnc_wasm.load(tmp_path) as model:
        assert model.run({"X": TEST[:1]})["output_label"] == classifier.predict(TEST[:1])


def test_a_graph_of_the_operator_algebra_in_float64():
    """`(X + 2 I) v`, scaled by the count of rows."""
    x, v = TEST[:8].astype(np.float64), np.linspace(-1, 1, 8)
    op = {"op_version": 17}
    eye = onnx_ops.OnnxEyeLike("X", **op)
    shifted = onnx_ops.OnnxAdd("X", onnx_ops.OnnxMul(eye, np.array([2.0]), **op), **op)
    rows = onnx_ops.OnnxGatherElements(onnx_ops.OnnxShape("X", **op), np.array([0]), **op)
    product = onnx_ops.OnnxMatMul(shifted, v, **op)
    y = onnx_ops.OnnxDiv(product, onnx_ops.OnnxCast(rows, to=11, **op), output_names=["Y"], **op)
    program = compiler.plan(y.to_onnx({"X": x}, target_opset=17), dims={"X.0": (1, 8)})
    with compiler.instantiate(program) as model:
        for count in (3, 8):
            expected = (x[:count] + 2 * np.eye(count, 8)) @ v / count
            assert_close(model.run({"X": x[:count]}).values(), [expected], 1e-14)
