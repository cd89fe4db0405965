"""What a model needs of the thing that executes it."""

import ctypes
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from onnc_wasm.artifact.abi import Description


class Instance(Protocol):
    """Functions are named as in docs/abi.md, without their prefix."""

    description: Description
    threads: int

    def status(self, function: str) -> int:
        """Calls a function that returns an `onnc_status`."""

    def view(self, function: str, arguments: tuple[int, ...], size: int) -> NDArray[np.uint8]:
        """The bytes at the address that a function returns. They last until `close`."""

    def interrupt(self) -> None:
        """Asks a run on another thread to end soon."""

    def drop_workers(self) -> None:
        """In a forked process, which has only the thread that forked."""

    def close(self) -> None: ...


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    if size == 0:
        return np.empty(0, np.uint8)
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)
