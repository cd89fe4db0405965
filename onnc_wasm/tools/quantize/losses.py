"""Measures what rounding costs: at the outputs, and in each layer by itself."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnc_wasm.formats.arrays import Array, is_float, is_text
from onnc_wasm.tools.edit.files import editable
from onnc_wasm.tools.quantize.calibration import Range
from onnc_wasm.tools.quantize.network import Network
from onnc_wasm.tools.quantize.probing import Prober
from onnc_wasm.tools.quantize.qdq import Writer

# Each of these takes two builds' worth of time, and a few settle the figures.
_LAYER_SAMPLES = 32
_OUTPUT_SAMPLES = 64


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


def at_outputs(
    model: onnx.ModelProto, original: onnx.ModelProto, prober: Prober, most: int = _OUTPUT_SAMPLES
) -> dict[str, Loss]:
    losses = {port.name: Loss() for port in original.graph.output}
    with prober.compiled(model) as changed, prober.compiled(original) as reference:
        runs = prober.results(changed, "comparing", most), prober.results(reference, most=most)
        for actual, expected in zip(*runs, strict=True):
            for name, loss in losses.items():
                loss.add(actual[name], expected[name])
    return losses


def in_layers(
    model: onnx.ModelProto,
    layers: Sequence[onnx.NodeProto],
    grids: Mapping[str, str],
    ranges: Mapping[str, Range],
    prober: Prober,
) -> list[LayerLoss]:
    """For each layer, when it alone has its input and its weights rounded."""
    model = editable(model)
    network = Network(model.graph)
    writer, twins = Writer(network, grids, ranges), {}
    for layer in layers:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in layer.attribute}
        name, inputs = network.new_name(f"{layer.output[0]}.twin"), writer.layer_inputs(layer)
        twins[layer.output[0]] = writer.add(layer.op_type, inputs, name, **attributes)
    writer.finish()
    losses = {name: LayerLoss() for name in twins}
    with prober.compiled(model, [*twins, *twins.values()]) as built:
        for results in prober.results(built, "ranking layers", _LAYER_SAMPLES):
            for name, twin in twins.items():
                losses[name].add(results[twin], results[name])
    return list(losses.values())
