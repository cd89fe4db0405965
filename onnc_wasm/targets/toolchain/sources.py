"""The C runtime's files, and which of them a piece of C includes."""

import posixpath
import re
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
# Inside the package in a wheel, beside it in a checkout.
RUNTIME = (_PACKAGE if (_PACKAGE / "runtime_c").is_dir() else _PACKAGE.parent) / "runtime_c"

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*"([^"]+)"', re.MULTILINE)


def including(*names: str) -> str:
    """C that is just these files of the runtime."""
    return "".join(f'#include "{name}"\n' for name in names)


def kernel_headers() -> list[str]:
    """The header beside each of the kernels' C files."""
    files = (path.relative_to(RUNTIME) for path in sorted(RUNTIME.rglob("*.c")))
    kernels = (file for file in files if file.parts[0] not in ("host", "command"))
    return [file.with_suffix(".h").as_posix() for file in kernels]


def linked_with(code: str) -> list[str]:
    """The runtime's C files that `code` needs: each that lies beside a header which it includes."""
    needed: list[str] = []
    while True:
        headers = included_by(including(*needed) + code)
        beside = {name.removesuffix(".h") + ".c" for name in headers}
        found = sorted(name for name in beside if (RUNTIME / name).is_file())
        if found == needed:
            return needed
        needed = found


def included_by(code: str) -> dict[str, bytes]:
    """Every runtime file that `code` may include, directly or not, by its relative name."""
    found: dict[str, bytes] = {}
    pending = [("", code.encode())]
    while pending:
        folder, text = pending.pop()
        for written in map(bytes.decode, _INCLUDE.findall(text)):
            places = (posixpath.normpath(posixpath.join(folder, written)), written)
            name = next((place for place in places if (RUNTIME / place).is_file()), None)
            if name is not None and name not in found:
                found[name] = (RUNTIME / name).read_bytes()
                pending.append((posixpath.dirname(name), found[name]))
    return found
