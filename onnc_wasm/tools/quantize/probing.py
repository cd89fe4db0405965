"""Runs a model, compiled by this compiler, to see its inner values."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

import onnx
from tqdm import tqdm

from onnc_wasm.formats.arrays import Array
from onnc_wasm.host import Model
from onnc_wasm.reader import Bindings
from onnc_wasm.tools.quantize.samples import Samples
from onnc_wasm.tools.run.compiling import compile_and_load, run_on


@dataclass(frozen=True)
class Prober:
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
        self, built: Model, task: str | None = None, most: int | None = None
    ) -> Iterator[dict[str, Array]]:
        """For each sample in turn, or for the first few. A `task` gets a progress bar."""
        count = min(len(self.samples), most or len(self.samples))
        hidden = not (self.shows_progress and task)
        samples = islice(self.samples, count)
        for sample in tqdm(samples, task, count, leave=False, unit="sample", disable=hidden):
            yield run_on(built, sample)
