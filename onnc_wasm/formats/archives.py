"""Unpacks a .tar, .tar.gz or .zip without trusting the names or the sizes in it."""

import lzma
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from onnc_wasm.errors import Error
from onnc_wasm.formats.files import read_file

ARCHIVE_SUFFIXES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zip")
MAX_UNPACKED_BYTES = 8 << 30
MAX_FILES = 100_000

_Member = tuple[str, int, IO[bytes]]  # A file's name, size and content.

# zipfile raises RuntimeError for a password, and tarfile KeyError for a link to nothing.
_FAULTS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_PLAIN_FAULTS = (EOFError, KeyError, OSError, RuntimeError, ValueError)


def unpack(archive: Path, folder: Path) -> None:
    """Writes plain files only: a link within the archive becomes a copy of its target."""
    is_zip = read_file(archive, 256).startswith(b"PK\3\4")
    members = _zip_members(archive) if is_zip else _tar_members(archive)
    total = 0
    try:
        for count, (name, size, content) in enumerate(members, 1):
            total += size
            if total > MAX_UNPACKED_BYTES or count > MAX_FILES:
                raise Error(
                    f"{archive}: holds more than {MAX_UNPACKED_BYTES >> 30} GiB "
                    f"or {MAX_FILES:,} files"
                )
            target = folder / posixpath.normpath(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
    except _FAULTS + _PLAIN_FAULTS as error:
        raise Error(f"{archive}: cannot unpack it: {error}") from error


def _tar_members(archive: Path) -> Iterator[_Member]:
    if not tarfile.is_tarfile(archive):
        raise Error(f"{archive}: not a .tar, .tar.gz or .zip archive")
    with tarfile.open(archive) as tar:
        for member in tar:
            _check_inside(archive, member.name, member.name)
            if member.issym() or member.islnk():
                base = posixpath.dirname(member.name) if member.issym() else ""
                _check_inside(archive, member.name, posixpath.join(base, member.linkname))
            if content := tar.extractfile(member):
                # A link's own size is 0, so ask the content.
                size = content.seek(0, 2) if member.linkname else member.size
                content.seek(0)
                yield member.name, size, content


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            _check_inside(archive, member.filename, member.filename)
            if not member.is_dir():
                yield member.filename, member.file_size, zipped.open(member)


def _check_inside(archive: Path, member: str, destination: str) -> None:
    # Windows' rules know both kinds of separator, and drives too.
    path = PureWindowsPath(posixpath.normpath(destination))
    if path.anchor or ".." in path.parts:
        raise Error(f"{archive}: the member {member!r} leads outside the archive's folder")
