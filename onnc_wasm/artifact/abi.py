"""What targets and hosts agree on, beyond the manifest itself. docs/abi.md describes it."""

import dataclasses
import enum
import functools
import json
import re
from dataclasses import dataclass
from typing import Any

from onnc_wasm.artifact.manifest import FORMATS, Dimension, Manifest, Port, Tie
from onnc_wasm.errors import Error

MAX_THREADS = 16
MAX_DETAIL_BYTES = 1024
GENERATOR_BYTES = 32
MAX_PAGES = 1 << 16

# A manifest of format 1 has these fields, at any depth, and no others.
_FIRST_FIELDS = frozenset(
    {"manifest", "name", "inputs", "outputs", "dimensions", "weight_bytes", "arena_bytes"}
    | {"embedded", "shared_pages", "dtype", "shape", "labels", "low", "high"}
)

_PREAMBLE = b"\0asm\1\0\0\0"
_SECTION_NAME = b"\4onnc"
# The section's size is always spelled in five bytes, so that the JSON starts at a fixed offset.
_SIZE_BYTES = 5
# A whole function: no locals, i32.const 0, a plain or atomic i32.load, i32.const 0, i32.ne, end.
_FAULTED = re.compile(rb"\0\x41\0(?:\x28|\xfe\x10)\x02([\x80-\xff]{1,4}[\0-\x7f])\x41\0\x47\x0b")


class Status(enum.IntEnum):
    """`onnc_status` of runtime_c/onnc.h."""

    OK = 0
    WRONG_WEIGHTS = 1
    DAMAGED_WEIGHTS = 2
    NOT_READY = 3
    SIZE_OUT_OF_RANGE = 4
    SIZE_MISMATCH = 5
    INDEX_OUT_OF_RANGE = 6
    DIVISION_BY_ZERO = 7
    LOOP_LIMIT = 8
    WORKER_LOST = 9
    OUT_OF_MEMORY = 10
    NOT_PREPARED = 11
    NO_CACHE = 12


# What a host stores at `onnc_interrupt()`. Any status but OK would do.
INTERRUPTED = Status.LOOP_LIMIT

# Python, JavaScript and C all take their words from here.
MESSAGES = {
    Status.OK: "no error",
    Status.WRONG_WEIGHTS: "these are not the weights of this build",
    Status.DAMAGED_WEIGHTS: "the weights are damaged: their checksum is wrong",
    Status.NOT_READY: "the weights have not been loaded",
    Status.SIZE_OUT_OF_RANGE: "a size is out of the range that the model was built for",
    Status.SIZE_MISMATCH: "the sizes of the inputs do not fit together",
    Status.INDEX_OUT_OF_RANGE: "an index is out of range",
    Status.DIVISION_BY_ZERO: "integer division by zero",
    Status.LOOP_LIMIT: "a loop ran past its limit",
    Status.WORKER_LOST: "a worker thread died: load the model again",
    Status.OUT_OF_MEMORY: "out of memory",
    Status.NOT_PREPARED: "the model has not been prepared for these sizes",
    Status.NO_CACHE: "the state cannot be cut back",
}


def explain(status: int, detail: str) -> str:
    return MESSAGES[Status(status)] + (detail and f": {detail}")


@dataclass(frozen=True)
class Description:
    """A manifest, and what one module or library adds to it."""

    manifest: Manifest
    embedded: bool = False  # It holds its own weights.
    shared_pages: int = 0  # The first size of the memory that a threaded module imports.

    def to_json(self) -> str:
        """ASCII only, so that a host needs no text decoder."""
        version = self.manifest.format
        fields = dataclasses.asdict(self, dict_factory=functools.partial(_fields_in, version))
        fields = fields.pop("manifest") | {"format": version} | fields
        return json.dumps(fields, separators=(",", ":"))

    @staticmethod
    def from_json(text: bytes, origin: str) -> "Description":
        try:
            fields = json.loads(text)
            if (version := fields.pop("format")) not in FORMATS:
                raise Error(
                    f"{origin}: built in format {version}, but this version of onnc-wasm"
                    f" reads formats up to {FORMATS[-1]}: build it again"
                )
            embedded, shared_pages = fields.pop("embedded"), fields.pop("shared_pages")
            for ports in ("inputs", "outputs"):
                fields[ports] = tuple(_port(**port) for port in fields[ports])
            fields["dimensions"] = tuple(Dimension(**entry) for entry in fields["dimensions"])
            fields["words"] = tuple(fields.get("words", ()))
            ties = fields.get("state", ())
            fields["state"] = tuple(Tie(**tie | {"shape": tuple(tie["shape"])}) for tie in ties)
            return Description(Manifest(**fields), embedded, shared_pages)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Error(f"{origin}: its description of the model is damaged") from error


def _fields_in(version: int, fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if version > 1 or name in _FIRST_FIELDS}


def _port(shape: list[int | str], labels: list[str] | None, **others: Any) -> Port:
    return Port(shape=tuple(shape), labels=None if labels is None else tuple(labels), **others)


def attach(module: bytes, description: Description) -> bytes:
    """The module with the `onnc` custom section before all others."""
    content = _SECTION_NAME + description.to_json().encode()
    size = bytes(
        len(content) >> 7 * place & 0x7F | (0x80 if place < _SIZE_BYTES - 1 else 0)
        for place in range(_SIZE_BYTES)
    )
    return _PREAMBLE + b"\0" + size + content + module[len(_PREAMBLE) :]


def describe(module: bytes, origin: str) -> Description:
    """Reads the `onnc` section, wherever a tool such as wasm-opt may have moved it."""
    if not module.startswith(_PREAMBLE):
        raise Error(f"{origin}: not a WebAssembly module")
    content = _find_section(module, 0, _SECTION_NAME)
    if content is None:
        raise Error(f"{origin}: cut short, or not built by onnc-wasm")
    return Description.from_json(content, origin)


def imported_pages(module: bytes) -> int:
    """The first size of the one import of a threaded module, its shared memory."""
    limits = _find_section(module, 2, b"\1\3env\6memory\2\3")
    assert limits is not None
    return _read_number(limits, 0)[0]


def fault_address(module: bytes) -> int | None:
    """What `onnc_interrupt` would return in a module of version 0.1, which does not export it.

    Such a module reads that address only if it has a loop, in the function `onnc_faulted`.
    """
    readers = _FAULTED.findall(_find_section(module, 10, b"") or b"")
    return _read_number(readers[0], 0)[0] if len(readers) == 1 else None


def _find_section(module: bytes, kind: int, prefix: bytes) -> bytes | None:
    """The rest of the first section of a kind that starts with `prefix`."""
    position = len(_PREAMBLE)
    while position < len(module):
        size, start = _read_number(module, position + 1)
        if module[position] == kind and module.startswith(prefix, start):
            return module[start + len(prefix) : start + size]
        position = start + size
    return None


def _read_number(data: bytes, position: int) -> tuple[int, int]:
    """An unsigned LEB128 number, and the position after it."""
    value = 0
    for place, byte in enumerate(data[position : position + _SIZE_BYTES]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, position + place + 1
    return 0, len(data)


def c_prefix(name: str) -> str:
    """What the functions of a native library start with: `mnist_8_model` for `mnist-8`."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    if not stem[:1].isalpha() or stem.startswith("onnc"):
        stem = f"m{stem}"
    return f"{stem}_model"
