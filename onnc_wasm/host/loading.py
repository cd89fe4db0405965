"""Finds a build's files and brings its model to life."""

import io
import numbers
import os
import secrets
from collections.abc import Callable
from pathlib import Path

from onnc_wasm.artifact import abi, weight_file
from onnc_wasm.artifact.variants import FOR_WASMTIME, VARIANTS
from onnc_wasm.errors import Error
from onnc_wasm.host.model import Instance, Model
from onnc_wasm.host.native import NativeInstance
from onnc_wasm.host.wasm import WasmInstance

_LIBRARY_SUFFIXES = (".so", ".dylib")


def load(
    path: str | os.PathLike[str],
    threads: int = 1,
    *,
    max_memory: int | None = None,
    seed: int | None = None,
) -> Model:
    """Loads a build folder of any target, or one module or library in it.

    `threads` is the most to use: a build without threads uses one. `max_memory` is the most bytes
    that the model may hold, its weights included. A `seed` fixes the random numbers of every run.
    """
    _check_options(threads, max_memory, seed)
    try:
        file = _choose(Path(path), threads) if Path(path).is_dir() else Path(path)
        instance: Instance
        if file.suffix in _LIBRARY_SUFFIXES and file.exists():
            instance = NativeInstance(file)
        else:
            instance = WasmInstance(file.read_bytes(), str(file), threads)
        weights = file.parent / f"{instance.description.manifest.name}.weight"
        return _start(instance, lambda: weights.open("rb"), str(weights), max_memory, seed)
    except OSError as error:
        raise Error(f"{error.filename or path}: {error.strerror or error}") from error


def from_bytes(
    module: bytes,
    weights: bytes,
    threads: int = 1,
    *,
    max_memory: int | None = None,
    seed: int | None = None,
) -> Model:
    """Loads a module that lies in no folder."""
    _check_options(threads, max_memory, seed)
    instance = WasmInstance(module, "the module", threads)
    return _start(instance, lambda: io.BytesIO(weights), "the weights", max_memory, seed)


def _check_options(threads: int, max_memory: int | None, seed: int | None) -> None:
    if not isinstance(threads, int) or threads < 1:
        raise Error(f"threads must be a positive integer, not {threads!r}")
    if max_memory is not None and (not isinstance(max_memory, int) or max_memory < 1):
        raise Error(f"max_memory must be a positive integer of bytes, not {max_memory!r}")
    if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**64):
        raise Error(f"seed must be an integer from 0 to 2**64 - 1, not {seed!r}")


def _choose(folder: Path, threads: int) -> Path:
    """The file of the folder's one build that runs best here."""
    files = sorted(folder.iterdir())
    modules = {file.name for file in files if file.suffix == ".wasm"}
    libraries = [file for file in files if file.suffix in _LIBRARY_SUFFIXES]
    # Other programs' modules may lie in the same folder, but they have no weights beside them.
    names = [file.stem for file in files if file.suffix == ".weight"]
    if len(names) > 1:
        raise Error(f"{folder}: holds several models ({', '.join(names)}): name one's file")
    for name in names:
        candidates = [
            VARIANTS[variant].file_name(name, threads=shared)
            for shared in (threads > 1, False, True)
            for variant in FOR_WASMTIME
        ]
        if best := next((file for file in candidates if file in modules), None):
            return folder / best
    if others := libraries or [folder / name for name in sorted(modules)]:
        return others[0]
    if any(file.name.endswith(".d.mts") for file in files) and not names:
        raise Error(f"{folder}: an embedded build is for JavaScript: build without embedding")
    raise Error(f"{folder}: holds no compiled model")


def _start(
    instance: Instance,
    open_weights: Callable[[], io.BufferedIOBase],
    origin: str,
    cap: int | None,
    seed: int | None,
) -> Model:
    try:
        if cap is not None and (held := instance.limit_memory(cap)) > cap:
            shortage = f"the model needs at least {held} bytes, and the cap is {cap}"
            raise Error(f"{abi.MESSAGES[abi.Status.OUT_OF_MEMORY]}: {shortage}")
        if not instance.description.embedded:
            room = instance.view("weights", (), instance.description.manifest.weight_bytes)
            with open_weights() as file:
                weight_file.read_into(room.data, file, origin)
        if status := instance.status("init"):
            raise Error(f"{origin}: {abi.explain(status, instance.detail())}")
        if instance.description.manifest.is_random:
            instance.give("entropy", secrets.randbits(64))
            if seed is not None:
                instance.give("seed", int(seed))
        return Model(instance)
    except BaseException:
        instance.close()
        raise
