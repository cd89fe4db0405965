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


def split(content: Content, size: int) -> list[Content]:
    """Parts of `size` bytes and a last that may be shorter, with nothing copied."""
    parts: list[list[memoryview]] = []
    room = 0
    for chunk in chunks(content):
        rest = chunk
        while rest:
            if not room:
                parts.append([])
                room = size
            parts[-1].append(rest[:room])
            rest, room = rest[room:], max(room - len(rest), 0)
    return [*parts]


def sha256(content: Content) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks(content):
        digest.update(chunk)
    return digest.digest()


def write_chunks(path: Path, content: Content) -> None:
    with path.open("wb") as file:
        file.writelines(chunks(content))
