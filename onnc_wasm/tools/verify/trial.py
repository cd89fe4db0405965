"""One run of a compiled model, beside what it should have given."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx

from onnc_wasm.formats.arrays import Array
from onnc_wasm.host import Model, load
from onnc_wasm.reader import Bindings
from onnc_wasm.reader.bindings import bind_constant
from onnc_wasm.tools.run.compiling import BUILT_SUFFIXES, run_on, temporary_build
from onnc_wasm.tools.verify.compare import Comparison, compare
from onnc_wasm.tools.verify.reference import reference_values


@dataclass(frozen=True)
class Subject:
    """A model, with all that it takes to compile it and to judge its values."""

    model: onnx.ModelProto
    bindings: Bindings
    target: str
    tolerance: float | None

    @property
    def outputs(self) -> list[str]:
        return list(self.bindings.outputs or (value.name for value in self.model.graph.output))

    @contextlib.contextmanager
    def compiled(self) -> Iterator[dict[str, Model]]:
        """Every module of the build, by file name: each engine gets one with its own kernels."""
        with (
            temporary_build(self.model, self.bindings, self.target) as folder,
            contextlib.ExitStack() as stack,
        ):
            files = sorted(path for path in folder.iterdir() if path.suffix in BUILT_SUFFIXES)
            yield {file.name: stack.enter_context(load(file)) for file in files}

    def reference_values(self, inputs: dict[str, Array], names: list[str]) -> dict[str, Array]:
        constants = {
            value.name: bind_constant(value, self.bindings.consts[value.name]).copy()
            for value in self.model.graph.input
            if value.name in self.bindings.consts
        }
        return reference_values(self.model, inputs | constants, names)

    def compare(
        self, name: str, actual: dict[str, Array], expected: dict[str, Array]
    ) -> Comparison:
        if name not in actual or name not in expected:
            side = "the compiled model" if name not in actual else "the reference"
            return Comparison(False, f"{side} gives no such tensor")
        return compare(actual[name], expected[name], self.tolerance)


@dataclass(frozen=True)
class Trial:
    name: str
    subject: Subject
    module: str
    inputs: dict[str, Array]
    actual: dict[str, Array]
    expected: dict[str, Array]

    def comparisons(self) -> dict[str, Comparison]:
        subject = self.subject
        return {name: subject.compare(name, self.actual, self.expected) for name in subject.outputs}

    def inner_values(self, names: list[str]) -> dict[str, Array]:
        """The same run again, in a build whose outputs are the named values."""
        subject = self.subject
        bindings = replace(subject.bindings, outputs=names)
        with (
            temporary_build(subject.model, bindings, subject.target) as folder,
            load(folder / self.module) as model,
        ):
            return run_on(model, self.inputs)
