"""From a model's C to the files of a build folder."""

from collections.abc import Sequence

from onnc_wasm.artifact import variants as table
from onnc_wasm.artifact.manifest import Source
from onnc_wasm.artifact.variants import FOR_WASMTIME, VARIANTS, WASM, Target
from onnc_wasm.errors import Error
from onnc_wasm.support.chunks import Content
from onnc_wasm.targets import native, wasm
from onnc_wasm.targets.packaging import Packaging

TARGETS = {"wasm": wasm.files, "wasi": wasm.command_files, "native": native.files}


def planned_for(target: str) -> Target:
    """What kernel selection is to see of a build's machines."""
    if target == "native":
        return table.TARGETS[native.instruction_sets()[0]]
    return table.TARGETS["wasi"] if target == "wasi" else WASM


def files(
    source: Source,
    *,
    target: str = "wasm",
    threads: bool = False,
    embed: bool = False,
    keep_c: bool = False,
    variants: Sequence[str] | None = None,
    defines: Sequence[str] = (),
) -> dict[str, Content]:
    """The content of each file of the build, by its relative name.

    `variants` are keys of VARIANTS, all of them by default; `defines` are `NAME` or `NAME=VALUE`.
    """
    if target not in TARGETS:
        raise Error(f"unknown target {target!r}: choose from {', '.join(TARGETS)}")
    if threads and target == "wasi":
        raise Error("threads need the wasm target or the native one: wasi runs on one thread")
    chosen = tuple(VARIANTS if variants is None else variants)
    if not chosen or not set(chosen) <= set(VARIANTS):
        raise Error(f"variants must be some of {', '.join(VARIANTS)}")
    return TARGETS[target](source, Packaging(threads, embed, keep_c, chosen, tuple(defines)))


def module(
    source: Source,
    *,
    variant: str = FOR_WASMTIME[0],
    threads: bool = False,
    defines: Sequence[str] = (),
) -> bytes:
    """Just one module, for `host.from_bytes(module, source.weights)`."""
    options = Packaging(defines=tuple(defines))
    return wasm.modules(source, options, [(variant, threads)])[0]
