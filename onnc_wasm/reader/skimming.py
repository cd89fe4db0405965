"""Takes the large tensors' bytes out of a file before protobuf parses it.

Protobuf needs all of its input at once, copies it, and frees nothing while any part of the message
lives. With the arrays made from it, that would be three times the weights.
"""

import itertools
from typing import IO, Any

import onnx
from google.protobuf.message import DecodeError

from onnc_wasm.reader.tensors import TensorStore

MIN_BYTES = 1 << 16

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"]
_ATTRIBUTE = onnx.AttributeProto.DESCRIPTOR
_LISTS = {_ATTRIBUTE.fields_by_name[name].number for name in ("floats", "ints", "strings")}
_MAX_DEPTH = 100  # Protobuf's own.


def skim(file: IO[bytes], size: int, store: TensorStore) -> bytes:
    """A model of `size` bytes, with references into `store` for its large `raw_data`."""
    return _Skimmer(file, store).message(onnx.ModelProto.DESCRIPTOR, size, 0)


class _Skimmer:
    def __init__(self, file: IO[bytes], store: TensorStore) -> None:
        self._file, self._store = file, store

    def message(self, descriptor: Any, end: int, depth: int) -> bytes:
        file, kept = self._file, bytearray()
        while file.tell() < end:
            number, wire_type = divmod(tag := self._varint(), 8)
            if descriptor is _ATTRIBUTE and number in _LISTS:
                # It holds no tensor, and a forest's has a field for each of a million nodes.
                kept += _varint(tag) + file.read(max(end - file.tell(), 0))
                break
            if wire_type == _VARINT:
                kept += _varint(tag) + _varint(self._varint())
                continue
            if wire_type != _LENGTH_DELIMITED:
                kept += _varint(tag) + file.read(_FIXED_BYTES.get(wire_type, 0))
                continue
            length, field = self._varint(), descriptor.fields_by_number.get(number)
            if length > end - file.tell():
                raise DecodeError
            if length >= MIN_BYTES and field is _RAW_DATA:
                kept += self._store.add(file.read(length)).SerializeToString()
                continue
            if length >= MIN_BYTES and field and field.message_type and depth < _MAX_DEPTH:
                value = self.message(field.message_type, file.tell() + length, depth + 1)
            else:
                value = file.read(length)
            kept += _varint(tag) + _varint(len(value))
            kept += value
        if file.tell() != end:
            raise DecodeError
        return bytes(kept)

    def _varint(self) -> int:
        value = 0
        for shift in itertools.count(0, 7):
            if shift > 63 or not (byte := self._file.read(1)):
                raise DecodeError
            value |= (byte[0] & 127) << shift
            if byte[0] < 128:
                break
        return value


def _varint(value: int) -> bytes:
    groups = [value >> shift & 127 for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])
