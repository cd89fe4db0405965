import json

import numpy as np
import onnx
import pytest
from PIL import Image

from onnc_wasm.detect import Detector
from tests.support import detections
from tests.support.commands import attempt, fail, succeed
from tests.support.detections import BEST_IN_PHOTO, Planted, overlap
from tests.support.refusals import refused
from tests.support.shared import shared


@pytest.fixture(scope="module")
def tinier_yolo():
    with Detector(shared("models", "tinier-yolo-voc", "model.onnx")) as detector:
        yield detector


@pytest.mark.parametrize("photo", BEST_IN_PHOTO)
def test_tinier_yolo_finds_the_best_object(tinier_yolo, photo):
    label, box = BEST_IN_PHOTO[photo]
    found = tinier_yolo.detect(shared("photos", photo))
    assert found[0].label == label
    # Its 3-bit activations magnify rounding, so the two best horses may change places.
    assert max(overlap(each.box, box) for each in found if each.label == label) > 0.7


def test_a_turned_photo_gives_the_same_objects(tinier_yolo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(shared("photos", "jockey.jpg")) as photo:
        photo.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
        upright = tinier_yolo.detect(photo)
    with Image.open(tmp_path / "turned.png") as turned:
        assert tinier_yolo.detect(turned) == tinier_yolo.detect(tmp_path / "turned.png") == upright


@pytest.mark.slow
def test_fastestdet_finds_the_horse_and_its_rider():
    model = shared("models", "fastestdet", "model.onnx")
    printed = succeed("detect", shared("photos", "jockey.jpg"), "--model", model, "--json")
    horse, person, *_ = json.loads(printed)
    assert (horse["label"], person["label"]) == ("horse", "person")
    assert overlap(horse["box"], (171, 59, 455, 379)) > 0.9
    assert overlap(person["box"], (236, 25, 351, 201)) > 0.9


@pytest.fixture(scope="module")
def red_meter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("red")
    onnx.save(detections.red_meter(), folder / "model.onnx")
    Image.new("RGB", (400, 300), (204, 0, 102)).save(folder / "photo.png")
    return ["detect", folder / "photo.png", "--model", folder / "model.onnx"]


def test_json_and_a_picture(red_meter, tmp_path):
    printed = succeed(*red_meter, "--json", "-o", tmp_path / "out.png")
    assert json.loads(printed) == [{"label": "red", "score": 0.8, "box": [100, 112.5, 300, 187.5]}]
    with Image.open(tmp_path / "out.png") as picture:
        changed = (np.asarray(picture) != (204, 0, 102)).any(axis=-1)
    assert np.flatnonzero(changed[150]).tolist() == [100, 101, 298, 299]


def test_flags_override_what_the_model_suggests(red_meter, tmp_path):
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfnone\r\nblue\r\n")
    flags = ["--bgr", "--pixel-range", 255, "--corner", "--labels", tmp_path / "labels.txt"]
    assert succeed(*red_meter, *flags) == "blue 102.00 (32 36 96 60)\n"
    assert succeed(*red_meter, "--score", 0.9, "--json") == "[]\n"


@pytest.mark.parametrize(
    ("plant", "corner_pixel", "box"),
    [
        (detections.yolox, (102, 0, 204), (300, 225, 500, 375)),
        (detections.v6, np.divide((114, 114, 114), 255), (300, 125, 500, 275)),
    ],
    ids=["yolox", "v6"],
)
def test_each_family_gets_its_makers_pixels(plant, corner_pixel, box):
    """The model's box keeps its score only if the first pixel is right, and the last is 114."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        g (float[1, 3, 96, 128] images) => (float[1, 252, 8] output)
        <int64[3] flat = {1, 3, -1}, int64[2] ends = {0, -1}, float slack = {0.001}> {
            pixels = Reshape(images, flat)
            corners = Gather<axis = 2>(pixels, ends)
            apart = Sub(corners, wanted)
            error = ReduceL1(apart)
            is_right = Less(error, slack)
            output = Where(is_right, found, nothing)
        }""")
    border = 114 if plant is detections.yolox else 114 / 255
    constants = {
        "wanted": np.float32([[first, border] for first in corner_pixel]),
        "found": plant([Planted(2, 0.9, 0.5, 0.5, 0.25, 0.25)], classes=3),
        "nothing": plant([], classes=3),
    }
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, constants.values(), constants))
    with Detector(model) as detector:
        [found] = detector.detect(Image.new("RGB", (800, 400), (204, 0, 102)))
    assert (found.label, found.box) == ("class 2", pytest.approx(box, abs=0.01))


def test_a_model_for_another_task_is_refused(red_meter):
    model = onnx.load(red_meter[-1])
    model.metadata_props.add(key="task", value="obb")
    with refused("task 'obb'"):
        Detector(model)


def test_slips_are_refused(red_meter, tmp_path):
    assert "out.txt" in fail(*red_meter, "-o", tmp_path / "out.txt")
    assert "fixed size" in fail(*red_meter, "--size", "64x64")
    assert attempt(*red_meter, "--anchors", "1,2,3").code == 2
    assert attempt(*red_meter, "--score", "50").code == 2
