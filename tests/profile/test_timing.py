"""`profile` and `bench`: what they run and report, though never how fast."""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm.tools.profile import bench, workload
from onnc_wasm.tools.profile.engines import ENGINES, MIN_RUNS, best_variant
from tests.support import node, web
from tests.support.cases import ints
from tests.support.commands import attempt, fail, succeed
from tests.support.graphs import Graph

QUICKLY = ["--seconds", "0"]
ROWS = ["--dim", "rows=1..6"]


@pytest.fixture(autouse=True)
def _our_node(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(node.NODE).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(autouse=True)
def _one_launch(monkeypatch):
    monkeypatch.setattr(bench, "LAUNCHES", 1)
    monkeypatch.setattr(workload, "_PROBE_SECONDS", 0.001)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    g, path = Graph(), tmp_path_factory.mktemp("timing") / "a net.onnx"
    rows = g.Gather(g.normal(2, 8), g.input(value=ints(0), declared=["rows"]))
    onnx.save(g.model(g.Relu(g.MatMul(rows, g.normal(8, 8)))), path)
    return path


@pytest.fixture(scope="module")
def folder(model):
    return onnc_wasm.build(model, model.with_name("out"), dims={"rows": (1, 6)}).folder


def timing(*arguments):
    return json.loads(succeed("bench", *arguments, *QUICKLY, "--json"))


@pytest.mark.parametrize("engine", ENGINES)
def test_profile_maps_calls_to_nodes(model, tmp_path, engine):
    trace = tmp_path / "trace.json"
    table = succeed("profile", model, *ROWS, *QUICKLY, "--engine", engine, "--trace", trace)
    assert re.search(r"1  matmul .* MatMul 'v\d', Relu 'v\d'", table)
    assert re.search(r" 2  all$", table)
    first, second = json.loads(trace.read_text())["traceEvents"]
    assert (first["name"], first["args"]["nodes"]) == ("gather", ["Gather 'v1'"])
    assert second["ts"] == first["ts"] + first["dur"]
    assert succeed("profile", model, *ROWS, *QUICKLY, "--top", "1").count("'v") in (1, 2)


def test_profile_takes_the_module_that_this_node_can_run(model, monkeypatch):
    assert best_variant("node") == "relaxed"
    monkeypatch.setenv("PATH", str(Path(web.node_20()).parent))
    assert "matmul" in succeed("profile", model, *ROWS, *QUICKLY, "--engine", "node")


def test_profile_counts_the_turns_of_a_loop(tmp_path):
    g = Graph()
    weights = g.normal(4, 4)
    body = g.subgraph(lambda _, go, x: [go, g.MatMul(x, weights)], "i8", "?", "f4", scalars=2)
    onnx.save(g.model(g.Loop(np.int64(50), None, g.input(1, 4), body=body)), tmp_path / "m.onnx")
    assert re.search(r" 50  matmul", succeed("profile", tmp_path / "m.onnx", *QUICKLY))


@pytest.mark.parametrize("engine", ENGINES)
def test_bench_on_a_folder(folder, engine):
    found = timing(folder, "--engine", engine)
    assert (found["engine"], found["threads"], found["runs"]) == (engine, 1, MIN_RUNS)
    assert found["shapes"] == {"v0": [6]}
    figures = [found[f"{name}_seconds"] for name in ("fastest", "low", "median", "high")]
    assert figures == sorted(figures)
    assert found["peak_bytes"] >= found["idle_bytes"] > 0


def test_bench_takes_sizes_from_flags_and_files(folder, tmp_path):
    np.save(tmp_path / "at.npy", ints(1, 0, 1))
    assert timing(folder, "--dim", "rows=2", "--engine", "node")["shapes"] == {"v0": [2]}
    assert timing(folder, tmp_path / "at.npy", "--engine", "node")["shapes"] == {"v0": [3]}


def test_bench_compiles_a_model_with_threads(model):
    text = succeed("bench", model, *ROWS, *QUICKLY, "--threads", "2", "--engine", "node")
    assert text.startswith("node, 2 threads\n")
    rows = re.findall(r"^  (\w+)", text, re.MULTILINE)
    assert rows == ["input", "median", "spread", "first", "memory"]


def test_bench_on_an_embedded_build(model, tmp_path):
    onnc_wasm.build(model, tmp_path, dims={"rows": (1, 6)}, embed=True)
    assert timing(tmp_path, "--engine", "node")["runs"] == MIN_RUNS


@pytest.mark.parametrize("engine", ENGINES)
def test_a_run_that_fails_is_a_refusal(model, folder, tmp_path, engine):
    np.save(tmp_path / "at.npy", ints(2))
    for command in (
        ["bench", folder, tmp_path / "at.npy"],
        ["profile", model, tmp_path / "at.npy"],
    ):
        flags = ROWS * (command[0] == "profile")
        message = fail(*command, *flags, *QUICKLY, "--engine", engine)
        assert "an index is out of range" in message
        assert message.count("\n") == 1


def test_refusals(folder, tmp_path, monkeypatch):
    assert "built for 1..6" in fail("bench", folder, "--dim", "rows=7")
    assert "has been" in fail("bench", folder, "--no-winograd")
    assert "no compiled model" in fail("bench", tmp_path)
    assert "wasm target" in fail("bench", tmp_path, "--engine", "node")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install Node" in fail("bench", folder, "--engine", "node")


@pytest.mark.parametrize("command", ["bench", "profile"])
@pytest.mark.parametrize(
    ("shares", "busy"), [((0.99, 0.9), False), ((0.25, 0.25), True), ((1.0, 0.4), True)]
)
def test_a_busy_machine_is_warned_of(model, monkeypatch, command, shares, busy):
    readings = iter(shares)
    monkeypatch.setattr(workload, "cpu_fraction", lambda threads: next(readings))
    outcome = attempt(command, model, *QUICKLY)
    assert outcome.code == 0 and "busy" not in outcome.out
    assert ("warning: the machine is busy" in outcome.err) == busy
