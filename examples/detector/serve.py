"""Compiles a detector, and serves a page that runs it on a dropped photo or the camera."""

import argparse
import contextlib
import functools
import http.server
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnc_wasm
from onnc_wasm.cli.detect import add_detector_flags, settings
from onnc_wasm.detect import Detector, default_model
from onnc_wasm.formats.images import read_image
from onnc_wasm.formats.pixels import Frame, Preprocessing
from onnc_wasm.reader import read_proto
from onnc_wasm.reader.files import model_files
from onnc_wasm.support.atomic import check_output
from onnc_wasm.support.publish import publish, published, unedited
from onnc_wasm.tools.detect.decoder import Decoder

PAGE = Path(__file__).parent / "page"
CONFIG = "detector.json"
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
MAX_SAMPLES = 8


def make_site(site: Path, options: argparse.Namespace) -> None:
    """Puts static files in `site`, which any web server can serve: all of them, or none."""
    path, photos = options.model or default_model(), choose_samples(options.photos)
    files = {file.name: file.read_bytes() for file in PAGE.iterdir() if file.is_file()}
    # Samples are copied as they are: compressing one again changes its scores.
    files |= {f"samples/{photo.name}": photo.read_bytes() for photo in photos}
    model = read_proto(path)
    with Detector(model, settings(options)) as detector, tempfile.TemporaryDirectory() as folder:
        if detector.input.dtype not in ("float32", "uint8") or detector.output.dtype != "float32":
            raise onnc_wasm.Error(f"{path}: the page needs float32 or uint8 in, and float32 out")
        built = onnc_wasm.build(model, folder, threads=options.threads, **vars(detector.bindings))
        files |= {f"model/{name}": (built.folder / name).read_bytes() for name in built.files}
        config = {
            "title": path.resolve().parent.name if path.stem == "model" else path.stem,
            "photos": [photo.name for photo in photos],
            "input": describe_input(detector.frame, detector.preprocessing),
            "output": describe_output(detector.decoder),
        }
    files[CONFIG] = json.dumps(config, indent=2).encode()
    check_site(site, files, [*model_files(path), options.labels, *photos, *PAGE.iterdir()])
    publish(site, files)


def choose_samples(folder: Path | None) -> list[Path]:
    photos = []
    for file in sorted(folder.iterdir()) if folder else ():
        # macOS leaves a hidden ._NAME beside each file on a foreign disk.
        if file.suffix.lower() in PHOTO_SUFFIXES and not file.name.startswith("."):
            try:
                read_image(file)
                photos.append(file)
            except onnc_wasm.Error as error:
                print(f"left out: {error}", file=sys.stderr)
        if len(photos) == MAX_SAMPLES:
            break
    return photos


def check_site(site: Path, names: Iterable[str], inputs: Sequence[Path | None]) -> None:
    """Only an earlier site's files are replaced or removed, and only if nobody has changed them."""
    earlier, ours = published(site), unedited(site)
    if ours and site / CONFIG not in earlier:
        raise onnc_wasm.Error(f"{site}: holds a build, which the site would replace")
    for file in ours:
        check_output(file, inputs)
    for file in (site / name for name in names):
        if os.path.lexists(file) and file not in ours:
            raise onnc_wasm.Error(f"{file}: serve.py did not write this; move it, or change -o")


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
