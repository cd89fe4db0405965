"""A module in wasmtime, with its pool of threads if it has one."""

import ctypes
import functools
import os
import struct
import threading
from typing import Any

import numpy as np
import wasmtime
from numpy.typing import NDArray
from wasmtime import _ffi

from onnc_wasm.artifact import abi
from onnc_wasm.errors import Error
from onnc_wasm.host.instance import bytes_at

FAILURES = (wasmtime.WasmtimeError, wasmtime.Trap)

_IMPORTING_PROCESS = os.getpid()


def engine() -> wasmtime.Engine:
    # wasmtime compiles on one pool of threads, which a forked process would wait for in vain.
    return _engine(parallel=os.getpid() == _IMPORTING_PROCESS)


@functools.cache
def _engine(*, parallel: bool) -> wasmtime.Engine:
    config = wasmtime.Config()
    config.wasm_threads = True
    config.shared_memory = True
    config.parallel_compilation = parallel
    return wasmtime.Engine(config)


def compile_module(binary: bytes, origin: str) -> wasmtime.Module:
    try:
        return wasmtime.Module(engine(), binary)
    except wasmtime.WasmtimeError as error:
        raise Error(f"{origin}: cut short or damaged: {cause(error)}") from error


def cause(error: Exception) -> str:
    """wasmtime puts the root cause last, after a backtrace."""
    return str(error).strip().splitlines()[-1].strip()


class _SharedMemory(wasmtime.SharedMemory):
    def _as_extern(self) -> _ffi.wasmtime_extern_t:
        # wasmtime 51 wraps this pointer once too often, and raises a TypeError.
        union = _ffi.wasmtime_extern_union(sharedmemory=self.ptr())
        return _ffi.wasmtime_extern_t(_ffi.WASMTIME_EXTERN_SHAREDMEMORY, union)


class _Thread:
    """A store and an instance, which only one thread may use at a time."""

    def __init__(self, module: wasmtime.Module, shared: _SharedMemory | None) -> None:
        self.store = wasmtime.Store(engine())
        if shared is not None:
            instance = wasmtime.Instance(self.store, module, [shared])
        elif module.imports:  # A WASI command has the ABI too, and it calls none of its imports.
            with wasmtime.Linker(engine()) as linker:
                linker.define_wasi()
                instance = linker.instantiate(self.store, module)
        else:
            instance = wasmtime.Instance(self.store, module, [])
        self.exports: Any = instance.exports(self.store)

    def call(self, function: str, *arguments: int) -> Any:
        return self.exports[f"onnc_{function}"](self.store, *arguments)

    def status(self, function: str) -> int:
        """As `call`, without the checks of types that take as long as a tiny model's run."""
        entry = ctypes.byref(self.exports[f"onnc_{function}"]._func)
        result, trap = _ffi.wasmtime_val_t(), ctypes.POINTER(_ffi.wasm_trap_t)()
        if error := _ffi.wasmtime_func_call(self.store._context(), entry, None, 0, result, 1, trap):
            raise wasmtime.WasmtimeError._from_ptr(error)
        if trap:
            raise wasmtime.Trap._from_ptr(trap)
        return int(result.of.i32)

    def work(self, index: int) -> None:
        try:
            self.call("work", index)
        except FAILURES:
            self.call("abandon")


class WasmInstance:
    def __init__(self, binary: bytes, origin: str, threads: int) -> None:
        self.description = abi.describe(binary, origin)
        manifest, pages = self.description.manifest, self.description.shared_pages
        self.threads = min(threads, abi.MAX_THREADS) if pages else 1
        self._origin = origin
        self._module = compile_module(binary, origin)
        self._shared: _SharedMemory | None = None
        self._workers: list[tuple[_Thread, threading.Thread]] = []
        try:
            if pages:
                most = abi.MAX_PAGES if manifest.is_open else pages
                kind = wasmtime.MemoryType(wasmtime.Limits(pages, most), shared=True)
                self._shared = _SharedMemory(engine(), kind)
            self._main = _Thread(self._module, self._shared)
            self._memory = self._whole_memory()
            self._addresses = self.address("addresses") if manifest.is_open else 0
            exported = self.has("interrupt")
            self._fault = self.address("interrupt") if exported else abi.fault_address(binary)
            if self.threads > 1:
                self._start_workers()
        except FAILURES as error:
            raise Error(f"{origin}: cannot be started: {cause(error)}") from error

    def _whole_memory(self) -> NDArray[np.uint8]:
        """wasmtime reserves all 4 GiB of address space, so a memory grows where it lies."""
        if self._shared is not None:
            start, size = self._shared.data_ptr(), self._shared.data_len()
        else:
            memory, store = self._main.exports["memory"], self._main.store
            start, size = memory.data_ptr(store), memory.data_len(store)
        return bytes_at(ctypes.addressof(start.contents), size)

    def _start_workers(self) -> None:
        for index in range(1, self.threads):
            worker = _Thread(self._module, self._shared)
            worker.exports["__stack_pointer"].set_value(worker.store, worker.call("stack", index))
            # A daemon, so that a model that was never closed does not keep Python from exiting.
            thread = threading.Thread(
                target=worker.work, args=(index,), name=f"onnc-wasm worker {index}", daemon=True
            )
            self._workers.append((worker, thread))
        for _, thread in self._workers:
            thread.start()
        self._main.call("set_threads", self.threads, True)

    def has(self, function: str) -> bool:
        return f"onnc_{function}" in self._main.exports

    def status(self, function: str, *arguments: int) -> int:
        try:
            return (
                self._main.call(function, *arguments) if arguments else self._main.status(function)
            )
        except FAILURES as error:
            raise Error(f"{self._origin}: the module trapped: {cause(error)}") from error

    def tell(self, function: str) -> None:
        self._main.call(function)

    def give(self, function: str, number: int) -> None:
        self._main.call(function, ctypes.c_int64(number).value)

    def view(self, function: str, arguments: tuple[int, ...], size: int) -> NDArray[np.uint8]:
        return self._bytes(self.address(function, *arguments), size)

    def port(self, index: int, size: int) -> NDArray[np.uint8]:
        (address,) = struct.unpack("<I", self._bytes(self._addresses + 4 * index, 4).data)
        return self._bytes(address if size else 0, size)

    def detail(self) -> str:
        if not self.has("detail"):
            return ""
        return ctypes.string_at(self.view("detail", (), 1).ctypes.data).decode(errors="replace")

    def limit_memory(self, cap: int) -> int:
        if self.description.manifest.is_open:
            self._main.call("set_max_memory", ctypes.c_int32(min(cap, 0xFFFFFFFF)).value)
        return len(self._memory)

    def address(self, function: str, *arguments: int) -> int:
        return int(self._main.call(function, *arguments)) & 0xFFFFFFFF

    def _bytes(self, address: int, size: int) -> NDArray[np.uint8]:
        if address + size > len(self._memory):
            self._memory = self._whole_memory()
        if address + size > len(self._memory):
            raise Error(f"{self._origin}: its description does not match its memory")
        return self._memory[address : address + size]

    def interrupt(self) -> None:
        if self._fault is not None:
            self._bytes(self._fault, 4).view(np.int32)[0] = abi.INTERRUPTED

    def drop_workers(self) -> None:
        if self._workers:
            self._main.call("set_threads", 1, True)

    def close(self) -> None:
        if any(thread.is_alive() for _, thread in self._workers):  # None is, after a fork.
            self._main.call("stop")
        for worker, thread in self._workers:
            thread.join()
            worker.store.close()
        self._main.store.close()
        self._module.close()
        if self._shared is not None:
            self._shared.close()
