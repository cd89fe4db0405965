import struct

import numpy as np
import pytest

from onnc_wasm import Error
from onnc_wasm.formats.array_files import read_tensor_file, write_tensor_file
from tests.support.refusals import mutations, refused

MAGIC = b".TSR\0\0\0\0"


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def test_the_layout_is_onncs(tmp_path):
    columns_first = np.asfortranarray(np.array([[1, 2], [3, 4]], ">f4"))
    write_tensor_file(tmp_path / "x", [columns_first, np.array([7], np.uint8)])
    data = struct.pack("<4fB", 1, 2, 3, 4, 7)
    assert (tmp_path / "x").read_bytes() == MAGIC + numbers(2, 48, 16, 64, 1) + data


def test_tensors_may_lie_in_any_order_with_gaps(tmp_path):
    (tmp_path / "x").write_bytes(MAGIC + numbers(3, 70, 2, 64, 3, 72, 0) + b"abc...de")
    assert [bytes(tensor) for tensor in read_tensor_file(tmp_path / "x")] == [b"de", b"abc", b""]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x93NUMPY", "not a .tensor"),
        (MAGIC + b"\1", "cut short"),
        (MAGIC + numbers(2**60), "does not fit"),
        (MAGIC + numbers(1, 32, 5) + b"1234", "past the end"),
        (MAGIC + numbers(1, 2**64 - 1, 2) + b"1234", "past the end"),
        (MAGIC + numbers(1, 8, 4) + b"1234", "within the table"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_cause(tmp_path, content, cause):
    (tmp_path / "bad.tensor").write_bytes(content)
    with refused("bad.tensor", cause):
        read_tensor_file(tmp_path / "bad.tensor")


def test_a_mutant_is_refused_or_read_as_its_table_says(tmp_path):
    path = tmp_path / "x.tensor"
    write_tensor_file(path, [np.arange(n, dtype=np.float32) for n in (3, 0, 5)])
    outcomes = {"read": 0, "refused": 0}
    for mutant in mutations(path.read_bytes(), 2000):
        path.write_bytes(mutant)
        try:
            tensors = read_tensor_file(path)
        except Error as error:
            assert str(path) in str(error)
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        assert len(tensors) == int.from_bytes(mutant[8:16], "little")
        for index, tensor in enumerate(tensors):
            offset, size = struct.unpack_from("<2Q", mutant, 16 + 16 * index)
            assert (len(tensor), tensor) == (size, mutant[offset : offset + size])
    assert min(outcomes.values()) > 200
