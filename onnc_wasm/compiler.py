"""The pipeline from a model to the files of a build."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from onnc_wasm import host, kernels, rewrite, targets
from onnc_wasm.artifact import weight_file
from onnc_wasm.artifact.manifest import Product
from onnc_wasm.artifact.variants import WASM, Target
from onnc_wasm.codegen.emit import emit
from onnc_wasm.ir.program import Graph, Program
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.quantization.storage import store_weights
from onnc_wasm.lower.translate import translate
from onnc_wasm.plan import plan_memory
from onnc_wasm.reader import Bindings, ModelSource, read
from onnc_wasm.support import progress

STAGES = ("read", "lower", "rewrite", "select", "plan", "emit")


def compile_model(
    model: ModelSource,
    bindings: Bindings,
    options: Options,
    part_size: int | None = None,
    **packaging: Any,
) -> Product:
    """The files of a build. `packaging` is for `targets.files`."""
    progress.report("reading the model")
    original = read(model, bindings)
    graph, data_files = translate(original, options), original.data_files
    del original  # So that each weight is freed once it is folded or packed.
    program = program_of(
        graph, options, target=targets.planned_for(packaging.get("target", "wasm"))
    )
    progress.report("writing C")
    source = emit(program, name_of(model))
    source = replace(source, manifest=weight_file.in_parts(source.manifest, part_size))
    files = targets.files(source, **packaging)
    return Product(files, source.manifest, program.memory_at({}), program.graph.notes, data_files)


def program_of(
    graph: Graph,
    options: Options,
    target: Target = WASM,
    after: Callable[[str, Graph], None] = lambda *_: None,
) -> Program:
    """The stages between lowering and writing C. `after` sees the graph as each leaves it."""
    progress.report("fusing steps")
    for version in graph.versions:
        version.target = target
        rewrite.clean_up(version)
    after("lower", graph)
    for version in graph.versions if options.optimize else ():
        rewrite.optimize(version)
    after("rewrite", graph)
    progress.report("choosing kernels and packing the weights")
    setup = kernels.select(graph, options.winograd, options.weights != "int8", options.products)
    setup = store_weights(graph, setup, options.weights)
    after("select", graph)
    progress.report("planning memory")
    return plan_memory(graph, setup)


def plan(model: ModelSource, *, target: Target = WASM, **options: Any) -> Program:
    """The kernel calls and buffer plan that `build` would write as C, given the same options."""
    bindings, tuning = split_options(**options)
    return program_of(translate(read(model, bindings), tuning), tuning, target=target)


def split_options(**options: Any) -> tuple[Bindings, Options]:
    """`build`'s options, as those that the reader takes and those for the later stages."""
    names = "dims", "shapes", "consts", "outputs", "state", "last"
    given = {name: options.pop(name, None) for name in names}
    return Bindings(**{name: value for name, value in given.items() if value}), Options(**options)


def instantiate(program: Program, seed: int | None = None) -> host.Model:
    """Loads a program into wasmtime without writing a folder."""
    source = emit(program, "model")
    return host.from_bytes(targets.module(source), source.weights, seed=seed)


def name_of(model: ModelSource) -> str:
    return "model" if isinstance(model, onnx.ModelProto) else Path(model).stem
