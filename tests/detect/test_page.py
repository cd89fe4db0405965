"""The demo page: its decoder in Node, and the whole of it in Chromium."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from onnc_wasm.detect import Settings
from onnc_wasm.formats.images import read_image
from onnc_wasm.formats.pixels import Preprocessing, frame_of, to_array
from onnc_wasm.tools.detect.decoder import Decoder
from tests.support import node, web
from tests.support.detections import BEST_IN_PHOTO, LAYOUTS, overlap, scattered
from tests.support.shared import CHECKOUT, shared

EXAMPLE = CHECKOUT / "examples" / "detector"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_pages_decoder_gives_back_planted_boxes(layout):
    family, (width, height), plant = LAYOUTS[layout]
    objects = scattered(seed=0)
    decoder = Decoder(plant(objects).shape, (width, height), Settings())
    found = node.evaluate(
        """
        const { decode } = await import(script);
        return decode(Float32Array.from(output), settings, frame, { left: 0, top: 0, ...frame });
        """,
        script=(EXAMPLE / "page" / "decode.js").as_uri(),
        output=plant(objects).ravel().tolist(),
        frame={"width": width, "height": height},
        settings={
            "family": family,
            "shape": decoder.family.shape,
            "transposed": decoder.family.transposed,
            "anchors": decoder.family.anchors,
            "labels": list(range(len(decoder.labels))),
            "score": 0.5,
            "overlap": 0.45,
        },
    )
    for each, planted in zip(found, objects, strict=True):
        assert each["label"] == planted.index
        assert each["score"] == pytest.approx(planted.score, abs=1e-5)
        assert each["box"] == pytest.approx(planted.corners(1, 1), abs=1e-5)


@pytest.mark.parametrize(
    ("fit", "shape"),
    [
        ("letterbox", (3, 16, 16)),
        ("letterbox", (64, 99, 4)),
        ("resize", (50, 11, 3)),
        ("crop", (1, 12, 12)),
        ("corner", (3, 30, 20)),
    ],
)
def test_the_page_feeds_the_model_what_the_command_line_does(fit, shape):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (23, 37, 3), np.uint8))
    frame, steps = frame_of(shape, image.size), Preprocessing(fit, scale=0.5, bgr=True)
    values = node.evaluate(
        """
        const input = [];
        (await import(script)).fillInput(input, picture, frame);
        return input;
        """,
        script=(EXAMPLE / "page" / "pixels.js").as_uri(),
        picture={"data": list(image.convert("RGBA").tobytes()), "width": 37, "height": 23},
        frame=vars(frame) | {"fit": fit, "scale": 0.5, "bgr": True},
    )
    np.testing.assert_array_equal(values, to_array(image, frame, steps).ravel())


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """What a visitor sees who drops each photo on the page, then a text file, then films one."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    web.package("playwright-core")
    model = shared("models", "tinier-yolo-voc", "model.onnx")
    film = tmp_path_factory.mktemp("camera") / "film.mjpeg"
    read_image(shared("photos", "jockey.jpg")).save(film, "JPEG", quality=95)
    command = [sys.executable, EXAMPLE / "serve.py", "--model", model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            photos = [shared("photos", name) for name in BEST_IN_PHOTO]
            visitor = [node.NODE, Path(__file__).with_name("visit.mjs"), chromium, url, film]
            return json.loads(subprocess.check_output([*visitor, *photos], timeout=300))
        finally:
            server.send_signal(signal.SIGINT)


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
