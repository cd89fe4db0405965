"""`build`: from a model to a build folder, through the cache where nothing has changed.

Importing numpy and onnx takes longer than all the rest of such a rebuild, so this package leaves
that until it has to compile.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from onnc_wasm.artifact.manifest import Manifest, Product
from onnc_wasm.errors import Error
from onnc_wasm.limits import LOOP_LIMIT
from onnc_wasm.lower.nodes import registry
from onnc_wasm.support import chunks, progress
from onnc_wasm.support.atomic import check_output
from onnc_wasm.support.publish import publish
from onnc_wasm.tools.build import memo

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from onnc_wasm.reader import ModelSource
    from onnc_wasm.reader.bindings import Extent


@dataclass(frozen=True)
class Build:
    """What `build` wrote."""

    folder: Path
    files: dict[str, int]  # The size of each, by its name in the folder.
    manifest: Manifest
    memory_bytes: int  # Weights as loaded, the arena and one thread's scratch.
    notes: tuple[str, ...]
    from_cache: bool


def build(
    model: ModelSource,
    folder: str | os.PathLike[str],
    *,
    target: str = "wasm",
    dims: Mapping[str, Extent] | None = None,
    shapes: Mapping[str, Sequence[Extent]] | None = None,
    consts: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    last: Sequence[str] | None = None,
    threads: bool = False,
    embed: bool = False,
    keep_c: bool = False,
    part_size: int | None = None,
    loop_limit: int = LOOP_LIMIT,
    weights: str | None = None,
    products: str | None = None,
    winograd: bool = True,
    optimize: bool = True,
) -> Build:
    """Compiles an ONNX file or ModelProto into `folder`, which changes only if all goes well."""
    if part_size is not None:
        if not isinstance(part_size, int) or part_size < 1:
            raise Error(f"part_size must be a positive integer of bytes, not {part_size!r}")
        if embed or target != "wasm":
            raise Error("weights come in parts only for the wasm target, and not when embedded")
    options = {
        "dims": dict(dims or {}),
        "shapes": dict(shapes or {}),
        "consts": dict(consts or {}),
        "outputs": list(outputs or ()),
        "state": state or {},
        "last": last or [],
        "optimize": optimize,
        "winograd": winograd,
        "loop_limit": loop_limit,
        "weights": weights,
        "products": products,
    }
    packaging = {"target": target, "threads": threads, "embed": embed, "keep_c": keep_c}

    def make() -> Product:
        from onnc_wasm import compiler

        bindings, tuning = compiler.split_options(**options)
        return compiler.compile_model(model, bindings, tuning, part_size, **packaging)

    # No key could cover what a user's own operators read.
    if isinstance(model, str | os.PathLike) and not registry.plugins:
        key = options | packaging | {"part_size": part_size}
        product, from_cache = memo.fetch(Path(model), key, make, native=target == "native")
        sources = [Path(model), *(Path(model).parent / name for name in product.data_files)]
        for name in product.files:
            check_output(Path(folder, name), sources)
    else:
        product, from_cache = make(), False
    progress.report("writing the files")
    publish(folder, product.files)
    sizes = {name: chunks.length(content) for name, content in product.files.items()}
    return Build(
        Path(folder), sizes, product.manifest, product.memory_bytes, product.notes, from_cache
    )
