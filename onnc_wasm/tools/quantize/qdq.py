"""Writes QuantizeLinear and DequantizeLinear into a graph.

Values are uint8 with a zero point. Weights are int8, symmetric, with a scale for each output
channel, and biases are int32 at the scale of the sums.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.tools.edit import graphs
from onnc_wasm.tools.quantize.calibration import Range
from onnc_wasm.tools.quantize.network import Network, attribute
from onnc_wasm.tools.quantize.placement import Placement

_MIN_SCALE = 1e-12
# Leaves as much room again for the sums.
_LARGEST_BIAS = 2**30


class Writer:
    """Appends to a graph's nodes. They are put in order by `finish`."""

    def __init__(self, network: Network, grids: Mapping[str, str], ranges: Mapping[str, Range]):
        self._network, self._grids, self._ranges = network, grids, ranges
        self._nodes: list[NodeProto] = []
        self._parameters: dict[str, tuple[str, str]] = {}
        self._rounded: dict[str, str] = {}
        self._weights: dict[tuple[str, int, bytes], str] = {}

    def add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        name = self._network.new_name(f"{output}.{operator}")
        self._nodes.append(onnx.helper.make_node(operator, inputs, [output], name, **attributes))
        return output

    def rounded(self, value: str) -> str:
        """A copy of a value that has been through 8 bits."""
        if value not in self._rounded:
            self._round(value, value, self._network.new_name(f"{value}.rounded"))
        return self._rounded[value]

    def round_in_place(self, node: NodeProto, index: int) -> None:
        """Sends a result through 8 bits for all that read it."""
        value = node.output[index]
        node.output[index] = self._network.new_name(f"{value}.float")
        self._round(value, node.output[index], value)

    def layer_inputs(self, layer: NodeProto) -> list[str]:
        """The inputs that the layer has once it is quantised."""
        source, weights_name, bias_name, *_ = *layer.input, ""
        axis = 0 if layer.op_type == "Conv" or attribute(layer, "transB", 0) else 1
        scales = self._weight_scales(layer, weights_name, axis)
        source_scale = self._grid(source)[0]

        bias = self._network.constant(bias_name) if bias_name else None
        is_plain = attribute(layer, "alpha", 1) == attribute(layer, "beta", 1) == 1
        if bias is not None and bias.shape == scales.shape and is_plain and np.isfinite(bias).all():
            # A channel with next to no weights needs coarser ones, or its bias would overflow.
            scales = np.maximum(scales, np.abs(bias) / (source_scale * np.float32(_LARGEST_BIAS)))
            steps = np.rint(bias.astype(np.float64) / (source_scale * scales)).astype(np.int32)
            bias_name = self._dequantized(bias_name, steps, source_scale * scales, 0)

        weights = self._rounded_weights(weights_name, axis, scales)
        return [self.rounded(source), weights, *([bias_name] if bias_name else [])]

    def table(self, gather: NodeProto) -> str:
        """The embeddings that a Gather reads, with a scale for each."""
        name = gather.input[0]
        return self._rounded_weights(name, 0, self._weight_scales(gather, name, 0))

    def finish(self) -> None:
        self._network.graph.node.extend(self._nodes)
        graphs.sort_nodes(self._network.graph)

    def _grid(self, value: str) -> tuple[np.float32, np.uint8]:
        low, high = self._ranges[self._grids[value]]
        scale = np.float32(max((high - low) / 255, _MIN_SCALE) if high > low else 1)
        return scale, np.uint8(min(round(-low / float(scale)), 255))

    def _round(self, value: str, source: str, result: str) -> None:
        owner = self._grids[value]
        if owner not in self._parameters:
            scale, zero = map(np.asarray, self._grid(value))
            add = self._network.add_constant
            self._parameters[owner] = add(f"{owner}.scale", scale), add(f"{owner}.zero", zero)
        parameters = self._parameters[owner]
        steps = self._network.new_name(f"{value}.uint8")
        self.add("QuantizeLinear", [source, *parameters], steps)
        self._rounded[value] = self.add("DequantizeLinear", [steps, *parameters], result)

    def _weight_scales(self, reader: NodeProto, name: str, axis: int) -> Array:
        weights = np.moveaxis(self._network.constant(name), axis, 0)
        if not np.isfinite(weights).all():
            raise Error(f"layer {reader.name!r} has weights that are not finite; keep it in float")
        greatest = np.abs(weights).reshape(len(weights), -1).max(axis=1)
        return np.asarray(np.maximum(greatest / 127, _MIN_SCALE), np.float32)

    def _rounded_weights(self, name: str, axis: int, scales: Array) -> str:
        key = (name, axis, scales.tobytes())
        if key not in self._weights:
            weights = self._network.constant(name)
            steps = np.rint(np.moveaxis(np.moveaxis(weights, axis, -1) / scales, -1, axis))
            self._weights[key] = self._dequantized(name, steps.astype(np.int8), scales, axis)
        return self._weights[key]

    def _dequantized(self, name: str, steps: Array, scales: Array, axis: int) -> str:
        parts = {
            steps.dtype.name: steps,
            "scale": scales,
            "zero": np.zeros_like(scales, steps.dtype),
        }
        inputs = [self._network.add_constant(f"{name}.{n}", array) for n, array in parts.items()]
        result = self._network.new_name(f"{name}.rounded")
        return self.add("DequantizeLinear", inputs, result, axis=axis)


def correct_bias(network: Network, layer: NodeProto, drift: Array) -> None:
    """Rounded weights err the same way at every pixel, by their errors times the mean input."""
    beta = attribute(layer, "beta", 1)
    if layer.op_type == "MatMul" or beta == 0 or drift.ndim == 0:
        return
    has_bias = len(layer.input) > 2 and layer.input[2]
    bias = network.constant(layer.input[2]) if has_bias else 0
    corrected = (bias - drift / beta).astype(np.float32)
    layer.input[2:] = [network.add_constant(f"{layer.name}.bias", corrected)]


def rewrite(
    network: Network,
    placement: Placement,
    embeddings: Sequence[NodeProto],
    ranges: Mapping[str, Range],
) -> None:
    graph, writer = network.graph, Writer(network, placement.grids, ranges)
    layers = {layer.output[0] for layer in placement.layers}
    for gather in embeddings:
        gather.input[0] = writer.table(gather)
    for node in graph.node:
        if node.output[0] not in placement.integer_nodes:
            continue
        if node.output[0] in layers:
            node.input[:] = writer.layer_inputs(node)
        else:
            node.input[:] = [writer.rounded(n) if n in placement.grids else n for n in node.input]
        for index, name in enumerate(node.output):
            if name in placement.grids and (index == 0 or node.op_type == "Split"):
                writer.round_in_place(node, index)
    writer.finish()
    graphs.prune(graph, [port.name for port in graph.input])
