"""The `wasi` target: a preview 1 command that runs the model on a .tensor file."""

from onnc_wasm.artifact import abi
from onnc_wasm.artifact.variants import TARGETS
from onnc_wasm.codegen.emit import Source
from onnc_wasm.targets import c_files
from onnc_wasm.targets.options import Options
from onnc_wasm.targets.toolchain import sources, wasm


def files(source: Source, options: Options) -> dict[str, bytes]:
    name = source.manifest.name
    generated = {
        "model.c": source.code,
        "command.c": c_files.command_description(source, embed=options.embed),
    }
    runtime_files = [*c_files.runtime(source), *c_files.COMMAND, "command/wasi.c"]
    flags = [*TARGETS["wasi"].flags, *options.define_flags]
    if options.embed:
        runtime_files.append(c_files.EMBEDDER)
        flags.append("-DONNC_EMBEDDED")
    recipe = wasm.Recipe(
        units=(*generated.values(), *map(sources.including, runtime_files)),
        flags=tuple(flags),
        reserved_bytes=source.memory_bytes + source.scratch_bytes,
        needs_libm=source.needs_libm,
        keep_names=options.keep_c,
        data={sources.including(c_files.EMBEDDER): {c_files.EMBEDDED_FILE: source.weights}},
    )
    description = abi.Description(source.manifest, embedded=options.embed)
    result = {f"{name}.wasm": abi.attach(wasm.modules([recipe])[0], description)}
    if not options.embed:
        result[f"{name}.weight"] = source.weights
    if options.keep_c:
        result |= c_files.kept(generated, runtime_files, TARGETS["wasi"])
    return result
