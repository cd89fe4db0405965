"""What `onnc-wasm build` shows while it works, and when it is done."""

import io
import re
import secrets
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm.cli import main, status
from onnc_wasm.formats.array_files import write_arrays
from onnc_wasm.support.text import bytes_text, flops_text, seconds_text
from tests.support import node
from tests.support.commands import attempt, succeed
from tests.support.graphs import Graph

X = np.array([[1, -2, 3]], np.float32)
BUILD = ["build", "my net.onnx", "-o", "my out", "--dim", "n=1..8"]


@pytest.fixture(autouse=True)
def _beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    model = g.model(g.Relu(g.input(value=X, declared=["batch", "n"])))
    model.doc_string = secrets.token_hex()  # New to the cache.
    onnx.save(model, "my net.onnx")


def advice(summary, where):
    return re.search(rf"^  {where} +(.*)$", summary, re.MULTILINE)[1]


def test_the_summary(tmp_path):
    summary = succeed(*BUILD, "--keep-c")
    for file in (tmp_path / "my out").glob("my net*"):
        assert re.search(rf"{re.escape(file.name)} +{bytes_text(file.stat().st_size)}\n", summary)
    assert "  c/  " in summary
    assert "model.c" not in summary
    assert advice(summary, "input") == "v0: float32 [1, n=1..8]"
    assert re.match(r"\d+ B, 128 B of it", advice(summary, "memory"))
    assert "note: size 'batch' is taken as 1" in summary


def test_its_advice_works():
    summary = succeed(*BUILD)
    np.save("x.npy", X)
    assert "1 0 3" in succeed(*shlex.split(advice(summary, "shell"))[1:-1], "x.npy").replace(
        ",", ""
    )
    in_python = eval(advice(summary, "Python"), {"onnc_wasm": onnc_wasm, "inputs": {"v0": X}})
    assert in_python["v1"].tolist() == [[1, 0, 3]]
    script = f"const inputs = Float32Array.of(1, -2, 3); {advice(summary, 'JavaScript')}"
    subprocess.run([node.NODE, "--input-type=module", "-e", script], check=True)


def test_its_advice_for_a_native_build_works(tmp_path):
    summary = succeed(*BUILD, "--target", "native")
    write_arrays(tmp_path / "IN.tensor", {"v0": X})
    subprocess.run(shlex.split(advice(summary, "command")), check=True)
    assert np.fromfile("result.numpy", np.float32).tolist() == [1, 0, 3]
    assert advice(summary, "C").partition("(")[0] in (tmp_path / "my out/my net.h").read_text()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_shows_on_a_terminal_and_is_wiped(monkeypatch):
    monkeypatch.setattr(status, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    assert main(BUILD) == 0
    *shown, wiped, rest = terminal.getvalue().split("\r")
    for activity in ("reading the model", "compiling C, file 1 of", "writing the files"):
        assert any(activity in line for line in shown)
    assert (wiped, rest) == (" " * max(map(len, shown)), "")


def test_no_progress_goes_to_a_pipe(monkeypatch):
    monkeypatch.setattr(status, "QUIET_SECONDS", 0)
    assert attempt(*BUILD).err == ""


def test_quantities():
    assert [bytes_text(n) for n in (0, 999, 999_600, 53_540)] == ["0 B", "999 B", "1 MB", "53.5 kB"]
    assert flops_text(8.18e9) == "8.18 GFLOP"
    assert [seconds_text(s) for s in (7e-6, 0.0009996, 12)] == ["7 us", "1 ms", "12.00 s"]
