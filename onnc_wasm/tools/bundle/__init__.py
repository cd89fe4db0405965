"""`bundle`: from models to a folder that takes onnxruntime-web's place."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from onnc_wasm.errors import Error
from onnc_wasm.formats.files import BUNDLED
from onnc_wasm.reader.bindings import Extent
from onnc_wasm.reader.files import read_into
from onnc_wasm.reader.tensors import TensorStore
from onnc_wasm.support import progress
from onnc_wasm.support.atomic import check_output
from onnc_wasm.support.cache import file_digest
from onnc_wasm.support.publish import publish
from onnc_wasm.tools.bundle import compiling, sources
from onnc_wasm.tools.bundle.operators import OPERATORS

_PACKAGE = Path(__file__).with_name("package")
_ENTRY_POINTS = (".", "./all", "./wasm", "./webgl", "./webgpu")  # Those of onnxruntime-web.


@dataclass
class Bundle:
    """What `bundle` wrote."""

    models: list[tuple[str, int, int]] = field(default_factory=list)  # Path, weight bytes, caches.
    notes: list[str] = field(default_factory=list)


def bundle(
    named: Sequence[str],
    folder: Path,
    *,
    dtypes: Sequence[str] = (),
    shapes: Mapping[str, Sequence[Extent]] | None = None,
    **options: Any,
) -> Bundle:
    """`options` are `build`'s. The folder changes only if all goes well."""
    found = sources.find(named, dtypes)
    contents = _Contents(shapes or {}, options)
    for place, path in found.models.items():
        contents.add_model(place, path)
    if strangers := contents.shapes.keys() - contents.input_names:
        raise Error(f"--shape: no model has an input named {min(strangers)!r}")
    for place, path in found.settings.items():
        contents.files[f"models/{place}"] = path.read_bytes()
    if any(place.name == sources.CONFIG for place in found.settings):
        contents.add_operators()
    files = contents.files | _package(folder, contents.index())
    for name in files:
        check_output(folder / name, contents.inputs, found.settings.values())
    progress.report("writing the files")
    publish(folder, files)
    return Bundle(contents.result.models, found.notes + contents.result.notes)


class _Contents:
    def __init__(self, shapes: Mapping[str, Sequence[Extent]], options: dict[str, Any]) -> None:
        self.shapes, self._options = shapes, options
        self.files: dict[str, bytes] = {}
        self.inputs: list[Path] = []
        self.input_names: set[str] = set()
        self.result = Bundle()
        self._builds: dict[str, compiling.Compiled] = {}
        self._entries: list[tuple[str, dict[str, Any]]] = []  # Each with the name of its build.

    def add_model(self, place: PurePosixPath, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise Error(f"{path}: not a regular file")
        progress.report("reading %s", place)
        model, data_files = read_into(TensorStore(), path)
        names = (name.replace("\\", "/") for name in data_files)
        data = {name: file_digest(path.parent / name) for name in names}
        self.inputs += [path, *(path.parent / name for name in data)]
        self.input_names.update(value.name for value in model.graph.input)
        digest = file_digest(path)
        # The same graph may come with other weights.
        key = hashlib.sha256("".join([digest, *data.values()]).encode()).hexdigest()[:16]
        if key not in self._builds:
            compiled = compiling.compile_open(path, model.graph, self.shapes, **self._options)
            entry = {"name": str(place), "key": key, "size": path.stat().st_size, "sha256": digest}
            entry |= {"data": data} | compiling.signature(model.graph, compiled.manifest)
            self._builds[key] = compiled
            self._entries.append((key, entry))
            self.result.notes += (f"{place}: {note}" for note in compiled.notes)
        stand_in = BUNDLED + f" {key}\nThe ort.mjs of its bundle takes it for the model.\n".encode()
        self.files |= {f"models/{place.parent / name}": stand_in for name in (place.name, *data)}
        manifest = self._builds[key].manifest
        self.result.models.append((f"models/{place}", manifest.weight_bytes, len(manifest.state)))

    def add_operators(self) -> None:
        for operator in OPERATORS:
            self._builds[operator.name] = compiling.compile_for_javascript(operator.model())
            for original in operator.originals():
                entry = {"operator": operator.name, "hex": original.SerializeToString().hex()}
                self._entries.append((operator.name, entry | compiling.signature(original.graph)))

    def index(self) -> dict[str, bytes]:
        """The builds, and the module that lists them. Its imports are static, as Vite's workers
        cannot be split into chunks."""
        numbers = {name: number for number, name in enumerate(self._builds)}
        lines = [
            "// The models of this bundle. Generated: bundle again rather than edit.\n",
            *(
                f'import {{ load as load{number} }} from "../builds/{name}/{compiling.LOADER}";'
                for name, number in numbers.items()
            ),
            "\nexport const entries = [",
            *(
                f"  {{ load: load{numbers[name]}, ...{_js(entry)} }},"
                for name, entry in self._entries
            ),
            "];\n",
        ]
        return {"runtime/entries.mjs": "\n".join(lines).encode()} | {
            f"builds/{name}/{file}": content
            for name, compiled in self._builds.items()
            for file, content in compiled.files.items()
        }


def _js(value: object) -> str:
    """Safe inside a <script> element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _package(folder: Path, index: dict[str, bytes]) -> dict[str, bytes]:
    entry_point = {"types": "./ort.d.mts", "default": "./ort.mjs"}
    fields = {
        "name": re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-") or "bundle",
        "version": "0.0.0",
        "description": "ONNX models compiled by onnc-wasm, behind onnxruntime-web's API",
        "type": "module",
        "sideEffects": False,
        "types": "./ort.d.mts",
        "exports": dict.fromkeys(_ENTRY_POINTS, entry_point) | {"./*": "./*"},
        "files": ["ort.mjs", "ort.d.mts", "runtime", "builds", "models"],
    }
    code = (*_PACKAGE.glob("ort.*"), *_PACKAGE.glob("runtime/*.mjs"))
    return {
        **{file.relative_to(_PACKAGE).as_posix(): file.read_bytes() for file in code},
        **index,
        "package.json": f"{json.dumps(fields, indent=2)}\n".encode(),
    }
