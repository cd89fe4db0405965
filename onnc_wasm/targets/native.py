"""The `native` target: an executable, and a static and a shared library with their header."""

import functools
import sys

from onnc_wasm.artifact import abi
from onnc_wasm.artifact.manifest import Source
from onnc_wasm.artifact.variants import TARGETS
from onnc_wasm.errors import Error
from onnc_wasm.support.chunks import Content
from onnc_wasm.targets import packaging
from onnc_wasm.targets.packaging import Packaging, render
from onnc_wasm.targets.toolchain import sources, tools

# Code reaches its static data by signed 32-bit offsets, and needs a little of that room itself.
_MAX_MEMORY = (1 << 31) - (1 << 23)


def files(source: Source, options: Packaging) -> dict[str, Content]:
    if sys.platform == "win32":
        raise Error("the native target needs Linux or macOS: the wasi target runs anywhere")
    needed = packaging.static_bytes(source, embed=options.embed)
    if needed > _MAX_MEMORY:
        raise Error(
            f"the model needs {needed / 2**30:.2f} GiB of memory, and a native build has just"
            " under 2 GiB: the wasm and wasi targets have 4"
        )
    name, prefix = source.manifest.name, abi.c_prefix(source.manifest.name)
    values = {"manifest": source.manifest, "prefix": prefix, "embed": options.embed}
    values["static_bytes"] = needed
    generated = {
        "model.c": source.code,
        "library.c": _library_code(source, options, values),
        "command.c": _command_code(source, options, prefix),
    }

    compiler = tools.native_compiler()
    flags = ["-fPIC", *TARGETS["native"].flags, *options.define_flags]
    parts = {**sources.included_by(source.code), "model.c": source.code.encode()}
    if options.embed:
        parts[packaging.EMBEDDED_FILE] = source.weights
    library, command = tools.in_parallel(
        [
            functools.partial(compiler.compile, generated["library.c"], flags, parts),
            functools.partial(compiler.compile, generated["command.c"], flags),
        ]
    )

    shared, shared_flags = f"lib{name}.so", ["-shared", "-lm"]
    if sys.platform == "darwin":  # A program looks for a library by the name that is inside it.
        shared = f"lib{name}.dylib"
        shared_flags += ["-install_name", f"@rpath/{shared}"]
    result: dict[str, Content] = {
        name: compiler.link([command, library], ["-lm"]),
        shared: compiler.link([library], shared_flags),
        f"lib{name}.a": tools.archive(library),
        f"{name}.h": render("library.h", **values).encode(),
    }
    if not options.embed:
        result[f"{name}.weight"] = source.weight_file
    if options.keep_c:
        result |= packaging.kept_c(generated, (), TARGETS["native"])
    return result


def _library_code(source: Source, options: Packaging, values: dict[str, object]) -> str:
    return render(
        "library.c",
        runtime_files=[
            *packaging.runtime_files(source),
            packaging.EMBEDDER if options.embed else "host/load.c",
        ],
        description=abi.Description(source.manifest, embedded=options.embed).to_json(),
        **values,
    )


def _command_code(source: Source, options: Packaging, prefix: str) -> str:
    return "\n".join(
        [
            f"#define ONNC_PUBLIC(name) {prefix}_##name\n",
            packaging.command_description(source, embed=options.embed),
            sources.including(*packaging.COMMAND, "command/posix.c"),
        ]
    )
