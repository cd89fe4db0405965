"""Puts the arithmetic that turns pixels into a model's input inside the model."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.edit import graphs, opsets
from onnc_wasm.tools.edit.files import editable

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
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
    model = editable(source)
    opsets.require(model, "", _OPSET_WITH_BROADCASTING)
    port = _image_input(model.graph, input_name)
    wanted_type, sizes = port.type.tensor_type.elem_type, port.type.tensor_type.shape.dim
    model_axis, last = _channel_axis(port, nhwc), len(sizes) - 1
    channels = sizes[model_axis].dim_value
    gain, offset = _gain_and_offset(scale, mean, std, channels)
    to_grey = pixels == "rgba" and channels == 1
    computes = to_grey or (gain != 1).any() or offset.any()
    if computes and wanted_type not in _FLOATS:
        raise Error(f"{port.name!r} takes integers, which cannot be scaled or shifted")

    chain = _Chain(model.graph, port.name, TensorProto.UINT8 if pixels else wanted_type)
    axis = last if pixels else model_axis
    if bgr and channels == 3:
        chain.apply("Gather", np.array([2, 1, 0], np.int64), axis=axis)
    elif pixels == "rgba":
        chain.apply("Gather", np.array([0, 1, 2], np.int64), axis=axis)
    if computes:
        chain.cast(TensorProto.DOUBLE if wanted_type == TensorProto.DOUBLE else TensorProto.FLOAT)
        exact = helper.tensor_dtype_to_np_dtype(chain.element)
        per_channel = (channels,) + (1,) * (last - axis)
        if to_grey:
            chain.apply("MatMul", _LUMA.astype(exact))
        if (gain != 1).any():
            chain.apply("Mul", gain.astype(exact).reshape(per_channel))
        if offset.any():
            chain.apply("Add", offset.astype(exact).reshape(per_channel))
    chain.cast(wanted_type)
    if axis != model_axis:
        chain.apply("Transpose", perm=[*range(model_axis), last, *range(model_axis, last)])
    chain.insert()

    if pixels:
        port.type.tensor_type.elem_type = TensorProto.UINT8
        del sizes[model_axis]
        sizes.add(dim_value=4 if pixels == "rgba" else channels)
    return model


class _Chain:
    """Nodes in a row, which go between an input and all that reads it."""

    def __init__(self, graph: onnx.GraphProto, input_name: str, element: int) -> None:
        self.element = element
        self._graph = graph
        self._start = self._end = input_name
        self._nodes: list[onnx.NodeProto] = []
        self._taken = graphs.all_value_names(graph) | {node.name for node in graph.node}

    def apply(self, operator: str, constant: NDArray[Any] | None = None, **attributes: Any) -> None:
        name = graphs.claim(f"{self._start}_{operator.lower()}", self._taken)
        inputs = [self._end]
        if constant is not None:
            inputs.append(graphs.claim(f"{name}_operand", self._taken))
            self._graph.initializer.append(numpy_helper.from_array(constant, inputs[-1]))
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        self._end = name

    def cast(self, element: int) -> None:
        if element != self.element:
            self.apply("Cast", to=element)
            self.element = element

    def insert(self) -> None:
        port = next(port for port in self._graph.input if port.name == self._start)
        graphs.rename(self._graph, {self._start: self._end})
        port.name = self._start
        for index, node in enumerate(self._nodes):
            self._graph.node.insert(index, node)


def _image_input(graph: onnx.GraphProto, name: str | None) -> ValueInfoProto:
    ports = {port.name: port for port in graphs.inputs_to_feed(graph)}
    if name is None:
        if len(ports) != 1:
            raise Error(f"say which of the inputs {list(ports)} is the image")
        (name,) = ports
    if name not in ports:
        raise graphs.not_found("input", name, ports)
    return ports[name]


def _channel_axis(port: ValueInfoProto, nhwc: bool | None) -> int:
    sizes = port.type.tensor_type.shape.dim
    if len(sizes) >= 3:
        first, last = len(sizes) - 3, len(sizes) - 1
        for axis in {None: (first, last), False: (first,), True: (last,)}[nhwc]:
            if sizes[axis].dim_value in _GREY_OR_COLOUR:
                return axis
    described = helper.printable_type(port.type)
    raise Error(f"{port.name!r} is [{described}], not an image with 1 or 3 channels")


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
