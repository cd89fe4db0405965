import copy
import shutil
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnc_wasm
from onnc_wasm.tools.run import compiling
from onnc_wasm.verify import verify
from tests.support.commands import attempt, fail, succeed
from tests.support.refusals import refused
from tests.support.shared import shared


def model_of(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> g {text}')


CHAIN = model_of("""(float[n, 4] x) => (float[n, 4] y) <float two = {2}, float one = {1}> {
    [double] a = Mul(x, two)
    [shift] b = Add(a, one)
    [rectify] y = Relu(b)
}""")
X = np.array([[-3, -0.25, 1, 2]], np.float32)
Y = np.array([[0, 0.5, 3, 5]], np.float32)


def zoo_folder(folder, model, *data_sets):
    """Each data set is a list of inputs and a list of outputs."""
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for number, (inputs, outputs) in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for role, arrays in {"input": inputs, "output": outputs}.items():
            for index, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{role}_{index}.pb")
    return folder


@pytest.mark.parametrize(
    ("name", "count"),
    [("mnist-8", 3), pytest.param("super-resolution-10", 1, marks=pytest.mark.slow)],
)
def test_zoo_models_reproduce_their_authors_outputs(name, count):
    printed = succeed("verify", shared("models", name))
    assert printed.count("ok   test_data_set_") == count
    assert "agrees with its test data" in printed


def test_an_archive_needs_no_onnxruntime_and_its_sets_may_differ_in_size(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    folder = zoo_folder(tmp_path / "chain", CHAIN, ([X], [Y]), ([X.repeat(2, 0)], [Y.repeat(2, 0)]))
    (folder / "._model.onnx").write_bytes(b"left by macOS")
    verdict = verify(shutil.make_archive(tmp_path / "chain", "gztar", tmp_path, "chain"))
    assert verdict
    assert {check.data_set for check in verdict.checks} == {"test_data_set_0", "test_data_set_1"}
    assert {check.module for check in verdict.checks} >= {"model.wasm", "model.relaxed.wasm"}
    with refused("pip install onnxruntime"):
        verify(CHAIN)


def test_only_the_inputs_that_decide_the_order_of_axes_are_fixed(tmp_path):
    model = model_of(
        "(float[4] x, int64[2] shape, int64[1] axes) => (float[a, b, c] y)"
        "{ matrix = Reshape(x, shape) y = Unsqueeze(matrix, axes) }"
    )
    sets = [
        ([X[0], np.array(shape), np.array([axis])], [np.expand_dims(X.reshape(shape), axis)])
        for shape, axis in (((2, 2), 0), ((4, 1), 1))
    ]
    verdict = verify(zoo_folder(tmp_path, model, *sets))
    assert verdict
    assert verdict.fixed_inputs == ("axes",)


def test_wrong_test_data_fails_and_is_suspected(tmp_path):
    outcome = attempt("verify", zoo_folder(tmp_path, CHAIN, ([X], [Y]), ([X], [Y + 1])))
    assert outcome.code == 1
    for phrase in ("ok   test_data_set_0", "FAIL test_data_set_1", "'rectify'", "suspect the test"):
        assert phrase in outcome.out


@pytest.mark.parametrize(
    ("data_set", "cause"),
    [
        (([X], []), "holds 0 output_N.pb"),
        (([], [Y]), "holds 0 input_N.pb"),
        (([X], [Y, Y]), "holds 2 output_N.pb"),
        (([X.T], [Y]), "input_0.pb: its shape is 4x1"),
    ],
)
def test_incomplete_test_data_is_refused_in_the_archives_name(tmp_path, data_set, cause):
    archive = shutil.make_archive(
        tmp_path / "a", "zip", zoo_folder(tmp_path / "m", CHAIN, data_set)
    )
    message = fail("verify", archive)
    assert f"{archive}/test_data_set_0" in message
    assert cause in message


def test_a_folder_without_test_data_is_held_to_onnxruntime(tmp_path):
    assert "no .onnx file" in fail("verify", tmp_path)
    printed = succeed("verify", zoo_folder(tmp_path, CHAIN))
    assert printed.count("ok   seeded inputs") == 3
    assert "agrees with onnxruntime" in printed


def test_given_inputs_replace_seeded_ones(tmp_path):
    np.save(tmp_path / "x.npy", X)
    printed = succeed("verify", zoo_folder(tmp_path, CHAIN), "--input", tmp_path / "x.npy")
    assert printed.splitlines()[:-1] == ["ok   given inputs, 'y': equal"]


def test_nothing_checked_is_no_pass():
    assert not verify(CHAIN, runs=0)


def test_agreement_on_nan_alone_is_no_pass():
    model = model_of("""(float[2] x) => (float[2] y) <float bad = {nan}> { y = Add(x, bad) }""")
    with refused("only NaN"):
        verify(model)


def miscompile(monkeypatch, when):
    """Makes the compiler add 1.5 in place of 1, in the builds whose outputs satisfy `when`."""

    def build(model, folder, **options):
        if when(options["outputs"]):
            model = copy.deepcopy(model)
            model.graph.initializer[1].float_data[0] = 1.5
        return onnc_wasm.build(model, folder, **options)

    monkeypatch.setattr(compiling, "build", build)


@pytest.mark.parametrize(
    "when", [lambda _: True, lambda outputs: len(outputs) < 2], ids=["always", "only when fused"]
)
def test_the_first_wrong_node_is_named_with_its_error(monkeypatch, when):
    miscompile(monkeypatch, when)
    verdict = verify(CHAIN)
    assert not verdict
    assert "The first node to differ is 'shift' (Add).\nIts output 'b': error 0.5," in str(verdict)
