"""Puts fixed noise in the place of random draws, so that two runtimes can agree on all the rest."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnc_wasm.formats.arrays import Array
from onnc_wasm.reader.model import domain_of
from onnc_wasm.tools.edit import files
from onnc_wasm.tools.verify.reference import Reference

_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
_PERIOD = 1009  # A prime, so that the rows of a tensor differ.


def random_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    graphs = list(_graphs(model))
    constants = {t.name: t for graph in graphs for t in getattr(graph, "initializer", ())}
    nodes = [node for graph in graphs for node in graph.node if not domain_of(node.domain)]
    constants |= {n.output[0]: a.t for n in nodes if n.op_type == "Constant" for a in n.attribute}

    def may_drop(node: onnx.NodeProto) -> bool:
        mode = "".join(node.input[2:]) if node.op_type == "Dropout" else ""
        return bool(
            mode and (mode not in constants or numpy_helper.to_array(constants[mode]).any())
        )

    return [node for node in nodes if node.op_type in _RANDOM or may_drop(node)]


def with_stand_ins(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself if it draws nothing."""
    if not random_nodes(model):
        return model
    result, rng = copy.deepcopy(model), np.random.default_rng(0)
    drawing, types = random_nodes(model), files.inferred_types(Reference(model, {}).model)
    opset = next(entry.version for entry in model.opset_import if not domain_of(entry.domain))
    for graph in reversed(list(_graphs(result))):
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            if node in drawing:
                known = types.get("".join(node.input[:1]))
                element = known and known.type.tensor_type.elem_type
                nodes += _StandIn(node, opset, element or TensorProto.FLOAT, rng).nodes()
            else:
                nodes.append(node)
        del graph.node[:]
        graph.node.extend(nodes)
    return result


def _graphs(model: onnx.ModelProto) -> Iterator[Any]:
    """Graphs and functions, each before those within it."""
    pending: list[Any] = [model.graph, *model.functions]
    for graph in pending:
        yield graph
        pending += (a.g for node in graph.node for a in node.attribute if a.HasField("g"))


class _StandIn:
    def __init__(
        self, node: onnx.NodeProto, opset: int, input_type: int, rng: np.random.Generator
    ) -> None:
        self._node, self._opset, self._input_type, self._rng = node, opset, input_type, rng
        self._given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self._nodes: list[onnx.NodeProto] = []

    def nodes(self) -> list[onnx.NodeProto]:
        for name, value in zip(self._node.output, self._results(*self._node.input), strict=False):
            if name:
                self._nodes.append(helper.make_node("Identity", [value], [name]))
        return self._nodes

    def _results(self, x: str = "", ratio: str = "", mode: str = "") -> list[str]:
        add, given, kind = self._add, self._given, self._node.op_type
        to_float = functools.partial(add, "Cast", to=TensorProto.FLOAT)
        if kind == "Multinomial":
            samples = np.array([1, given.get("sample_size", 1)], np.int64)
            best = add("Tile", add("ArgMax", x, axis=1), samples)
            return [add("Cast", best, to=given.get("dtype", TensorProto.INT32))]
        if kind == "Bernoulli":
            return [self._typed(add("Less", self._noise(x), to_float(x)), x)]
        if kind == "Dropout":
            share = add("Mul", to_float(ratio or np.float32(0.5)), to_float(mode))
            kept = add("GreaterOrEqual", self._noise(x), share)
            factor = add("Div", to_float(kept), add("Sub", np.float32(1), share))
            return [add("Mul", x, self._typed(factor, x)), kept]
        if x:
            return [self._typed(self._noise(x), x)]
        return [add("Cast", self._values(given["shape"]), to=given.get("dtype", TensorProto.FLOAT))]

    def _values(self, shape: list[int]) -> Array:
        given = self._given
        if "Normal" in self._node.op_type:
            values = self._rng.standard_normal(shape) * given.get("scale", 1) + given.get("mean", 0)
        else:
            low, high = given.get("low", 0), given.get("high", 1)
            values = self._rng.random(shape) * (high - low) + low
        return np.asarray(values, np.float32)

    def _noise(self, x: str) -> str:
        add = self._add
        if self._opset < 11:  # There is no Range yet.
            return add("Expand", self._values([]), add("Shape", x))
        places = add(
            "Mod", add("Range", np.int64(0), add("Size", x), np.int64(1)), np.int64(_PERIOD)
        )
        exactly = {"allowzero": 1} if self._opset >= 14 else {}
        values = add("Gather", self._values([_PERIOD]), places)
        return add("Reshape", values, add("Shape", x), **exactly)

    def _typed(self, value: str, like: str) -> str:
        if "dtype" in self._given or self._opset < 15:
            return self._add("Cast", value, to=self._given.get("dtype", self._input_type))
        return self._add("CastLike", value, like)

    def _add(self, operator: str, *inputs: str | Array | np.generic, **attributes: Any) -> str:
        names = [
            x
            if isinstance(x, str)
            else self._add("Constant", value=numpy_helper.from_array(np.asarray(x)))
            for x in inputs
        ]
        name = f"{self._node.output[0]}/stand-in {len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name
