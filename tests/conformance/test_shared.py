"""The edge cases and trained feed-forward models that lie beside the checkout."""

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm import compiler
from tests.support import graphs, node
from tests.support.shared import SHARED, shared

CASES, EXPORTS = (
    sorted(path.parent.name for path in SHARED.glob(f"{kind}/*/model.onnx")) or ["absent"]
    for kind in ("cases", "exports")
)
MODELS = ["fastestdet", "ultraface-rfb-320", "mobilenetv2-tf2onnx", "squeezenet-fp16"]


def tensors(folder, kind):
    paths = sorted(folder.glob(f"{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def data_sets(folder, names):
    found = sorted(folder.glob("test_data_set_*"))
    assert found
    return [
        (dict(zip(names, tensors(d, "input"), strict=True)), tensors(d, "output")) for d in found
    ]


def check_test_data(folder, tolerance):
    program = compiler.plan(folder / "model.onnx")
    with compiler.instantiate(program) as model:
        for feeds, expected in data_sets(folder, program.graph.inputs):
            graphs.assert_close(model.run(feeds).values(), expected, tolerance)


@pytest.mark.parametrize("name", CASES)
def test_edge_case(name):
    check_test_data(shared("cases", name), 1e-6)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_exporters_idiom_in_wasmtime_and_node(name, tmp_path):
    folder = shared("exports", name)
    tolerance = 1e-5 if "resize" in name else 1e-6  # onnxruntime rounds coordinates to float32.
    manifest = onnc_wasm.build(folder / "model.onnx", tmp_path).manifest
    sets = data_sets(folder, [port.name for port in manifest.inputs])
    in_node = node.run_each([(tmp_path, feeds) for feeds, _ in sets])
    with onnc_wasm.load(tmp_path) as model:
        for (feeds, expected), results in zip(sets, in_node, strict=True):
            graphs.assert_close(model.run(feeds).values(), expected, tolerance)
            graphs.assert_close(results.values(), expected, tolerance)


@pytest.mark.parametrize("name", ["mnist-8", "super-resolution-10"])
def test_a_model_gives_its_authors_outputs(name):
    check_test_data(shared("models", name), 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_onnxruntime(name):
    path = shared("models", name, "model.onnx")
    program, random = compiler.plan(path), np.random.default_rng(0)
    feeds = {k: random.random(v.shape).astype(v.dtype) for k, v in program.graph.inputs.items()}
    with compiler.instantiate(program) as model:
        results = model.run(feeds).values()
    graphs.assert_close(results, graphs.reference(path, feeds), 2e-3 if "fp16" in name else 1e-4)


def test_a_float16_model_keeps_its_download_size():
    path = shared("models", "squeezenet-fp16", "model.onnx")
    assert compiler.plan(path).weight_bytes <= path.stat().st_size
