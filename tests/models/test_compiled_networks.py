"""Whole networks, compiled, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest

import models
import onnc_wasm
from models import digits
from onnc_wasm.cli import main
from tests.support import node
from tests.support.graphs import wrong_small_values
from tests.support.shared import shared


def patchy_noise(shape):
    """Of unit variance. Unlike white noise, it survives pooling, so positions matter throughout."""
    random = np.random.default_rng(0)
    *channels, height, width = shape
    layers = []
    for side in (1, 4, 16, 56):
        coarse = random.standard_normal((*channels, -(-height // side), -(-width // side)))
        layers.append(coarse.repeat(side, -2).repeat(side, -1)[..., :height, :width])
    return (sum(layers) / np.sqrt(len(layers))).astype(np.float32)


def assert_agrees_in_every_engine(file, folder):
    session = onnxruntime.InferenceSession(file)
    feeds = {port.name: patchy_noise(port.shape) for port in session.get_inputs()}
    names = [port.name for port in session.get_outputs()]
    expected = dict(zip(names, session.run(names, feeds), strict=True))
    onnc_wasm.build(file, folder)
    results = {
        "wasmtime": onnc_wasm.load(folder).run(feeds),
        "Node": node.run(folder, feeds),
        "Node with SIMD128": node.run(folder, feeds, wasm=folder / f"{file.stem}.wasm"),
    }
    for engine, outputs in results.items():
        assert list(outputs) == names
        for name, values in expected.items():
            assert outputs[name].shape == values.shape
            error = np.abs(outputs[name] - values).max() / np.abs(values).max()
            assert error <= 1e-4, f"{name} in {engine}"
            assert not wrong_small_values(outputs[name], values, 1e-4).any(), f"{name} in {engine}"


def test_the_digit_reader_agrees_with_onnxruntime(tmp_path):
    assert_agrees_in_every_engine(digits.MODEL, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", models.CONVOLUTIONAL)
def test_agrees_with_onnxruntime(name, tmp_path):
    assert_agrees_in_every_engine(models.path(name), tmp_path)
    (tmp_path / f"{name}.weight").unlink()  # pytest keeps its folders, and these add up to 1.4 GB.


@pytest.mark.slow
def test_resnet18_names_a_cat_from_the_command_line(tmp_path, capsys):
    photo, labels = shared("photos", "chelsea.jpg"), models.path("imagenet-labels")
    assert main(["build", str(models.path("resnet18")), "-o", str(tmp_path)]) == 0
    capsys.readouterr()
    flags = ["--imagenet", "--labels", str(labels), "--top", "1"]
    assert main(["run", str(tmp_path), str(photo), *flags]) == 0
    assert " cat" in capsys.readouterr().out
