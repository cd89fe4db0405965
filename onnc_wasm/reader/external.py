"""Reads the weights that a model keeps in other files.

onnx's own loader refuses every link, and a download cache is made of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.formats.files import stand_in

_TELLING_BYTES = 256


@dataclass(frozen=True)
class _Extract:
    tensor: onnx.TensorProto
    location: str
    offset: int
    length: int | None  # None reaches to the file's end.


def load(tensors: Sequence[onnx.TensorProto], model: Path) -> tuple[str, ...]:
    """Moves the data into `tensors`, and returns the files' names as the model gives them."""
    extracts = _extracts(tensors)
    locations = tuple(dict.fromkeys(extract.location for extract in extracts))
    files = {location: _find(location, model) for location in locations}
    try:
        lengths = [_length(extract, files[extract.location]) for extract in extracts]
        limits.check_memory("its external data", sum(lengths))
        for extract, length in zip(extracts, lengths, strict=True):
            with files[extract.location].open("rb") as file:
                file.seek(extract.offset)
                extract.tensor.raw_data = file.read(length)
            extract.tensor.ClearField("data_location")
            extract.tensor.ClearField("external_data")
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

    def number(key: str) -> int | None:
        if key not in fields:
            return None
        if not (fields[key].isascii() and fields[key].isdigit() and len(fields[key]) < 20):
            raise Error(f"tensor {tensor.name!r} has external data with the {key} {fields[key]!r}")
        return int(fields[key])

    return _Extract(tensor, location, number("offset") or 0, number("length"))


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


def _length(extract: _Extract, file: Path) -> int:
    size = file.stat().st_size
    end = extract.offset + (extract.length or 0)
    if end > size:
        raise Error(
            f"its external data {extract.location!r} is cut short: it has {size:,} bytes,"
            f" and tensor {extract.tensor.name!r} reaches to {end:,}"
        )
    return size - extract.offset if extract.length is None else extract.length
