"""Compiles a detector, and serves a page that runs it on a dropped photo or the camera."""

import argparse
import contextlib
import functools
import http.server
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import onnc_wasm
from onnc_wasm.cli.detect import add_detector_flags, settings
from onnc_wasm.detect import Detector, default_model
from onnc_wasm.formats.images import read_image, write_image
from onnc_wasm.formats.pixels import Frame, Preprocessing
from onnc_wasm.reader import read_proto
from onnc_wasm.tools.detect.decoder import Decoder

PAGE = Path(__file__).parent / "page"
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
MAX_PHOTOS = 8


def make_site(site: Path, options: argparse.Namespace) -> None:
    """Fills `site` with static files, which any web server can serve."""
    path = options.model or default_model()
    model = read_proto(path)
    with Detector(model, settings(options)) as detector:
        if detector.input.dtype not in ("float32", "uint8") or detector.output.dtype != "float32":
            raise onnc_wasm.Error(f"{path}: the page needs float32 or uint8 in, and float32 out")
        onnc_wasm.build(model, site / "model", threads=options.threads, **vars(detector.bindings))
        title = path.resolve().parent.name if path.stem == "model" else path.stem
        config = {
            "title": title,
            "photos": copy_photos(options.photos, site),
            "input": describe_input(detector.frame, detector.preprocessing),
            "output": describe_output(detector.decoder),
        }
    (site / "detector.json").write_text(json.dumps(config, indent=2))
    shutil.copytree(PAGE, site, dirs_exist_ok=True)


# What the command line has worked out about the model, so that the page need not.


def describe_input(frame: Frame, steps: Preprocessing) -> dict[str, object]:
    return vars(steps) | vars(frame)


def describe_output(decoder: Decoder) -> dict[str, object]:
    return {
        "family": decoder.name,
        "shape": decoder.family.shape,
        "transposed": decoder.family.transposed,
        "anchors": decoder.family.anchors,
        "strides": decoder.family.strides,
        "labels": decoder.labels,
        "score": decoder.score,
        "overlap": decoder.overlap,
    }


def copy_photos(folder: Path | None, site: Path) -> list[str]:
    files = sorted(folder.iterdir()) if folder else []
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES][:MAX_PHOTOS]
    for photo in photos:
        image = read_image(photo)
        image.thumbnail((1280, 1280))
        write_image(site / "photos" / photo.name, image)
    return [photo.name for photo in photos]


class Handler(http.server.SimpleHTTPRequestHandler):
    def guess_type(self, path: str | os.PathLike[str]) -> str:
        # Some systems' tables call scripts plain text, and a browser will not import that.
        return (
            "text/javascript" if Path(path).suffix in (".js", ".mjs") else super().guess_type(path)
        )

    def end_headers(self) -> None:
        # Only an isolated page may share memory between threads.
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Only errors are worth a line."""


def serve(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as site:
        handler = functools.partial(Handler, directory=site)
        with http.server.ThreadingHTTPServer(("127.0.0.1", options.port), handler) as server:
            make_site(Path(site), options)
            print(f"Open http://127.0.0.1:{server.server_port}/ (Ctrl-C stops)", flush=True)
            server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    flag = parser.add_argument
    flag("--port", type=int, default=8000, help="default 8000; 0 picks a free one")
    flag("--photos", type=Path, metavar="FOLDER", help="photos to offer as samples")
    flag("--threads", action="store_true", help="use up to four cores")
    flag("-o", dest="site", type=Path, metavar="DIR", help="write the site there, and exit")
    add_detector_flags(parser)
    options = parser.parse_args()
    try:
        if options.site:
            make_site(options.site, options)
        else:
            with contextlib.suppress(KeyboardInterrupt):
                serve(options)
    except (onnc_wasm.Error, OSError, OverflowError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
