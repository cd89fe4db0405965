"""Builds into DIR/bin, and runs what lies there."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import raw_bytes
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.host.command import ENGINES, run_command, run_executable
from onnc_wasm.reader import Bindings
from onnc_wasm.support.atomic import check_default_output, check_output, write_file
from onnc_wasm.tools.build import build
from onnc_wasm.tools.run.files import files_read, run_files

TARGET_OF_MODE = {"native": "native", "ssvm": "wasi", "wasm": "wasm"}

_MARK = "Written by onnc-wasm"
_TOOL = """\
#!/bin/sh
# {mark}, for the Python that made this build.
exec {python} -P -m onnc_wasm onnc {command} "$@"
"""


def build_mode(mode: str, model: Path, folder: Path, bindings: Bindings) -> None:
    binaries = folder / "bin"
    tools = {"jpg2t": "jpg2t", "detection": 'detection --build "$(dirname "$0")"'}
    for name in tools:
        check_default_output(binaries / name, _MARK.encode(), "build into another folder")
    build(model, binaries, target=TARGET_OF_MODE[mode], **vars(bindings))
    for name, command in tools.items():
        script = _TOOL.format(mark=_MARK, python=shlex.quote(sys.executable), command=command)
        write_file(binaries / name, script, executable=True)


def run_mode(
    mode: str,
    folder: Path,
    name: str,
    tensors: Path,
    result: Path,
    engine: str = ENGINES[0],
    dims: Mapping[str, int] | None = None,
) -> None:
    """Writes the bytes of every output, one after another, to `result`."""
    if engine != ENGINES[0] and mode != "ssvm":
        raise Error(f"{engine} runs only the ssvm mode")
    program, weights = _built_files(mode, folder, name)
    check_output(result, [tensors], files_read(program.parent))
    result.parent.mkdir(parents=True, exist_ok=True)
    if mode == "wasm":
        outputs = run_files(program, [str(tensors)], Preprocessing(), Bindings(dims or {}))
        write_file(result, b"".join(map(raw_bytes, outputs.values())))
    elif mode == "native":
        run_executable(program, tensors, weights, result, dims)
    else:
        run_command(program, tensors, weights, result, dims, engine=engine)


def _built_files(mode: str, folder: Path, name: str) -> tuple[Path, Path]:
    binaries = folder / "bin"
    program = binaries / (name if mode == "native" else f"{name}.wasm")
    weights = binaries / f"{name}.weight"
    names = [path.stem for path in binaries.glob("*.weight")]
    if not names:
        command = shlex.join(["build.sh", mode, "MODEL.onnx", str(folder)])
        raise Error(f"{folder}: holds no build; `{command}` makes one")
    if name not in names:
        raise Error(f"{folder}: the model there is named {names[0]!r}, not {name!r}")
    if not program.is_file():
        raise Error(f"{program}: no such file; was {folder} built in the {mode} mode?")
    return program, weights
