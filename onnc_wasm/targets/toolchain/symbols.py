"""Renames the runtime's functions, so that several copies of them can link into one program."""

import re
from collections.abc import Sequence

from onnc_wasm.targets.toolchain import sources, tools

_MARK = "onnc_declares"
_DECLARATION = re.compile(rf"\b{_MARK}\b[^;]*;")
_DECLARED_NAME = re.compile(r"\bonnc_\w+(?=[(,;])")
# Each instruction set has its own model, though the host's headers declare it.
_OF_THE_MODEL = {"onnc_the_model", "onnc_the_state"}


def renaming(
    compiler: tools.Tool, flags: Sequence[str], host_prefix: str, kernel_prefix: str | None = None
) -> bytes:
    """A header to go before a unit of the host, or with `kernel_prefix`, of kernels or a model.

    It covers all the kernels, whichever a model uses, so that their objects serve the next model.
    """
    hosts = _declared(compiler, flags, ["host/host.h", "host/state.h"])
    prefixes = dict.fromkeys(hosts, host_prefix)
    if kernel_prefix:
        kernels = _declared(compiler, flags, sources.kernel_headers()) - hosts
        prefixes |= dict.fromkeys(kernels | _OF_THE_MODEL, kernel_prefix)
    lines = (f"#define {name} {prefix}_{name}\n" for name, prefix in sorted(prefixes.items()))
    return "".join(lines).encode()


def _declared(compiler: tools.Tool, flags: Sequence[str], headers: Sequence[str]) -> set[str]:
    """What is marked ONNC_INTERNAL. Macros make some of the names, hence the preprocessor."""
    marking = [*flags, f"-DONNC_INTERNAL={_MARK}", "-DONNC_EMBEDDED"]
    declarations = _DECLARATION.findall(compiler.preprocess(sources.including(*headers), marking))
    return {name for each in declarations for name in _DECLARED_NAME.findall(each)}
