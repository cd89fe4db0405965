"""Puts the arithmetic that turns pixels into a model's input inside the model."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.edit import files, graphs

_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)
_GREY_OR_COLOUR = (1, 3)
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # ITU-R BT.601.
_OPSET_WITH_BROADCASTING = 7


def preprocess(
    source: ModelSource,
    *,
    input_name: str | None = None,
    pixels: Literal["hwc", "rgba"] | None = None,
    scale: float = 1.0,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    bgr: bool = False,
    nhwc: bool | None = None,
) -> onnx.ModelProto:
    """The model then gets (pixel * scale - mean) / std, with mean and std in its channel order.

    `pixels` makes the input uint8 with the channels last; without it, type and shape stay. `bgr`
    and `nhwc` describe the old input; `nhwc=None` leaves that to its shape.
    """
    if pixels not in (None, "hwc", "rgba"):
        raise Error(f"pixels must be 'hwc' or 'rgba', not {pixels!r}")
    model = files.upgraded(files.load(source), {"": _OPSET_WITH_BROADCASTING})
    graph = model.graph
    port = _image_input(graph, input_name)
    sizes = list(port.shape or ())
    (model_axis, channels), last = _channels(port, nhwc), len(sizes) - 1
    gain, offset = _gain_and_offset(scale, mean, std, channels)
    to_grey = pixels == "rgba" and channels == 1
    computes = to_grey or (gain != 1).any() or offset.any()
    if port.dtype is None or (computes and port.dtype not in _FLOATS):
        raise Error(f"{port.name!r} takes integers, which cannot be scaled or shifted")

    if pixels:
        del sizes[model_axis]
        sizes.append(4 if pixels == "rgba" else channels)
    start = ir.val(port.name, ir.DataType.UINT8 if pixels else port.dtype, ir.Shape(sizes))
    chain, axis = _Chain(graph, start), last if pixels else model_axis
    if bgr and channels == 3:
        chain.apply("Gather", np.array([2, 1, 0], np.int64), axis=axis)
    elif pixels == "rgba":
        chain.apply("Gather", np.array([0, 1, 2], np.int64), axis=axis)
    if computes:
        exact = port.dtype if port.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
        chain.cast(exact)
        per_channel = (channels,) + (1,) * (last - axis)
        if to_grey:
            chain.apply("MatMul", _LUMA.astype(exact.numpy()))
        if (gain != 1).any():
            chain.apply("Mul", gain.astype(exact.numpy()).reshape(per_channel))
        if offset.any():
            chain.apply("Add", offset.astype(exact.numpy()).reshape(per_channel))
    chain.cast(port.dtype)
    if axis != model_axis:
        chain.apply("Transpose", perm=[*range(model_axis), last, *range(model_axis, last)])

    chain.end.type, chain.end.shape = port.type, port.shape
    port.replace_all_uses_with(chain.end, replace_graph_outputs=True)
    graph.inputs[graph.inputs.index(port)] = start
    graphs.sort(graph)
    return files.as_proto(model)


class _Chain:
    """Nodes in a row, from a new input on."""

    def __init__(self, graph: ir.Graph, start: ir.Value) -> None:
        self.end = start
        self._builder, self._name, self._dtype = graphs.GraphBuilder(graph), start.name, start.dtype

    def apply(self, operator: str, constant: NDArray[Any] | None = None, **attributes: Any) -> None:
        name, inputs = f"{self._name}_{operator.lower()}", [self.end]
        if constant is not None:
            inputs.append(self._builder.constant(f"{name}_operand", constant))
        self.end = self._builder.node(operator, inputs, name, **attributes)

    def cast(self, dtype: ir.DataType) -> None:
        if dtype != self._dtype:
            self.apply("Cast", to=int(dtype))
            self._dtype = dtype


def _image_input(graph: ir.Graph, name: str | None) -> ir.Value:
    ports = graphs.inputs_to_feed(graph)
    if name is None and len(ports) != 1:
        raise Error(f"say which of the inputs {[port.name for port in ports]} is the image")
    return ports[0] if name is None else graphs.pick("input", name, ports)


def _channels(port: ir.Value, nhwc: bool | None) -> tuple[int, int]:
    """Their axis and their number."""
    sizes = list(port.shape or ())
    if len(sizes) >= 3:
        first, last = len(sizes) - 3, len(sizes) - 1
        for axis in {None: (first, last), False: (first,), True: (last,)}[nhwc]:
            if isinstance(count := sizes[axis], int) and count in _GREY_OR_COLOUR:
                return axis, count
    raise Error(f"{port.name!r} is [{graphs.type_text(port)}], not an image with 1 or 3 channels")


def _gain_and_offset(
    scale: float, mean: float | Sequence[float], std: float | Sequence[float], channels: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The same arithmetic as one product and one sum for each channel."""
    means, deviations = (np.array(values, np.float64).ravel() for values in (mean, std))
    for name, values in (("mean", means), ("deviation", deviations)):
        if len(values) not in (1, channels):
            raise Error(f"the {name} has {len(values)} values, for {channels} channel(s)")
    if not (np.isfinite([scale, *means, *deviations]).all() and deviations.all()):
        raise Error("scale, mean and deviation must be finite, and a deviation cannot be 0")
    return np.resize(scale / deviations, channels), np.resize(-means / deviations, channels)
