"""The `wasm` and `wasi` targets."""

from collections.abc import Sequence
from dataclasses import replace

from onnc_wasm.artifact import abi, weight_file
from onnc_wasm.artifact.manifest import Source
from onnc_wasm.artifact.variants import FOR_JAVASCRIPT, TARGETS, VARIANTS
from onnc_wasm.errors import Error
from onnc_wasm.support.chunks import Content
from onnc_wasm.targets import javascript, packaging
from onnc_wasm.targets.packaging import Packaging
from onnc_wasm.targets.toolchain import sources, wasm


def files(source: Source, options: Packaging) -> dict[str, Content]:
    """Modules that import nothing, their weights, and a JavaScript loader."""
    name = source.manifest.name
    variants = [key for key in options.variants if key in FOR_JAVASCRIPT or not options.embed]
    if not variants:
        raise Error(f"an embedded build needs one of the variants {', '.join(FOR_JAVASCRIPT)}")
    threading = (False, True) if options.threads else (False,)
    kinds = [(variant, threads) for threads in threading for variant in variants]
    names = [VARIANTS[variant].file_name(name, threads=threads) for variant, threads in kinds]
    binaries: dict[str, Content] = dict(zip(names, modules(source, options, kinds), strict=True))
    binaries |= weight_file.split(source.weight_file, source.manifest)

    result = {} if options.embed else dict(binaries)
    if set(variants) & set(FOR_JAVASCRIPT):
        result |= javascript.package(source, binaries, options)
    if options.keep_c:
        used = [
            file
            for threads in threading
            for file in packaging.runtime_files(source, threads=threads)
        ]
        result |= packaging.kept_c({"model.c": source.code}, used, VARIANTS["simd"])
    return result


def command_files(source: Source, options: Packaging) -> dict[str, Content]:
    """A command for WASI preview 1, which runs the model on a .tensor file."""
    name = source.manifest.name
    generated = {
        "model.c": source.code,
        "command.c": packaging.command_description(source, embed=options.embed),
    }
    runtime_files = [*packaging.runtime_files(source), *packaging.COMMAND, "command/wasi.c"]
    flags = [*TARGETS["wasi"].flags, *options.define_flags]
    data = {}
    if options.embed:
        data[sources.including(packaging.EMBEDDER)] = {packaging.EMBEDDED_FILE: source.weights}
        runtime_files.append(packaging.EMBEDDER)
        flags.append("-DONNC_EMBEDDED")
    recipe = wasm.Recipe(
        units=(*generated.values(), *map(sources.including, runtime_files)),
        flags=tuple(flags),
        reserved_bytes=source.memory_bytes + source.scratch_bytes,
        needs_libm=source.needs_libm,
        growable=source.is_open,
        keep_names=options.keep_c,
        data=data,
    )
    description = abi.Description(source.manifest, embedded=options.embed)
    result: dict[str, Content] = {
        f"{name}.wasm": abi.attach(wasm.modules([recipe])[0], description)
    }
    if not options.embed:
        result[f"{name}.weight"] = source.weight_file
    if options.keep_c:
        result |= packaging.kept_c(generated, runtime_files, TARGETS["wasi"])
    return result


def modules(source: Source, options: Packaging, kinds: Sequence[tuple[str, bool]]) -> list[bytes]:
    """A module for each pair of a variant and whether it has threads."""
    recipes = [_recipe(source, options, variant, threads) for variant, threads in kinds]
    described = []
    for recipe, module in zip(recipes, wasm.modules(recipes), strict=True):
        pages = abi.imported_pages(module) if recipe.shared_memory else 0
        described.append(abi.attach(module, abi.Description(source.manifest, shared_pages=pages)))
    return described


def _recipe(source: Source, options: Packaging, variant: str, threads: bool) -> wasm.Recipe:
    max_threads = abi.MAX_THREADS if threads else 1
    target = replace(VARIANTS[variant], fma=False) if source.reproducible else VARIANTS[variant]
    runtime = packaging.runtime_files(source, threads=threads)
    relaxed = (file for file in runtime if file.startswith(("float/", "int8/byte_gemm")))
    return wasm.Recipe(
        units=(source.code, *map(sources.including, runtime)),
        flags=(*target.flags, f"-DONNC_THREADS={max_threads}", *options.define_flags),
        reserved_bytes=source.memory_bytes + max_threads * source.scratch_bytes,
        needs_libm=source.needs_libm,
        shared_memory=threads,
        growable=source.is_open,
        keep_names=options.keep_c,
        unit_flags=dict.fromkeys(map(sources.including, relaxed), target.fma_features),
    )
