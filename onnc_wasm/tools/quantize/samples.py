"""The inputs that a model is calibrated on, and its runs on them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import onnx
from PIL import Image
from tqdm import tqdm

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.host import Model
from onnc_wasm.reader import Bindings
from onnc_wasm.tools.run.compiling import compile_and_load, run_on
from onnc_wasm.tools.run.inputs import read_inputs, require_all
from onnc_wasm.tools.run.slots import InputSlot, graph_slots

Sample: TypeAlias = Mapping[str, Array]

_TENSOR_SUFFIXES = {".npy", ".npz", ".pb", ".tensor"}


@dataclass(frozen=True)
class Folder:
    """Each file is one sample, and so is each `test_data_set_*` folder. Read anew on each pass."""

    files: list[list[Path]]
    slots: list[InputSlot]
    steps: Preprocessing

    @classmethod
    def of(cls, folder: Path, slots: list[InputSlot], steps: Preprocessing) -> "Folder":
        if not (files := list(samples_in(folder))):
            raise Error(f"{folder}: holds no images, nor .npy, .npz, .pb or .tensor files")
        return cls(files, slots, steps)

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Sample]:
        for files in self.files:
            sample = read_inputs([str(file) for file in files], self.slots, self.steps)
            try:
                require_all(sample, self.slots)
            except Error as error:
                raise Error(f"{files[0]}: {error}; an .npz file can hold several inputs") from None
            yield sample


Samples: TypeAlias = Folder | Sequence[Sample]


def sized_for(model: onnx.ModelProto, samples: Samples, given: Bindings) -> Bindings:
    """Adds to `given` a range for each open size, so that one build takes all the samples."""
    slots = graph_slots(model.graph, given)
    seen: dict[str, list[int]] = {}
    shapes = dict(given.shapes)
    unequal: set[str] = set()  # Names that stand for two sizes at once, as only open ones can.
    for number, sample in enumerate(samples):
        own: dict[str, int] = {}
        for slot in slots:
            if slot.name not in sample or not slot.admits(sample[slot.name].shape):
                raise Error(f"sample {number} has nothing that fits input {slot}")
            if slot.shape is None:
                shapes.setdefault(slot.name, sample[slot.name].shape)
            elif slot.name not in given.shapes:
                for axis, size in zip(slot.shape, sample[slot.name].shape, strict=True):
                    if isinstance(axis, str):
                        seen.setdefault(axis, []).append(size)
                        if own.setdefault(axis, size) != size:
                            unequal.add(axis)
    dims = {name: (min(ns), None if name in unequal else max(ns)) for name, ns in seen.items()}
    return replace(given, dims={**dims, **given.dims}, shapes=shapes)


def samples_in(folder: Path) -> Iterator[list[Path]]:
    if not folder.is_dir():
        raise Error(f"{folder}: not a folder")
    suffixes = _TENSOR_SUFFIXES | set(Image.registered_extensions()) - {".pdf"}
    inputs = sorted(folder.glob("input_*.pb"), key=lambda path: (len(path.name), path))
    if inputs and folder.name.startswith("test_data_set"):
        yield inputs
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from samples_in(path)
        elif path.suffix.lower() in suffixes:
            yield [path]


@dataclass(frozen=True)
class Prober:
    """Runs a model, compiled by this compiler, on the samples, to see its inner values."""

    samples: Samples
    bindings: Bindings
    shows_progress: bool

    @contextmanager
    def compiled(self, model: onnx.ModelProto, values: Iterable[str] = ()) -> Iterator[Model]:
        """A build that gives those values, or else the model's own outputs."""
        outputs = tuple(dict.fromkeys(values))
        if outputs:
            # With the model's own outputs too, no input or size that the user bound goes unused.
            outputs = tuple(dict.fromkeys([*outputs, *(port.name for port in model.graph.output)]))
        with compile_and_load(model, replace(self.bindings, outputs=outputs)) as built:
            yield built

    def results(
        self, built: Model, task: str | None = None, limit: int | None = None
    ) -> Iterator[dict[str, Array]]:
        """For each sample in turn, or for the first few. A `task` gets a progress bar."""
        count = min(len(self.samples), limit or len(self.samples))
        hidden = not (self.shows_progress and task)
        samples = islice(self.samples, count)
        for sample in tqdm(samples, task, count, leave=False, unit="sample", disable=hidden):
            yield run_on(built, sample)
