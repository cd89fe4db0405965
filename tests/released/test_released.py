"""What the release made still runs, and what was written for it runs what is made today."""

import json
import shutil
import tomllib

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm import host
from tests.released import format1, surface
from tests.released.freeze import BUILDS
from tests.support import node, released, web
from tests.support.commands import succeed
from tests.support.released import RELEASE
from tests.support.shared import CHECKOUT

MODULES = ["fixed", "ranges", "threads", "int8"]


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """Today's build of each model, made over a copy of the release's."""
    root = tmp_path_factory.mktemp("rebuilt")
    for name in MODULES:
        shutil.copytree(released.build(name), root / name)
        onnc_wasm.build(RELEASE / name / "model.onnx", root / name, **BUILDS[name][1])
    return root


@pytest.mark.parametrize("name", [*MODULES, "wasi"])
def test_python_opens_the_folder_and_each_module(name):
    folder = released.build(name)
    for path in (folder, *folder.glob("*.wasm")):
        with onnc_wasm.load(path, threads=2) as model:
            released.assert_right(name, model.run(released.inputs(name)))
            is_threaded = path == released.build("threads") or ".threads" in path.name
            assert model.threads == 1 + is_threaded
    model = host.from_bytes(
        *((folder / f"model.{kind}").read_bytes() for kind in ("wasm", "weight"))
    )
    released.assert_right(name, model.run(released.inputs(name)))


def test_the_manifest_keeps_its_fields():
    manifest = onnc_wasm.load(released.build("ranges")).manifest
    (port,), size = manifest.inputs, manifest.dimensions[0]
    assert (manifest.format, manifest.name, manifest.weight_bytes) == (1, "model", 192)
    assert (port.name, port.dtype, port.shape, port.labels) == ("v0", "float32", ("rows", 6), None)
    assert (size.name, size.low, size.high) == ("rows", 1, 9)
    assert len(manifest.outputs) == 2 and manifest.arena_bytes > 0


def test_node_opens_them():
    names = [*MODULES, "embed"]
    results = node.run_each([(released.build(n), released.inputs(n)) for n in names], threads=2)
    for name, outputs in zip(names, results, strict=True):
        released.assert_right(name, outputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fixed", "int8", "embed"])
def test_chromium_opens_them(name):
    script = """
        const model = await (await import("/model.mjs")).load();
        const [{ data }] = Object.values(model.run(Float32Array.from(values)));
        return [...data];
    """
    (x,) = released.inputs(name).values()
    with web.serve(released.build(name)) as site:
        values = web.in_chromium(site.url, script, values=x.ravel().tolist())
    expected = next(iter(np.load(RELEASE / name / "outputs.npz").values()))
    np.testing.assert_allclose(values, expected.ravel(), atol=1e-5)


@pytest.mark.parametrize("name", [*MODULES, "wasi"])
def test_the_run_commands_open_them_and_their_tensor_files(name, tmp_path):
    tensors, mode = RELEASE / name / "inputs.tensor", "ssvm" if name == "wasi" else "wasm"
    succeed("run", RELEASE / name, tensors, "-o", tmp_path / "out.npz")
    released.assert_right(name, dict(np.load(tmp_path / "out.npz")))
    succeed("onnc", "run", mode, RELEASE / name, "model", tensors, tmp_path / "result")
    released.assert_right_bytes(name, tmp_path / "result")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["wasmtime", "node"])
@pytest.mark.parametrize("name", ["ranges", "threads"])
def test_bench_opens_them(name, engine):
    flags = ["--engine", engine, "--threads", 2, "--seconds", 0.01, "--json"]
    said = succeed("bench", released.build(name), RELEASE / name / "inputs.tensor", *flags)
    assert json.loads(said)["threads"] == 1 + (name == "threads")


@pytest.mark.parametrize("name", MODULES)
def test_a_host_of_format_1_runs_todays_builds(rebuilt, name):
    weights = (rebuilt / name / "model.weight").read_bytes()
    for suffix in ("", ".relaxed", ".cranelift"):
        it = format1.Host(rebuilt / name / f"model{suffix}.wasm")
        assert (it.call("init"), it.call("run")) == (1, 3)
        assert it.init(weights[:-1] + bytes([weights[-1] ^ 1])) == 2
        assert (it.init(weights), it.call("init")) == (0, 0)
        it.write(released.inputs(name))
        if name == "ranges":
            it.set_size("rows", 10)
            assert it.call("run") == 4
            it.set_size("rows", 5)
        for _ in range(2):  # A run leaves its inputs as they were.
            assert it.call("run") == 0
            released.assert_right(name, it.outputs())


def test_the_releases_loader_runs_todays_modules_on_threads(rebuilt):
    files = {"wasm": "model.threads.wasm", "weights": "model.weight"}
    options = {key: rebuilt / "threads" / file for key, file in files.items()}
    outputs = node.run(released.build("threads"), released.inputs("threads"), threads=3, **options)
    released.assert_right("threads", outputs)


@pytest.mark.parametrize("name", MODULES)
def test_a_build_has_the_files_that_it_had(rebuilt, name):
    before, now = (
        {file.name for file in it.iterdir()} for it in (released.build(name), rebuilt / name)
    )
    assert before <= now


def test_no_public_name_flag_or_option_has_gone_or_changed(rebuilt):
    today = {*surface.python(), *surface.command(), *surface.loader(rebuilt / "threads")}
    lines = (RELEASE / "surface.txt").read_text().splitlines()
    assert len(lines) > 1000
    # `--bits 4` needs no samples. Asking for less breaks no caller.
    lines.remove("onnc-wasm quantize needs only the flags (-o, --calibrate)")
    lines.append("onnc-wasm quantize needs only the flags (-o)")
    assert [line for line in lines if line not in today] == []


def test_the_version_is_stated_once():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    assert "version" in project["project"]["dynamic"]
    assert succeed("--version") == f"{onnc_wasm.__version__}\n"
