"""Runs a build's command, which takes a .tensor file: a WASI module or an executable."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnc_wasm.errors import Error

ENGINES = ("wasmtime", "wasmedge")

_Path = str | os.PathLike[str]


def run_command(
    module: _Path,
    tensors: _Path,
    weights: _Path | None,
    result: _Path = "result.numpy",
    dims: Mapping[str, int] | None = None,
    *,
    engine: str = "wasmtime",
    seed: int | None = None,
    max_memory: int | None = None,
) -> None:
    """Runs a build of the `wasi` target on a .tensor file, wherever the files lie.

    The command is given the folders of those files and no others. `weights` is None for a build
    that embeds them. A refusal of the command's raises `Error`.
    """
    # A link that leads out of its folder could not be followed from inside.
    paths = [Path(path).resolve() for path in (tensors, weights, result) if path is not None]
    folders = list(dict.fromkeys(path.parent for path in paths))
    line = _runtime(engine)
    # Inside, the folders go by number: WASI knows neither drive letters nor backslashes.
    for number, folder in enumerate(folders):
        if not folder.is_dir():
            raise Error(f"{folder}: no such folder")
        if engine == "wasmedge" and ":" in str(folder).removeprefix(folder.drive):
            raise Error(f"{folder}: wasmedge cannot be given a folder with a colon in its name")
        line += ["--dir", f"/folder{number}:{folder}"]
    inside = [f"/folder{folders.index(path.parent)}/{path.name}" for path in paths]
    line += [os.fspath(Path(module).absolute()), *inside[:-1], "-o", inside[-1]]
    if said := _complaint([*line, *_flags(dims, seed, max_memory)]):
        names = dict(zip(inside, map(str, paths), strict=True))
        raise Error(re.sub(r"^/folder\d/.*?(?=: )", lambda at: names.get(at[0], at[0]), said))


def run_executable(
    program: Path,
    tensors: Path,
    weights: Path,
    result: Path,
    dims: Mapping[str, int] | None = None,
    *,
    seed: int | None = None,
    max_memory: int | None = None,
) -> None:
    """The same for a build of the `native` target."""
    files = [str(path.resolve()) for path in (program, tensors, weights, result)]
    if said := _complaint([*files[:-1], "-o", files[-1], *_flags(dims, seed, max_memory)]):
        raise Error(said)


def _flags(dims: Mapping[str, int] | None, seed: int | None, max_memory: int | None) -> list[str]:
    sizes = [("--dim", f"{name}={size}") for name, size in (dims or {}).items()]
    flags = [*sizes, ("--seed", seed), ("--max-memory", max_memory)]
    return [word for flag, value in flags if value is not None for word in (flag, str(value))]


def _runtime(engine: str) -> list[str]:
    if engine not in ENGINES:
        raise Error(f"unknown engine {engine!r}: choose from {', '.join(ENGINES)}")
    if engine == "wasmtime":
        return [sys.executable, "-P", str(Path(__file__).with_name("_wasi.py"))]
    if program := shutil.which(engine):
        return [program]
    raise Error(f"{engine} is not on the PATH")


def _complaint(line: Sequence[str]) -> str:
    """Runs a program. The result is empty if it succeeds."""
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            said = process.communicate()[0].decode(errors="replace").strip()
        finally:  # After Ctrl-C it may still be running.
            process.kill()
            process.wait()
    if not process.returncode:
        return ""
    return said.removeprefix("error: ") or f"{line[0]}: ended with the status {process.returncode}"
