"""Holds `Detector` against each maker's own pre- and post-processing, on the maker's own network.

Not a part of the suite, since it needs PyTorch and the makers' packages: see docs/detection.md.
Weights are seeded. The photo is scaled beforehand, because OpenCV and Pillow resample differently.
"""

import argparse
import contextlib
import importlib.resources
import io
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from PIL import Image

from onnc_wasm import Error
from onnc_wasm.detect import Detector, Settings
from onnc_wasm.formats.pixels import to_array
from onnc_wasm.tools.detect.clues import gather_clues

COMPARED = 30  # The best boxes of each case.
ALL = {"conf_thres": 0.05, "iou_thres": 0.45}


def seed(network, pixels):
    """Fresh heads give every box one score, and fresh normalisations let the picture fade away."""
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.data.fill_(0.5)
            layer.bias.data.fill_(0.5)  # A net that is more nearly linear magnifies rounding less.
        elif isinstance(layer, torch.nn.Conv2d) and layer.weight.requires_grad:
            torch.nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                layer.bias.data.clamp_(min=-2)
    network.eval()
    for layer in network.modules():
        layer.training = isinstance(layer, torch.nn.BatchNorm2d)
    with torch.no_grad():
        variety = [pixels, 0 * pixels, np.flip(pixels), pixels.max() - pixels]
        network(torch.from_numpy(np.concatenate(variety)))
    return network.eval()


def export(network, pixels, path):
    torch.onnx.export(network, torch.from_numpy(pixels), path, opset_version=13, dynamo=False)
    return run(path, pixels)


def run(path, pixels):
    session = onnxruntime.InferenceSession(path)
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: pixels})[0])


def letterboxed(letterbox, bgr, shape):
    rgb = letterbox(bgr, shape, auto=False)[0][..., ::-1]
    return np.ascontiguousarray(rgb.transpose(2, 0, 1)[None], np.float32) / 255


# Each writes an export to `path`, and gives rows of x1, y1, x2, y2, score and class, best first.


def yolov5(bgr, shape, classes, path, config="yolov5n.yaml"):
    from yolov5.models.yolo import DetectionModel
    from yolov5.utils.augmentations import letterbox
    from yolov5.utils.general import non_max_suppression, scale_boxes

    pixels = letterboxed(letterbox, bgr, shape)
    config = importlib.resources.files("yolov5") / "models" / config
    network = seed(DetectionModel(str(config), nc=classes), pixels).fuse()
    network.model[-1].export, network.model[-1].inplace = True, False
    [found] = non_max_suppression(export(network, pixels, path), **ALL)
    scale_boxes(shape, found[:, :4], bgr.shape)
    return found


def yolov6(bgr, shape, classes, path):
    from yolov6.core.inferer import Inferer
    from yolov6.data.data_augment import letterbox
    from yolov6.models.yolo import build_model
    from yolov6.utils.config import Config
    from yolov6.utils.nms import non_max_suppression

    pixels = letterboxed(letterbox, bgr, shape)
    config = Config.fromfile(str(importlib.resources.files("yolov6") / "configs" / "yolov6n.py"))
    config.training_mode = "repvgg"
    network = seed(build_model(config, classes, "cpu"), pixels)
    [found] = non_max_suppression(export(network, pixels, path), **ALL)
    Inferer.rescale(shape, found[:, :4], bgr.shape)
    return found


def yolov7(bgr, shape, classes, path):
    from yolov7.models.yolo import Model
    from yolov7.utils.datasets import letterbox
    from yolov7.utils.general import non_max_suppression, scale_coords

    pixels = letterboxed(letterbox, bgr, shape)
    config = {  # The package has no configurations, so its head goes on five plain layers.
        "nc": classes,
        "depth_multiple": 1,
        "width_multiple": 1,
        "anchors": [[side * k for k in (1, 2, 3, 2, 3, 4)] for side in (8, 16, 32)],
        "backbone": [[-1, 1, "Conv", [32, 3, 2]] for _ in range(5)],
        "head": [[[2, 3, 4], 1, "Detect", ["nc", "anchors"]]],
    }
    network = seed(Model(config), pixels)
    network.model[-1].concat = True
    [found] = non_max_suppression(export(network, pixels, path), **ALL)
    scale_coords(shape, found[:, :4], bgr.shape)
    return found


def yolox(bgr, shape, classes, path, decoded=False):
    from yolox.data.data_augment import preproc
    from yolox.exp import Exp
    from yolox.utils import demo_postprocess, postprocess

    pixels, zoom = preproc(bgr, shape)
    experiment = Exp()
    experiment.depth, experiment.width, experiment.num_classes = 0.33, 0.25, classes
    network = seed(experiment.get_model(), pixels[None])
    network.head.decode_in_inference = decoded
    output = export(network, pixels[None], path)
    if not decoded:
        output = torch.from_numpy(demo_postprocess(output.numpy(), shape))
    [found] = postprocess(output, classes, *ALL.values())
    return torch.column_stack([found[:, :4] / zoom, found[:, 4] * found[:, 5], found[:, 6]])


def ultralytics(config, bgr, shape, classes, path, **flags):
    from ultralytics import YOLO
    from ultralytics.data.augment import LetterBox
    from ultralytics.nn.tasks import DetectionModel

    pixels = letterboxed(lambda image, *_, **__: [LetterBox(shape)(image=image)], bgr, shape)
    model = YOLO(config)
    fresh = DetectionModel(config, nc=classes, verbose=False)
    fresh.args, fresh.task, fresh.pt_path = model.model.args, "detect", str(path.with_suffix(".pt"))
    model.model = seed(fresh, pixels)
    Path(model.export(format="onnx", imgsz=shape, **flags)).replace(path)
    [result] = YOLO(path, task="detect")(bgr, imgsz=shape, conf=0.05, iou=0.45, rect=False)
    return result.boxes.data


# By name: the family, and the maker's side.
CASES = {
    "v5": ("v5", yolov5),
    "v6": ("v6", yolov6),
    "v7": ("v5", yolov7),
    "yolox": ("yolox", yolox),
    "yolox-decoded": ("yolox", partial(yolox, decoded=True)),
    "v8": ("v8", partial(ultralytics, "yolov8n.yaml")),
    "v8-p2": ("v8", partial(ultralytics, "yolov8n-p2.yaml")),
    "v8-nms": ("v10", partial(ultralytics, "yolov8n.yaml", nms=True, conf=0.05, iou=0.45)),
    "v10": ("v10", partial(ultralytics, "yolov10n.yaml", nms=False)),
    "11": ("v8", partial(ultralytics, "yolo11n.yaml")),
    "26": ("v8", partial(ultralytics, "yolo26n.yaml")),
    "26-end-to-end": ("v10", partial(ultralytics, "yolo26n.yaml", nms=False)),
}


def check(name, photo, options, folder):
    """The largest differences of a box's edge and of a score."""
    family, maker = CASES[name]
    path, shape = folder / f"{name}.onnx", (options.height, options.width)
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = maker(np.asarray(photo)[..., ::-1].copy(), shape, options.classes, path).numpy()
    theirs[:, :4] = theirs[:, :4].clip(0, photo.size * 2)
    theirs = theirs[(theirs[:, 2:4] > theirs[:, :2]).all(axis=1)][: COMPARED + 1]
    score, theirs = theirs[-2:, 4].mean(), theirs[:-1]

    with Detector(path, Settings(score=score)) as detector:
        found, labels = detector.detect(photo), detector.decoder.labels
        assert detector.decoder.name == family, f"read as {detector.decoder.name}"
    ours = np.array([(*each.box, each.score, labels.index(each.label)) for each in found])
    assert len(ours) == len(theirs) > 3, f"{len(ours)} boxes for the maker's {len(theirs)}"
    # Boxes of nearly one score may come in either order.
    apart = abs(ours[abs(ours - theirs[:, None]).sum(axis=-1).argmin(axis=1)] - theirs).max(axis=0)
    assert (apart < [0.1] * 4 + [1e-3] * 2).all(), f"apart by {apart}"
    if options.record:
        record(options.record / f"{name}.npz", path, detector, photo, family, score, theirs)
    return apart[:4].max(), apart[4]


def record(file, path, detector, photo, family, score, boxes):
    """What test_decoder.py needs to make the same comparison without the network."""
    pixels = to_array(photo, detector.frame, detector.preprocessing)
    clues = gather_clues(onnx.load(path), run(path, 0 * pixels).numpy())
    np.savez_compressed(
        file,
        family=family,
        size=(detector.frame.width, detector.frame.height),
        photo=photo.size,
        output=run(path, pixels).numpy(),
        blank=clues.output.astype(np.float32),
        has_exp=clues.has_exp,
        classes=clues.classes or 0,
        score=score,
        boxes=boxes,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    for flag, default in {"--width": 320, "--height": 320, "--classes": 80}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--record", type=Path, metavar="DIR", help="save tensors for the suite")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the exports there")
    options = parser.parse_args()
    photo = (
        Image.open(options.photo).convert("RGB").resize((options.width, options.height * 3 // 4))
    )
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            try:
                edge, score = check(name, photo, options, options.keep or Path(scratch))
                print(f"{name}: agrees, to {edge:.1e} pixels and {score:.1e} in score", flush=True)
            except (AssertionError, Error) as error:
                print(f"{name}: DIFFERS: {error}", flush=True)
                failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
