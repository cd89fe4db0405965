"""No command overwrites what it reads, nor a user's file that was not named as its output."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import onnc_wasm
from onnc_wasm.host.command import run_command
from tests.support.commands import fail, succeed
from tests.support.editing import noise, parse
from tests.support.refusals import refused

ADD_NODE = "edit add-node -if a.onnx -aot Relu -aon r -aoiv i float32 [1] -aoov o float32 [1]"
MODEL = ["a.onnx", "a.data"]
# A command, the suffix that its output needs, and the files that it reads.
COMMANDS = [
    ("run a.onnx x.npy --labels names.txt -o OUT", ".npy", [*MODEL, "x.npy", "names.txt"]),
    ("run out-wasm x=x.npy --plugin ops.py -o OUT", ".npy", ["x.npy", "ops.py"]),
    ("run out-wasm x.npy -o OUT", ".npy", ["out-wasm/bin/a.weight"]),
    ("run out-wasm/bin/a.wasm x.npy -o OUT", ".npy", ["out-wasm/bin/a.weight"]),
    ("inspect a.onnx --plugin ops.py --html OUT", "", [*MODEL, "ops.py"]),
    ("profile a.onnx x.npy --trace OUT", "", [*MODEL, "x.npy"]),
    ("quantize a.onnx --calibrate samples -o OUT", "", [*MODEL, "samples/more/x.npy"]),
    ("detect p.png --model a.onnx --labels names.txt -o OUT", ".png", [*MODEL, "p.png"]),
    ("edit extract a.onnx -o OUT", "", MODEL),
    ("edit preprocess a.onnx -o OUT", "", MODEL),
    ("edit merge b.onnx a.onnx -o OUT", "", [*MODEL, "b.onnx"]),
    (f"{ADD_NODE} -of OUT", "", MODEL),
    ("onnc run wasm out-wasm a x.tensor OUT", "", ["x.tensor", "out-wasm/bin/a.weight"]),
    ("onnc run ssvm out-ssvm a x.tensor OUT", "", ["x.tensor", "out-ssvm/bin/a.wasm"]),
    ("onnc pb2t x.pb OUT", ".tensor", ["x.pb"]),
    ("onnc jpg2t p.png OUT", "", ["p.png"]),
    ("onnc numpy2text x.tensor OUT", "", ["x.tensor"]),
    ("onnc detection v1.data p.png OUT", ".png", ["p.png", "v1.data"]),
    ("onnc onnxruntime a.onnx x.tensor OUT", "", [*MODEL, "x.tensor"]),
]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    model = parse("g (float[1,3,2,2] x) => (float[1,3,2,2] y) { y = MatMul(x, w) }")
    x = noise(1, 3, 2, 2)
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(2, 2), "w"))
    onnx.save(model, folder / "b.onnx")
    external = {"save_as_external_data": True, "location": "a.data", "size_threshold": 0}
    onnx.save(model, folder / "a.onnx", **external)
    (folder / "samples" / "more").mkdir(parents=True)
    for name in ("x.npy", "samples/more/x.npy"):
        np.save(folder / name, x)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), folder / "x.pb")
    succeed("onnc", "pb2t", folder / "x.pb", folder / "x.tensor")
    np.zeros(1470, np.float32).tofile(folder / "v1.data")
    Image.new("RGB", (2, 2)).save(folder / "p.png")
    (folder / "names.txt").write_text("one\ntwo\n")
    (folder / "ops.py").write_text("# No operators.\n")
    for mode in ("wasm", "ssvm", "native"):
        succeed("onnc", "build", mode, folder / "a.onnx", folder / f"out-{mode}")
    return folder


@pytest.fixture(autouse=True)
def among_copies(originals, tmp_path, monkeypatch):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def spellings(name, suffix):
    """Each is another way to the same file."""
    soft, hard = (Path(f"{kind}-{Path(name).name}{suffix}") for kind in ("soft", "hard"))
    soft.symlink_to(name)
    os.link(name, hard)
    direct = [name, Path(name).absolute(), f"missing/../{name}"] if name.endswith(suffix) else []
    return [soft, hard, *direct]


@pytest.mark.parametrize(("line", "suffix", "inputs"), COMMANDS, ids=[row[0] for row in COMMANDS])
def test_no_input_can_be_the_output(line, suffix, inputs):
    outputs = [output for name in inputs for output in spellings(name, suffix)]
    before = contents()
    for output in outputs:
        assert "is an input" in fail(*shlex.split(line.replace("OUT", str(output))))
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("inspect a.onnx --html", "a.html"),
        (ADD_NODE, "a_mod.onnx"),
        ("onnc build wasm a.onnx here", "here/bin/jpg2t"),
        ("build a.onnx -o .", "a.mjs"),
    ],
)
def test_an_output_that_was_not_named_replaces_only_our_own(line, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("the user's")
    before = contents()
    assert name in fail(*shlex.split(line))
    assert contents() == before
    Path(name).unlink()
    for _ in range(2):
        succeed(*shlex.split(line))


def test_a_second_model_is_not_taken_for_the_page():
    assert "b.onnx" in fail("inspect", "--html", "b.onnx", "a.onnx")


def test_a_named_output_is_replaced_even_among_the_inputs():
    for _ in range(2):
        succeed("quantize", "a.onnx", "--calibrate", "samples", "-o", "samples/int8.onnx")


def test_a_build_beside_the_model_keeps_the_users_files():
    Path("package.json").write_text("{}")
    before = contents()
    onnc_wasm.build("a.onnx", ".")
    assert before.items() <= contents().items()


@pytest.mark.parametrize("target", ["wasm", "native"], ids=["recorded", "unrecorded"])
def test_a_build_keeps_a_model_that_lies_where_the_last_build_wrote(target):
    onnc_wasm.build("b.onnx", ".", target=target)
    shutil.copy("b.onnx", "b.wasm")
    with refused("b.wasm"):
        onnc_wasm.build("b.wasm", ".")
    assert Path("b.wasm").read_bytes() == Path("b.onnx").read_bytes()


@pytest.mark.parametrize("name", ["x.tensor", "weights"])
def test_the_built_commands_keep_their_inputs_too(name):
    for mode in ("native", "ssvm"):
        shutil.copy(f"out-{mode}/bin/a.weight", "weights")
        before = contents()
        if mode == "native":
            command = ["out-native/bin/a", "x.tensor", "weights", "-o", f"./{name}"]
            assert "is an input" in subprocess.run(command, capture_output=True, text=True).stderr
        else:
            with refused("is an input"):
                run_command("out-ssvm/bin/a.wasm", "x.tensor", "weights", name)
        assert contents() == before
