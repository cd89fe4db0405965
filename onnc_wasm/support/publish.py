"""Puts a build's files in a folder, in place of the build that was there.

The folder itself stays, since a server or a shell may be in it and other files may lie there. All
that can fail happens in a staging folder inside it. What remains is a few renames, done by a
process of their own, so that killing the build cannot leave half of them undone. Libraries
for atomic writes replace one file, or the whole folder, so none does this.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from onnc_wasm.errors import Error
from onnc_wasm.support.cache import file_digest
from onnc_wasm.support.chunks import Content, sha256, write_chunks

# The SHA-256 of each file of the folder's build, by name.
RECORD = ".onnc-wasm.json"

_STAGE = ".onnc-wasm-staging"
_COMMIT = Path(__file__).with_name("_commit.py")
# Users edit this one, or have their own in the folder: theirs wins.
_YIELDING = "package.json"
_EXECUTABLE_MAGICS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"#!")


def publish(folder: str | os.PathLike[str], files: Mapping[str, Content]) -> None:
    """Writes `files`, by relative name, and removes what else the folder's last build wrote."""
    root = Path(folder)
    for name in files:
        if not _is_inside(name):
            raise Error(f"{name!r} cannot be the name of a file in {root}")
    try:
        if root.exists() and not root.is_dir():
            raise Error(f"{root}: not a folder")
        root.mkdir(parents=True, exist_ok=True)
        with _locked(root) as lock:
            _replace_build(root, dict(files), lock)
    except OSError as error:
        raise Error(f"{root}: cannot write the build: {error.strerror or error}") from error


def published(folder: Path) -> list[Path]:
    """The files of the folder's build, if it has one."""
    return [folder / name for name in (RECORD, *_read_record(folder))]


def unedited(folder: Path) -> list[Path]:
    """Those of the build's files that are still as they were written."""
    record = _read_record(folder)
    return [folder / name for name in record if file_digest(folder / name) == record[name]]


def _replace_build(root: Path, files: dict[str, Content], lock: tuple[int, ...]) -> None:
    earlier = _read_record(root)
    if os.path.lexists(root / _YIELDING) and file_digest(root / _YIELDING) != earlier.get(
        _YIELDING
    ):
        files.pop(_YIELDING, None)
    record = {name: sha256(files[name]).hex() for name in sorted(files)}
    changed = {name: files[name] for name in record if file_digest(root / name) != record[name]}
    for name in changed:
        if (path := root / name).is_dir() or (os.path.lexists(path) and name not in earlier):
            raise Error(f"{path}: not written by onnc-wasm: move it, or build into another folder")
    # A stale file that has been edited since is no longer what we wrote.
    stale = [
        name for name in earlier if name not in files and file_digest(root / name) == earlier[name]
    ]
    if record != earlier:
        changed[RECORD] = f"{json.dumps(record, indent=2)}\n".encode()

    stage = root / _STAGE
    shutil.rmtree(stage, ignore_errors=True)
    if not changed:
        return
    try:
        for name, content in changed.items():
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            is_program = isinstance(content, bytes) and content.startswith(_EXECUTABLE_MAGICS)
            (stage / name).touch(0o777 if is_program else 0o666)
            write_chunks(stage / name, content)
    except BaseException:
        shutil.rmtree(stage, ignore_errors=True)
        raise
    plan = json.dumps([str(root), _STAGE, list(changed), stale])
    committer = subprocess.Popen(
        [sys.executable, "-I", "-S", _COMMIT, plan],
        stderr=subprocess.PIPE,
        pass_fds=lock,
        start_new_session=True,
    )
    _, complaint = committer.communicate()
    if committer.returncode:
        raise Error(f"{root}: cannot write the build: {complaint.decode(errors='replace').strip()}")


def _read_record(root: Path) -> dict[str, str]:
    try:
        record = json.loads((root / RECORD).read_bytes())
    except (OSError, ValueError):
        return {}
    entries = record.items() if isinstance(record, dict) else ()
    return {name: digest for name, digest in entries if _is_inside(name)}


def _is_inside(name: str) -> bool:
    path = PurePath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


@contextlib.contextmanager
def _locked(root: Path) -> Iterator[tuple[int, ...]]:
    """Makes builds take turns. A process that inherits the descriptors keeps the lock."""
    if sys.platform == "win32":
        import filelock

        with filelock.FileLock(root / f"{_STAGE}.lock"):
            yield ()
    else:
        import fcntl

        descriptor = os.open(root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield (descriptor,)
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A process forked meanwhile must not keep it.
        finally:
            os.close(descriptor)
