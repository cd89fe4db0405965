"""Writes files so that a reader sees the old content or the new, never a part of it."""

import os
import secrets
import stat
from pathlib import Path

from onnc_wasm.errors import Error


def write_file(
    path: str | os.PathLike[str], data: bytes | memoryview | str, *, executable: bool = False
) -> None:
    """Replaces `path` with `data` (text as UTF-8), making its folder if need be."""
    path = Path(path)
    content = data.encode() if isinstance(data, str) else data
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content, executable)
    except OSError as error:
        raise Error(f"{path}: cannot write: {error.strerror or error}") from error


def _replace(path: Path, content: bytes | memoryview, executable: bool) -> None:
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    # A rename is atomic only within a file system, so the draft lies beside its target.
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(0o777 if executable else 0o666, exist_ok=False)
        draft.write_bytes(content)
        if path.exists() and not executable:
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
