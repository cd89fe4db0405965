"""A native library, through ctypes."""

import _ctypes
import ctypes
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnc_wasm.artifact import abi
from onnc_wasm.errors import Error
from onnc_wasm.host.model import bytes_at


class NativeInstance:
    def __init__(self, path: Path) -> None:
        self.threads = 1
        self._prefix = abi.c_prefix(path.stem.removeprefix("lib"))
        # A library's memory is static, and the system loads a file only once: a private copy
        # keeps two models apart, and lets a new build of the same name be loaded.
        with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as folder:
            try:
                self._library = ctypes.CDLL(shutil.copy(path, folder))
                manifest = self._call("manifest", ctypes.c_char_p)
            except (OSError, AttributeError) as error:
                raise Error(f"{path}: cannot be loaded as a model's library: {error}") from error
        self.description = abi.Description.from_json(manifest, str(path))

    def _call(self, function: str, result: type, *arguments: int) -> Any:
        entry = self._library[f"{self._prefix}_{function}"]
        entry.restype = result
        return entry(*arguments)

    def status(self, function: str) -> int:
        return int(self._call(function, ctypes.c_int32))

    def view(self, function: str, arguments: tuple[int, ...], size: int) -> NDArray[np.uint8]:
        return bytes_at(self._call(function, ctypes.c_void_p, *arguments), size)

    def interrupt(self) -> None:
        if hasattr(self._library, f"{self._prefix}_interrupt"):  # Version 0.1 has none.
            self.view("interrupt", (), 4).view(np.int32)[0] = abi.INTERRUPTED

    def drop_workers(self) -> None:
        """It has none."""

    def close(self) -> None:
        _ctypes.dlclose(self._library._handle)
