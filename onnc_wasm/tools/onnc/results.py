"""A result: an output's raw values, with nothing to say what they are."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array, is_text
from onnc_wasm.formats.files import read_file
from onnc_wasm.formats.pixels import Frame, Preprocessing, frame_of, place
from onnc_wasm.host import load
from onnc_wasm.reader import Bindings, read_sound_proto
from onnc_wasm.tools.detect.clues import Clues
from onnc_wasm.tools.detect.decoder import Decoder, Detection, Settings
from onnc_wasm.tools.run.inputs import read_inputs, require_all
from onnc_wasm.tools.run.slots import graph_slots
from onnc_wasm.tools.verify.reference import Reference

# The side of the input and the shape of the output: Tiny YOLO v1, and v2 for VOC and for COCO.
_USUAL_DETECTORS: tuple[tuple[int, tuple[int, ...]], ...] = (
    (448, (1470,)),
    (416, (125, 13, 13)),
    (416, (425, 13, 13)),
)


def read_result(path: Path, dtype: str = "float32") -> Array:
    data, kind = read_file(path), np.dtype(dtype).newbyteorder("<")
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        raise Error(f"{path}: is a .npy file, not the raw result that run.sh writes")
    if len(data) % kind.itemsize:
        raise Error(f"{path}: its {len(data)} bytes are not a whole number of {dtype} values")
    return np.frombuffer(data, kind)


def as_text(values: Array) -> str:
    return "".join(f"{value:.6f}\n" for value in values.tolist())


def reference_result(model: Path, tensors: Path, bindings: Bindings) -> Array:
    """onnxruntime's values, flat, for the outputs that `bindings` names or else for the first."""
    proto = read_sound_proto(model, bindings.outputs)
    slots = graph_slots(proto.graph, bindings)
    inputs = read_inputs([str(tensors)], slots, Preprocessing())
    require_all(inputs, slots)
    names = bindings.outputs or [proto.graph.output[0].name]
    values = Reference(proto, bindings.consts).values(inputs, names)
    for name in names:
        if name not in values or is_text(values[name].dtype):
            raise Error(f"{model}: {name!r} is not a tensor of numbers; choose one with --output")
    return np.concatenate([values[name].astype(np.float64).ravel() for name in names])


def decode_result(
    path: Path, image: Image.Image, settings: Settings, build: Path | None = None
) -> list[Detection]:
    """`settings.fit` is how jpg2t laid the image in the input: by default, from the corner."""
    values = read_result(path)
    layouts = [(frame_of((3, side, side), image.size), shape) for side, shape in _USUAL_DETECTORS]
    if build:
        layouts = _layout_of_build(build, image, values.size) + layouts
    for frame, shape in layouts:
        if math.prod(shape) == values.size:
            at = place(image, frame, Preprocessing(settings.fit or "corner"))
            decoder = Decoder(shape, (frame.width, frame.height), settings, Clues(values))
            return decoder.decode(values, image, at)
    raise Error(
        f"{path}: holds {values.size} values, where Tiny YOLO v1 gives 1470 and v2 gives 21125"
    )


def _layout_of_build(
    build: Path, image: Image.Image, count: int
) -> list[tuple[Frame, tuple[int, ...]]]:
    """The build's own shapes, if it gives results of this size."""
    with load(build) as model:
        inputs, outputs = model.manifest.inputs, model.manifest.outputs
    shape = tuple(size if isinstance(size, int) else 1 for size in outputs[0].shape)
    if len(inputs) != 1 or math.prod(shape) != count:
        return []
    return [(frame_of(inputs[0].shape, image.size), shape)]
