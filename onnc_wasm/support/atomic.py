"""Writes files whole or not at all, and never over what a command was not asked to replace."""

import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path

from onnc_wasm.errors import Error
from onnc_wasm.support.chunks import Content, chunks, write_chunks


def check_output(path: str | os.PathLike[str] | None, *inputs: Iterable[Path | None]) -> None:
    """Refuses an output that is one of the inputs, by any name or link.

    The inputs are gone through only if the output exists, so a generator may take its time.
    """
    if path is None or not os.path.isfile(target := os.path.realpath(path)):  # noqa: PTH113
        return
    for source in (source for group in inputs for source in group):
        if source and os.path.isfile(source) and source.samefile(target):  # noqa: PTH113
            alias = "" if source == Path(path) else f" ({source})"
            raise Error(f"{path}: is an input{alias}, and would be lost; name another output")


def check_default_output(path: Path, mark: bytes, remedy: str) -> None:
    """Under a name that the user did not give, only a file that holds our `mark` is replaced."""
    if path.is_file() and mark not in path.read_bytes():
        raise Error(f"{path}: exists, and is not what this command writes; {remedy}")


def write_file(
    path: str | os.PathLike[str], data: Content | memoryview | str, *, executable: bool = False
) -> None:
    """Replaces `path` with `data` (text as UTF-8), making its folder if need be."""
    path = Path(path)
    content = chunks(data.encode() if isinstance(data, str) else data)
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
            write_chunks(path, content)
        else:
            _replace(path.resolve(), content, executable)
    except OSError as error:
        raise Error(f"{path}: cannot write: {error.strerror or error}") from error


def _replace(path: Path, content: Content, executable: bool) -> None:
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    # A rename is atomic only within a file system, so the draft lies beside its target.
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(0o777 if executable else 0o666, exist_ok=False)
        write_chunks(draft, content)
        if path.exists() and not executable:
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
