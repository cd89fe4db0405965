"""Keeps whole builds of model files in the cache.

Only compiling tells which external data a model has. So the key covers all else, and the entry
lists those files with their hashes. Each built file is stored under its own hash, which lets builds
share their weights.
"""

import importlib.metadata
import json
import pickle
import platform
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from onnc_wasm import limits
from onnc_wasm.artifact import abi
from onnc_wasm.artifact.manifest import Product
from onnc_wasm.support import cache, chunks
from onnc_wasm.targets.toolchain import sources, tools

PACKAGE = Path(__file__).resolve().parents[2]

# Those whose behaviour reaches the output.
_LIBRARIES = ("jinja2", "ml-dtypes", "numpy", "onnx", "ziglang")
_IMPORTED_NS = time.time_ns()


def fetch(
    model: Path, options: object, make: Callable[[], Product], *, native: bool
) -> tuple[Product, bool]:
    """The product, and whether it came from the cache."""
    began_ns = time.time_ns()
    digest = _digest(model, limits.MAX_FILE_BYTES)
    if digest is None:  # A pipe can be read only once.
        return make(), False
    own_files = _own_files()
    compiler = tools.native_compiler() if native else tools.wasm_clang()
    key: list[str | bytes] = [
        *("build", model.stem, digest, pickle.dumps(options)),
        *(sys.version, sys.platform, platform.machine(), *compiler.identity),
        *map(importlib.metadata.version, _LIBRARIES),
        *(part for file in own_files for part in (file.name, _digest(file) or "")),
    ]
    if product := _recall(key, model.parent):
        return product, True

    product = make()
    data = {name: _digest(model.parent / name) for name in product.data_files}
    # A file that changed meanwhile may not be the one that was compiled, or compiled with.
    inputs = [model, *(model.parent / name for name in data)]
    if _older(inputs, began_ns) and _older(own_files, _IMPORTED_NS) and all(data.values()):
        _keep(key, product, data)
    return product, False


def _recall(key: list[str | bytes], folder: Path) -> Product | None:
    if (stored := cache.find(key)) is None:
        return None
    entry = json.loads(stored)
    if any(_digest(folder / name) != digest for name, digest in entry["data"].items()):
        return None
    files: dict[str, chunks.Content] = {}
    for name, digest in entry["files"].items():
        if (content := cache.find(["built file", digest])) is None:
            return None
        files[name] = content
    manifest = abi.Description.from_json(entry["description"], "the cache").manifest
    return Product(files, manifest, entry["memory"], tuple(entry["notes"]), tuple(entry["data"]))


def _keep(key: list[str | bytes], product: Product, data: dict[str, str | None]) -> None:
    digests = {name: chunks.sha256(content).hex() for name, content in product.files.items()}
    for name, digest in digests.items():
        cache.store(["built file", digest], product.files[name])
    entry = {
        "data": data,
        "files": digests,
        "description": abi.Description(product.manifest).to_json(),
        "memory": product.memory_bytes,
        "notes": product.notes,
    }
    cache.store(key, json.dumps(entry).encode())


def _own_files() -> list[Path]:
    """The compiler's source, its templates and the runtime."""
    paths = {*PACKAGE.rglob("*"), *sources.RUNTIME.rglob("*")}
    return sorted(
        path for path in paths if path.suffix in (".py", ".jinja", ".c", ".h", ".mjs", ".mts")
    )


def _digest(path: Path, max_bytes: int = limits.MAX_MEMORY) -> str | None:
    try:
        return None if path.stat().st_size > max_bytes else cache.file_digest(path) or None
    except OSError:
        return None


def _older(paths: Iterable[Path], moment_ns: int) -> bool:
    try:
        return all(path.stat().st_ctime_ns < moment_ns for path in paths)
    except OSError:
        return False
