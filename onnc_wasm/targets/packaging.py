"""What every target puts around a model: the runtime's C, and filled templates."""

import functools
import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import jinja2

from onnc_wasm.artifact import abi
from onnc_wasm.artifact.manifest import Port, Source
from onnc_wasm.artifact.variants import Target
from onnc_wasm.support import templates
from onnc_wasm.targets.toolchain import sources

COMMAND = ("command/main.c", "command/tensor_file.c", "command/files.c", "command/messages.c")
EMBEDDER = "host/embedded.c"
EMBEDDED_FILE = "model.weight"  # As EMBEDDER names it.


@dataclass(frozen=True)
class Packaging:
    """What a user may ask of any target."""

    threads: bool = False
    embed: bool = False
    keep_c: bool = False
    variants: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()

    @property
    def define_flags(self) -> tuple[str, ...]:
        return tuple(f"-D{define}" for define in self.defines)


def runtime_files(source: Source, *, threads: bool = False) -> list[str]:
    """The runtime files that give a model its kernels and its ABI."""
    threading = "host/pool.c" if threads else "host/one_thread.c"
    memory = "host/open.c" if source.is_open else "host/fixed.c"
    kernels = sources.linked_with(source.code)
    return [*kernels, "host/abi.c", "host/faults.c", "host/weights.c", memory, threading]


def command_description(source: Source, *, embed: bool, threads: bool = False) -> str:
    values = {"embed": embed, "threads": threads, "static_bytes": static_bytes(source, embed=embed)}
    return render("command.c", manifest=source.manifest, **values)


def static_bytes(source: Source, *, embed: bool) -> int:
    """What a model takes on one thread, apart from an arena that grows."""
    return source.memory_bytes + source.scratch_bytes + embed * source.manifest.weight_bytes


def kept_c(generated: dict[str, str], runtime: Iterable[str], target: Target) -> dict[str, bytes]:
    """A folder `c` with all the sources of a build, to read or to compile by other means."""
    files = sources.included_by("\n".join([*generated.values(), sources.including(*runtime)]))
    files |= {name: code.encode() for name, code in generated.items()}
    defines = (f"#define {name} {value}\n" for name, value in target.defines.items())
    files["target.h"] = "".join(defines).encode()
    return {f"c/{name}": content for name, content in sorted(files.items())}


def render(template: str, **values: object) -> str:
    """A model's text reaches a template only through the filters `js` and `c`."""
    return _environment().get_template(f"{template}.jinja").render(values)


def _c_string(text: str) -> str:
    """Octal escapes have a fixed length, and leave no trigraph, quote or end of a comment."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?*' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(escaped)}"'


def _js_string(text: str) -> str:
    """Safe inside a <script> element. Letters stay as they are: Vite reads a path's escapes raw."""
    return json.dumps(text, ensure_ascii=not text.isprintable()).replace("<", "\\u003c")


def _summary(port: Port) -> str:
    return f"{port.name} ({port.dtype} [{', '.join(map(str, port.shape))}])"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = templates.for_code(Path(__file__).parent / "templates")
    environment.filters |= {"c": _c_string, "js": _js_string, "summary": _summary}
    environment.globals["messages"] = list(abi.MESSAGES.values())
    environment.globals["quote"] = shlex.quote
    return environment
