"""The C that the targets compile around a model."""

from collections.abc import Iterable

from onnc_wasm.artifact.variants import Target
from onnc_wasm.codegen.emit import Source
from onnc_wasm.targets.rendering import render
from onnc_wasm.targets.toolchain import sources

COMMAND = ("command/main.c", "command/tensor_file.c", "command/files.c", "command/messages.c")
EMBEDDER = "host/embedded.c"
EMBEDDED_FILE = "model.weight"  # As EMBEDDER names it.


def runtime(source: Source, *, threads: bool = False) -> list[str]:
    """The runtime files that give a model its kernels and its ABI."""
    threading = "host/pool.c" if threads else "host/one_thread.c"
    kernels = sources.linked_with(source.code)
    return [*kernels, "host/abi.c", "host/faults.c", "host/weights.c", threading]


def command_description(source: Source, *, embed: bool) -> str:
    return render("command.c", manifest=source.manifest, embed=embed)


def kept(
    generated: dict[str, str], runtime_files: Iterable[str], target: Target
) -> dict[str, bytes]:
    """A folder `c` with all the sources of a build, to read or to compile by other means."""
    files = sources.included_by("\n".join([*generated.values(), sources.including(*runtime_files)]))
    files |= {name: code.encode() for name, code in generated.items()}
    defines = (f"#define {name} {value}\n" for name, value in target.defines.items())
    files["target.h"] = "".join(defines).encode()
    return {f"c/{name}": content for name, content in sorted(files.items())}
