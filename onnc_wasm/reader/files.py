"""Loads a model's file, and says what else it is if it is no model."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from onnc_wasm import limits
from onnc_wasm.errors import Error, about
from onnc_wasm.formats.files import read_file
from onnc_wasm.reader import census, external

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto

# How other files start. These are consulted only for a file that has failed to parse.
_OTHER_FORMATS = {
    rb"PK\x03\x04.*?\.pkl|\x80[\x02-\x05]": (
        "is a PyTorch checkpoint or another pickle; `torch.onnx.export` writes an ONNX model"
    ),
    rb"PK\x03\x04|\x1f\x8b": "is an archive; unpack it, and name the .onnx file in it",
    rb"....TFL3": "is a TensorFlow Lite model; tf2onnx converts one to ONNX",
    rb"....ORTM": "is in onnxruntime's own format; use the .onnx file that it was made from",
    rb"\x89HDF": "is an HDF5 file, as Keras writes; tf2onnx converts such a model to ONNX",
    rb"GGUF": "is a GGUF file, not an ONNX model",
    rb'....\0\0\0\0\{"': "is a safetensors file, which holds weights but no graph",
    rb"\0asm": "is a WebAssembly module, not an ONNX model",
    rb"[\t\n\r -~]+\Z": "is text, not an ONNX model",
}
_TELLING_BYTES = 512


def read_proto(source: ModelSource) -> onnx.ModelProto:
    """The model with its weights inside, and within the limits."""
    return read_with_data_files(source)[0]


def read_with_data_files(source: ModelSource) -> tuple[onnx.ModelProto, tuple[str, ...]]:
    """Also names the files that held its external data, relative to its folder."""
    if isinstance(source, onnx.ModelProto):
        census.take(source)
        return source, ()
    path = Path(source)
    content = _content(path)
    with naming(path):
        model = _parse(content)
        del content
        return model, external.load(census.take(model), path)


def model_files(path: Path) -> Iterator[Path]:
    """The model's file, and those of its external data."""
    yield path
    if path.is_file():  # A pipe can be read only once.
        content = _content(path)
        with naming(path):
            yield from external.data_files(census.take(_parse(content)), path)


def naming(source: ModelSource) -> contextlib.AbstractContextManager[None]:
    """Puts the file's name in front of a refusal."""
    return contextlib.nullcontext() if isinstance(source, onnx.ModelProto) else about(Path(source))


def _content(path: Path) -> bytes:
    if _size_of(path) > limits.MAX_FILE_BYTES:
        found = _other_format(read_file(path, _TELLING_BYTES))
        raise Error(f"{path}: {found or 'is over 2 GiB, more than one ONNX file can hold'}")
    return read_file(path)


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except (OSError, ValueError) as error:
        raise Error(f"{path}: {getattr(error, 'strerror', error)}") from None


def _parse(content: bytes) -> onnx.ModelProto:
    cause = "not an ONNX model, or one that is cut short"
    try:
        model = onnx.ModelProto.FromString(content)
        if model.HasField("graph") and model.opset_import:
            return model
        if model.graph.node:
            cause = "the model names no opset: it is cut short, or older than ONNX 1.0"
    except DecodeError as error:
        if "depth" in str(error).lower():
            cause = census.TOO_DEEP
    raise Error(_other_format(content[:_TELLING_BYTES]) or cause)


def _other_format(opening: bytes) -> str | None:
    matches = (cause for start, cause in _OTHER_FORMATS.items() if re.match(start, opening, re.S))
    return next(matches, None)
