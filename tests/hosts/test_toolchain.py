"""The cache, and the choice and use of compilers."""

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import onnc_wasm
from onnc_wasm import host, targets
from onnc_wasm.support import cache
from onnc_wasm.support.atomic import write_file
from onnc_wasm.targets import native
from onnc_wasm.targets.toolchain import sources, tools
from tests.support import graphs, handmade
from tests.support.commands import succeed
from tests.support.refusals import refused
from tests.support.shared import shared


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNC_WASM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "objects"


def test_an_entry_is_made_once_and_again_if_damaged(store):
    assert cache.fetch(["a", "b"], lambda: b"first") == b"first"
    assert cache.fetch(["a", "b"], lambda: b"second") == b"first"
    (entry,) = store.iterdir()
    assert cache.fetch(["ab"], lambda: b"other") == b"other"
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.fetch(["a", "b"], lambda: b"third") == b"third"
    assert cache.fetch(["a", "b"], lambda: b"fourth") == b"third"


def test_a_cache_that_cannot_be_written_only_costs_time(store):
    store.parent.write_text("a file in the folder's place")
    source = handmade.scaler()
    inputs, expected = handmade.scaler_case()
    model = host.from_bytes(targets.module(source), source.weights)
    handmade.assert_same(model.run(inputs), expected)


def test_the_least_recently_used_entries_go(store, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 3500)
    for key in "abcad":
        cache.fetch([key], lambda key=key: key.encode() * 1000)
        for entry in store.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert sorted(entry.read_bytes()[-1:] for entry in store.iterdir()) == [b"a", b"c", b"d"]


def test_racing_writers_and_trimmers_get_whole_entries(store, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 300_000)
    keys = [bytes([number % 7]) for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda key: cache.fetch([key], lambda: key * 100_000), keys)
    assert list(results) == [key * 100_000 for key in keys]


def test_a_change_to_an_included_header_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "RUNTIME", tmp_path)
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "kernel.c").write_text('#include "value.h"\nchar text[] = VALUE;')
    for value in ("before", "after"):
        (tmp_path / "deep" / "value.h").write_text(f'#define VALUE "{value}"')
        code = sources.including("deep/kernel.c")
        assert value.encode() in tools.wasm_clang().compile(code, ["--target=wasm32"])


@pytest.mark.parametrize("target", ["wasm", "wasi", pytest.param("native", marks=pytest.mark.slow)])
def test_an_empty_cache_gives_the_same_bytes(tmp_path, monkeypatch, target):
    first = targets.files(handmade.scaler(), target=target, keep_c=True)
    monkeypatch.setenv("ONNC_WASM_CACHE", str(tmp_path))
    assert targets.files(handmade.scaler(), target=target, keep_c=True) == first


def test_the_kept_c_is_all_that_a_compiler_needs(tmp_path):
    handmade.build(handmade.scaler(), tmp_path, target="native", keep_c=True)
    line = [*tools.native_compiler().command, "-I.", "library.c", "command.c", "-o", "again"]
    subprocess.run(line, cwd=tmp_path / "c", check=True, env=tools.environment(tmp_path))
    done = subprocess.run([tmp_path / "c" / "again", "--help"], capture_output=True, check=True)
    assert b"usage: scaler" in done.stderr


@pytest.mark.parametrize("variable", ["WASI_SDK_ROOT", "ONNC_WASM_CLANG"])
def test_another_clang_is_used_when_asked_for(tmp_path, monkeypatch, variable):
    clang, log = tmp_path / "bin" / "clang", tmp_path / "log"
    real = shlex.join(tools.wasm_clang().command)
    monkeypatch.setenv(variable, str(tmp_path if variable == "WASI_SDK_ROOT" else clang))
    source = handmade.scaler()
    with refused(variable, "not a program"):
        targets.module(source)
    clang.parent.mkdir()
    clang.write_text(f'#!/bin/sh\necho called >> {shlex.quote(str(log))}\nexec {real} "$@"\n')
    clang.chmod(0o755)
    inputs, expected = handmade.scaler_case()
    model = host.from_bytes(targets.module(source), source.weights)
    handmade.assert_same(model.run(inputs), expected)
    assert "called" in log.read_text()


@pytest.fixture
def gcc(monkeypatch):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not on PATH")
    monkeypatch.setenv("ONNC_WASM_CC", "gcc -march=native")


def test_gcc_builds_every_file_of_the_runtime(gcc):
    """Each by itself, since a model includes only the kernels that it calls."""
    flags = [*targets.planned_for("native").flags, "-O0"]
    for name in handmade.kernel_files(".c"):
        assert tools.native_compiler().compile(sources.including(name), flags)


def test_a_model_built_by_gcc_agrees_with_onnxruntime(gcc, tmp_path):
    g = graphs.Graph()
    features = g.Sigmoid(g.Conv(g.input(1, 3, 6, 6), g.normal(4, 3, 3, 3), pads=[1] * 4))
    halves = g.Cast(g.Cast(g.input(7), to=onnx.TensorProto.FLOAT16), to=onnx.TensorProto.FLOAT)
    model = g.model(g.LogSoftmax(g.MatMul(features, g.normal(6, 5))), halves)
    onnc_wasm.build(model, tmp_path, target="native")
    outputs = onnc_wasm.load(tmp_path).run(g.feeds)
    graphs.assert_close(outputs.values(), graphs.reference(model, g.feeds), 1e-3)


def test_gcc_keeps_the_loops_of_a_quantised_network(gcc):
    model = shared("models", "kws-int8-qoperator", "model.onnx")
    assert "agrees with onnxruntime" in succeed("verify", model, "--target", "native")


def test_another_compilers_warnings_do_not_hide_its_error(gcc):
    with refused("gcc", "failed", "culprit"):
        tools.native_compiler().compile("#pragma unknown\n" * 99 + "int x = culprit;", [])


def test_a_compilers_path_may_hold_backslashes_and_spaces(tmp_path, monkeypatch):
    line = r""""C:\Program Files\clang.exe" -IC:\include\ -O3"""
    words = [r"C:\Program Files\clang.exe", "-IC:\\include\\", "-O3"]
    assert tools.split_command(line, windows=True) == words
    assert tools.split_command(r"my\ cc -DA='#b c'", windows=False) == ["my cc", "-DA=#b c"]
    write_file(tmp_path / "my cc", "#!/bin/sh", executable=True)
    monkeypatch.setenv("ONNC_WASM_CC", str(tmp_path / "my cc"))
    assert tools.native_compiler().command[0] == str(tmp_path / "my cc")
    monkeypatch.setenv("ONNC_WASM_CC", "cc 'open")
    with refused("ONNC_WASM_CC", "closing quotation"):
        tools.native_compiler()


@pytest.mark.slow
def test_a_macos_library_knows_its_own_name(monkeypatch):
    cross = [*tools.native_compiler().command, "-target", "aarch64-macos"]
    monkeypatch.setenv("ONNC_WASM_CC", shlex.join(cross))
    monkeypatch.setattr(native, "sys", types.SimpleNamespace(platform="darwin"))
    library = targets.files(handmade.scaler(), target="native")["libscaler.dylib"]
    assert b"@rpath/libscaler.dylib\0" in library


@pytest.mark.parametrize("target", ["native", "wasi"])
def test_a_build_reaches_memory_past_2_gib(tmp_path, target):
    """Its input and output take 1.9 GiB each, of which a run touches only the start."""
    g = graphs.Graph()
    rows = g.input(4, 2, declared=["n", 2])
    model = g.model(g.Relu(g.MatMul(rows, g.normal(2, 2))), g.ReduceSum(rows))
    if target == "native" and sys.platform != "linux":
        pytest.skip("only Linux lets a native build have that much")
    onnc_wasm.build(model, tmp_path, target=target, dims={"n": (1, 2**28 - 2**23)})
    with onnc_wasm.load(tmp_path) as loaded:
        graphs.assert_close(loaded.run(g.feeds).values(), graphs.reference(model, g.feeds))


def test_a_native_build_for_macos_has_half_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "sys", types.SimpleNamespace(platform="darwin"))
    g = graphs.Graph()
    model = g.model(g.Relu(g.input(4, declared=["n"])))
    with refused("needs 2.00 GiB", "native"):
        onnc_wasm.build(model, tmp_path, target="native", dims={"n": (1, 2**28)})


def test_refusals():
    source = handmade.scaler()
    with refused("unknown target 'gpu'"):
        targets.files(source, target="gpu")
    with refused("variants must be some of"):
        targets.files(source, variants=["avx"])
    with refused("failed", "unused variable"):
        targets.module(dataclasses.replace(source, code="static int idle;"))
