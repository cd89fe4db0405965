"""Opens a model for editing, checks the result and writes it."""

import os

import onnx
from google.protobuf.message import EncodeError

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource, read_proto
from onnc_wasm.support.atomic import write_file
from onnc_wasm.tools.edit.graphs import inputs_to_feed, keep_only

# Before this IR version, every weight also had to be listed as an input.
_IR_WITH_PLAIN_WEIGHTS = 4


def editable(source: ModelSource) -> onnx.ModelProto:
    """A model that is the caller's to change."""
    model = onnx.ModelProto()
    model.CopyFrom(read_proto(source))
    if model.ir_version < _IR_WITH_PLAIN_WEIGHTS:
        model.ir_version = _IR_WITH_PLAIN_WEIGHTS
        fed = {port.name for port in inputs_to_feed(model.graph)}
        keep_only(model.graph.input, lambda port: port.name in fed)
    for opset in model.opset_import:
        if opset.domain == "ai.onnx":  # Two names for the standard domain.
            opset.domain = ""
    return model


def check(model: onnx.ModelProto) -> str | None:
    """What ONNX's checker and its shape inference object to, if anything."""
    try:
        onnx.checker.check_model(serialised(model), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())
    return None


def save(model: onnx.ModelProto, path: str | os.PathLike[str]) -> None:
    """Writes one file with the weights inside, replacing any old one atomically."""
    write_file(path, serialised(model))


def serialised(model: onnx.ModelProto) -> bytes:
    try:
        if model.ByteSize() <= onnx.checker.MAXIMUM_PROTOBUF:
            return bytes(model.SerializeToString())
    except EncodeError:
        pass  # How some builds of protobuf say the same.
    raise Error("the model is over 2 GB, which is more than one ONNX file can hold")
