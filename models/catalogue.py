"""Every model by name, and the folder that keeps them once they are made."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
from filelock import FileLock

from models import forests, hub, quantised, resnet, seeding, yolo, zoo
from onnc_wasm import Error
from onnc_wasm.support.atomic import write_file

BUILT = Path(__file__).parent / "built"

_SEEDED: dict[str, Callable[[], onnx.ModelProto]] = {
    **{name: partial(zoo.architecture, name) for name in zoo.FILES},
    "caffenet": zoo.caffenet,
    "rcnn-ilsvrc13": zoo.rcnn_ilsvrc13,
    "googlenet": zoo.googlenet,
    "resnet50-v2": resnet.resnet50_v2,
    "tiny-yolo-v1": yolo.tiny_yolo_v1,
}


def _seeded(name: str) -> bytes:
    return seeding.fill(_SEEDED[name](), seed=name).SerializeToString()


_MAKERS: dict[str, Callable[[], bytes]] = {
    **{f"{name}.onnx": partial(_seeded, name) for name in _SEEDED},
    "resnet18.onnx": lambda: resnet.resnet18().SerializeToString(),
    "resnet18-int8.onnx": lambda: quantised.quantise(path("resnet18"), quantised.photo_crops()),
    "squeezenet-int8.onnx": lambda: quantised.quantise(path("squeezenet"), quantised.noise()),
    "forest-boosted.onnx": forests.boosted,
    "forest-leafwise.onnx": forests.leafwise,
    "forest-random.onnx": forests.random,
    "minilm.onnx": hub.MINILM.read,
    "minilm-int8.onnx": hub.MINILM_INT8.read,
    "minilm-tokenizer.json": hub.MINILM_TOKENIZER.read,
    "imagenet-labels.txt": resnet.imagenet_labels,
}
_FILES = {Path(file).stem: file for file in _MAKERS}

NAMES = tuple(_FILES)
ZOO = tuple(zoo.FILES)
CONVOLUTIONAL = (*_SEEDED, "resnet18")


def path(name: str, *, rebuild: bool = False) -> Path:
    """The file of one of NAMES, made now unless an earlier call left it in models/built/."""
    if name not in _FILES:
        raise Error(f"there is no model named {name!r}; choose from {', '.join(NAMES)}")
    file = BUILT / _FILES[name]
    BUILT.mkdir(exist_ok=True)
    with FileLock(BUILT / f".{name}.lock"):  # Parallel tests ask for the same model.
        if rebuild or not file.exists():
            write_file(file, _MAKERS[file.name]())
    return file
