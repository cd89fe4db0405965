"""The edge cases and trained feed-forward models that lie beside the checkout."""

import numpy as np
import onnx
import pytest

from onnc_wasm import compiler
from tests.support import graphs
from tests.support.shared import SHARED, shared

CASES = sorted(path.parent.name for path in SHARED.glob("cases/*/model.onnx")) or ["absent"]
EXPORTS = ["pad_then_fold", "large_offset", "float_range_count"]
EXPORTS += ["bias_near_its_limit", "quantized_pool_overhang", "external_length_zero"]
EXPORTS += ["fused_norms", "group_query_attention", "stft_of_rank_2", "string_column"]
MODELS = ["fastestdet", "ultraface-rfb-320", "mobilenetv2-tf2onnx", "squeezenet-fp16"]


def tensors(folder, kind):
    paths = sorted(folder.glob(f"{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def check_test_data(folder, tolerance):
    program = compiler.plan(folder / "model.onnx")
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    with compiler.instantiate(program) as model:
        for data in data_sets:
            feeds = dict(zip(program.graph.inputs, tensors(data, "input"), strict=True))
            graphs.assert_close(model.run(feeds).values(), tensors(data, "output"), tolerance)


@pytest.mark.parametrize("name", CASES)
def test_edge_case(name):
    check_test_data(shared("cases", name), 1e-6)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_exporters_idiom(name):
    check_test_data(shared("exports", name), 1e-6)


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
