"""ONNC's .tensor file: a table of byte ranges and then the bytes, with no types or shapes."""

import struct
from collections.abc import Iterable
from pathlib import Path

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array, raw_bytes
from onnc_wasm.formats.files import read_file
from onnc_wasm.support.atomic import write_file

_MAGIC = b".TSR\0\0\0\0"
_HEADER = struct.Struct("<8sQ")  # The magic and the number of tensors.
_ENTRY = struct.Struct("<QQ")  # A tensor's offset from the start of the file, and its size.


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
