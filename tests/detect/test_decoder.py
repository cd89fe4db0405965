import itertools

import numpy as np
import pytest
from PIL import Image

from onnc_wasm.detect import Detection, Settings, draw
from onnc_wasm.formats.pixels import Rectangle
from onnc_wasm.tools.detect.clues import Clues
from onnc_wasm.tools.detect.decoder import Decoder, suppress
from tests.support import detections
from tests.support.detections import (
    EXPORTS,
    LAYOUTS,
    LOOKALIKES,
    Planted,
    overlap,
    recorded,
    scattered,
)
from tests.support.refusals import refused

PHOTO = Image.new("RGB", (1000, 500))


def decode(output, size=(448, 448), at=None, **settings):
    decoder = Decoder(output.shape, size, Settings(**settings))
    return decoder.decode(output, PHOTO, at or Rectangle(0, 0, *size))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_family_is_recognised_and_gives_back_its_planted_boxes(layout):
    family, size, plant = LAYOUTS[layout]
    for seed in range(10):
        objects = scattered(seed)
        decoder = Decoder(plant(objects).shape, size, Settings())
        found = decoder.decode(plant(objects), PHOTO, Rectangle(0, 0, *size))
        assert decoder.name == family
        for detection, planted in zip(found, objects, strict=True):
            assert detection.label == decoder.labels[planted.index]
            assert detection.score == pytest.approx(planted.score, abs=1e-5)
            assert detection.box == pytest.approx(planted.corners(*PHOTO.size), abs=0.01)


@pytest.mark.parametrize(
    ("shape", "side", "family", "label_7"),
    [
        ((1, 1470), 448, "v1", "cat"),
        ((1, 425, 19, 19), 608, "v2", "truck"),
        ((1, 25200, 85), 640, "v5", "truck"),
        ((1, 102000, 85), 1280, "v5", "truck"),
        ((1, 84, 8400), 640, "v8", "truck"),
        ((1, 85, 8400), 640, "v8", "class 7"),
        ((1, 85, 13, 13), 416, "v2", "class 7"),
    ],
)
def test_the_shapes_of_published_models(shape, side, family, label_7):
    decoder = Decoder(shape, (side, side), Settings())
    assert (decoder.name, decoder.labels[7]) == (family, label_7)


@pytest.mark.parametrize("export", EXPORTS)
def test_a_real_export_gives_its_makers_boxes(export):
    case = recorded(export)
    found = case.decoder.decode(case.output, case.photo, case.at)
    assert case.decoder.name == case.family
    rows = [(*each.box, each.score, int(each.label.removeprefix("class "))) for each in found]
    np.testing.assert_allclose(sorted(rows, key=lambda row: -row[4]), case.boxes, atol=1e-3)


@pytest.mark.parametrize("layout", LAYOUTS | LOOKALIKES)
def test_an_outputs_values_settle_what_its_shape_leaves_open(layout):
    family, size, plant = (LAYOUTS | LOOKALIKES)[layout]
    for seed in range(5):
        output = plant(objects := scattered(seed))
        decoder = Decoder(output.shape, size, Settings(), Clues(output, classes=80))
        assert decoder.name == family
        found = decoder.decode(output, PHOTO, Rectangle(0, 0, *size))
        assert [each.label for each in found] == [decoder.labels[it.index] for it in objects]
        expected = [(*it.corners(*PHOTO.size), it.score) for it in objects]
        np.testing.assert_allclose([(*it.box, it.score) for it in found], expected, atol=1e-3)


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["rows", "columns"])
@pytest.mark.parametrize("classes", [2, 20, 80])
def test_objectness_or_one_class_more_is_not_guessed(classes, axes):
    cat = Planted(1, 0.9, 0.5, 0.5, 0.2, 0.4)
    output = detections.yolox([cat], classes=classes, decoded=True).transpose(axes)

    def read(has_exp=False, **settings):
        return Decoder(output.shape, (128, 96), Settings(**settings), Clues(output, has_exp))

    with refused("more than one way", "--family v8 or --family yolox"):
        read()
    assert read(labels=["?"] * (classes + 1)).name == "v8"
    for decoder in (read(has_exp=True), read(labels=["?"] * classes), read(family="yolox")):
        [found] = decoder.decode(output, PHOTO, Rectangle(0, 0, 128, 96))
        assert (*found.box, found.score) == pytest.approx((400, 150, 600, 350, 0.9), abs=1e-3)


def test_labels_that_are_one_out_do_not_change_the_reading():
    v8, yolox = detections.v8([]), detections.yolox([], decoded=True)
    for output, has_exp, count in [(v8, False, 79), (yolox, True, 81)]:
        with refused(f"{count} labels", "has 80 classes"):
            Decoder(output.shape, (128, 96), Settings(labels="?" * count), Clues(output, has_exp))


def in_fractions(rows):
    rows[..., :4] /= (128, 96, 128, 96)
    return rows


@pytest.mark.parametrize(
    "output",
    [
        in_fractions(detections.v5(scattered(0))),
        in_fractions(detections.v8(scattered(0)).transpose(0, 2, 1)),
        in_fractions(detections.end_to_end(scattered(0))),
        np.roll(detections.end_to_end(scattered(0))[..., [0, 1, 2, 3, 5, 4]], 2, axis=-1),
        np.concatenate([detections.v8(scattered(0)), np.full((1, 32, 252), -0.7)], axis=1),
    ],
    ids=["v5 by TensorFlow", "v8 by TensorFlow", "RT-DETR", "class first", "masks"],
)
def test_other_values_in_a_known_shape_are_refused(output):
    with refused("not that of a known detector", "v5, v6, v8, v10, yolox"):
        Decoder(output.shape, (128, 96), Settings(), Clues(output))


def test_an_end_to_end_heads_boxes_are_all_kept_and_its_classes_not_guessed():
    output = detections.end_to_end([Planted(7, score, 0.5, 0.5, 0.2, 0.2) for score in (0.9, 0.8)])
    assert [found.label for found in decode(output, (128, 96))] == ["class 7"] * 2
    with refused("2 labels", "class 7"):
        decode(output, (128, 96), labels=["cat", "dog"])


def test_a_letterbox_is_undone_and_boxes_are_clipped_to_the_photo():
    across_the_top, in_the_border = (
        Planted(7, 0.9, 0.5, 0.3, 0.2, 0.2),
        Planted(7, 0.8, 0.5, 0.1, 0.1, 0.1),
    )
    [cat] = decode(detections.v1([across_the_top, in_the_border]), at=Rectangle(0, 112, 448, 224))
    assert cat.box == pytest.approx((400, 0, 600, 150), abs=0.01)


def test_overlapping_boxes_are_merged_only_within_a_class():
    places = [(7, 0.9, 0.4), (7, 0.8, 0.45), (11, 0.7, 0.6)]
    output = detections.v1([Planted(index, score, x, 0.5, 0.6, 0.6) for index, score, x in places])
    assert [found.label for found in decode(output)] == ["cat", "dog"]
    assert [found.label for found in decode(output, overlap=0.95)] == ["cat", "cat", "dog"]
    assert [found.label for found in decode(output, score=0.85)] == ["cat"]


def test_a_box_is_suppressed_exactly_when_a_better_kept_one_covers_it():
    rng = np.random.default_rng(0)
    for _ in range(20):
        near = rng.uniform(0, 20, (40, 2))
        boxes, classes = (
            np.hstack([near, near + rng.uniform(5, 20, (40, 2))]),
            rng.integers(0, 3, 40),
        )
        kept = suppress(boxes, classes, 0.3)
        for index, box in enumerate(boxes):
            rivals = itertools.takewhile(index.__gt__, kept)
            covered = any(
                classes[i] == classes[index] and overlap(boxes[i], box) > 0.3 for i in rivals
            )
            assert (index not in kept) == covered


def test_anchors_and_labels_of_ones_own():
    anchors, planted = ((1, 2), (3, 1), (4, 4)), Planted(1, 0.9, 0.4, 0.6, 0.3, 0.2)
    output = detections.v2([planted], anchors=anchors, classes=2)
    [found] = decode(output, (416, 416), anchors=anchors, labels=["mask", "face"])
    assert found.label == "face"
    assert found.box == pytest.approx(planted.corners(*PHOTO.size), abs=0.01)


@pytest.mark.parametrize(
    ("output", "settings", "cause"),
    [
        (np.zeros((1, 1000)), {}, "not that of a known detector"),
        (np.zeros((2, 1470)), {}, "not that of a known detector"),
        (np.zeros((1, 1470)), {"family": "v8"}, "cannot be v8"),
        (np.zeros((1, 1470)), {"labels": ["cat"]}, "has 20 classes"),
        (np.zeros((1, 1470)), {"anchors": ((1, 1),)}, "only v2 takes anchors"),
        (np.full((1, 84, 4116), 0.5), {"family": "v8"}, "fractions of its input"),
        (np.full((1, 300, 6), 99.5), {"family": "v10"}, "not the number of a class"),
        (np.zeros((1, 300, 85)), {"family": "yolox"}, "300 boxes are not one for each cell"),
        (np.full((1, 1470), np.nan), {}, "NaN"),
    ],
)
def test_what_cannot_be_decoded_is_refused(output, settings, cause):
    with refused(cause):
        decode(output, **settings)


def test_every_box_is_drawn_with_a_caption_on_a_copy():
    boxes = [
        Detection("cat", 0.9, (100, 100, 300, 300)),
        Detection("dog", 0.5, (600, 0, 1000, 500)),
    ]
    pixels = np.asarray(draw(PHOTO, boxes))
    cat, dog = tuple(pixels[200, 100]), tuple(pixels[499, 800])
    assert len({cat, dog, (0, 0, 0)}) == 3
    assert not pixels[200, 200].any()
    for caption in (pixels[70:100, 100:200], pixels[4:30, 605:700]):
        assert 0.5 < caption.any(axis=-1).mean() < 1
    assert PHOTO.getbbox() is None


def test_captions_do_not_hide_each_other():
    cat, dog = (Detection(label, 0.9, (100, 100, 400, 400)) for label in ("cat", "dog"))
    alone, both = np.asarray(draw(PHOTO, [cat])), np.asarray(draw(PHOTO, [cat, dog]))
    np.testing.assert_array_equal(both[:99], alone[:99])
    assert both[105:130, 105:200].any() and not alone[105:130, 105:200].any()


def test_a_photo_of_one_pixel_can_be_drawn_on():
    assert draw(Image.new("RGB", (1, 1)), [Detection("cat", 1, (0, 0, 0.5, 0.5))]).getbbox()
