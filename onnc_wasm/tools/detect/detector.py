"""A compiled detector: a photo in, labelled boxes out."""

import os
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from onnc_wasm.errors import Error, about
from onnc_wasm.formats.arrays import Array, is_integer
from onnc_wasm.formats.images import as_shown, read_image
from onnc_wasm.formats.pixels import Frame, frame_of, place, to_array
from onnc_wasm.reader import Bindings, ModelSource, read_proto
from onnc_wasm.support import cache
from onnc_wasm.support.atomic import write_file
from onnc_wasm.support.download import HubFile
from onnc_wasm.tools.detect.clues import embedded_labels, gather_clues, metadata, pixel_range
from onnc_wasm.tools.detect.decoder import Decoder, Detection, Settings
from onnc_wasm.tools.run.compiling import compile_and_load
from onnc_wasm.tools.run.slots import InputSlot, graph_slots

_USUAL_SIDE = 640  # For a model that takes any size, as YOLOv5 and v8 can be exported to.
_OTHER_TASKS = ("classify", "obb", "pose", "segment")  # Ultralytics' outputs for these look alike.

TINY_YOLO_V2 = HubFile(
    "onnxmodelzoo/tinyyolov2-8",
    "869707e16e57006f97d98af54cfdc8a1d388ae61",
    "tinyyolov2-8.onnx",
    "583fb7fdc948435ceac9fa82efc7708701efe8382a859a3dd46526b155f5f2ae",
)


def default_model() -> Path:
    """The ONNX model zoo's Tiny YOLO v2, downloaded first if its copy is absent or damaged."""
    path = cache.folder() / "models" / TINY_YOLO_V2.name
    if not (path.is_file() and TINY_YOLO_V2.matches(path.read_bytes())):
        try:
            content = TINY_YOLO_V2.read()
        except Error as error:
            remedy = f"Name a detector with --model, or save that file as {path}"
            raise Error(f"{error}. {remedy}") from error
        write_file(path, content)
    return path


class Detector(AbstractContextManager["Detector"]):
    """Compiles `model`, and settles how to feed it and how to read it."""

    def __init__(self, model: ModelSource, settings: Settings | None = None) -> None:
        proto = read_proto(model)
        with about("the model" if proto is model else model):
            self._set_up(proto, settings or Settings())

    def _set_up(self, proto: onnx.ModelProto, settings: Settings) -> None:
        if (task := metadata(proto, "task")) in _OTHER_TASKS:
            raise Error(f"it was exported for the task {task!r}, and only 'detect' is decoded")
        self.input, self.frame = _image_input(proto, settings.size)
        self.bindings = Bindings(
            shapes={self.input.name: self.frame.shape},
            outputs=[value.name for value in proto.graph.output[:1]],
        )
        self._model = compile_and_load(proto, self.bindings)
        [self.output] = self._model.manifest.outputs
        if any(isinstance(size, str) for size in self.output.shape):
            raise Error("the output varies in size; export the model without its NMS")

        self.decoder = Decoder(
            [int(size) for size in self.output.shape],
            (self.frame.width, self.frame.height),
            replace(settings, labels=settings.labels or embedded_labels(proto)),
            gather_clues(proto, self._run(np.zeros(self.frame.shape, self.input.dtype))),
        )
        usual = self.decoder.family.preprocessing
        takes_bytes = is_integer(self.input.dtype) or usual.scale == 1
        white = settings.pixel_range or (
            255 if takes_bytes else pixel_range(proto.graph, self.input.name)
        )
        self.preprocessing = replace(
            usual,
            fit=settings.fit or usual.fit,
            scale=white / 255,
            bgr=usual.bgr if settings.bgr is None else settings.bgr,
        )

    def detect(self, photo: Image.Image | str | os.PathLike[str]) -> list[Detection]:
        """The objects in the upright photo, best first."""
        image = (
            as_shown(photo.copy()) if isinstance(photo, Image.Image) else read_image(Path(photo))
        )
        output = self._run(to_array(image, self.frame, self.preprocessing, self.input.dtype))
        return self.decoder.decode(output, image, place(image, self.frame, self.preprocessing))

    def _run(self, pixels: Array) -> Array:
        [output] = self._model.run({self.input.name: pixels}).values()
        return output

    def close(self) -> None:
        self._model.close()

    def __exit__(self, *_: object) -> None:
        self.close()


def _image_input(model: onnx.ModelProto, size: tuple[int, int] | None) -> tuple[InputSlot, Frame]:
    slots = graph_slots(model.graph, Bindings())
    if len(slots) != 1:
        raise Error(f"a detector takes one input, an image, and this model takes {len(slots)}")
    [slot] = slots
    with about(f"input {slot.name!r}"):
        frame = frame_of(slot.shape or (1, 3, None, None), size or (_USUAL_SIDE, _USUAL_SIDE))
    if size and size != (frame.width, frame.height):
        raise Error(f"input {slot} has a fixed size, which --size cannot change")
    return slot, frame
