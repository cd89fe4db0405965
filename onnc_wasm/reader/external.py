"""Reads the weights that a model keeps in other files.

onnx's own loader refuses every link, and a download cache is made of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import onnx

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.formats.files import stand_in
from onnc_wasm.ir.dtypes import SMALL_INTEGERS, SMALL_TYPES
from onnc_wasm.reader.tensors import TensorStore, dtype_of

_TELLING_BYTES = 256


@dataclass(frozen=True)
class _Extract:
    tensor: onnx.TensorProto
    location: str
    offset: int
    length: int


def load(tensors: Sequence[onnx.TensorProto], model: Path, store: TensorStore) -> tuple[str, ...]:
    """Reads the data into `store`, and returns the files' names as the model gives them."""
    extracts = _extracts(tensors)
    locations = tuple(dict.fromkeys(extract.location for extract in extracts))
    files = {location: _find(location, model) for location in locations}
    try:
        for extract in extracts:
            _check_within(extract, files[extract.location])
        limits.check_memory("its external data", sum(extract.length for extract in extracts))
        for extract in extracts:
            with files[extract.location].open("rb") as file:
                file.seek(extract.offset)
                reference = store.add(file.read(extract.length))
            extract.tensor.ClearField("data_location")
            extract.tensor.ClearField("external_data")
            extract.tensor.MergeFrom(reference)
    except OSError as error:
        raise Error(f"cannot read its external data: {error}") from None
    return locations


def data_files(tensors: Sequence[onnx.TensorProto], model: Path) -> set[Path]:
    return {_find(location, model) for location in {each.location for each in _extracts(tensors)}}


def _extracts(tensors: Sequence[onnx.TensorProto]) -> list[_Extract]:
    return [_extract(t) for t in tensors if t.data_location == onnx.TensorProto.EXTERNAL]


def _extract(tensor: onnx.TensorProto) -> _Extract:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    if not isinstance(location, str) or not location or "\0" in location:
        raise Error(f"tensor {tensor.name!r} has external data, but names no file")

    def number(key: str) -> int:
        if key not in fields:
            return 0
        if not (fields[key].isascii() and fields[key].isdigit() and len(fields[key]) < 20):
            raise Error(f"tensor {tensor.name!r} has external data with the {key} {fields[key]!r}")
        return int(fields[key])

    return _Extract(tensor, location, number("offset"), number("length") or _bytes_of(tensor))


def _bytes_of(tensor: onnx.TensorProto) -> int:
    """Types of less than a byte are packed."""
    dtype = dtype_of(tensor.data_type)
    describe: Any = ml_dtypes.iinfo if dtype in SMALL_INTEGERS else ml_dtypes.finfo
    bits: int = describe(dtype).bits if dtype in SMALL_TYPES else 8 * dtype.itemsize
    return max(-(-math.prod(tensor.dims) * bits // 8), 0)


def _find(location: str, model: Path) -> Path:
    """A link may lead into the model's folder, or into that of the file the model links to."""
    subject = f"its external data {location!r}"
    relative = Path(location.replace("\\", "/"))
    folders = model.parent.resolve(), model.resolve().parent
    try:
        file = (model.parent / relative).resolve()
        escapes = relative.anchor or ".." in relative.parts
        if escapes or not any(map(file.is_relative_to, folders)):
            raise Error(f"{subject} leads outside the model's folder")
        if not file.is_file():
            raise Error(f"{subject} is missing: it must lie beside the model")
        with file.open("rb") as opened:
            cause = stand_in(opened.read(_TELLING_BYTES))
    except (OSError, RuntimeError) as error:  # The latter is a loop of links.
        raise Error(f"{subject} cannot be read: {error}") from None
    if cause:
        raise Error(f"{subject} {cause}")
    return file


def _check_within(extract: _Extract, file: Path) -> None:
    size = file.stat().st_size
    end = extract.offset + extract.length
    if end > size:
        raise Error(
            f"its external data {extract.location!r} is cut short: it has {size:,} bytes,"
            f" and tensor {extract.tensor.name!r} reaches to {end:,}"
        )
