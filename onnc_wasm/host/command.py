"""Runs a WASI command in wasmtime."""

import os
from collections.abc import Mapping
from pathlib import Path

import wasmtime

from onnc_wasm.errors import Error
from onnc_wasm.host import wasm

_Path = str | os.PathLike[str]


def run_command(
    module: _Path,
    tensors: _Path,
    weights: _Path | None,
    result: _Path = "result.numpy",
    dims: Mapping[str, int] | None = None,
) -> None:
    """Runs a build of the `wasi` target on a .tensor file, wherever the files lie.

    The command is given the folders of those files and no others. `weights` is None for a build
    that embeds them. A refusal of the command's raises `Error`.
    """
    # A link that leads out of its folder could not be followed from inside.
    paths = [Path(path).resolve() for path in (tensors, weights, result) if path is not None]
    arguments = [Path(module).name, *map(str, paths[:-1]), "-o", str(paths[-1])]
    for name, size in (dims or {}).items():
        arguments += ["--dim", f"{name}={size}"]

    said = bytearray()
    config = wasmtime.WasiConfig()
    config.stderr_custom = said.extend
    try:
        config.argv = arguments
        for folder in dict.fromkeys(path.parent for path in paths):
            if not folder.is_dir():
                raise Error(f"{folder}: no such folder")
            config.preopen_dir(str(folder), str(folder))
        code = _start(Path(module), config)
    except OSError as error:
        raise Error(f"{module}: {error.strerror or error}") from error
    except (*wasm.FAILURES, UnicodeError) as error:
        raise Error(f"{module}: {wasm.cause(error)}") from error
    if code:
        raise Error(said.decode(errors="replace").strip().removeprefix("error: "))


def _start(module: Path, config: wasmtime.WasiConfig) -> int:
    compiled = wasm.compile_module(module.read_bytes(), str(module))
    with compiled, wasmtime.Store(wasm.engine()) as store, wasmtime.Linker(wasm.engine()) as linker:
        if not any(export.name == "_start" for export in compiled.exports):
            raise Error(f"{module}: not a WASI command: build it for the wasi target")
        store.set_wasi(config)
        linker.define_wasi()
        start = linker.instantiate(store, compiled).exports(store)["_start"]
        assert isinstance(start, wasmtime.Func)
        try:
            start(store)
        except wasmtime.ExitTrap as ending:
            return ending.code
    return 0
