"""Finds a build's files and brings its model to life."""

import numbers
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from onnc_wasm.artifact import abi, weight_file
from onnc_wasm.artifact.variants import FOR_WASMTIME, VARIANTS
from onnc_wasm.errors import Error
from onnc_wasm.host.instance import Instance
from onnc_wasm.host.kept import KeptFile
from onnc_wasm.host.model import Model
from onnc_wasm.host.native import NativeInstance
from onnc_wasm.host.snapshot import Snapshot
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
        return _BuildFiles(KeptFile(str(file)), [], threads, max_memory).start(seed=seed)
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
    files = KeptFile("the module", module), [KeptFile("the weights", weights)]
    return _BuildFiles(*files, threads, max_memory).start(seed=seed)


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


@dataclass
class _BuildFiles:
    """All that it takes to load a model, here or in another process."""

    code: KeptFile
    weights: list[
        KeptFile
    ]  # Whole or in parts. If none, the first start finds them beside the code.
    threads: int
    cap: int | None

    def start(self, snapshot: Snapshot | None = None, seed: int | None = None) -> Model:
        instance: Instance
        if (path := Path(self.code.name)).suffix in _LIBRARY_SUFFIXES:
            instance = NativeInstance(self.code.read(), path, self.threads)
        else:
            instance = WasmInstance(self.code.read(), self.code.name, self.threads)
        try:
            self._initialize(instance, path.parent)
            if snapshot:
                snapshot.restore(instance)
            if instance.description.manifest.is_random:
                instance.give("entropy", secrets.randbits(64))  # A seeded generator ignores it.
                if seed is not None:
                    instance.give("seed", int(seed))
            return Model(instance, self)
        except BaseException:
            instance.close()
            raise

    def _initialize(self, instance: Instance, folder: Path) -> None:
        manifest, cap = instance.description.manifest, self.cap
        if cap is not None and (held := instance.limit_memory(cap)) > cap:
            shortage = f"the model needs at least {held} bytes, and the cap is {cap}"
            raise Error(f"{abi.MESSAGES[abi.Status.OUT_OF_MEMORY]}: {shortage}")
        if not instance.description.embedded:
            names = weight_file.names(manifest)
            self.weights = self.weights or [KeptFile(str(folder / name)) for name in names]
            room = instance.view("weights", (), manifest.weight_bytes).data
            size = manifest.part_bytes if len(self.weights) > 1 else len(room)
            for i, part in enumerate(self.weights):
                with part.open() as file:
                    weight_file.read_into(room, file, part.name, slice(i * size, (i + 1) * size))
        if status := instance.status("init"):
            origin = (self.weights or [self.code])[0].name
            raise Error(f"{origin}: {abi.explain(status, instance.detail())}")
