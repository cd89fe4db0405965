"""A build's files as they were at load: a copy of the model needs them, folder or not."""

import io
import os
import weakref
from pathlib import Path
from typing import Any, Self

from onnc_wasm.errors import Error

# A small file is cheaper to hold than a descriptor, of which a process has few.
_MAX_READ_BYTES = 1 << 20


class KeptFile:
    """Its bytes, or where that lets the file be replaced or removed, a descriptor."""

    def __init__(self, name: str, content: bytes | None = None) -> None:
        """Without `content`, `name` is the path to read."""
        self.name, self._content = name, content
        if content is not None:
            return
        with Path(name).open("rb") as file:
            self._status = os.fstat(file.fileno())
            if self._status.st_size <= _MAX_READ_BYTES or not hasattr(os, "preadv"):
                self._content = file.read()
            else:
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor).atexit = False

    def open(self) -> io.BufferedIOBase:
        if self._content is not None:
            return io.BytesIO(self._content)
        now = os.fstat(self._descriptor)
        if (now.st_size, now.st_mtime_ns) != (self._status.st_size, self._status.st_mtime_ns):
            raise Error(f"{self.name}: overwritten since the model was loaded: load it again")
        return io.BufferedReader(_OwnPosition(self._descriptor))

    def read(self) -> bytes:
        if self._content is not None:
            return self._content
        with self.open() as file:
            return file.read(self._status.st_size)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptFile, (self.name, self.read())

    def __deepcopy__(self, _: object) -> Self:
        return self


class _OwnPosition(io.RawIOBase):
    """Threads and forked processes share a descriptor's position, so this reader does without."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._descriptor, [buffer], self._position)
        self._position += count
        return count
