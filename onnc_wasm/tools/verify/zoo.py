"""Reads the model zoo's layout: a model, and beside it test_data_set_N/{input,output}_N.pb."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from onnc_wasm.errors import Error
from onnc_wasm.formats.array_files import read_pb
from onnc_wasm.formats.arrays import Array
from onnc_wasm.tools.run.inputs import fitted
from onnc_wasm.tools.run.slots import InputSlot


def find_model(folder: Path) -> Path:
    """The folder's model, or else the only one below it, as in an unpacked archive."""
    for pattern in ("model.onnx", "*.onnx", "**/*.onnx"):
        # macOS packs a hidden "._model.onnx" beside each file.
        models = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(models) == 1:
            return models[0]
        if models:
            names = ", ".join(str(model.relative_to(folder)) for model in models[:3])
            raise Error(f"{folder}: holds {len(models)} models, not one: {names}")
    raise Error(f"{folder}: holds no .onnx file")


def find_data_sets(model: Path) -> list[Path]:
    return _in_order(path for path in model.parent.glob("test_data_set*") if path.is_dir())


def read_inputs(folder: Path, slots: Sequence[InputSlot]) -> dict[str, Array]:
    found = _tensors(folder, "input", [slot.name for slot in slots])
    return {slot.name: fitted(found[slot.name][1], slot, found[slot.name][0]) for slot in slots}


def read_outputs(folder: Path, names: Sequence[str]) -> dict[str, Array]:
    found = _tensors(folder, "output", names)
    return {name: found[name][1] for name in names}


def _tensors(folder: Path, role: str, names: Sequence[str]) -> dict[str, tuple[Path, Array]]:
    """Goes by the tensors' own names where those are the graph's, and otherwise by number."""
    files = [(path, *read_pb(path)) for path in _in_order(folder.glob(f"{role}_*.pb"))]
    if len(files) != len(names):
        raise Error(
            f"{folder}: holds {len(files)} {role}_N.pb files, "
            f"but the model has {len(names)} {role}(s): {', '.join(map(repr, names))}"
        )
    named = {name: (path, array) for path, name, array in files}
    if named.keys() == set(names):
        return named
    return {name: (path, array) for name, (path, _, array) in zip(names, files, strict=True)}


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """input_2 comes before input_10."""
    return sorted(paths, key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)])
