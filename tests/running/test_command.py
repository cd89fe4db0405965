import numpy as np
import onnx
import pytest
from PIL import Image

import models
import onnc_wasm
from onnc_wasm.cli import main
from tests.support.commands import attempt, fail, succeed
from tests.support.shared import shared

HEADER = '<ir_version: 8, opset_import: ["": 13]>'
TWO_WAYS = onnx.parser.parse_model(f"""{HEADER}
    g (float[1, 3, 4, 4] image, float[3] bias) => (float[1, 3] sum, float[1, 3] mean) {{
        mean = ReduceMean<axes = [2, 3], keepdims = 0>(image)
        sum = Add(mean, bias)
    }}""")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (10, 5), (255, 102, 0)).save("é photo.png")
    np.save("bias.npy", [0.0, 1000.0, 0.0])


@pytest.mark.parametrize("target", ["wasm", "wasi", "native"])
def test_a_folder_of_any_target_runs(target):
    onnc_wasm.build(TWO_WAYS, "out", target=target)
    printed = succeed("run", "out", "bias=bias.npy", "é photo.png", "-o", "y.npz")
    assert "sum: float32 1x3\n  255 1102 0\n" in printed
    with np.load("y.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {
            "sum": [[255, 1102, 0]],
            "mean": [[255, 102, 0]],
        }


@pytest.mark.parametrize(
    ("flags", "mean"),
    [
        ("--scale 1/255 --bgr", [0, 0.4, 1]),
        ("--mean 55,2,0 --std 100", [2, 1, 0]),
        ("--letterbox --fill 0", [127.5, 51, 0]),
        ("--imagenet", [0.515 / 0.229, -0.056 / 0.224, -0.406 / 0.225]),
        ("--imagenet --mean 0.5 --std 0.5", [1, -0.2, -1]),
    ],
)
def test_image_flags(flags, mean):
    onnc_wasm.build(TWO_WAYS, "out")
    succeed("run", "out", *flags.split(), "é photo.png", "bias.npy", "-o", "y.npz")
    with np.load("y.npz") as saved:
        np.testing.assert_allclose(saved["mean"], [mean], atol=1e-5)


def test_an_unscaled_image_is_pointed_out():
    onnc_wasm.build(TWO_WAYS, "out")
    assert "0-255" in attempt("run", "out", "é photo.png", "bias.npy").err
    assert not attempt("run", "out", "é photo.png", "bias.npy", "--imagenet").err


def test_a_label_that_the_terminal_cannot_encode_is_escaped(tmp_path, monkeypatch):
    onnc_wasm.build(TWO_WAYS, "out")
    (tmp_path / "labels.txt").write_text("red\ngrün\nblue\n", "utf-8")
    with (tmp_path / "printed").open("w", encoding="ascii") as terminal:
        monkeypatch.setattr("sys.stdout", terminal)
        assert main(["run", "out", "é photo.png", "bias.npy", "--labels", "labels.txt"]) == 0
    assert r"1102.0000  gr\xfcn (1)" in (tmp_path / "printed").read_text()


def test_an_onnx_file_is_compiled_for_its_inputs_sizes_and_shape_operands():
    text = "g (float[a, b] x, int64[2] shape) => (float[c, d] y) { y = Reshape(x, shape) }"
    onnx.save(onnx.parser.parse_model(HEADER + text), "model.onnx")
    np.savez("in.npz", x=np.arange(6.0).reshape(2, 3), shape=[3, 2])
    succeed("run", "model.onnx", "in.npz", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [[0, 1], [2, 3], [4, 5]]


def test_a_refusal_leaves_an_earlier_output(tmp_path):
    onnc_wasm.build(TWO_WAYS, "out")
    (tmp_path / "y.npy").write_text("earlier")
    assert "'bias' (float32 3)" in fail("run", "out", "é photo.png", "-o", "y.npy")
    assert "use .npz" in fail("run", "out", "é photo.png", "bias.npy", "-o", "y.npy")
    assert "--const" in fail("run", "out", "é photo.png", "--const", "bias=1")
    assert "nowhere" in fail("run", "nowhere", "bias.npy")
    assert attempt("run", "out", "é photo.png", "--std", "0").code == 2
    assert (tmp_path / "y.npy").read_text() == "earlier"


@pytest.mark.slow
def test_the_trained_resnet18_names_the_cat():
    photo, labels = shared("photos", "chelsea.jpg"), models.path("imagenet-labels")
    succeed("build", models.path("resnet18"), "-o", "out")
    _, best, *others = succeed("run", "out", photo, "--imagenet", "--labels", labels).splitlines()
    assert " cat" in best
    assert len(others) == 4
