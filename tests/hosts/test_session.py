"""`InferenceSession`, held against onnxruntime's."""

import copy
import pickle
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import onnc_wasm
from onnc_wasm import compiler, ort
from tests.support.graphs import Graph, assert_close
from tests.support.refusals import refused
from tests.support.shared import CHECKOUT, shared

slow = pytest.mark.slow


def parsed(text):
    opsets = '["": 18, "ai.onnx.ml": 3]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {text}")


SCALER = parsed("""
    scaler (float[rows, 3] x, float gain) => (float[rows, 3] y, int64[?] best) {
        b = Constant <value_floats = [1.0, 2.0, 4.0]> ()
        scaled = Mul (x, gain)
        y = Add (scaled, b)
        best = ArgMax <axis = 1, keepdims = 0> (y)
    }
""")
SCALER.producer_name, SCALER.doc_string = "a test", "It scales."
onnx.helper.set_model_props(SCALER, {"classes": "ash\nélan"})


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def scaler_feeds(rows=2):
    return {"x": normal(rows, 3), "gain": np.array(3, np.float32)}


def both(model):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnc_wasm.InferenceSession(source), onnxruntime.InferenceSession(source)


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert_close([actual], [expected], 1e-4)
    else:
        assert actual == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def scalers():
    return both(SCALER)


def test_it_runs_any_batch_and_gives_the_outputs_that_are_named(scalers):
    ours, theirs = scalers
    for rows, names in [(1, None), (70, []), (0, ["y"]), (5, ["best", "y"])]:
        assert_same(ours.run(names, scaler_feeds(rows)), theirs.run(names, scaler_feeds(rows)))
    lenient = {"x": [[1, 2, 3.5]], "gain": np.float32([2])}
    assert_same(ours.run(None, lenient), theirs.run(None, lenient))


def test_it_describes_the_model(scalers):
    ours, theirs = scalers
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert described(ours.get_outputs())[0] == described(theirs.get_outputs())[0]
    assert described(ours.get_outputs())[1] == ("best", "tensor(int64)", [None])
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field), field
    assert ours.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


def test_it_has_only_names_that_onnxruntime_has(scalers):
    assert set(ort.__all__) <= set(dir(onnxruntime))
    pairs = [scalers, (ort.SessionOptions(), onnxruntime.SessionOptions())]
    for ours, theirs in pairs:
        assert {name for name in dir(ours) if name[0] != "_"} <= set(dir(theirs))
    for kind in (ort.GraphOptimizationLevel, ort.ExecutionMode):
        members = getattr(onnxruntime, kind.__name__).__members__
        assert {name: int(it) for name, it in members.items()} == kind.__members__


def test_the_second_session_and_a_copy_compile_nothing(scalers, monkeypatch, tmp_path):
    onnx.save(SCALER, path := tmp_path / "model.onnx")
    monkeypatch.setattr(compiler, "compile_model", None)
    session = ort.InferenceSession(path, ort.SessionOptions(), ["CUDAExecutionProvider"])
    path.unlink()
    for each in (session, pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        assert_same(each.run(None, scaler_feeds()), scalers[1].run(None, scaler_feeds()))
        assert each.get_inputs() == scalers[0].get_inputs()


def test_bad_calls_are_refused(scalers, tmp_path):
    session, feeds, stop = scalers[0], scaler_feeds(), onnxruntime.RunOptions()
    stop.terminate = True
    for arguments, phrase in [
        ((["z"], feeds), "no output is named 'z'"),
        (("y", feeds), "a list of names"),
        ((None, [feeds["x"]]), "must be a dict"),
        ((None, {"x": feeds["x"]}), "'gain' is missing"),
        ((None, feeds | {"x": np.ones((2, 3))}), "takes float32, not float64"),
        ((None, feeds | {"x": normal(2, 4)}), "needs the shape"),
        ((None, feeds, stop), "terminate"),
    ]:
        with refused(phrase):
            session.run(*arguments)
    unknown = parsed("g (float[n] x) => (float[n] y) { y = Frobnicate (x) }")
    for arguments, phrase in [
        ((tmp_path / "absent.onnx",), "absent.onnx: No such file"),
        ((b"not a model",), "the model's bytes: is text"),
        ((SCALER,), "a path or bytes, not ModelProto"),
        ((unknown.SerializeToString(),), "Frobnicate"),
        ((SCALER.SerializeToString(), ["CPUExecutionProvider"]), "must be SessionOptions"),
    ]:
        with refused(phrase):
            onnc_wasm.InferenceSession(*arguments)


KINDS = {
    "maps": (
        """g (float[n, 2] x) => (seq(map(string, float)) y) {
            y = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "yes"]> (x)
        }""",
        [{"x": normal(3, 2)}],
    ),
    "strings": (
        """g (string[n] x) => (string[n] y) {
            y = ai.onnx.ml.LabelEncoder <keys_strings = ["a"], values_strings = ["b"]> (x)
        }""",
        [{"x": np.array(["a", "c"], object)}],
    ),
    "a sequence out": (
        "g (float[n] x) => (seq(float[n]) y) { z = Neg (x) y = SequenceConstruct (x, z) }",
        [{"x": normal(3)}],
    ),
    "a sequence in": (
        "g (seq(float[n]) x) => (float[m] y) { y = ConcatFromSequence <axis = 0> (x) }",
        [{"x": [normal(3), normal(2)]}],
    ),
    "an optional": (
        "g (optional(float[2]) x) => (bool y) { y = OptionalHasElement (x) }",
        [{}, {"x": normal(2)}],
    ),
    "no rank": (
        "g (float[] x) => (float[] y) { y = Neg (x) }",
        [{"x": normal(3)}, {"x": [[1, 2]]}],
    ),
    "axes as data": (
        "g (float[2, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum (x, axes) }",
        [{"x": normal(2, 3), "axes": np.array([axis])} for axis in (0, 1)],
    ),
}


@pytest.mark.parametrize(
    "kind", [kind if kind == "maps" else pytest.param(kind, marks=slow) for kind in KINDS]
)
def test_other_kinds_of_inputs_and_outputs(kind):
    text, all_feeds = KINDS[kind]
    ours, theirs = both(parsed(text))
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert ours.get_outputs()[0].type == theirs.get_outputs()[0].type
    for feeds in all_feeds:
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))
    assert_same(pickle.loads(pickle.dumps(ours)).run(None, feeds), theirs.run(None, feeds))


def test_a_model_that_is_compiled_by_its_runs_keeps_to_the_files_shapes():
    text, (feeds, _) = KINDS["axes as data"]
    session = onnc_wasm.InferenceSession(parsed(text).SerializeToString())
    for change, phrase in [
        ({"x": normal(2, 4)}, "has the shape [2, 3], not [2, 4]"),
        ({"axes": [0.5]}, "takes int64"),
        ({"z": 1}, "no input is named 'z'"),
    ]:
        with refused(phrase):
            session.run(None, feeds | change)


@slow
def test_external_data_and_onnxruntimes_own_options(tmp_path):
    g = Graph()
    x = g.input(40, 600, declared=["n", 600])
    onnx.save(
        g.model(g.MatMul(x, g.normal(600, 600))),
        path := tmp_path / "m.onnx",
        save_as_external_data=True,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    ours, theirs = (
        onnc_wasm.InferenceSession(str(path), options),
        onnxruntime.InferenceSession(path),
    )
    assert ours._model.threads == 2
    assert described(ours.get_outputs())[0][1:] == ("tensor(float)", [None, 600])
    assert_same(ours.run(None, g.feeds), theirs.run(None, g.feeds))


@slow
def test_silero_vad_as_its_own_wrapper_calls_it():
    ours, theirs = both(shared("models", "silero-vad", "model.onnx"))
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    for batch, rate, width in [(1, 16000, 576), (3, 8000, 288)]:
        feeds = {"input": normal(batch, width) / 9, "state": normal(2, batch, 128) / 9}
        feeds["sr"] = np.array(rate)
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))


@slow
def test_the_recipe_for_dask(tmp_path):
    pytest.importorskip("distributed")
    page = (CHECKOUT / "docs" / "python.md").read_text("utf-8")
    (recipe,) = (it for it in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "dask" in it)
    (tmp_path / "score.py").write_text(recipe.replace("Client(", "Client(n_workers=2, "))
    g = Graph()
    x = g.input(1, 16, declared=["rows", 16])
    onnx.save(g.model(g.Tanh(g.MatMul(x, g.normal(16, 3)))), tmp_path / "model.onnx")
    (tmp_path / "parts").mkdir()
    parts = {f"{rows}.npy": g.normal(rows, 16) / 4 for rows in (1, *range(100_000, 100_009))}
    for name, rows in parts.items():
        np.save(tmp_path / "parts" / name, rows)
    subprocess.run([sys.executable, "score.py"], cwd=tmp_path, check=True, timeout=300)
    theirs = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for name, rows in parts.items():
        expected = theirs.run(None, {x: rows})[0]
        np.testing.assert_allclose(np.load(tmp_path / "scores" / name), expected, atol=1e-5)
