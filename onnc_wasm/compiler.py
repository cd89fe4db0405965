"""The pipeline from a model to a build folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from numpy.typing import ArrayLike

from onnc_wasm import host, targets
from onnc_wasm.codegen.emit import emit
from onnc_wasm.ir.program import Program
from onnc_wasm.lower import Options, lower
from onnc_wasm.lower.options import LOOP_LIMIT
from onnc_wasm.manifest import Manifest
from onnc_wasm.publish import publish
from onnc_wasm.reader import Bindings, ModelSource, read
from onnc_wasm.reader.bindings import Extent


@dataclass(frozen=True)
class Build:
    """What `build` wrote."""

    folder: Path
    files: dict[str, int]  # The size of each, by its name in the folder.
    manifest: Manifest
    memory_bytes: int  # Weights as loaded, the arena and one thread's scratch.
    notes: tuple[str, ...]


def build(
    model: ModelSource,
    folder: str | os.PathLike[str],
    *,
    target: str = "wasm",
    dims: Mapping[str, Extent] | None = None,
    shapes: Mapping[str, Sequence[Extent]] | None = None,
    consts: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] | None = None,
    threads: bool = False,
    embed: bool = False,
    keep_c: bool = False,
    loop_limit: int = LOOP_LIMIT,
    winograd: bool = True,
    optimize: bool = True,
) -> Build:
    """Compiles an ONNX file or ModelProto into `folder`, which changes only if all goes well."""
    graph = read(model, Bindings(dims or {}, shapes or {}, consts or {}, outputs or ()))
    program = lower(graph, Options(optimize=optimize, winograd=winograd, loop_limit=loop_limit))
    source = emit(program, name_of(model))
    files = targets.files(source, target=target, threads=threads, embed=embed, keep_c=keep_c)
    publish(folder, files)
    sizes = {name: len(content) for name, content in files.items()}
    memory_bytes = program.memory_bytes + program.scratch_bytes
    notes = graph.notes + program.graph.notes
    return Build(Path(folder), sizes, source.manifest, memory_bytes, notes)


def plan(
    model: ModelSource,
    *,
    dims: Mapping[str, Extent] | None = None,
    shapes: Mapping[str, Sequence[Extent]] | None = None,
    consts: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] | None = None,
    loop_limit: int = LOOP_LIMIT,
    winograd: bool = True,
    optimize: bool = True,
) -> Program:
    """The kernel calls and buffer plan that `build` would write as C."""
    graph = read(model, Bindings(dims or {}, shapes or {}, consts or {}, outputs or ()))
    return lower(graph, Options(optimize=optimize, winograd=winograd, loop_limit=loop_limit))


def instantiate(program: Program) -> host.Model:
    """Loads a program into wasmtime without writing a folder."""
    source = emit(program, "model")
    return host.from_bytes(targets.module(source), source.weights)


def name_of(model: ModelSource) -> str:
    return "model" if isinstance(model, onnx.ModelProto) else Path(model).stem
