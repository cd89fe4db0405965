"""Runs a build folder or an ONNX file on input files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnc_wasm.formats.arrays import Array
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.host import load
from onnc_wasm.reader import Bindings, read_sound_proto
from onnc_wasm.reader.bindings import initialized_inputs, initializer_notes
from onnc_wasm.reader.files import model_files
from onnc_wasm.support.publish import published
from onnc_wasm.tools.run.compiling import BUILT_SUFFIXES, bindings_for, compile_and_load, run_on
from onnc_wasm.tools.run.inputs import Note, read_inputs, require_all
from onnc_wasm.tools.run.slots import compiled_slots, graph_slots


def run_files(
    path: Path,
    arguments: Sequence[str],
    steps: Preprocessing,
    bindings: Bindings,
    threads: int = 1,
    note: Note | None = None,
    seed: int | None = None,
) -> dict[str, Array]:
    if path.is_dir() or path.suffix in BUILT_SUFFIXES:
        with load(_build_in(path), threads, seed=seed) as model:
            slots = compiled_slots(model.manifest, bindings)
            inputs = read_inputs(arguments, slots, steps, note)
            require_all(inputs, slots)
            return model.run(inputs)

    proto = read_sound_proto(path, bindings.outputs)
    slots = graph_slots(proto.graph, bindings)
    initialized = initialized_inputs(proto.graph, bindings)
    inputs = read_inputs(arguments, slots, steps, note, initialized)
    if note:
        for text in initializer_notes(initialized):
            note(text)
    if not bindings.outputs:  # An inner value may need only some of the inputs.
        require_all(inputs, slots)
    with compile_and_load(proto, bindings_for(proto, inputs, bindings), seed) as model:
        require_all(inputs, compiled_slots(model.manifest, Bindings()))
        return run_on(model, inputs)


def files_read(path: Path, arguments: Sequence[str] = ()) -> Iterator[Path]:
    """All that `run_files` may read. Any "=" of an argument may be that of NAME=FILE."""
    for argument in arguments:
        parts = argument.split("=")
        yield from (Path(os.path.expanduser("=".join(parts[i:]))) for i in range(len(parts)))  # noqa: PTH111
    if path.is_dir():
        yield from published(_build_in(path))
    elif path.suffix in BUILT_SUFFIXES:
        yield from (path, *published(path.parent))
    else:
        yield from model_files(path)


def _build_in(path: Path) -> Path:
    """ONNC's workflow keeps its build in DIR/bin."""
    return next((folder for folder in (path, path / "bin") if any(folder.glob("*.weight"))), path)
