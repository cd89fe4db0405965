"""The `wasm` target: modules that import nothing, their weights, and a JavaScript loader."""

from collections.abc import Sequence
from dataclasses import replace

from onnc_wasm.artifact import abi
from onnc_wasm.artifact.variants import FOR_JAVASCRIPT, VARIANTS
from onnc_wasm.codegen.emit import Source
from onnc_wasm.errors import Error
from onnc_wasm.targets import c_files, javascript
from onnc_wasm.targets.options import Options
from onnc_wasm.targets.toolchain import sources, wasm


def files(source: Source, options: Options) -> dict[str, bytes]:
    name = source.manifest.name
    variants = [key for key in options.variants if key in FOR_JAVASCRIPT or not options.embed]
    if not variants:
        raise Error(f"an embedded build needs one of the variants {', '.join(FOR_JAVASCRIPT)}")
    threading = (False, True) if options.threads else (False,)
    kinds = [(variant, threads) for threads in threading for variant in variants]
    names = [VARIANTS[variant].file_name(name, threads=threads) for variant, threads in kinds]
    binaries = dict(zip(names, modules(source, options, kinds), strict=True))
    binaries[f"{name}.weight"] = source.weights

    result = {} if options.embed else dict(binaries)
    if set(variants) & set(FOR_JAVASCRIPT):
        result |= javascript.package(source.manifest, binaries, options)
    if options.keep_c:
        used = [file for threads in threading for file in c_files.runtime(source, threads=threads)]
        result |= c_files.kept({"model.c": source.code}, used, VARIANTS["simd"])
    return result


def modules(source: Source, options: Options, kinds: Sequence[tuple[str, bool]]) -> list[bytes]:
    """A module for each pair of a variant and whether it has threads."""
    recipes = [_recipe(source, options, variant, threads) for variant, threads in kinds]
    described = []
    for recipe, module in zip(recipes, wasm.modules(recipes), strict=True):
        pages = abi.imported_pages(module) if recipe.shared_memory else 0
        described.append(abi.attach(module, abi.Description(source.manifest, shared_pages=pages)))
    return described


def _recipe(source: Source, options: Options, variant: str, threads: bool) -> wasm.Recipe:
    most_threads = abi.MAX_THREADS if threads else 1
    target = replace(VARIANTS[variant], fma=False) if source.reproducible else VARIANTS[variant]
    return wasm.Recipe(
        units=(source.code, *map(sources.including, c_files.runtime(source, threads=threads))),
        flags=(*target.flags, f"-DONNC_THREADS={most_threads}", *options.define_flags),
        reserved_bytes=source.memory_bytes + most_threads * source.scratch_bytes,
        needs_libm=source.needs_libm,
        shared_memory=threads,
        keep_names=options.keep_c,
    )
