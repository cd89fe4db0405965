"""ONNC's workflow as its users type it, from a folder far from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from onnc_wasm.formats.array_files import write_tensor_file
from onnc_wasm.support.atomic import write_file
from tests.support import detections, graphs, node
from tests.support.commands import fail, succeed
from tests.support.detections import Planted
from tests.support.graphs import wrong_small_values
from tests.support.shared import CHECKOUT, shared

SCRIPTS, TOOLS = CHECKOUT / "scripts", CHECKOUT / "tools"


def shell(*command, cwd):
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def mnist(*parts):
    return shared("models", "mnist-8", *parts)


def assert_is_the_authors_output(values, data_set=0):
    tensor = onnx.load_tensor(mnist(f"test_data_set_{data_set}", "output_0.pb"))
    expected = onnx.numpy_helper.to_array(tensor).ravel()
    np.testing.assert_allclose(values, expected, atol=1e-4 * abs(expected).max(), rtol=0)
    assert not wrong_small_values(values, expected, 1e-4).any()


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A folder with mnist-8 built in every mode, and its first input in a folder beside it."""
    folder = tmp_path_factory.mktemp("onnc") / "my wörk"
    folder.mkdir()
    for mode in ("native", "ssvm", "wasm"):
        shell(SCRIPTS / "build.sh", mode, mnist("model.onnx"), cwd=folder)
    shell(TOOLS / "pb2t", mnist("test_data_set_0", "input_0.pb"), "../in/0.tensor", cwd=folder)
    return folder


@pytest.mark.parametrize("mode", ["native", "ssvm", "wasm"])
def test_mnist_reproduces_its_authors_outputs(work, mode, tmp_path):
    (work / "result.numpy").unlink(missing_ok=True)
    shell(SCRIPTS / "run.sh", mode, f"out-{mode}", "model", "../in/0.tensor", cwd=work)
    assert_is_the_authors_output(np.fromfile(work / "result.numpy", "<f4"))
    for data_set in (1, 2):
        tensor, result = tmp_path / "in.tensor", tmp_path / "new" / "out.data"
        succeed("onnc", "pb2t", mnist(f"test_data_set_{data_set}", "input_0.pb"), tensor)
        succeed("onnc", "run", mode, work / f"out-{mode}", "model", tensor, result)
        assert_is_the_authors_output(np.fromfile(result, "<f4"), data_set)


def test_the_executable_runs_by_itself(work, tmp_path):
    binaries = work / "out-native" / "bin"
    shell(binaries / "model", work / "../in/0.tensor", binaries / "model.weight", cwd=tmp_path)
    assert_is_the_authors_output(np.fromfile(tmp_path / "result.numpy", "<f4"))


def test_the_wasi_command_runs_under_nodes_wasi(work, tmp_path):
    shutil.copy(work / "../in/0.tensor", tmp_path)
    shutil.copy(work / "out-ssvm/bin/model.weight", tmp_path)
    status = node.evaluate(
        """
        const { WASI } = await import("node:wasi");
        const { readFileSync } = await import("node:fs");
        const args = ["model", "0.tensor", "model.weight"];
        const wasi = new WASI({ version: "preview1", args, preopens: { ".": folder } });
        const module = await WebAssembly.compile(readFileSync(file));
        return wasi.start(await WebAssembly.instantiate(module, wasi.getImportObject()));
        """,
        folder=tmp_path,
        file=work / "out-ssvm/bin/model.wasm",
    )
    assert status == 0
    assert_is_the_authors_output(np.fromfile(tmp_path / "result.numpy", "<f4"))


# Takes wasmedge's arguments, [--dir GUEST:HOST]... MODULE ARGUMENT..., and runs them in Node.
WASMEDGE_STAND_IN = """#!/usr/bin/env node
const args = process.argv.slice(2), folders = [];
while (args[0] === "--dir") folders.push(args.splice(0, 2)[1].split(":"));
const preopens = Object.fromEntries(folders);
const wasi = new (require("node:wasi").WASI)({ version: "preview1", args, preopens });
const compiled = new WebAssembly.Module(require("node:fs").readFileSync(args[0]));
process.exit(wasi.start(new WebAssembly.Instance(compiled, wasi.getImportObject())));
"""


def test_wasmedge_is_given_every_folder_that_the_command_needs(work, tmp_path, monkeypatch):
    if not shutil.which("wasmedge"):
        write_file(tmp_path / "bin" / "wasmedge", WASMEDGE_STAND_IN, executable=True)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    run = [SCRIPTS / "run.sh", "ssvm", "out-ssvm", "model", "../in/0.tensor", tmp_path / "out"]
    shell(*run, "--engine", "wasmedge", cwd=work)
    assert_is_the_authors_output(np.fromfile(tmp_path / "out", "<f4"))


def test_the_run_command_takes_the_same_folder(work):
    assert "largest at index 2" in succeed("run", work / "out-ssvm", work / "../in/0.tensor")


@pytest.mark.parametrize("mode", ["native", "ssvm", "wasm"])
def test_a_failed_run_leaves_the_earlier_result(work, mode, tmp_path):
    tensor, result, build = tmp_path / "in.tensor", tmp_path / "out", work / f"out-{mode}"
    result.write_text("earlier")
    succeed("onnc", "pb2t", mnist("test_data_set_0", "output_0.pb"), tensor)
    message = fail("onnc", "run", mode, build, "model", tensor, result)
    assert all(phrase in message for phrase in ("in.tensor", "40", "3136"))
    assert "named 'model', not 'mnist'" in fail("onnc", "run", mode, build, "mnist", tensor, result)
    assert result.read_text() == "earlier"


def test_numpy2text(tmp_path):
    np.array([1.5, -0.25, 1e-7], "<f4").tofile(tmp_path / "out")
    assert shell(sys.executable, SCRIPTS / "numpy2text.py", "out", "out.txt", cwd=tmp_path) == "3\n"
    assert (tmp_path / "out.txt").read_text() == "1.500000\n-0.250000\n0.000000\n"
    assert "12 bytes" in fail(
        "onnc", "numpy2text", tmp_path / "out", tmp_path / "x", "--dtype=int64"
    )


def test_run_onnxruntime_gives_the_text_to_compare_with(work, tmp_path):
    script, text = SCRIPTS / "run_onnxruntime.py", tmp_path / "out.txt"
    shell(sys.executable, script, mnist("model.onnx"), "../in/0.tensor", text, cwd=work)
    assert re.fullmatch(r"(-?\d+\.\d{6}\n){10}", text.read_text())
    assert_is_the_authors_output(np.loadtxt(text))


def test_run_onnxruntime_takes_types_sizes_and_other_outputs(tmp_path):
    g = graphs.Graph()
    x, k = g.input(value=np.arange(3), declared=["n"]), g.input(value=np.int64(2))
    first, second = g.Mul(x, k), g.Neg(x)
    model, tensors, text = (tmp_path / name for name in ("m.onnx", "in.tensor", "out.txt"))
    onnx.save(g.model(first, second), model)
    write_tensor_file(tensors, g.feeds.values())
    succeed("onnc", "onnxruntime", model, tensors, text)
    assert np.loadtxt(text).tolist() == [0, 2, 4]
    write_tensor_file(tensors, [g.feeds[x]])
    assert f"no file is given for input {k!r}" in fail("onnc", "onnxruntime", model, tensors, text)
    flags = ["--const", f"{k}=5", "--output", second, "--output", first]
    succeed("onnc", "onnxruntime", model, tensors, text, *flags)
    assert np.loadtxt(text).tolist() == [0, -1, -2, 0, 5, 10]
    assert "is an input" in fail("onnc", "onnxruntime", model, tensors, model, *flags)


def test_jpg2t_crops_from_the_corner_and_fills_with_zeros(work, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
    photo, tensor = tmp_path / "in.png", tmp_path / "out.tensor"
    Image.fromarray(pixels).save(photo)

    def written():
        return np.fromfile(tensor, "<f4", offset=32)

    planes = pixels.transpose(2, 0, 1)
    shell(work / "out-ssvm/bin/jpg2t", photo, tensor, "4", "8", cwd=tmp_path)
    np.testing.assert_array_equal(written(), np.pad(planes[..., :4], [(0, 0), (0, 2), (0, 0)]).flat)
    shell(TOOLS / "jpg2t.py", photo, tensor, cwd=tmp_path)
    np.testing.assert_array_equal(written(), planes.flat)
    succeed("onnc", "jpg2t", photo, tensor, 3, "--nhwc", "--bgr")
    np.testing.assert_array_equal(written(), pixels[:, :3, ::-1].flat)


@pytest.mark.parametrize(("plant", "side"), [(detections.v1, 448), (detections.v2, 416)])
def test_detection_draws_every_box_of_a_result(work, tmp_path, plant, side):
    objects = [Planted(7, 0.9, 0.25, 0.5, 0.25, 0.5), Planted(11, 0.6, 0.75, 0.5, 0.125, 0.25)]
    result, photo, marked = (tmp_path / name for name in ("result", "in.jpg", "out.jpg"))
    plant(objects).tofile(result)
    Image.new("RGB", (800, 600)).save(photo)

    def lines(width, height):
        boxes = (" ".join(f"{edge:.0f}" for edge in it.corners(width, height)) for it in objects)
        return "cat 0.90 ({})\ndog 0.60 ({})\n".format(*boxes)

    tool = work / "out-ssvm/bin/detection"
    assert shell(tool, result, photo, marked, cwd=tmp_path) == lines(side, side)
    with Image.open(marked) as picture:
        for it in objects:
            assert max(picture.getpixel((it.corners(side, side)[0] + 1, side // 2))) > 150
    assert succeed("onnc", "detection", result, photo, marked, "--resize") == lines(800, 600)


def test_detection_refuses_another_models_result(tmp_path):
    np.zeros(10, "<f4").tofile(tmp_path / "result")
    Image.new("RGB", (8, 8)).save(photo := tmp_path / "in.jpg")
    assert "holds 10 values" in fail("onnc", "detection", tmp_path / "result", photo, photo)


@pytest.mark.slow
def test_a_trained_v2_model_goes_from_photo_to_boxes(tmp_path):
    model, photo = shared("models", "tinier-yolo-voc", "model.onnx"), shared("photos", "jockey.jpg")
    shell(SCRIPTS / "build.sh", "ssvm", model, "yolo", cwd=tmp_path)
    flags = ["416", "416", "--letterbox", "--scale", "1/255"]
    shell("yolo/bin/jpg2t", photo, "in.tensor", *flags, cwd=tmp_path)
    shell(SCRIPTS / "run.sh", "ssvm", "yolo", "model", "in.tensor", cwd=tmp_path)
    found = shell("yolo/bin/detection", "result.numpy", photo, "o.jpg", "--letterbox", cwd=tmp_path)
    assert found.startswith("horse")
