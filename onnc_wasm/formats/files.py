"""Reads a user's file, and says so when a download left something else in its place."""

from pathlib import Path

from onnc_wasm.errors import Error

_STAND_INS = {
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
    opening = data[:256].lstrip().lower()
    for signature, cause in _STAND_INS.items():
        if opening.startswith(signature):
            raise Error(f"{path}: {cause}")
    return data
