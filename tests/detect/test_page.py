"""The demo page: its decoder in Node, and the whole of it in Chromium."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from examples.detector import serve
from onnc_wasm.detect import Settings
from onnc_wasm.formats.images import read_image
from onnc_wasm.formats.pixels import Preprocessing, Rectangle, frame_of, to_array
from onnc_wasm.tools.detect.clues import Clues
from onnc_wasm.tools.detect.decoder import Decoder
from tests.support import detections, node, web
from tests.support.detections import (
    BEST_IN_PHOTO,
    EXPORTS,
    LAYOUTS,
    LOOKALIKES,
    Planted,
    overlap,
    recorded,
    scattered,
)
from tests.support.shared import CHECKOUT, shared

EXAMPLE = CHECKOUT / "examples" / "detector"


def decoded_by_the_page(decoder, output, at):
    """Rows of x1, y1, x2, y2 in fractions of the picture and the score; and the labels."""
    width, height = decoder.family.size
    found = node.evaluate(
        "return (await import(script)).decode(Float32Array.from(output), settings, frame, at);",
        script=(EXAMPLE / "page" / "decode.js").as_uri(),
        output=output.ravel().tolist(),
        frame={"width": width, "height": height},
        at=vars(at),
        settings=serve.describe_output(decoder),
    )
    return [(*each["box"], each["score"]) for each in found], [each["label"] for each in found]


@pytest.mark.parametrize("layout", LAYOUTS | LOOKALIKES)
def test_the_pages_decoder_gives_back_planted_boxes(layout):
    _, size, plant = (LAYOUTS | LOOKALIKES)[layout]
    output = plant(objects := scattered(seed=0))
    decoder = Decoder(output.shape, size, Settings(score=0.5), Clues(output, classes=80))
    rows, labels = decoded_by_the_page(decoder, output, Rectangle(0, 0, *size))
    assert labels == [decoder.labels[it.index] for it in objects]
    np.testing.assert_allclose(rows, [(*it.corners(1, 1), it.score) for it in objects], atol=1e-5)


@pytest.mark.parametrize("export", EXPORTS)
def test_the_pages_decoder_gives_a_real_exports_boxes_as_its_maker_does(export):
    case = recorded(export)
    rows, labels = decoded_by_the_page(case.decoder, case.output, case.at)
    assert labels == [f"class {index:.0f}" for index in case.boxes[:, 5]]
    np.testing.assert_allclose(rows, case.boxes[:, :5] / (*case.photo.size * 2, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("fit", "shape", "border"),
    [
        ("letterbox", (3, 16, 16), {}),
        ("letterbox", (64, 99, 4), {}),
        ("letterbox", (3, 16, 16), {"centred": False, "fill": 114}),
        ("resize", (50, 11, 3), {}),
        ("crop", (1, 12, 12), {"centred": False}),
        ("corner", (3, 30, 20), {}),
    ],
)
def test_the_page_feeds_the_model_what_the_command_line_does(fit, shape, border):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (23, 37, 3), np.uint8))
    frame, steps = frame_of(shape, image.size), Preprocessing(fit, scale=0.5, bgr=True, **border)
    values = node.evaluate(
        """
        const input = [];
        (await import(script)).fillInput(input, picture, frame);
        return input;
        """,
        script=(EXAMPLE / "page" / "pixels.js").as_uri(),
        picture={"data": list(image.convert("RGBA").tobytes()), "width": 37, "height": 23},
        frame=serve.describe_input(frame, steps),
    )
    np.testing.assert_array_equal(values, to_array(image, frame, steps).ravel())


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """What a visitor sees who drops each photo on the page, then a text file, then films one."""
    chromium = web.chromium()
    model = shared("models", "tinier-yolo-voc", "model.onnx")
    film = tmp_path_factory.mktemp("camera") / "film.mjpeg"
    read_image(shared("photos", "jockey.jpg")).save(film, "JPEG", quality=95)
    command = [sys.executable, EXAMPLE / "serve.py", "--model", model, "--port", "0"]
    with web.started(command, stdout=subprocess.PIPE, text=True) as server:
        url = re.search(r"http://\S+", server.stdout.readline())[0]
        photos = [shared("photos", name) for name in BEST_IN_PHOTO]
        visitor = [node.NODE, Path(__file__).with_name("visit.mjs"), chromium, url, film]
        return json.loads(subprocess.check_output([*visitor, *photos], timeout=300))


@pytest.mark.slow
@pytest.mark.parametrize("photo", BEST_IN_PHOTO)
def test_the_page_finds_the_same_objects(visit, photo):
    label, box = BEST_IN_PHOTO[photo]
    found = visit["photos"][photo]
    assert found[0]["label"] == label
    assert max(overlap(each["box"], box) for each in found if each["label"] == label) > 0.6


@pytest.mark.slow
def test_the_page_watches_the_camera(visit):
    assert visit["camera"][0]["label"] == "horse"


@pytest.mark.slow
def test_the_page_reports_its_time_its_download_and_a_bad_file(visit):
    assert re.fullmatch(r"\d+ ms", visit["time"])
    assert float(visit["download"].removesuffix(" MB")) == pytest.approx(25.5, rel=0.1)
    assert "cannot read" in visit["problem"]
    assert (visit["workers"], visit["errors"]) == (1, [])


@pytest.fixture(scope="module")
def mishaps(tmp_path_factory):
    """Of a site whose model finds things with long names at the right edge and in a corner."""
    chromium, folder = web.chromium(), tmp_path_factory.mktemp("mishaps")
    places = [(0.97, 0.3), (0.97, 0.97), (0.03, 0.03)]
    objects = [Planted(index, 1, x, y, 0.05, 0.05) for index, (x, y) in enumerate(places)]
    onnx.save(detections.red_meter(objects, classes=3), folder / "model.onnx")
    (folder / "labels").write_text("\n".join(["traffic light", "fire hydrant", "long" * 30]))
    Image.new("RGB", (400, 300), (204, 0, 102)).save(folder / "red #1.png")
    flags = ["--model", "model.onnx", "--labels", "labels", "--photos", ".", "-o", "site"]
    subprocess.run([sys.executable, EXAMPLE / "serve.py", *flags], cwd=folder, check=True)
    with web.serve(folder / "site") as site:
        visitor = [node.NODE, Path(__file__).with_name("mishaps.mjs"), chromium, site.url]
        on_disk = (folder / "site" / "index.html").as_uri()
        return json.loads(subprocess.check_output([*visitor, on_disk, folder], timeout=600))


@pytest.mark.slow
@pytest.mark.parametrize("screen", ["phone", "desktop"])
@pytest.mark.parametrize(
    ("mishap", "status", "cause"),
    [
        ("from disk", "did not start", "from disk"),
        ("no config", "did not start", "detector.json did not load (404)"),
        ("a page for a config", "did not start", "needs the detector.json"),
        ("an empty config", "did not start", "needs the detector.json"),
        ("no script", "did not start", "main.js"),
        ("no worker", "did not load", "worker"),
        ("no weights", "did not load", "model.weight"),
        ("no sample", "Ready", "samples/red #1.png did not load (404)"),
        ("no picture while loading", "Ready", "cannot read that file"),
        ("no camera while loading", "Ready", "camera cannot be used"),
        ("no picture when scrolled down", "", "cannot read that file"),
    ],
)
def test_a_mishap_is_named_in_view_and_ends_the_waiting(mishaps, screen, mishap, status, cause):
    seen = mishaps[screen][mishap]
    assert status in seen["status"] and "…" not in seen["status"]
    assert cause in seen["problem"]
    assert seen["inView"] and not seen["scrollsSideways"]


@pytest.mark.slow
@pytest.mark.parametrize("screen", ["phone", "desktop"])
@pytest.mark.parametrize("mishap", ["none", "narrowed window"])
def test_no_caption_is_cut(mishaps, screen, mishap):
    seen = mishaps[screen][mishap]
    assert (seen["captions"], seen["problem"], seen["scrollsSideways"]) == ([True] * 3, "", False)
