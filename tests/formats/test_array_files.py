import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnc_wasm import Error
from onnc_wasm.formats.array_files import read_npy, read_npz, read_pb, write_arrays
from onnc_wasm.formats.arrays import converted
from tests.support.refusals import mutations, refused

VALUES = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "bfloat16", "int64", "int8", "uint32", "bool"]
)
def test_a_pb_is_read_from_raw_or_typed_fields(tmp_path, dtype, raw):
    array = VALUES.astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor("x", kind, (2, 3), array.tobytes() if raw else array, raw)
    assert tensor.HasField("raw_data") == raw
    onnx.save_tensor(tensor, tmp_path / "x.pb")
    name, read = read_pb(tmp_path / "x.pb")
    assert name == "x"
    np.testing.assert_array_equal(read, array, strict=True)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (TensorProto(data_type=1, dims=[2, 3], raw_data=bytes(20)), "do not fill"),
        (TensorProto(data_type=1, dims=[2**40, 2**40], float_data=[1]), "do not fill"),
        (TensorProto(data_type=1, dims=[-1], float_data=[1]), "negative"),
        (TensorProto(dims=[1]), "element type"),
        (TensorProto(data_type=1, data_location=TensorProto.EXTERNAL), "another file"),
    ],
)
def test_a_bad_pb_is_refused(tmp_path, tensor, cause):
    onnx.save_tensor(tensor, tmp_path / "bad.pb")
    with refused("bad.pb", cause):
        read_pb(tmp_path / "bad.pb")


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_npy_of_any_order_and_width_gives_the_same_bytes(tmp_path, dtype, order):
    np.save(tmp_path / "é x.npy", VALUES.astype(dtype, order=order))
    array = converted(read_npy(tmp_path / "é x.npy"), np.float32)
    assert array.flags.c_contiguous
    assert bytes(array.data) == np.arange(6, dtype=np.float32).tobytes()


def test_a_scalar_keeps_its_rank(tmp_path):
    np.save(tmp_path / "x.npy", np.array(3, ">i8"))
    np.testing.assert_array_equal(read_npy(tmp_path / "x.npy"), np.array(3), strict=True)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with refused("x.npy", "Object arrays"):
        read_npy(tmp_path / "x.npy")


@pytest.mark.parametrize(
    ("array", "dtype", "cause"),
    [
        (np.array([1.5]), "int64", "holds float64"),
        (np.array([1]), "float32", "holds int64"),
        (np.array([256]), "uint8", "beyond the range"),
        (np.array([-1]), "uint64", "beyond the range"),
        (np.array([1e5]), "float16", "beyond the range"),
    ],
)
def test_a_conversion_that_would_change_the_meaning_is_refused(array, dtype, cause):
    with refused(cause, dtype):
        converted(array, dtype)


def test_infinities_and_nan_convert():
    array = np.array([np.inf, np.nan, 2])
    np.testing.assert_array_equal(converted(array, "float16"), array.astype("f2"), strict=True)


def test_written_files_are_read_by_numpy_and_onnx(tmp_path):
    arrays = {"file": VALUES, "a/b:0": VALUES.astype(ml_dtypes.bfloat16)}
    write_arrays(tmp_path / "x.npz", arrays)
    write_arrays(tmp_path / "x.npy", {"y": VALUES})
    write_arrays(tmp_path / "x.pb", {"y": VALUES})
    with np.load(tmp_path / "x.npz") as saved:
        assert list(saved) == list(arrays)
        np.testing.assert_array_equal(saved["a/b:0"], VALUES.astype("f4"), strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), VALUES)
    np.testing.assert_array_equal(
        numpy_helper.to_array(onnx.load_tensor(tmp_path / "x.pb")), VALUES
    )


def test_no_output_is_dropped_to_fit_a_format(tmp_path):
    with refused("x.npy", "use .npz"):
        write_arrays(tmp_path / "x.npy", {"a": VALUES, "b": VALUES})


@pytest.mark.parametrize(
    ("name", "read"), [("x.pb", read_pb), ("x.npy", read_npy), ("x.npz", read_npz)]
)
@pytest.mark.filterwarnings("ignore")
def test_mutants_give_only_clean_refusals(tmp_path, name, read):
    path = tmp_path / name
    write_arrays(path, {"x": VALUES.astype(np.float32)})
    messages = []
    for mutant in mutations(path.read_bytes(), 400):
        path.write_bytes(mutant)
        try:
            read(path)
        except Error as error:
            messages.append(str(error))
    assert len(messages) > 100
    assert all(name in message for message in messages)
