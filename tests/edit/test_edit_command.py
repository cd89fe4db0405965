import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnc_wasm.cli import main
from onnc_wasm.tools.edit.notation import parse_dtype, parse_shape, parse_value
from tests.support.editing import assert_gives, noise, parse
from tests.support.refusals import refused

X = noise(1, 3, 2, 2)
NET = "g (float[1,3,2,2] x) => (float[1,3,2,2] y) { [negate] a = Neg(x) [sine] y = Sin(a) }"
SHORT = """add-node -if net.onnx -aot LeakyRelu -aon leaky -aoiv in float32 [1,3,2,2]
    -aoov out float32 [1,3,2,2] -aoa alpha float32 -1e-1
    -csoon negate a leaky in -cdoin leaky out sine a"""
LONG = """add-node --input_onnx_file_path net.onnx --add_op_type LeakyRelu --add_op_name leaky
    --add_op_input_variables in float32 1x3x2x2 --add_op_output_variables out float32 1,3,2,2
    --add_op_attributes alpha float32 -0.1 --connection_src_op_output_names negate a leaky in
    --connection_dest_op_input_names leaky out sine a
    --output_onnx_file_path net_mod.onnx --non_verbose"""


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(NET), "net.onnx")


def edit(line):
    return main(["edit", *shlex.split(line)])


@pytest.mark.parametrize("line", [SHORT, LONG])
def test_add_node_with_sna4onnx_flags(line, capsys):
    assert edit(line) == 0
    assert_gives(onnx.load("net_mod.onnx"), {"x": X}, y=np.sin(np.where(X > 0, 0.1 * X, -X)))
    printed = capsys.readouterr()
    assert ("wrote net_mod.onnx" in printed.out) == (line == SHORT)
    assert not printed.err


def test_a_constant_from_the_command_line():
    line = """add-node -if net.onnx -of c.onnx -aot Constant -aon c -aoov k float32 [2,1]
        -aoa value float32 [[-Infinity],[.5]]"""
    assert edit(line) == 0
    assert_gives(onnx.load("c.onnx"), {"x": X}, y=np.sin(-X), k=[[-np.inf], [0.5]])


def test_a_result_that_fails_the_checker_is_written_with_a_warning(capsys):
    assert edit(SHORT.replace("LeakyRelu", "Relu") + " -n") == 0
    assert "warning: net_mod.onnx fails ONNX's checker" in capsys.readouterr().err
    assert [node.name for node in onnx.load("net_mod.onnx").graph.node][1] == "leaky"


def test_a_refusal_leaves_an_earlier_result(capsys):
    Path("net_mod.onnx").write_text("earlier")
    assert edit(SHORT.replace("sine", "cosine")) == 1
    assert "no node named 'cosine'" in capsys.readouterr().err
    assert edit("extract missing.onnx -o net_mod.onnx") == 1
    assert "missing.onnx" in capsys.readouterr().err
    assert Path("net_mod.onnx").read_text() == "earlier"


def test_extract_merge_and_preprocess_in_a_row():
    assert edit("extract net.onnx --input a -o sine.onnx") == 0
    assert edit("merge net.onnx sine.onnx --connect y a -o twice.onnx") == 0
    assert edit("preprocess twice.onnx --pixels rgba --imagenet --mean -1,0,1 -o all.onnx") == 0
    rgba = np.arange(0, 256, 16, np.uint8).reshape(1, 2, 2, 4)
    x = (rgba[..., :3] / 255 - [-1, 0, 1]) / [0.229, 0.224, 0.225]
    assert_gives(onnx.load("all.onnx"), {"x": rgba}, y=np.sin(np.sin(-x)).transpose(0, 3, 1, 2))


def test_external_data_ends_up_inside_the_result():
    model = parse("g (float[1,3,2,2] x) => (float[1,3,2,2] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, "split.onnx", save_as_external_data=True, size_threshold=0)
    assert edit("extract split.onnx -o elsewhere/whole.onnx") == 0
    assert_gives(onnx.load("elsewhere/whole.onnx"), {"x": X}, y=X * X)


@pytest.mark.parametrize(
    ("text", "shape"),
    [("[]", []), ("5", [5]), ("(1, 3)", [1, 3]), ("[batch,-1,'a b']", ["batch", None, "a b"])],
)
def test_shapes(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize(
    ("dtype", "text", "value"),
    [
        ("int64", "[9223372036854775807,-1]", [2**63 - 1, -1]),
        ("np.float32", "[]", []),
        ("bool", "[True,0]", [True, False]),
        ("str", "half pixel", "half pixel"),
        ("string", "[Tanh,'Relu']", ["Tanh", "Relu"]),
    ],
)
def test_values(dtype, text, value):
    assert parse_value(text, parse_dtype(dtype)).tolist() == value


def test_notation_refusals():
    for text in ("[1,2", "[[1],[2]]", "[1.5]", "[-2]", ""):
        with refused(repr(text)):
            parse_shape(text)
    for text in ("300", "1.5", "[[1],[2,3]]", "one"):
        with refused(repr(text)):
            parse_value(text, np.dtype("uint8"))
    with refused("'real' is not a type"):
        parse_dtype("real")
