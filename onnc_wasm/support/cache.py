"""A content-addressed store for what is slow to make. Losing any of it costs only time."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import platformdirs

from onnc_wasm.errors import Error
from onnc_wasm.support.atomic import write_file
from onnc_wasm.support.chunks import Content, chunks, length, sha256

LIMIT_BYTES = 1 << 30

_DIGEST_BYTES = 32
# Listing the store takes longer than a small compile, so only some stores are followed by it.
_STORES_BETWEEN_TRIMS = 64


def folder() -> Path:
    """The root of everything that onnc-wasm keeps between runs."""
    return Path(os.environ.get("ONNC_WASM_CACHE") or platformdirs.user_cache_dir("onnc-wasm"))


def fetch(key: Sequence[str | bytes], make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, which must hold all that `make` depends on."""
    content = find(key)
    if content is None:
        content = make()
        store(key, content)
    return content


def find(key: Iterable[str | bytes]) -> bytes | None:
    return _read(folder() / "objects" / _name(key))


def store(key: Iterable[str | bytes], content: Content) -> None:
    if length(content) > LIMIT_BYTES // 2:  # It would push out everything else.
        return
    entry = folder() / "objects" / _name(key)
    with contextlib.suppress(Error, OSError):  # A full or read-only disk must not fail a build.
        write_file(entry, [memoryview(sha256(content)), *chunks(content)])
        is_large = length(content) * _STORES_BETWEEN_TRIMS > LIMIT_BYTES
        if is_large or int(entry.name, 16) % _STORES_BETWEEN_TRIMS == 0:
            _trim(entry.parent)


def file_digest(path: Path) -> str:
    """Its SHA-256. Empty for what is not a file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _name(key: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in key:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def _read(entry: Path) -> bytes | None:
    """An entry starts with the hash of the rest, so one that a crash has damaged is a miss."""
    try:
        with entry.open("rb") as file:
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return content if sha256(content) == digest else None


def _trim(objects: Path) -> None:
    """Keeps the most recently used entries that fit the limit."""
    entries = []
    for path in objects.iterdir():
        with contextlib.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    kept = 0
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns, reverse=True):
        kept += status.st_size
        if kept > LIMIT_BYTES:
            path.unlink(missing_ok=True)
