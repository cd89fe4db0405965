"""A loaded model."""

import math
import numbers
import os
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnc_wasm.artifact.abi import INTERRUPTED, MESSAGES, Status, explain
from onnc_wasm.artifact.manifest import OPEN_HIGH, STRING_TYPE, Port
from onnc_wasm.errors import Error
from onnc_wasm.host import feeds
from onnc_wasm.host.instance import Instance
from onnc_wasm.host.runner import Runner
from onnc_wasm.host.snapshot import Snapshot

# Ctrl-C can wait for a run this short, and for some times as long.
_QUICK_SECONDS = 0.005
_MAX_QUICK_SIZES = 4096

_Result = TypeVar("_Result")


class Loader(Protocol):
    """Pickles, with all the files of a build."""

    def start(self, snapshot: Snapshot) -> "Model": ...


class Model:
    """Made by `onnc_wasm.load`. Calls from several threads take turns."""

    def __init__(self, instance: Instance, loader: Loader | None = None) -> None:
        self.manifest = instance.description.manifest
        self.threads = instance.threads
        self._instance, self._loader = instance, loader
        self._runners = {os.getpid(): Runner(instance.interrupt)}  # By process.
        self._release = weakref.finalize(self, instance.close)
        # At exit a daemon thread may be in the middle of a run, and the system frees all anyway.
        self._release.atexit = False
        self._why_closed = ""
        self._names = [dimension.name for dimension in self.manifest.dimensions]
        self._words = feeds.word_table(self.manifest)
        self._sizes = instance.view("sizes", (), 4 * len(self._names)).view(np.int32)
        # A call into wasmtime takes as long as a small model, so the addresses are asked for once.
        self._inputs: list[NDArray[Any]] = []
        self._outputs: list[NDArray[Any]] = []
        self._prepared: dict[str, int] | None = None  # The sizes that the inputs lie ready for.
        # The inputs of the last run that changed the state, and of those that raised since.
        self._finished: object = None
        self._abandoned: list[object] = []
        self._is_steady = instance.has("is_steady") and bool(instance.status("is_steady"))
        self._quick: set[tuple[int, ...]] = set()  # Sizes at which a run is sure to be short.
        if self.manifest.state:
            self._fault = instance.view("interrupt", (), 4).view(np.int32)
        if not self.manifest.is_open:
            self._inputs = self._buffers("input", self.manifest.inputs)
            self._outputs = self._buffers("output", self.manifest.outputs)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """New arrays for the outputs, by name and in the graph's order."""
        words = dict(self._words)
        arrays = feeds.arrays(self.manifest, inputs, words)
        given = feeds.sizes(self.manifest, arrays)
        is_quick = tuple(given.values()) in self._quick and not self._abandoned
        try:
            return self._in_turn(lambda: self._run(arrays, given, words), is_quick)
        except BaseException:
            if self.manifest.state:  # Ctrl-C may come when the module has already finished.
                self._abandoned.append(arrays)
            raise

    def reset(self) -> None:
        """Starts the state anew: zeros, empty along any axis that grows, and for any batch."""
        self._in_turn(lambda: self._instance.tell("reset") if self.manifest.state else None)

    def truncate(self, length: int) -> None:
        """Cuts the caches back to their first `length` positions."""
        if not isinstance(length, numbers.Integral) or not 0 <= length <= OPEN_HIGH:
            raise Error(f"the length must be a whole number from 0 up, not {length!r}")
        if not self.manifest.state:
            raise Error(explain(Status.NO_CACHE, "the model was built without any"))
        self._in_turn(lambda: self._call("truncate", int(length)))

    def close(self) -> None:
        """Ends the workers and frees the memory now, rather than when the model is collected."""
        self._why_closed = "the model is closed"
        self._runner().finish(self._close)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has its own memory and threads, and goes on from the state that this one has."""
        loader, snapshot = self._loader, self._in_turn(lambda: Snapshot.of(self._instance))
        assert loader
        return type(loader).start, (loader, snapshot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._why_closed:
            raise Error(self._why_closed)

    def _in_turn(self, work: Callable[[], _Result], is_quick: bool = False) -> _Result:
        def settled() -> _Result:
            if len(self._runners) > 1:
                self._settle_after_fork()
            self._check_open()
            while self._abandoned:
                if self._abandoned.pop() is self._finished:
                    self._instance.tell("undo")
            return work()

        self._check_open()
        return self._runner().call(settled, is_quick)

    def _run(
        self, arrays: list[NDArray[Any]], given: dict[str, int], words: Iterable[str]
    ) -> dict[str, NDArray[Any]]:
        start = time.perf_counter()
        if given != self._prepared:
            self._prepare(given)
        for buffer, array in zip(self._inputs, arrays, strict=True):
            buffer[: array.size].reshape(array.shape)[...] = array
        if self.manifest.state:
            self._advance(arrays)
        else:
            self._call("run")
        if self._is_steady:
            self._note_time(given, time.perf_counter() - start)
        sizes = dict(zip(self._names, self._sizes.tolist(), strict=True))
        if self.manifest.is_open:
            self._outputs = self._placed(self.manifest.outputs, len(arrays), sizes)
        return {
            port.name: _copy_out(port, buffer, sizes, words)
            for port, buffer in zip(self.manifest.outputs, self._outputs, strict=True)
        }

    def _advance(self, run: object) -> None:
        """Runs a model with state, and notes that the state changed even if Ctrl-C comes then."""
        self._fault[0] = INTERRUPTED  # Only a run that succeeds leaves 0 here.
        try:
            self._call("run")
            self._finished = run
        except BaseException:
            if self._fault[0] == Status.OK:
                self._finished = run
            raise

    def _note_time(self, given: dict[str, int], seconds: float) -> None:
        # After a slow run all sizes are in doubt, since it may have lengthened a cache.
        if seconds > _QUICK_SECONDS or len(self._quick) > _MAX_QUICK_SIZES:
            self._quick.clear()
        else:
            self._quick.add(tuple(given.values()))

    def _prepare(self, given: dict[str, int]) -> None:
        self._prepared = None
        self._sizes[: len(given)] = [given[name] for name in self._names[: len(given)]]
        if self.manifest.is_open:
            self._call("prepare")
            self._inputs = self._placed(self.manifest.inputs, 0, given)
        self._prepared = given

    def _call(self, function: str, *arguments: int) -> None:
        if status := self._instance.status(function, *arguments):
            raise Error(explain(status, self._instance.detail()))

    def _close(self) -> None:
        self._inputs, self._outputs, self._loader = [], [], None
        self._sizes = self._fault = np.empty(0, np.int32)
        self._release()

    def _runner(self) -> Runner:
        process = os.getpid()
        known = self._runners.get(process)
        return known or self._runners.setdefault(process, Runner(self._instance.interrupt))

    def _settle_after_fork(self) -> None:
        """This process has a copy of the model's memory, but none of its threads."""
        own = self._runner()
        if any(runner.turn.locked() for runner in self._runners.values() if runner is not own):
            self._why_closed = "the model was running when this process forked: load it again"
        elif self._release.alive:
            self._instance.drop_workers()
        self.threads, self._runners, self._prepared = 1, {os.getpid(): own}, None

    def _placed(
        self, ports: tuple[Port, ...], first: int, sizes: Mapping[str, int]
    ) -> list[NDArray[Any]]:
        """Flat arrays over the ports of an open build."""
        return [
            self._instance.port(index, feeds.byte_count(port, sizes)).view(feeds.dtype_of(port))
            for index, port in enumerate(ports, first)
        ]

    def _buffers(self, function: str, ports: tuple[Port, ...]) -> list[NDArray[Any]]:
        """Flat arrays over the ports' memory, with every size at its upper bound."""
        highest = {dimension.name: dimension.high for dimension in self.manifest.dimensions}
        buffers = []
        for index, port in enumerate(ports):
            data = self._instance.view(function, (index,), feeds.byte_count(port, highest))
            buffers.append(data.view(feeds.dtype_of(port)))
        return buffers


def _copy_out(
    port: Port, buffer: NDArray[Any], sizes: Mapping[str, int], words: Iterable[str]
) -> NDArray[Any]:
    shape = feeds.resolve(port, sizes)
    if port.rank is not None:
        shape = shape[len(shape) - sizes[port.rank] :]
    values = buffer[: math.prod(shape)]
    texts = tuple(words) if port.dtype == STRING_TYPE else port.labels
    if texts is None:
        return values.reshape(shape).copy()
    if values.size and not 0 <= values.min() <= values.max() < len(texts):
        raise Error(f"output {port.name!r}: {MESSAGES[Status.INDEX_OUT_OF_RANGE]}")
    labels: NDArray[Any] = np.array(texts, object)[values]
    return labels.reshape(shape)
