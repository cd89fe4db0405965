"""What a model needs of the module or library behind it."""

import ctypes
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from onnc_wasm.artifact.abi import Description


class Instance(Protocol):
    """What executes a model. Functions are named as in docs/abi.md, without their prefix."""

    description: Description
    threads: int

    def has(self, function: str) -> bool:
        """Some functions are only in some kinds of build, and version 0.1 lacks a few more."""

    def limit_memory(self, cap: int) -> int:
        """Keeps the memory from growing past `cap` bytes, and returns how many it holds."""

    def status(self, function: str, *arguments: int) -> int:
        """Calls a function that returns an `onnc_status`."""

    def tell(self, function: str) -> None:
        """Calls a function that takes and returns nothing."""

    def give(self, function: str, number: int) -> None:
        """Calls a function that takes a `uint64_t`."""

    def address(self, function: str, *arguments: int) -> int:
        """Calls a function that returns a pointer."""

    def view(self, function: str, arguments: tuple[int, ...], size: int) -> NDArray[np.uint8]:
        """The bytes at the address that a function returns. They last until `close`."""

    def port(self, index: int, size: int) -> NDArray[np.uint8]:
        """The bytes of a port of an open build as it lies now. Outputs count on from inputs."""

    def detail(self) -> str:
        """What the last fault said of itself, if anything."""

    def interrupt(self) -> None:
        """Asks a run on another thread to end soon."""

    def drop_workers(self) -> None:
        """In a forked process, which has only the thread that forked."""

    def close(self) -> None: ...


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    if size == 0:
        return np.empty(0, np.uint8)
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)
