"""`serve.py -o` writes a whole site, and harms nothing that was there."""

import json
import shutil
import sys

import onnx
import pytest
from PIL import Image

import onnc_wasm
from examples.detector import serve
from tests.support.detections import red_meter


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(red_meter(), "red.onnx")
    (tmp_path / "photos").mkdir()
    Image.radial_gradient("L").resize((2000, 1500)).save("photos/large.jpg")

    def run(*flags):
        monkeypatch.setattr(sys, "argv", ["serve.py", "--model", "red.onnx", *flags])
        serve.main()

    return run


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_samples_are_exact_copies_and_what_is_no_photo_is_left_out(export, tmp_path, capsys):
    (tmp_path / "photos/._large.jpg").write_bytes(b"\0\5\26\7")
    (tmp_path / "photos/broken.png").write_bytes(b"\x89PNG")
    (tmp_path / "photos/folder.jpg").mkdir()
    before = contents(tmp_path)
    export("--photos", "photos", "-o", ".")
    assert before.items() < contents(tmp_path).items()
    assert json.loads((tmp_path / "detector.json").read_text())["photos"] == ["large.jpg"]
    assert (tmp_path / "samples/large.jpg").read_bytes() == before[tmp_path / "photos/large.jpg"]
    notes = capsys.readouterr().err
    assert "broken.png" in notes and "._large" not in notes

    export("-o", ".")  # A site replaces its own earlier files.
    assert not (tmp_path / "samples/large.jpg").exists()
    assert before.items() < contents(tmp_path).items()


@pytest.mark.parametrize(
    ("obstacle", "photos"),
    [
        ("index.html", "photos"),
        ("model/model.wasm", "photos"),
        ("edited", "photos"),
        ("same photo", "photos"),
        ("same photo", "samples"),
        ("earlier samples", "samples"),
        ("link", "photos"),
        ("build", "photos"),
    ],
)
def test_nothing_is_written_if_anything_is_in_the_way(export, tmp_path, obstacle, photos):
    match obstacle:
        case "edited":
            export("-o", ".")
            (tmp_path / "index.html").write_text("mine")
        case "same photo":
            shutil.copytree("photos", "samples")
        case "earlier samples":
            export("--photos", "photos", "-o", ".")
        case "link":
            (tmp_path / "samples").symlink_to("photos")
        case "build":
            onnc_wasm.build("red.onnx", ".")
        case name:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match=r"did not write this|is an input|holds a build"):
        export("--photos", photos, "-o", ".")
    assert contents(tmp_path) == before
