"""Large tensors, which are read apart from the rest of their file."""

import gc
import weakref

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnc_wasm import Error, compiler
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.translate import translate
from onnc_wasm.reader import Bindings, read, read_proto, skimming
from tests.support.graphs import Graph, assert_close, reference, run
from tests.support.refusals import mutations, refused


def everywhere():
    """Tensors of several types, as initializers, as attributes and in a branch."""
    g = Graph(21)
    x, condition = g.input(2, 40), g.input(value=True)

    def constant(dtype):
        tensor = onnx.numpy_helper.from_array(g.random.integers(0, 7, (40, 40)).astype(dtype))
        return g.Cast(g.Constant(value=tensor), to=1)

    y = g.MatMul(x, g.normal(40, 40))
    for dtype in (np.float16, bool, ml_dtypes.int4, ml_dtypes.bfloat16, np.int64):
        y = g.MatMul(y, constant(dtype))
    y = g.branch(condition, lambda: g.MatMul(y, constant(np.float32)), lambda: y)
    return g, g.model(y)


@pytest.fixture
def all_skimmed(monkeypatch):
    monkeypatch.setattr(skimming, "MIN_BYTES", 8)


@pytest.mark.usefixtures("all_skimmed")
@pytest.mark.parametrize("external", [False, True])
def test_a_file_gives_what_protobuf_alone_would(external, tmp_path):
    (g, model), path = everywhere(), tmp_path / "m.onnx"
    expected = reference(model, g.feeds)
    onnx.save(model, path, save_as_external_data=external)
    assert_close(run(path, g.feeds), expected)
    assert read_proto(path) == everywhere()[1]


@pytest.mark.usefixtures("all_skimmed")
def test_damage_is_refused_wherever_protobuf_refuses_it(tmp_path):
    g, path, read_as_before = Graph(), tmp_path / "m.onnx", 0
    listed = g.Constant(value_floats=g.normal(4).tolist())
    content = g.model(g.Add(g.Mul(g.input(4), g.normal(4)), listed)).SerializeToString()
    for mutant in mutations(content, 500):
        path.write_bytes(mutant)
        try:
            found = read_proto(path)
        except Error:
            continue
        assert found == onnx.ModelProto.FromString(mutant)
        read_as_before += 1
    assert read_as_before > 30


def test_a_large_tensor_with_too_few_bytes_is_named(tmp_path):
    g = Graph()
    model = g.model(g.MatMul(g.input(1, 200), g.normal(200, 200)))
    model.graph.initializer[0].raw_data = bytes(100_001)
    onnx.save(model, tmp_path / "m.onnx")
    with refused(model.graph.initializer[0].name, "100,001 bytes"):
        compiler.plan(tmp_path / "m.onnx")


def test_no_weight_outlives_its_folding_or_packing():
    g = Graph()
    x = g.input(1, 8, 9, 9, declared=["n", 8, "h", "w"])
    statistics = (np.abs(g.normal(8)) + 1 for _ in range(4))
    y = g.BatchNormalization(g.Conv(x, g.normal(8, 8, 1, 1)), *statistics)
    y = g.MatMul(g.ReduceMax(y, axes=[2, 3], keepdims=0), g.normal(8, 8))
    original = read(g.model(y), Bindings())
    arrays = [array for array in original.graph.constants.values() if array.size == 64]
    alive = [weakref.ref(array if array.base is None else array.base) for array in arrays]
    graph = translate(original, Options())
    gc.disable()  # Or it might only happen to be collected in time.
    try:
        del original, arrays
        program = compiler.program_of(graph, Options())
        assert [each() is None for each in alive] == [True, True] and program.weights
    finally:
        gc.enable()


def test_equal_weights_are_stored_once():
    g = Graph()
    x, condition, weights = g.input(2, 64), g.input(value=True), g.normal(64, 64)
    y = g.branch(condition, lambda: g.MatMul(x, weights), lambda: g.MatMul(g.Tanh(x), weights))
    g.check(y)
    assert g.plan(y).weight_bytes < 1.1 * weights.nbytes
