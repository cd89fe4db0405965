"""Reads an ONNX file or ModelProto into a clean graph."""

from onnc_wasm.reader.bindings import Bindings
from onnc_wasm.reader.convert import read, read_sound_proto
from onnc_wasm.reader.files import ModelSource, read_proto

__all__ = ["Bindings", "ModelSource", "read", "read_proto", "read_sound_proto"]
