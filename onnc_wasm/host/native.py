"""A native library, through ctypes."""

import _ctypes
import ctypes
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnc_wasm.artifact import abi
from onnc_wasm.errors import Error
from onnc_wasm.host.instance import bytes_at


class NativeInstance:
    def __init__(self, binary: bytes, path: Path, threads: int) -> None:
        self._prefix = abi.c_prefix(path.stem.removeprefix("lib"))
        # A library's memory is static, and the system loads a file only once: a private copy
        # keeps two models apart, and lets a new build of the same name be loaded.
        with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as folder:
            try:
                (private := Path(folder, path.name)).write_bytes(binary)
                self._library = ctypes.CDLL(str(private))
                manifest = self._call("manifest", ctypes.c_char_p)
            except (OSError, AttributeError) as error:
                raise Error(f"{path}: cannot be loaded as a model's library: {error}") from error
        self.description = abi.Description.from_json(manifest, str(path))
        self.threads = self._use_threads(min(threads, abi.MAX_THREADS))

    def _use_threads(self, count: int) -> int:
        return self.status("use_threads", count) if self.has("use_threads") else 1

    def _call(self, function: str, result: type | None, *arguments: object) -> Any:
        entry = self._library[f"{self._prefix}_{function}"]
        entry.restype = result
        return entry(*arguments)

    def status(self, function: str, *arguments: int) -> int:
        return int(self._call(function, ctypes.c_int32, *arguments))

    def tell(self, function: str) -> None:
        self._call(function, None)

    def give(self, function: str, number: int) -> None:
        self._call(function, None, ctypes.c_uint64(number))

    def address(self, function: str, *arguments: int) -> int:
        return self._call(function, ctypes.c_void_p, *arguments) or 0

    def view(self, function: str, arguments: tuple[int, ...], size: int) -> NDArray[np.uint8]:
        return bytes_at(self.address(function, *arguments), size)

    def port(self, index: int, size: int) -> NDArray[np.uint8]:
        return bytes_at(self._call("addresses", ctypes.POINTER(ctypes.c_void_p))[index], size)

    def detail(self) -> str:
        text: bytes = self._call("detail", ctypes.c_char_p) if self.has("detail") else b""
        return text.decode(errors="replace")

    def limit_memory(self, cap: int) -> int:
        manifest = self.description.manifest
        if not manifest.is_open:
            return manifest.weight_bytes + manifest.arena_bytes
        self._call("set_max_memory", None, ctypes.c_size_t(min(cap, sys.maxsize)))
        return manifest.weight_bytes

    def has(self, function: str) -> bool:
        return hasattr(self._library, f"{self._prefix}_{function}")

    def interrupt(self) -> None:
        if self.has("interrupt"):
            self.view("interrupt", (), 4).view(np.int32)[0] = abi.INTERRUPTED

    def drop_workers(self) -> None:
        self._use_threads(1)

    def close(self) -> None:
        self._use_threads(1)
        if self.has("release"):
            self._call("release", None)
        _ctypes.dlclose(self._library._handle)
