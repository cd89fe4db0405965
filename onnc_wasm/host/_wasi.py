"""wasmtime as a program with WasmEdge's arguments: `[--dir GUEST:HOST]... MODULE ARGUMENT...`.

A command gets a process of its own, because wasmtime's WASI keeps threads that outlive neither a
fork nor Python's exit, and because nothing else could stop it in the middle of a run.
"""

import signal
import sys
from pathlib import Path

import wasmtime


def run(folders: list[str], module: Path, arguments: list[str]) -> int | str:
    """The exit code, or why there is none."""
    config, store = wasmtime.WasiConfig(), wasmtime.Store()
    config.argv = [module.name, *arguments]
    config.inherit_stderr()
    for folder in folders:
        guest, _, host = folder.partition(":")
        config.preopen_dir(host, guest)
    store.set_wasi(config)
    linker = wasmtime.Linker(store.engine)
    linker.define_wasi()
    compiled = wasmtime.Module(store.engine, module.read_bytes())
    if not any(export.name == "_start" for export in compiled.exports):
        return f"{module}: not a WASI command: build it for the wasi target"
    start = linker.instantiate(store, compiled).exports(store)["_start"]
    assert isinstance(start, wasmtime.Func)
    try:
        start(store)
    except wasmtime.ExitTrap as ending:
        return ending.code
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    words, given = sys.argv[1:], []
    while words[0] == "--dir":
        given.append(words[1])
        del words[:2]
    try:
        sys.exit(run(given, Path(words[0]), words[1:]))
    except OSError as error:
        sys.exit(f"{words[0]}: {error.strerror}")
    except (wasmtime.WasmtimeError, wasmtime.Trap, UnicodeError) as error:
        sys.exit(f"{words[0]}: cannot be run: {str(error).strip().splitlines()[-1].strip()}")
