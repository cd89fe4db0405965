"""Writes QuantizeLinear and DequantizeLinear into a graph.

Values are uint8 with a zero point. Weights are int8, symmetric, with a scale for each output
channel, and biases are int32 at the scale of the sums.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.lower.quantization.parameters import symmetric_int8
from onnc_wasm.tools.edit import graphs
from onnc_wasm.tools.edit.graphs import constant, name_of
from onnc_wasm.tools.quantize.calibration import Range
from onnc_wasm.tools.quantize.placement import IntegerRegion, attribute, is_layer, operand

_MIN_SCALE = 1e-12
# Leaves as much room again for the accumulator.
_MAX_BIAS = 2**30


class QdqWriter(graphs.GraphBuilder):
    def __init__(self, graph: ir.Graph, owners: Mapping[str, str], ranges: Mapping[str, Range]):
        super().__init__(graph)
        self._owners, self._ranges = owners, ranges
        self._parameters: dict[str, list[ir.Value]] = {}
        self._rounded: dict[ir.Value | None, ir.Value] = {}
        self._weights: dict[tuple[ir.Value | None, int, bytes], ir.Value] = {}

    def rounded(self, value: ir.Value | None) -> ir.Value:
        """A copy of a value that has been through 8 bits."""
        if value not in self._rounded:
            name = name_of(value)
            if (owner := self._owners[name]) not in self._parameters:
                parts = zip(("scale", "zero"), self._scale_and_zero_point(value), strict=True)
                stored = [self.constant(f"{owner}.{part}", np.asarray(x)) for part, x in parts]
                self._parameters[owner] = stored
            parameters = self._parameters[owner]
            quantized = self.node("QuantizeLinear", [value, *parameters], f"{name}.uint8")
            result = self.node("DequantizeLinear", [quantized, *parameters], f"{name}.rounded")
            self._rounded[value] = self._rounded[result] = result
        return self._rounded[value]

    def round_in_place(self, value: ir.Value) -> None:
        """Sends a result through 8 bits for all that read it, and under its name."""
        uses, result = value.uses(), self.rounded(value)
        for reader, index in uses:
            reader.replace_input_with(index, result)
        self.graph.outputs[:] = [result if each is value else each for each in self.graph.outputs]
        result.type, result.shape = value.type, value.shape
        result.name, value.name = value.name, self.name(f"{value.name}.float")

    def layer_inputs(self, layer: ir.Node) -> list[ir.Value | None]:
        """The inputs that the layer has once it is quantised."""
        source, weights, bias = (operand(layer, index) for index in range(3))
        axis = 0 if layer.op_type == "Conv" or attribute(layer, "transB", 0) else 1
        source_scale = self._scale_and_zero_point(source)[0]
        channels = constant(weights).shape[axis]

        is_plain = attribute(layer, "alpha", 1) == attribute(layer, "beta", 1) == 1
        floats = constant(bias) if bias and is_plain else None
        if floats is not None and floats.shape == (channels,) and np.isfinite(floats).all():
            # A channel with next to no weights needs coarser ones, or its bias would overflow.
            min_scales = np.abs(floats) / (source_scale * np.float32(_MAX_BIAS))
            weights, scales = self.rounded_weights(layer, weights, axis, min_scales)
            integers = np.rint(floats.astype(np.float64) / (source_scale * scales))
            bias = self._dequantized(bias, integers.astype(np.int32), source_scale * scales, 0)
        else:
            weights, _ = self.rounded_weights(layer, weights, axis)
        return [self.rounded(source), weights, *([bias] if bias else [])]

    def rounded_weights(
        self, reader: ir.Node, weights: ir.Value | None, axis: int, min_scales: Array | float = 0
    ) -> tuple[ir.Value, Array]:
        if not np.isfinite(floats := constant(weights)).all():
            raise Error(f"layer {reader.name!r} has weights that are not finite; keep it in float")
        integers, scales = symmetric_int8(floats, (axis,), np.maximum(min_scales, _MIN_SCALE))
        key = (weights, axis, scales.tobytes())
        if key not in self._weights:
            self._weights[key] = self._dequantized(weights, integers, scales.ravel(), axis)
        return self._weights[key], scales.ravel()

    def _scale_and_zero_point(self, value: ir.Value | None) -> tuple[np.float32, np.uint8]:
        low, high = self._ranges[self._owners[name_of(value)]]
        scale = np.float32(max((high - low) / 255, _MIN_SCALE) if high > low else 1)
        return scale, np.uint8(min(round(-low / float(scale)), 255))

    def _dequantized(
        self, floats: ir.Value | None, integers: Array, scales: Array, axis: int
    ) -> ir.Value:
        name, zeros = name_of(floats), np.zeros_like(scales, integers.dtype)
        parts = {integers.dtype.name: integers, "scale": scales, "zero": zeros}
        inputs = [self.constant(f"{name}.{part}", array) for part, array in parts.items()]
        return self.node("DequantizeLinear", inputs, f"{name}.rounded", axis=axis)


def correct_bias(builder: graphs.GraphBuilder, layer: ir.Node, drift: Array) -> None:
    """Rounded weights err the same way at every pixel, by their errors times the mean input."""
    beta = attribute(layer, "beta", 1)
    if layer.op_type == "MatMul" or beta == 0 or drift.ndim == 0:
        return
    bias = constant(layer.inputs[2]) if operand(layer, 2) else 0
    corrected = builder.constant(f"{layer.name}.bias", (bias - drift / beta).astype(np.float32))
    graphs.set_inputs(layer, [*layer.inputs[:2], corrected])


def rewrite(
    model: ir.Model,
    region: IntegerRegion,
    embeddings: Sequence[ir.Node],
    ranges: Mapping[str, Range],
) -> None:
    writer = QdqWriter(model.graph, region.owners, ranges)
    for gather in embeddings:
        rounded, _ = writer.rounded_weights(gather, gather.inputs[0], 0)
        gather.replace_input_with(0, rounded)
    for node in region.nodes:
        if is_layer(node):
            inputs = writer.layer_inputs(node)
        else:
            inputs = [writer.rounded(x) if name_of(x) in region.owners else x for x in node.inputs]
        graphs.set_inputs(node, inputs)
        for value in node.outputs if node.op_type == "Split" else node.outputs[:1]:
            if value.name in region.owners:
                writer.round_in_place(value)
    graphs.sort(model.graph)
    graphs.prune(model, model.graph.inputs)
