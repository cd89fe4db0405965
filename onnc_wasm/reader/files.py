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
from onnc_wasm.reader.skimming import skim
from onnc_wasm.reader.tensors import TensorStore

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto

# How other files start. These count only for a file that has failed to parse.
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
    store = TensorStore()
    model, _ = read_into(store, source)
    for tensor in () if model is source else census.take(model):
        store.move_into(tensor)
    return model


def read_into(store: TensorStore, source: ModelSource) -> tuple[onnx.ModelProto, tuple[str, ...]]:
    """The model with a file's weights in `store`, and the files of its external data."""
    if isinstance(source, onnx.ModelProto):
        census.take(source)
        return source, ()
    model = _parse(path := Path(source), store)
    with naming(path):
        return model, external.load(census.take(model), path, store)


def model_files(path: Path) -> Iterator[Path]:
    """The model's file, and those of its external data."""
    yield path
    if path.is_file():  # A pipe can be read only once.
        model = _parse(path, TensorStore())
        with naming(path):
            yield from external.data_files(census.take(model), path)


def naming(source: ModelSource) -> contextlib.AbstractContextManager[None]:
    """Puts the file's name in front of a refusal."""
    return contextlib.nullcontext() if isinstance(source, onnx.ModelProto) else about(Path(source))


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except (OSError, ValueError) as error:
        raise Error(f"{path}: {getattr(error, 'strerror', error)}") from None


def _parse(path: Path, store: TensorStore) -> onnx.ModelProto:
    size, is_file = _size_of(path), path.is_file()
    content = read_file(path, _TELLING_BYTES if is_file else -1)
    other = _other_format(content[:_TELLING_BYTES])
    if size > limits.MAX_FILE_BYTES:
        raise Error(f"{path}: {other or 'is over 2 GiB, more than one ONNX file can hold'}")
    cause = "not an ONNX model, or one that is cut short"
    try:
        if is_file:
            with path.open("rb") as file:
                content = skim(file, size, store)
        model = onnx.ModelProto.FromString(content)
        if model.HasField("graph") and model.opset_import:
            return model
        if model.graph.node:
            cause = "the model names no opset: it is cut short, or older than ONNX 1.0"
    except DecodeError as error:
        if "depth" in str(error).lower():
            cause = census.TOO_DEEP
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}") from None
    raise Error(f"{path}: {other or cause}")


def _other_format(opening: bytes) -> str | None:
    matches = (cause for start, cause in _OTHER_FORMATS.items() if re.match(start, opening, re.S))
    return next(matches, None)
