import numpy as np
import onnx
import pytest
from PIL import Image

from onnc_wasm.formats.array_files import write_tensor_file
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.tools.run.inputs import read_inputs
from onnc_wasm.tools.run.slots import InputSlot
from tests.support.refusals import refused

A, B = np.arange(6, dtype=np.float32).reshape(1, 2, 3), np.array([4, 5], np.int64)
SLOTS = [InputSlot("a", A.dtype, ("batch", "rows", 3)), InputSlot("b=c", B.dtype, (2,))]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("lr=1.npy", A[0].astype(">f8"))
    np.savez("named.npz", **{"b=c": B, "a": A, "answer": A})
    np.savez("ordered.npz", A, B)
    np.savez("others.npz", x=A, y=B)
    onnx.save_tensor(onnx.numpy_helper.from_array(B, "b=c"), "b.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(A, "stray"), "a.pb")
    write_tensor_file(tmp_path / "both.tensor", [A, B])
    write_tensor_file(tmp_path / "b.tensor", [B])
    Image.new("RGB", (3, 2), (1, 2, 3)).save("photo", "PNG")


@pytest.mark.parametrize(
    "arguments",
    [
        "a.npy b.npy",
        "b=c=b.npy a=a.npy",
        "b.npy a=a.npy",
        "lr=1.npy b.tensor",
        "b.pb a.pb",
        "named.npz",
        "ordered.npz",
        "a=named.npz b.npy",
        "both.tensor",
    ],
)
def test_every_way_to_give_inputs_gives_the_same(arguments):
    inputs = read_inputs(arguments.split(), SLOTS, Preprocessing())
    assert list(inputs) == ["a", "b=c"]
    np.testing.assert_array_equal(inputs["a"], A, strict=True)
    np.testing.assert_array_equal(inputs["b=c"], B, strict=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.npy b.npy b.npy", "b.npy: one tensor too many"),
        ("a=a.npy named.npz", "'a' is given twice"),
        ("b.npy", "b.npy: for input 'a': holds int64"),
        ("c=a.npy", "the inputs are named 'a', 'b=c'"),
        ("others.npz", "its arrays are named 'x', 'y'"),
        ("a=both.tensor", "holds 2 tensors"),
        (
            "b.tensor",
            "holds 16 bytes, but input 'a' (float32 [batch]x[rows]x3) takes a multiple of 12",
        ),
        ("b=c=photo", "an image does not suit input 'b=c'"),
        ("absent.npy", "absent.npy: No such file"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with refused(cause):
        read_inputs(arguments.split(), SLOTS, Preprocessing())


def test_the_right_number_of_values_in_the_wrong_shape_is_refused():
    with refused("a.npy", "1x2x3", "1x3x2"):
        read_inputs(["a.npy"], [InputSlot("a", A.dtype, (1, 3, 2))], Preprocessing())


def test_a_tensor_file_does_not_guess_two_sizes():
    with refused("--shape"):
        read_inputs(["b.tensor"], [InputSlot("x", B.dtype, (1, "h", "w"))], Preprocessing())
