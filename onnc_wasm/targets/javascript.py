"""Makes a build folder an npm package: the loader, its types and package.json."""

import base64
import json
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from onnc_wasm.artifact import abi, weight_file
from onnc_wasm.artifact.manifest import Source
from onnc_wasm.artifact.variants import VARIANTS
from onnc_wasm.errors import Error
from onnc_wasm.support.chunks import Content, joined, sha256
from onnc_wasm.targets.packaging import Packaging, render

_LOADER = Path(__file__).with_name("loader")
_ALWAYS = ("load", "files", "weights", "cache", "model", "remote")
_IMPORT = re.compile(r"^import [^;]*;\n", re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)
_COMMENT = re.compile(r"/\*\*.*?\*/\s*|^ *//[^\n]*\n", re.DOTALL | re.MULTILINE)

_ARRAYS = {
    "float32": "Float32Array",
    "float64": "Float64Array",
    "float16": "Uint16Array",
    "bfloat16": "Uint16Array",
    "int8": "Int8Array",
    "int16": "Int16Array",
    "int32": "Int32Array",
    "int64": "BigInt64Array",
    "uint16": "Uint16Array",
    "uint32": "Uint32Array",
    "uint64": "BigUint64Array",
    "string": "Int32Array",
}
_BYTES = "Uint8Array"  # For uint8, bool and the floats of 8 bits or fewer.
_GLOB_SYNTAX = re.compile(r"[][*{}()!#\\\x00-\x1f]|^\s")
# V8's longest string is just under 512 MiB, and base64 makes four characters of three bytes.
_MAX_EMBEDDED_BYTES = 380 << 20


def package(
    source: Source, binaries: Mapping[str, Content], options: Packaging
) -> dict[str, bytes]:
    """`binaries` are the modules and the weights, by file name."""
    manifest, name = source.manifest, source.manifest.name
    if options.embed and manifest.weight_bytes > _MAX_EMBEDDED_BYTES:
        raise Error(f"cannot embed more than {_MAX_EMBEDDED_BYTES >> 20} MiB of weights")
    files = {
        f"{variant}{'Threads' if threads else ''}": file
        for threads in (False, True)
        for variant in VARIANTS
        if (file := VARIANTS[variant].file_name(name, threads=threads)) in binaries
    }
    parts = weight_file.names(manifest)
    beside = [*files.values(), *parts]

    def place(file: str) -> str:
        if options.embed:
            return base64.b64encode(joined(binaries[file])).decode()
        return f"./{_url(file)}"

    dtypes = [part.dtype for part in manifest.inputs + manifest.outputs + manifest.state]
    arrays = {dtype: _ARRAYS.get(dtype, _BYTES) for dtype in dtypes}
    given = {axis for port in manifest.inputs for axis in port.shape}
    worker = _joined(["worker"])
    if manifest.state:
        worker = f"(port) => ({worker})(port, {_joined(['state'])})"
    values = {
        "manifest": manifest,
        "modules": {key: place(file) for key, file in files.items()},
        "parts": [place(file) for file in parts],
        "hash": weight_file.digest(binaries[parts[0]]),
        "worker": re.sub(r"\n\s*", " ", worker).strip(),
        # A module holds the header of its weights.
        "id": sha256(binaries[beside[0]]).hex()[:32],
        "globs": [f"./{_GLOB_SYNTAX.sub('?', file)}" for file in beside if _url(file) == file],
        "arrays": arrays,
        "given_sizes": [size for size in manifest.dimensions if size.name in given],
        "max_threads": abi.MAX_THREADS,
        "threads": options.threads,
        "embed": options.embed,
    }
    optional = {"open": manifest.is_open, "pool": options.threads, "base64": options.embed}
    optional |= {"state": bool(manifest.state), "vite": not options.embed}
    modules = [*_ALWAYS, *(name for name, needed in optional.items() if needed)]
    declarations = _IMPORT.sub("", (_LOADER / "api.d.mts").read_text("utf-8")).lstrip()
    return {
        f"{name}.mjs": render("loader.mjs", shared_code=_joined(modules), **values).encode(),
        f"{name}.d.mts": render("loader.d.mts", shared_code=declarations, **values).encode(),
        "package.json": _package_json(name, [] if options.embed else beside),
    }


def _joined(modules: list[str]) -> str:
    """The loader's modules in one scope, since a build has one file. Comments stay behind."""
    code = "\n".join((_LOADER / f"{module}.mjs").read_text("utf-8") for module in modules)
    for pattern in (_COMMENT, _IMPORT, _EXPORT):
        code = pattern.sub("", code)
    return re.sub(r"\n{3,}", "\n\n", code).lstrip()


def _url(file: str) -> str:
    """Bundlers take the text for a path, so escape only what a URL would misread."""
    return re.sub(r"[%#?\\\x00-\x1f]", lambda match: quote(match[0]), file)


def _package_json(name: str, binaries: list[str]) -> bytes:
    loader, types = f"{name}.mjs", f"{name}.d.mts"
    fields = {
        "name": re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:214] or "model",
        "version": "0.0.0",
        "description": "An ONNX model compiled by onnc-wasm",
        "type": "module",
        "sideEffects": False,
        "types": f"./{types}",
        "exports": {".": {"types": f"./{types}", "default": f"./{_url(loader)}"}, "./*": "./*"},
        # These are globs, which have no escape that every packer reads. "?" is any one letter.
        "files": [_GLOB_SYNTAX.sub("?", file) for file in (loader, types, *binaries)],
    }
    return f"{json.dumps(fields, indent=2)}\n".encode()
