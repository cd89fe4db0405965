"""Loads a model's file and its external data."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from onnc_wasm.errors import Error

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto


def read_proto(source: ModelSource) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    path = Path(source)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None
    if not content:
        raise Error(f"{path}: the file is empty")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise Error(f"{path}: not an ONNX model, or one that is cut short") from None
    if not model.HasField("graph") or not model.opset_import:
        raise Error(f"{path}: not an ONNX model, or one that is cut short")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise Error(f"{path}: cannot read its external data: {error}") from None
    return model
