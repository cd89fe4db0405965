"""Files of arrays: ONNX's .pb, numpy's .npy and .npz, and ONNC's .tensor."""

import io
import struct
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import (
    Array,
    dense,
    is_float,
    is_integer,
    is_text,
    raw_bytes,
    shape_text,
)
from onnc_wasm.formats.files import read_file
from onnc_wasm.support.atomic import write_file

OUTPUT_SUFFIXES = (".npy", ".npz", ".pb", ".tensor")

# A .tensor file is a table of byte ranges and then the bytes, with no types or shapes.
_MAGIC = b".TSR\0\0\0\0"
_HEADER = struct.Struct("<8sQ")  # The magic and the number of tensors.
_ENTRY = struct.Struct("<QQ")  # A tensor's offset from the start of the file, and its size.


def read_pb(path: Path) -> tuple[str, Array]:
    """The name, which may be empty, and the values of a serialised TensorProto."""
    try:
        tensor = onnx.TensorProto.FromString(read_file(path))
    except DecodeError as error:
        raise Error(f"{path}: not an ONNX tensor, or one that is cut short") from error
    if not tensor.data_type or tensor.data_type not in onnx.TensorProto.DataType.values():
        raise Error(f"{path}: not an ONNX tensor: it names no known element type")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise Error(f"{path}: the tensor keeps its values in another file; save it whole")
    if min(tensor.dims, default=0) < 0:
        raise Error(f"{path}: the tensor's shape {shape_text(tensor.dims)} has a negative size")
    try:
        return tensor.name, dense(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        kind = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
        raise Error(
            f"{path}: its values do not fill the {kind} tensor of shape "
            f"{shape_text(tensor.dims)} that it declares"
        ) from error


def read_npy(path: Path) -> Array:
    return _parse_npy(read_file(path), str(path))


def read_npz(path: Path) -> dict[str, Array]:
    data = read_file(path)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    except Exception as error:  # Each of zipfile's decompressors raises errors of its own.
        raise Error(f"{path}: not a .npz file, or a damaged one: {error}") from error
    return {
        name.removesuffix(".npy"): _parse_npy(member, f"{path}: {name}")
        for name, member in members.items()
    }


def _parse_npy(data: bytes, place: str) -> Array:
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        raise Error(f"{place}: not a .npy file")
    try:
        return dense(np.load(io.BytesIO(data), allow_pickle=False))
    except Exception as error:  # The header is Python source, and fails in as many ways.
        raise Error(f"{place}: cannot read the array: {error}") from error


def read_tensor_file(path: Path) -> list[memoryview]:
    """The bytes of each tensor, in the order of the model's inputs."""
    data = memoryview(read_file(path))
    if data[: len(_MAGIC)] != _MAGIC:
        raise Error(f"{path}: not a .tensor file: it does not start with .TSR")
    if len(data) < _HEADER.size:
        raise Error(f"{path}: the file is cut short within its header")
    _, count = _HEADER.unpack_from(data)
    table_end = _HEADER.size + count * _ENTRY.size
    if table_end > len(data):
        raise Error(f"{path}: a table of {count} tensors does not fit in its {len(data)} bytes")

    tensors = []
    for index, (offset, size) in enumerate(_ENTRY.iter_unpack(data[_HEADER.size : table_end])):
        if offset + size > len(data):
            raise Error(
                f"{path}: tensor {index} ends at byte {offset + size}, "
                f"past the end of the file at {len(data)}"
            )
        if offset < table_end and size:
            raise Error(f"{path}: tensor {index} starts at byte {offset}, within the table")
        tensors.append(data[offset : offset + size])
    return tensors


def write_tensor_file(path: Path, arrays: Iterable[Array]) -> None:
    tensors = [raw_bytes(array) for array in arrays]
    table = [_HEADER.pack(_MAGIC, len(tensors))]
    offset = _HEADER.size + len(tensors) * _ENTRY.size
    for tensor in tensors:
        table.append(_ENTRY.pack(offset, len(tensor)))
        offset += len(tensor)
    write_file(path, b"".join(table + tensors))


def check_output_file(path: Path, count: int = 1) -> None:
    """Refuses a file that cannot hold `count` arrays, so that a caller can ask before it works."""
    suffix = path.suffix.lower()
    if suffix not in OUTPUT_SUFFIXES:
        raise Error(f"{path}: an output file must end in {', '.join(OUTPUT_SUFFIXES)}")
    if suffix in (".npy", ".pb") and count != 1:
        raise Error(f"{path}: a {suffix} file holds one array, and there are {count}; use .npz")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes the format that the file's suffix names."""
    check_output_file(path, len(arrays))
    match path.suffix.lower():
        case ".tensor":
            write_tensor_file(path, arrays.values())
        case ".npz":
            write_file(path, _npz_bytes(arrays))
        case ".npy":
            write_file(path, _npy_bytes(*arrays.values()))
        case ".pb":
            [(name, array)] = arrays.items()
            write_file(path, numpy_helper.from_array(array, name).SerializeToString())


def _npy_bytes(array: Array) -> bytes:
    # A .npy header can name only numpy's own types, so the others are widened, exactly.
    if is_text(array.dtype):
        array = array.astype(str)
    elif not np.issubdtype(array.dtype, np.number):
        if is_float(array.dtype):
            array = array.astype(np.float32)
        elif is_integer(array.dtype):
            array = array.astype(np.int8)
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    # np.savez takes names as keywords, and so cannot save an output that is called "file".
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy_bytes(array))
    return buffer.getvalue()
