"""What a message tells the user to type works when it is pasted into a shell."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm.formats.array_files import write_tensor_file
from tests.support.commands import attempt, fail, succeed
from tests.support.editing import parse
from tests.support.refusals import refused

NAMES = ["plain", "encoder_sequence_length / 2", "it's (a*b)", "-x", "a=b", "$HOME;`x`", "ö[0]"]
SCALED = "g (float[2] x, float[1] w) => (y) <float[1] w = {2}> { y = Mul(x, w) }"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pasted(message, flag, placeholder, value):
    """The words that a shell makes of the hint, once the user has filled in its value."""
    hint = re.search(f"{flag}[ =].*?={placeholder}'?", message)[0]
    line = hint.replace(f"={placeholder}", f"={value}")
    script = f"printf '%s\\n' {line}"
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout.splitlines()


def save(text, name):
    """With `name` in the place of every size and value that is called NAME."""
    model = parse(text)
    for port in model.graph.input:
        port.name = port.name.replace("NAME", name)
        for size in port.type.tensor_type.shape.dim:
            if size.dim_param == "NAME":
                size.dim_param = name
    for node in model.graph.node:
        node.input[:] = [each.replace("NAME", name) for each in node.input]
    onnx.save(model, "m.onnx")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("graph", "hint", "shape"),
    [
        ("(float[NAME] x) => (y) { y = Neg(x) }", ("--dim", "N", "3"), "[3]"),
        ("(float[] NAME) => (y) { y = Neg(NAME) }", ("--shape", "AxBxC", "2x3"), "[2, 3]"),
        (
            "(float[3] x, int64[1] NAME) => (y) { y = Unsqueeze(x, NAME) }",
            ("--const", "VALUE", "1"),
            "[3, 1]",
        ),
    ],
)
def test_a_hint_settles_what_it_is_about(name, graph, hint, shape):
    save(f"g {graph}", name)
    words = pasted(succeed("inspect", "m.onnx"), *hint)
    assert re.search(rf"y +float32 ?{re.escape(shape)}", succeed("inspect", "m.onnx", *words))


def test_the_built_commands_hint():
    save("g (float[rows,NAME] x) => (y) { y = Neg(x) }", NAMES[1])
    np.save("x.npy", np.ones((2, 3), np.float32))
    succeed("run", "m.onnx", "x.npy", "-o", "x.tensor")
    onnc_wasm.build("m.onnx", ".", target="native", dims={NAMES[1]: (1, 6), "rows": (1, 6)})
    command = ["./m", "x.tensor", "m.weight"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert NAMES[1] in said
    subprocess.run([*command, *pasted(said, "--dim", "N", "3")], check=True)


@pytest.mark.parametrize("mode", ["native", "ssvm", "wasm"])
def test_the_hint_of_onncs_run_script(mode):
    write_tensor_file(Path("x.tensor"), [np.ones((1, 2, 3), np.float32)])
    save("g (float[1,NAME,b] x) => (y) { y = Neg(x) }", "a / 2")
    succeed("onnc", "build", mode, "m.onnx", "out", "--dim", "a / 2=1..6", "--dim", "b=1..6")
    command = ["onnc", "run", mode, "out", "m", "x.tensor"]
    succeed(*command, *pasted(fail(*command), "--dim", "N", "2"))
    assert np.fromfile("result.numpy", np.float32).tolist() == [-1] * 6


@pytest.mark.parametrize("command", ["build", "run", "verify", "quantize", "bench", "onnc build"])
def test_each_command_that_compiles_takes_the_flags_that_the_compiler_hints(command):
    usage = attempt(*command.split(), "--help").out
    assert all(flag in usage for flag in ("--dim", "--shape", "--const", "--loop-limit"))


def test_an_input_with_an_initializer_is_noted_and_cannot_be_fed():
    onnx.save(parse(SCALED), "m.onnx")
    x, w = np.float32([1, 2]), np.float32([5])
    np.save("x.npy", x)
    np.save("w.npy", w)
    np.savez("both.npz", x=x, w=w)
    onnx.save_tensor(onnx.numpy_helper.from_array(w, "w"), "w.pb")

    (note,) = onnc_wasm.build("m.onnx", "out").notes
    assert "'w' has an initializer" in note and note in attempt("run", "m.onnx", "x.npy").err
    changed = attempt("run", "m.onnx", "x.npy", *pasted(note, "--const", "VALUE", "5"))
    assert "5 10" in changed.out and not changed.err

    with onnc_wasm.load("out") as model, refused("'w'", "initializer"):
        model.run({"x": x, "w": w})
    assert "initializer" in fail("run", "out", "x.npy", "w=w.npy")
    assert "'w' has an initializer" in fail("verify", "m.onnx", "--input", "w=w.npy")
    for files in (["x.npy", "w=w.npy"], ["both.npz"], ["w.pb"]):
        message = fail("run", "m.onnx", *files)
        assert "'w' has an initializer" in message
    succeed(*message.split("`")[1].replace("MODEL", "m").split()[1:])
    assert "5 10" in succeed("run", "OUT.onnx", "both.npz")


def test_an_old_files_weights_get_one_note():
    names = [f"w{index}" for index in range(200)]
    ports = ", ".join(f"float[1] {name}" for name in names)
    weights = ", ".join(f"float[1] {name} = {{1}}" for name in names)
    text = f"g (float[1] x, {ports}) => (y) <{weights}> {{ y = Sum(x, {', '.join(names)}) }}"
    (note,) = onnc_wasm.inspection.inspect(parse(text, 8, 3)).notes
    assert note.startswith("200 inputs with initializers") and len(note) < 100
