"""The `native` target: an executable, and a static and a shared library with their header.

The model and its kernels are compiled for each instruction set, over one memory and one weight
file. The rest of the library is compiled once, and picks among them when it starts.
"""

import functools
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from onnc_wasm.artifact import abi
from onnc_wasm.artifact.manifest import Source
from onnc_wasm.artifact.variants import TARGETS, Target
from onnc_wasm.errors import Error
from onnc_wasm.support.chunks import Content
from onnc_wasm.targets import packaging
from onnc_wasm.targets.packaging import Packaging, render
from onnc_wasm.targets.toolchain import sources, symbols, tools

# Code reaches its static data by signed 32-bit offsets, and needs a little of that room itself.
_NEAR_BYTES = (1 << 31) - (1 << 23)
_NAMES = "names.h"
_FLAGS = ("-fPIC", "-include", _NAMES)

# The rows of TARGETS for the machine that the compiler builds for, best first.
_PROBE = """
#if defined(__x86_64__) && defined(__AVX2__) && defined(__FMA__)
rows: avx512 avx2
#elif defined(__x86_64__)
rows: avx512 avx2 sse2
#elif defined(__aarch64__)
rows: neon
#else
rows: native
#endif
"""


def instruction_sets() -> list[str]:
    """The first is what the model is planned for, and the last runs wherever the build does."""
    if sys.platform == "win32":
        raise Error("the native target needs Linux or macOS: the wasi target runs anywhere")
    said = tools.native_compiler().preprocess(_PROBE, [])
    return said.partition("rows:")[2].partition("\n")[0].split() or ["native"]


def files(source: Source, options: Packaging) -> dict[str, Content]:
    rows = {name: _target(name, source) for name in instruction_sets()}
    max_threads = abi.MAX_THREADS if options.threads else 1
    needed = packaging.static_bytes(source, embed=options.embed)
    code_model = _code_model(needed + (max_threads - 1) * source.scratch_bytes, rows)
    name, prefix = source.manifest.name, abi.c_prefix(source.manifest.name)
    values = {
        "manifest": source.manifest,
        "prefix": prefix,
        "embed": options.embed,
        "threads": options.threads,
        "max_threads": max_threads,
        "static_bytes": needed,
        "memory_bytes": source.memory_bytes + max_threads * source.scratch_bytes,
        "description": abi.Description(source.manifest, embedded=options.embed).to_json(),
        "instruction_sets": list(rows),
    }
    runtime = packaging.runtime_files(source, threads=options.threads)
    runtime.append(packaging.EMBEDDER if options.embed else "host/load.c")
    hosts = [file for file in runtime if file.startswith("host/")]
    kernels = [file for file in runtime if file not in hosts]
    host_code = render("library.c", runtime_files=hosts, is_whole=False, **values)
    command_code = _command_code(source, options, prefix)

    compiler = tools.native_compiler()
    parts = {_NAMES: symbols.renaming(compiler, [], prefix)}
    if options.embed:
        parts[packaging.EMBEDDED_FILE] = source.weights
    flags = [f"-DONNC_THREADS={max_threads}", *code_model, *options.define_flags]
    jobs: list[Callable[[], bytes]] = [
        functools.partial(compiler.compile, command_code, options.define_flags),
        functools.partial(compiler.compile, host_code, [*_FLAGS, *flags], parts),
        *_jobs_for_each(rows, source, kernels, flags),
    ]
    command, *library = tools.in_parallel(jobs)

    shared, shared_flags = f"lib{name}.so", ["-shared"]
    link_flags = ["-lm", *["-pthread"] * options.threads]
    if sys.platform == "darwin":  # A program looks for a library by the name that is inside it.
        shared = f"lib{name}.dylib"
        shared_flags += ["-install_name", f"@rpath/{shared}"]
    link_flags.append("-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections")
    result: dict[str, Content] = {
        name: compiler.link([command, *library], link_flags),
        shared: compiler.link(library, [*shared_flags, *link_flags]),
        f"lib{name}.a": tools.archive(library),
        f"{name}.h": render("library.h", **values).encode(),
    }
    if not options.embed:
        result[f"{name}.weight"] = source.weight_file
    if options.keep_c:
        whole = render("library.c", runtime_files=runtime, is_whole=True, **values)
        generated = {"model.c": source.code, "library.c": whole, "command.c": command_code}
        # One translation unit has vectors of one width.
        kept = next(target for target in rows.values() if not target.wide_bits)
        result |= packaging.kept_c(generated, (), kept)
    return result


def _code_model(static_bytes: int, rows: Collection[str]) -> list[str]:
    """Flags with which code can reach this much static data. AArch64 reaches 4 GiB by itself."""
    if static_bytes <= _NEAR_BYTES:
        return []
    if sys.platform != "linux" or "native" in rows:
        raise Error(
            f"the model needs {static_bytes / 2**30:.2f} GiB of memory, and a native build for this"
            " system has just under 2 GiB: the wasm and wasi targets have 4"
        )
    return [] if "neon" in rows else ["-mcmodel=medium"]


def _target(row: str, source: Source) -> Target:
    """Without FMA, the instruction sets of a library give the same bits."""
    return replace(TARGETS[row], fma=False) if source.reproducible else TARGETS[row]


def _jobs_for_each(
    rows: dict[str, Target], source: Source, kernels: list[str], common_flags: list[str]
) -> Iterator[Callable[[], bytes]]:
    compiler, prefix = tools.native_compiler(), abi.c_prefix(source.manifest.name)
    memory = f"{prefix}_memory"
    declaration = f'extern __attribute__((visibility("hidden"))) unsigned char {memory}[];'
    model = f"{declaration}\n#define ONNC_MEMORY_ADDRESS {memory}\n{source.code}"
    for row, target in rows.items():
        parts = {_NAMES: symbols.renaming(compiler, target.flags, prefix, f"{prefix}_{row}")}
        units = {model: target}
        units |= {sources.including(file): target.for_file(file) for file in kernels}
        for unit, own in units.items():
            flags = [*_FLAGS, *own.flags, *common_flags]
            yield functools.partial(compiler.compile, unit, flags, parts)


def _command_code(source: Source, options: Packaging, prefix: str) -> str:
    return "\n".join(
        [
            f"#define ONNC_PUBLIC(name) {prefix}_##name\n",
            packaging.command_description(source, embed=options.embed, threads=options.threads),
            sources.including(*packaging.COMMAND, "command/posix.c"),
        ]
    )
