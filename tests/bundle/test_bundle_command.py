"""Which files `onnc-wasm bundle` takes, and what it refuses."""

import shutil
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

from onnc_wasm.tools.bundle.sources import find
from tests.support import web
from tests.support.bundles import play
from tests.support.commands import fail, succeed


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "tiny/onnx").mkdir(parents=True)
    names = ["encoder_model", "encoder_model_q4", "encoder_model_q4f16", "encoder_model_uint8"]
    names += ["decoder_model", "decoder_model_merged", "decoder_model_merged_quantized"]
    others = ["config.json", "merges.txt", "package.json", ".secrets.json", "model.safetensors"]
    for name in (*(f"onnx/{name}.onnx" for name in names), *others):
        (tmp_path / "tiny" / name).touch()
    return tmp_path / "tiny"


@pytest.mark.parametrize(
    ("dtypes", "models", "notes"),
    [
        ([], ["decoder_model_merged", "encoder_model"], 0),
        (["q4", "q8"], ["decoder_model_merged_quantized", "encoder_model_q4"], 0),
        (["uint8"], ["encoder_model_uint8"], 2),
    ],
)
def test_a_dtype_chooses_among_a_folders_files(repository, dtypes, models, notes):
    found = find([str(repository)], dtypes)
    assert list(map(str, found.models)) == [f"tiny/onnx/{name}.onnx" for name in models]
    assert sorted(map(str, found.settings)) == ["tiny/config.json", "tiny/merges.txt"]
    assert len(found.notes) == notes


def test_files_of_one_name_keep_their_folders():
    found = find(["a/b/model.onnx", "a/c/model.onnx"], [])
    assert list(map(str, found.models)) == ["b/model.onnx", "c/model.onnx"]


def test_refusals_write_nothing(repository, scaling, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    twin = shutil.copytree(repository, tmp_path / "other/tiny")
    for cause, arguments in {
        "no model in int8; --dtype may be fp32, q8, q4": [repository, "--dtype", "int8"],
        "--dtype int8: no source": [repository, "--dtype", "int8", "--dtype", "q4"],
        "is empty": [repository],
        "another source is called 'tiny'": [repository, twin],
        "no .onnx file": [tmp_path],
        "No such file": [tmp_path / "absent.onnx"],
        "no such file or folder": [tmp_path / "absent"],
        "extra `hub`": ["owner/name"],
        "is a bundle's stand-in": [scaling / "models/scaler.onnx"],
        "--dtype chooses": [scaling.parent / "scaler.onnx", "--dtype", "q4"],
        "no model has an input named 'z'": [scaling.parent / "scaler.onnx", "--shape", "z=1"],
    }.items():
        assert cause in fail("bundle", *arguments, "-o", tmp_path / "ort")
    assert not (tmp_path / "ort").exists()


def test_a_stand_in_never_replaces_its_model(scaling, tmp_path):
    (tmp_path / "models").mkdir()
    model = shutil.copy(scaling.parent / "scaler.onnx", tmp_path / "models")
    assert "is an input" in fail("bundle", model, "-o", tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["models", "scaler.onnx"]


@pytest.mark.slow
def test_an_input_that_declares_no_shape_is_given_one(tmp_path):
    text = '<ir_version: 10, opset_import: ["" : 21]> g (float[] x) => (float[] y) { y = Neg (x) }'
    onnx.save(onnx.parser.parse_model(text), file := tmp_path / "it's <b> #1*.onnx")
    assert "--shape" in fail("bundle", file, "-o", tmp_path / "ort")
    succeed("bundle", file, "-o", tmp_path / "ort", "--shape", "x=2x1..")
    (result,) = play(tmp_path / "ort", file, [{"x": np.ones((2, 3), np.float32)}])
    assert result["y"].tolist() == [[-1] * 3] * 2


@pytest.mark.slow
def test_a_repository_that_is_not_there(tmp_path, monkeypatch):
    line = [sys.executable, "-m", "onnc_wasm", "bundle", "owner/name", "-o", tmp_path / "ort"]
    with web.serve(tmp_path) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        done = subprocess.run(line, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1 and "404" in done.stderr
    assert done.stderr.startswith("error: owner/name: no such folder, and the hub")


@pytest.mark.slow
def test_a_repository_is_downloaded():
    found = find(["Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9"], ["q8"])
    ((place, file),) = found.models.items()
    assert str(place) == "Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
    assert onnx.load(file).graph.input[0].name == "input_ids"
    assert all(path.is_file() for path in found.settings.values())
    assert "tokenizer.json" in {place.name for place in found.settings}
