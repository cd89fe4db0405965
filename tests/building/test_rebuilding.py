"""A build comes from the cache exactly when nothing that it depends on has changed."""

import os
import secrets
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm import compiler, extend
from onnc_wasm.lower.nodes import registry
from onnc_wasm.support import cache
from onnc_wasm.targets.toolchain import sources, tools
from onnc_wasm.tools.build import memo
from tests.support.graphs import Graph
from tests.support.random_graphs import random_model


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def in_new_process(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


@pytest.fixture
def model(tmp_path, monkeypatch):
    """y = x * scale, with the scale as external data."""
    monkeypatch.setattr(registry, "plugins", {})
    monkeypatch.setattr(memo, "_IMPORTED_NS", time.time_ns())
    g = Graph()
    proto = g.model(g.Mul(g.input(4, declared=["n"]), np.full(1, 2, np.float32)))
    proto.doc_string = secrets.token_hex()  # New to the cache.
    options = {"save_as_external_data": True, "location": "scale.bin", "size_threshold": 0}
    onnx.save(proto, tmp_path / "scaler.onnx", **options)
    return tmp_path / "scaler.onnx"


@pytest.fixture
def is_cached(model, tmp_path):
    return lambda **options: onnc_wasm.build(model, tmp_path / "out", **options).from_cache


def test_an_unchanged_rebuild_is_the_same_build(model, tmp_path, monkeypatch):
    first = onnc_wasm.build(model, tmp_path / "first")
    monkeypatch.delattr(compiler, "compile_model")
    second = onnc_wasm.build(model, tmp_path / "second")
    assert (first.from_cache, second.from_cache) == (False, True)
    assert contents(first.folder) == contents(second.folder)
    assert first.notes
    for field in ("files", "manifest", "memory_bytes", "notes"):
        assert getattr(first, field) == getattr(second, field)


def test_it_imports_nothing_heavy(model, tmp_path):
    script = """if True:
        import sys
        from onnc_wasm.cli import main
        main(["build", *sys.argv[1:]])
        print(sorted({"numpy", "onnx", "ml_dtypes", "wasmtime"} & set(sys.modules)))
    """
    onnc_wasm.build(model, tmp_path / "out")
    said = in_new_process("-c", script, model, "-o", tmp_path / "out")
    assert "from the cache" in said
    assert said.endswith("[]\n")


def test_a_change_to_the_model_or_its_data_is_seen(model, tmp_path, is_cached):
    def result():
        (y,) = onnc_wasm.load(tmp_path / "out").run({"v0": [1]}).values()
        return y.item()

    assert [is_cached(), is_cached(), result()] == [False, True, 2]
    (tmp_path / "scale.bin").write_bytes(np.float32(3).tobytes())
    assert [is_cached(), is_cached(), result()] == [False, True, 3]
    model.write_bytes(model.read_bytes().replace(b"Mul", b"Add"))
    assert [is_cached(), result()] == [False, 4]
    (tmp_path / "scale.bin").unlink()
    with pytest.raises(onnc_wasm.Error, match="missing"):
        is_cached()


def test_a_change_of_options_is_seen(is_cached):
    assert not is_cached()
    for options in ({"dims": {"n": 1}}, {"keep_c": True}, {"winograd": False}, {"loop_limit": 5}):
        assert [is_cached(**options), is_cached(**options)] == [False, True]


@pytest.mark.parametrize(
    "file", ["limits.py", "targets/loader/model.mjs", "targets/loader/api.d.mts", "tally.h"]
)
def test_a_change_to_the_compiler_is_seen(tmp_path, monkeypatch, is_cached, file):
    owner, name = (sources, "RUNTIME") if file.endswith(".h") else (memo, "PACKAGE")
    copy = shutil.copytree(getattr(owner, name), tmp_path / "copy")
    monkeypatch.setattr(owner, name, copy)
    monkeypatch.setattr(memo, "_IMPORTED_NS", time.time_ns())
    assert [is_cached(), is_cached()] == [False, True]
    with (copy / file).open("a") as source:
        source.write("\n")
    # Nor is this build kept: the process may still be running the source as it was.
    assert [is_cached(), is_cached()] == [False, False]


def test_another_c_compiler_is_seen(monkeypatch, is_cached):
    assert not is_cached()
    monkeypatch.setenv("ONNC_WASM_CLANG", " ".join(tools.wasm_clang().command) + " -DANOTHER")
    assert [is_cached(), is_cached()] == [False, True]


def test_a_users_own_operators_keep_builds_out_of_the_cache(monkeypatch, is_cached):
    extend.operator("Twice", domain="test")(lambda x: x + x)
    assert [is_cached(), is_cached()] == [False, False]


def test_a_model_that_changes_while_it_is_compiled_is_not_kept(model, monkeypatch, is_cached):
    compile_model = compiler.compile_model

    def overtaken(*arguments, **options):
        product = compile_model(*arguments, **options)
        model.with_name("scale.bin").write_bytes(np.float32(3).tobytes())
        return product

    with monkeypatch.context() as patch:
        patch.setattr(compiler, "compile_model", overtaken)
        assert not is_cached()
    assert not is_cached()


def test_a_file_lost_from_the_cache_costs_only_time(tmp_path, monkeypatch, is_cached):
    assert not is_cached()
    before, find = contents(tmp_path / "out"), cache.find
    monkeypatch.setattr(cache, "find", lambda key: None if key[0] == "built file" else find(key))
    assert not is_cached()
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("graphs", [2, pytest.param(24, marks=pytest.mark.slow)])
def test_processes_with_different_hash_seeds_write_the_same_bytes(tmp_path, graphs):
    case = random_model(range(graphs))
    onnx.save(case.model, tmp_path / "model.onnx")
    # A ModelProto is never recalled whole, so each process works it all out.
    script = f"""if True:
        import sys, onnx, onnc_wasm
        onnc_wasm.build(onnx.load(sys.argv[1]), sys.argv[2], dims={case.dims}, keep_c=True)
    """
    for seed in "12":
        in_new_process("-c", script, tmp_path / "model.onnx", tmp_path / seed, PYTHONHASHSEED=seed)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
