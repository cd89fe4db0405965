"""`onnc_wasm.load`, on each target."""

import dataclasses
import gc
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import onnc_wasm
from onnc_wasm import host, targets
from onnc_wasm.artifact import abi
from onnc_wasm.artifact.manifest import Dimension, Port
from tests.support import handmade, node
from tests.support.handmade import assert_same, scaler_case
from tests.support.refusals import mutations, refused

DTYPES = ["bool", "bfloat16", "float16", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def load(source, **options):
    return host.from_bytes(targets.module(source, **options), source.weights)


@pytest.fixture(scope="module", params=["wasm", "wasi", "native"])
def folder(request, tmp_path_factory):
    return handmade.build(handmade.scaler(), tmp_path_factory.mktemp("out"), target=request.param)


@pytest.fixture(scope="module")
def model(folder):
    with onnc_wasm.load(folder) as loaded:
        yield loaded


def test_sizes_change_from_run_to_run_and_results_are_copies(model):
    cases = [scaler_case(rows) for rows in (64, 1, 7)]
    results = [model.run(inputs) for inputs, _ in cases]
    for result, (_, expected) in zip(results, cases, strict=True):
        assert_same(result, expected)
    assert model.manifest == handmade.scaler().manifest


def test_any_layout_and_plain_python_values_are_taken(model):
    inputs, expected = scaler_case()
    for x in (np.asfortranarray(inputs["x"]), inputs["x"].astype(">f4"), inputs["x"].tolist()):
        assert_same(model.run({"x": x, "row": 4}), expected)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"z": 1}, "no input is named 'z'"),
        ({"x": np.zeros((5, 16))}, "'x' takes float32, not float64"),
        ({"x": np.zeros((5, 15), "f4")}, "[rows=5, 16], not [5, 15]"),
        ({"x": np.zeros(16, "f4")}, "[rows, 16], not [16]"),
        ({"x": np.zeros((65, 16), "f4")}, "'rows' is 65, but the model was built for 1..64"),
        ({"x": np.zeros((0, 16), "f4")}, "'rows' is 0"),
        ({"x": [[1], [2, 3]]}, "'x' is not an array"),
        ({"row": 1.5}, "'row' takes int32, not float64"),
        ({"row": 2**40}, "'row' is not an array of int32"),
        ({"row": None}, "'row' takes int32"),
        ({"row": 5}, "an index is out of range"),
    ],
)
def test_a_bad_call_is_refused_and_the_next_one_works(model, change, words):
    inputs, expected = scaler_case()
    with refused(words):
        model.run(inputs | change)
    assert_same(model.run(inputs), expected)


def test_missing_inputs(model):
    with refused("'x' is missing"):
        model.run({"row": 0})
    with refused("a dict", "['x', 'row']"):
        model.run([np.zeros(3)])


def test_python_threads_take_turns(model):
    cases = [scaler_case(rows) for rows in range(1, 65)] * 4
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(model.run, [inputs for inputs, _ in cases])
    for result, (_, expected) in zip(results, cases, strict=True):
        assert_same(result, expected)


def test_closing_one_model_leaves_another_and_its_own_results(folder, model):
    inputs, expected = scaler_case()
    with onnc_wasm.load(folder) as second:
        result = second.run(inputs)
    second.close()
    gc.collect()
    assert_same(result, expected)
    with refused("closed"):
        second.run(inputs)
    assert_same(model.run(inputs), expected)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda _: b"", "not a weight file"),
        (lambda _: b"<!doctype html>", "not a weight file"),
        (lambda good: good[:100], "cut short, at 100 of 128 bytes"),
        (lambda good: good + b"\0", "longer than its 128 bytes"),
        (lambda good: good[:-1] + bytes([good[-1] ^ 128]), "damaged"),
        (lambda _: handmade.scaler(seed=1).weights, "not the weights of this build"),
        (lambda _: handmade.echo([]).weights, "not the weights of this build"),
    ],
)
def test_bad_weights_are_named(folder, tmp_path, damage, words):
    weights = shutil.copytree(folder, tmp_path / "copy") / "scaler.weight"
    weights.write_bytes(damage(weights.read_bytes()))
    with refused(weights, words):
        onnc_wasm.load(weights.parent)


def test_every_mutation_of_the_weights_is_refused():
    source = handmade.echo([], payload=np.random.default_rng(0).bytes(640))
    module = targets.module(source)
    for mutant in mutations(source.weights, 150):
        if mutant != source.weights:
            with refused("the weights"):
                host.from_bytes(module, mutant)


def test_bad_folders_and_modules(scaler, tmp_path):
    with refused(tmp_path, "no compiled model"):
        onnc_wasm.load(tmp_path)
    with refused("absent", "No such file"):
        onnc_wasm.load(tmp_path / "absent")
    with refused("positive integer"):
        onnc_wasm.load(scaler, threads=0)
    good, module = (scaler / "scaler.wasm").read_bytes(), tmp_path / "scaler.wasm"
    for content, words in [
        (b"<html>", "not a WebAssembly module"),
        (good[:8], "not built by onnc-wasm"),
        (good[:-9], "cut short or damaged"),
        (good.replace(b'"inputs"', b'"inputz"'), "description of the model is damaged"),
        (good.replace(b'"format":1', b'"format":3'), "format 3"),
        (good, "scaler.weight: No such file"),
    ]:
        module.write_bytes(content)
        with refused(tmp_path, words):
            onnc_wasm.load(tmp_path)


@pytest.mark.parametrize("target", ["wasi", "native"])
def test_embedded_weights(tmp_path, target):
    handmade.build(handmade.scaler(), tmp_path, target=target, embed=True)
    assert not list(tmp_path.glob("*.weight"))
    inputs, expected = scaler_case()
    assert_same(onnc_wasm.load(tmp_path).run(inputs), expected)


def test_every_type_and_odd_shapes_pass_through_python_and_node(tmp_path):
    rng = np.random.default_rng(0)
    inputs = {
        f"{dtype} {shape}": rng.integers(-100, 100, shape).astype(getattr(ml_dtypes, dtype, dtype))
        for dtype in DTYPES
        for shape in [(), (2, 0), (3, 5)]
    }
    inputs["large"] = np.array([2**63 - 1, -(2**63)], np.int64)
    ports = [Port(name, array.dtype.name, array.shape) for name, array in inputs.items()]
    handmade.build(handmade.echo(ports), tmp_path)
    assert_same(onnc_wasm.load(tmp_path).run(inputs), inputs)
    assert_same(node.run(tmp_path, inputs), inputs)


def test_labels_come_back_as_strings(tmp_path):
    labels = ("cat", "chèvre", "")
    ports = [Port("many", "int64", (2, 2), labels), Port("one", "int32", (), labels)]
    handmade.build(handmade.echo(ports), tmp_path)
    inputs = {"many": np.array([[1, 0], [2, 1]]), "one": np.array(1, np.int32)}
    expected = {"many": np.array(labels, object)[inputs["many"]], "one": np.array("chèvre", object)}
    assert_same(onnc_wasm.load(tmp_path).run(inputs), expected)
    assert_same(node.run(tmp_path, inputs), expected)


def test_the_first_fault_of_each_run_is_reported():
    body = "static void run(void) { onnc_fault(*in0); onnc_fault(ONNC_LOOP_LIMIT); }"
    model = load(handmade.source("faulty", [Port("status", "uint8", ())], [], body))
    for status in list(abi.Status)[1:]:
        with refused(abi.MESSAGES[status]):
            model.run({"status": int(status)})


def test_a_shared_dimension_must_agree():
    ports = [Port("a", "uint8", ("n",)), Port("b", "uint8", (2, "n"))]
    body = "static void run(void) {}"
    model = load(handmade.source("pair", ports, [], body, dimensions=[Dimension("n", 0, 4)]))
    assert model.run({"a": [], "b": [[], []]}) == {}
    with refused("'b' needs the shape [2, n=1], not [2, 2]"):
        model.run({"a": [1], "b": [[1, 2], [3, 4]]})


def test_a_trap_is_an_error():
    with refused("trapped", "unreachable"):
        load(handmade.source("trap", [], [], "static void run(void) { __builtin_trap(); }")).run({})


def test_libm_is_linked_only_when_asked_for():
    names = "sin cos tan asin acos atan sinh cosh tanh asinh atanh erf exp expm1 log log1p log2"
    calls = [(name, "x", (0.7,)) for name in names.split()] + [("acosh", "x + 1", (1.7,))]
    calls += [(name, "x, 3 * x", (0.7, 2.1)) for name in ("pow", "fmod", "atan2")]
    body = "".join(
        f"*y++ = __builtin_{name}{suffix}({arguments});"
        for name, arguments, _ in calls
        for suffix in ("", "f")
    )
    source = handmade.source(
        "maths",
        [Port("x", "float64", ())],
        [Port("y", "float64", (len(calls), 2))],
        f"static void run(void) {{ double x = *(double *)in0, *y = (double *)out0; {body} }}",
    )
    with refused("undefined symbol"):
        targets.module(source)
    expected = [getattr(math, name)(*values) for name, _, values in calls]
    for threads in (False, True):
        model = load(dataclasses.replace(source, needs_libm=True), threads=threads)
        doubles, floats = model.run({"x": 0.7})["y"].T
        np.testing.assert_allclose(doubles, expected, rtol=1e-14)
        np.testing.assert_allclose(floats, expected, rtol=1e-6)
