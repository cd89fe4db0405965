"""`onnc-wasm detect`."""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from onnc_wasm.cli.image_flags import add_fit_flags
from onnc_wasm.cli.options import Commands, add_command, fraction, numbers, positive_integer
from onnc_wasm.detect import Detection, Detector, Settings, default_model, draw
from onnc_wasm.formats.images import image_format, read_image, write_image
from onnc_wasm.formats.labels import read_labels
from onnc_wasm.reader.files import model_files
from onnc_wasm.support.atomic import check_output
from onnc_wasm.tools.detect.clues import Anchors
from onnc_wasm.tools.detect.families import FAMILIES


def register(commands: Commands) -> None:
    parser = add_command(commands, "detect", _detect, "find the objects in a photo")
    flag = parser.add_argument
    flag("image", type=Path, metavar="IMAGE")
    flag("-o", dest="file", type=Path, metavar="OUT.jpg", help="save the photo with its boxes")
    flag("--json", action="store_true", help='print [{"label", "score", "box": [x1, y1, x2, y2]}]')
    add_detector_flags(parser)


def add_detector_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", type=Path, metavar="MODEL.onnx", help="default: download Tiny YOLO v2"
    )
    add_decoder_flags(parser)
    group = parser.add_argument_group("the model's input", "Each follows from the model if absent.")
    group.add_argument("--pixel-range", type=int, choices=(1, 255), help="the value of white")
    group.add_argument("--size", type=_size, metavar="WxH", help="if open (default 640x640)")
    orders = group.add_mutually_exclusive_group().add_argument
    orders("--bgr", action="store_const", const=True, help="blue first")
    orders("--rgb", dest="bgr", action="store_const", const=False, help="red first")
    add_fit_flags(group, None)


def add_decoder_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the model's output", "Each follows from its shape if absent."
    )
    flag = group.add_argument
    flag(
        "--family",
        choices=FAMILIES,
        help="v5 is also v7; v8 also 11 and 26; v10 any end-to-end head",
    )
    flag("--labels", type=Path, metavar="FILE", help="the classes' names, one a line")
    flag("--anchors", type=_anchors, metavar="W,H,W,H...", help="v2's box sizes, in cells")
    flag("--score", type=fraction, metavar="MIN", help="the lowest score to report")
    flag("--overlap", type=fraction, metavar="IOU", help="of two boxes that are one object")


def settings(options: argparse.Namespace) -> Settings:
    names = {field.name for field in dataclasses.fields(Settings)}
    flags = {name: value for name, value in vars(options).items() if name in names}
    flags["labels"] = read_labels(options.labels) if options.labels else None
    return Settings(**flags)


def print_detections(detections: Sequence[Detection]) -> None:
    print("\n".join(map(str, detections)) or "no objects found")


def _detect(options: argparse.Namespace) -> None:
    # Slips that are quick to find come before a download and a compile.
    image, overrides = read_image(options.image), settings(options)
    if options.file:
        image_format(options.file)
    model = options.model or default_model()
    check_output(options.file, [options.image, options.labels], model_files(model))
    with Detector(model, overrides) as detector:
        detections = detector.detect(image)
    if options.file:
        write_image(options.file, draw(image, detections))
    if options.json:
        print(json.dumps([_rounded(detection) for detection in detections]))
    else:
        print_detections(detections)


def _rounded(detection: Detection) -> dict[str, object]:
    box = [round(edge, 1) for edge in detection.box]
    return {"label": detection.label, "score": round(detection.score, 4), "box": box}


def _anchors(text: str) -> Anchors:
    sizes = numbers(text)
    if len(sizes) % 2 or min(sizes) <= 0:
        raise argparse.ArgumentTypeError("anchors are pairs of a width and a height, above 0")
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))


def _size(text: str) -> tuple[int, int]:
    width, _, height = text.lower().replace(",", "x").partition("x")
    return positive_integer(width), positive_integer(height or width)
