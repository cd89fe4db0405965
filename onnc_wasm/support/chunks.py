"""A file's content, which may lie in several places so that weights need not be copied to one."""

import hashlib
from pathlib import Path
from typing import TypeAlias

Content: TypeAlias = bytes | list[memoryview]


def chunks(content: Content | memoryview) -> list[memoryview]:
    return content if isinstance(content, list) else [memoryview(content)]


def joined(content: Content) -> bytes:
    return b"".join(content) if isinstance(content, list) else content


def length(content: Content) -> int:
    return sum(map(len, chunks(content)))


def sha256(content: Content) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks(content):
        digest.update(chunk)
    return digest.digest()


def write_chunks(path: Path, content: Content) -> None:
    with path.open("wb") as file:
        file.writelines(chunks(content))
