"""Reads a user's file, and says so when a download left something else in its place."""

import codecs
from pathlib import Path

from onnc_wasm.errors import Error

BUNDLED = b"onnc-wasm stand-in for"  # How a bundle's stand-in for a model starts.

_STAND_INS = {
    BUNDLED: "is a bundle's stand-in; name the file that was bundled",
    b"version https://git-lfs": "is a Git LFS pointer; `git lfs pull` fetches the file itself",
    b"<!doctype html": "is an HTML page; download the file itself, not the page that shows it",
    b"<html": "is an HTML page; download the file itself, not the page that shows it",
}


def read_file(path: Path, limit: int = -1) -> bytes:
    """The file's bytes, or the first `limit` of them. Never empty."""
    try:
        with path.open("rb") as file:
            data = file.read(limit)
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}") from error
    if not data:
        raise Error(f"{path}: the file is empty")
    if cause := stand_in(data):
        raise Error(f"{path}: {cause}")
    return data


def stand_in(data: bytes) -> str | None:
    """What to tell the user, if this is how something starts that stands in for a file."""
    opening = data[:256].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    return next((cause for start, cause in _STAND_INS.items() if opening.startswith(start)), None)
