"""One run of a compiled model, beside what it should have given."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx

from onnc_wasm.artifact.manifest import item_names
from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array, is_float
from onnc_wasm.host import Model, load
from onnc_wasm.reader import Bindings
from onnc_wasm.tools.run.compiling import BUILT_SUFFIXES, run_on, temporary_build
from onnc_wasm.tools.verify.compare import Comparison, arbitrated, compare, tolerance_of
from onnc_wasm.tools.verify.reference import Reference

_SPARE_BYTES = 256 << 20


@dataclass(frozen=True)
class Candidate:
    """A model, with all that it takes to compile it and to judge its values."""

    model: onnx.ModelProto
    bindings: Bindings
    target: str
    tolerance: float | None
    products: str | None = None

    @property
    def outputs(self) -> list[str]:
        return list(self.bindings.outputs or (value.name for value in self.model.graph.output))

    @contextlib.contextmanager
    def compiled(self, only: str = "*", *, capped: bool = False) -> Iterator[dict[str, Model]]:
        """The modules of the build, by file name: each engine gets one with its own kernels.

        If `capped`, a run is refused whose data makes a size far larger than is typical.
        """
        with (
            temporary_build(self.model, self.bindings, self.target, self.products) as built,
            contextlib.ExitStack() as stack,
        ):
            files = sorted(
                path for path in built.folder.glob(only) if path.suffix in BUILT_SUFFIXES
            )
            room = built.memory_bytes + 3 * built.manifest.arena_bytes + _SPARE_BYTES
            cap = room if capped and built.manifest.is_open else None
            yield {file.name: stack.enter_context(load(file, max_memory=cap)) for file in files}

    @functools.cached_property
    def reference(self) -> Reference:
        return Reference(self.model, self.bindings.consts)

    def expected(self, inputs: dict[str, Array], names: list[str]) -> "Expected":
        return Expected(self, inputs, self.reference.values(inputs, names))


@dataclass(frozen=True)
class Expected:
    """What some values should be for these inputs. More work is done only on a difference."""

    subject: Candidate
    inputs: dict[str, Array]
    values: dict[str, Array]
    is_test_data: bool = False

    def compare(self, name: str, results: dict[str, Array]) -> Comparison:
        items = {*item_names(name, results), *item_names(name, self.values)}
        if items and name not in results and name not in self.values:
            each = (self.compare(item, results) for item in sorted(items))
            return max(each, key=lambda found: (not found.agrees, found.error))
        if name not in results or name not in self.values:
            side = "the compiled model" if name not in results else "the reference"
            return Comparison(False, f"{side} gives no such tensor")
        actual, expected, tolerance = results[name], self.values[name], self.subject.tolerance
        found = compare(actual, expected, tolerance)
        if found.agrees or actual.shape != expected.shape:
            return found
        with contextlib.suppress(Error):  # Without a second opinion, the difference stands.
            is_usual = tolerance is None and is_float(expected.dtype)
            if is_usual and (half := self.subject.reference.halves.get(name)):
                tolerance = max(tolerance_of(half), tolerance_of(expected.dtype.name))
                found = compare(actual, expected, tolerance)
                found = replace(found, detail=f"{found.detail} (it is computed in {half})")
            if not found.agrees and (exact := self._exact.get(name)) is not None:
                sides = (compare(side, exact, tolerance) for side in (actual, expected))
                found = arbitrated(found, *sides)
        return found

    @functools.cached_property
    def _exact(self) -> dict[str, Array]:
        """Test data is overruled only where it is onnxruntime's own result."""
        reference = self.subject.reference
        names = [name for name in self.values if name in reference.names]
        if self.is_test_data:
            theirs = reference.values(self.inputs, names).items()
            names = [name for name, array in theirs if compare(array, self.values[name]).agrees]
        try:
            exact = reference.exact_values(self.inputs, names)
        except Error:  # Remembered, so as not to try again for each value.
            return {}
        return {name: array.astype(self.values[name].dtype) for name, array in exact.items()}


@dataclass(frozen=True)
class Trial:
    name: str
    module: str
    actual: dict[str, Array]
    expected: Expected

    def comparisons(self) -> dict[str, Comparison]:
        outputs = self.expected.subject.outputs
        return {name: self.expected.compare(name, self.actual) for name in outputs}

    def inner_values(self, names: list[str]) -> dict[str, Array]:
        """The same run again, in a build whose outputs are the named values."""
        subject = self.expected.subject
        probe = replace(subject, bindings=replace(subject.bindings, outputs=names))
        with probe.compiled(self.module) as modules:
            return run_on(modules[self.module], self.expected.inputs)
