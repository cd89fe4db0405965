"""What rounding costs, at the outputs and in each layer by itself."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnc_wasm import compiler
from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array, is_float, is_text
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.run.sizing import candidates, first_accepted

_LAYERS_SHOWN = 5


@dataclass
class Loss:
    """How far some values are from the right ones, over all the runs that were added."""

    squared_error: float = 0.0
    squared_size: float = 0.0
    largest: float = 0.0
    rows: int = 0  # Of class scores.
    same_best: int = 0
    misshapen: int = 0  # Runs in which the shapes differed.

    def add(self, actual: Array, expected: Array) -> None:
        if actual.shape != expected.shape:
            self.misshapen += 1
            return
        if is_text(expected.dtype):
            actual, expected = np.asarray(actual == expected), np.ones(expected.shape, bool)
        finite = np.isfinite(expected)
        wanted = expected[finite].astype(np.float64)
        error = np.abs(actual[finite] - wanted)
        self.squared_error += float(error @ error)
        self.squared_size += float(wanted @ wanted)
        self.largest = max(self.largest, float(error.max(initial=0)))
        has_rows = expected.ndim > 1 and expected.shape[1] > 1 and set(expected.shape[2:]) <= {1}
        if has_rows and is_float(expected.dtype):
            self.rows += len(expected)
            self.same_best += int((actual.argmax(1) == expected.argmax(1)).sum())

    @property
    def relative(self) -> float:
        """The root mean square of the error, over that of the right values."""
        if self.squared_size == 0:
            return math.inf if self.squared_error else 0.0
        return math.sqrt(self.squared_error / self.squared_size)

    def __str__(self) -> str:
        text = f"error {self.relative:.2%} rms, at most {self.largest:.3g}"
        if self.rows:
            text += f"; same best class in {self.same_best} of {self.rows}"
        return text + (f"; another shape in {self.misshapen} run(s)" if self.misshapen else "")


@dataclass
class LayerLoss(Loss):
    """Also the mean error at each place along axis 1, where Conv and Gemm have their channels."""

    total: Array | float = 0.0
    count: int = 0

    def add(self, actual: Array, expected: Array) -> None:
        super().add(actual, expected)
        if actual.ndim > 1 and actual.size and np.size(self.total) in (1, actual.shape[1]):
            errors = np.moveaxis(actual - expected, 1, 0).reshape(actual.shape[1], -1)
            self.total = self.total + errors.sum(axis=1, dtype=np.float64)
            self.count += errors.shape[1]

    @property
    def drift(self) -> Array:
        return np.nan_to_num(np.divide(self.total, max(self.count, 1)), posinf=0, neginf=0)


@dataclass(frozen=True)
class LayerReport:
    name: str
    operator: str
    error: float | None  # Relative, when it alone is quantised. None if that was not measured.
    quantized: bool


@dataclass(frozen=True)
class QuantizationReport:
    samples: int  # With none, only weights were rounded, and a layer's error is that of those.
    float_bytes: int
    quantized_bytes: int
    outputs: dict[str, Loss]
    layers: tuple[LayerReport, ...]  # Those that lose most come first.

    def __str__(self) -> str:
        quantized = [layer for layer in self.layers if layer.quantized]
        kept = [repr(layer.name) for layer in self.layers if not layer.quantized]
        ratio = self.quantized_bytes / self.float_bytes
        basis = f" on {self.samples} sample(s)"
        worst = "the layers that lose most, each by itself (--keep-float NAME, --keep-worst N):"
        if not self.samples:
            basis, worst = "", "the layers whose weights lose most (--keep-float NAME):"
        lines = [
            f"quantised {len(quantized)} of {len(self.layers)} layers{basis}",
            *([f"kept in float: {', '.join(kept)}"] if kept else []),
            f"size: {self.quantized_bytes:,} bytes, {ratio:.3f} of {self.float_bytes:,}",
            *(f"output {name!r}: {loss}" for name, loss in self.outputs.items()),
            worst,
            *(
                f"{layer.error:8.2%}  {layer.operator} {layer.name!r}"
                for layer in quantized[:_LAYERS_SHOWN]
                if layer.error is not None
            ),
        ]
        return "\n".join(lines)


def output_notes(model: ModelSource, weights: str, **options: Any) -> list[str]:
    """What `build --weights` costs at the outputs. `options` are those of `plan`."""
    program = compiler.plan(model, weights=weights, **options)
    try:
        with compiler.instantiate(program, seed=0) as built:
            # In this run of the series, floats have both signs and sizes are not at a bound.
            tries = candidates(built.manifest, {}, seed=0, run=3, checks=program.graph.checks)
            inputs, actual = first_accepted(tries, lambda each: (each, built.run(each)))
        with compiler.instantiate(compiler.plan(model, **options), seed=0) as built:
            expected = built.run(inputs)
    except Error as error:
        return [f"the outputs were not compared, as random inputs do not suit: {error}"]
    notes = []
    for name in expected:
        loss = Loss()
        loss.add(actual[name], expected[name])
        notes.append(f"output {name!r} on random inputs: {loss}")
    return notes
