"""What `onnc-wasm build` says when it is done."""

import json
import shlex
from pathlib import PurePosixPath

from onnc_wasm.artifact import abi
from onnc_wasm.artifact.manifest import OPEN_HIGH, Dimension, Manifest, Port
from onnc_wasm.support.text import bytes_text, table
from onnc_wasm.tools.build import Build

_KEPT_C = "c"
_PORTS_SHOWN = 8


def summary(built: Build, target: str) -> str:
    manifest = built.manifest
    arena = f"{bytes_text(manifest.arena_bytes)} of it for a run's tensors"
    if manifest.is_open:
        at = manifest.sizes_text(manifest.typical_sizes)
        arena += f"{at and f' at {at}'}; it grows as runs need"
    facts = [
        *_ports("input", manifest.inputs, manifest),
        *_ports("output", manifest.outputs, manifest),
        *_ports("state", tuple(Port(t.input, t.dtype, t.shape) for t in manifest.state), manifest),
        ("memory", f"{bytes_text(built.memory_bytes)}, {arena}"),
    ]
    cached = ", from the cache" if built.from_cache else ""
    parts = [
        f"Built {manifest.name} in {built.folder}{cached}",
        table(_files(built), right=[1]),
        table(facts),
        "\n".join(f"note: {note}" for note in built.notes),
        "Run it:\n" + table(_ways_to_run(built, target)),
    ]
    return "\n\n".join(filter(None, parts))


def _files(built: Build) -> list[tuple[str, str]]:
    """The kept C takes one row."""
    sizes: dict[str, int] = {}
    for name, size in built.files.items():
        shown = f"{_KEPT_C}/" if PurePosixPath(name).parts[:-1][:1] == (_KEPT_C,) else name
        sizes[shown] = sizes.get(shown, 0) + size
    return [(name, bytes_text(size)) for name, size in sizes.items()]


def _ports(kind: str, ports: tuple[Port, ...], manifest: Manifest) -> list[tuple[str, str]]:
    ranges = {size.name: _axis_text(size) for size in manifest.dimensions}
    rows = []
    for port in ports[:_PORTS_SHOWN]:
        axes = ", ".join(ranges[n] if isinstance(n, str) else str(n) for n in port.shape)
        rows.append((kind, f"{port.name}: {'string' if port.labels else port.dtype} [{axes}]"))
    if more := len(ports) - len(rows):
        rows.append((kind, f"and {more} more"))
    return rows


def _axis_text(size: Dimension) -> str:
    name = size.like or size.name
    return name if (size.low, size.high) == (0, OPEN_HIGH) else f"{name}={size.range_text}"


def _ways_to_run(built: Build, target: str) -> list[tuple[str, str]]:
    name, folder = built.manifest.name, built.folder
    weights = [str(folder / file) for file in built.files if file == f"{name}.weight"]
    ways = []
    if weights or target != "wasm":
        inputs = ["INPUT"] * bool(built.manifest.inputs)
        ways.append(("shell", shlex.join(["onnc-wasm", "run", str(folder), *inputs])))
        ways.append(("Python", f"onnc_wasm.load({_quoted(str(folder))}).run(inputs)"))
    here = "" if folder.is_absolute() else "./"
    if target == "wasm":
        loader = _quoted(f"{here}{folder.as_posix()}/{name}.mjs")
        ways.append(("JavaScript", f"import {{ load }} from {loader}; (await load()).run(inputs)"))
    elif target == "wasi":
        command = ["wasmtime", "--dir", ".", f"{folder / name}.wasm", "IN.tensor", *weights]
        ways.append(("WASI", shlex.join(command)))
    else:
        ways.append(("command", shlex.join([f"{here}{folder}/{name}", "IN.tensor", *weights])))
        ways.append(("C", f"{abi.c_prefix(name)}_run(), as {folder / name}.h describes"))
    return ways


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
