"""A standard ONNX backend: `prepare`, `run_model`, `run_node` and `supports_device`.

A model is compiled at its first run, for the shapes that it is given, and again when they change.
The inputs that decide shapes or axes are bound as constants; wasm computes all the rest.
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from onnc_wasm import compiler
from onnc_wasm.artifact.manifest import item_names
from onnc_wasm.errors import Error
from onnc_wasm.host import Model
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.lower.graphs import is_supported
from onnc_wasm.lower.static.known import NeedsConstants
from onnc_wasm.reader import read_proto
from onnc_wasm.reader.bindings import Bindings, initialized_inputs, input_dtype
from onnc_wasm.reader.convert import main_graph

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

KEPT_BUILDS = 8

_Shapes: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
_Constants: TypeAlias = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]


class PreparedModel(BackendRep):
    def __init__(self, model: onnx.ModelProto, seed: int | None = None) -> None:
        graph = model.graph
        self._defaulted = set(initialized_inputs(graph, Bindings()))
        self._inputs = [value.name for value in graph.input if value.name not in self._defaulted]
        self._types = {value.name: value.type for value in graph.input}
        self._outputs = list(graph.output)
        self._results = namedtupledict("Outputs", [value.name for value in graph.output])
        self._compiled = functools.lru_cache(KEPT_BUILDS)(functools.partial(_compile, model, seed))
        self._deciding: set[str] = set()
        for value in graph.input:
            _tensor_within(value)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """From a dict of values, a list of them in the graph's order, or a single array.

        A sequence is a list of arrays, and an empty optional is None.
        """
        feeds: dict[str, Array] = {}
        prelude = onnx.GraphProto()
        for name, value in self._named(inputs).items():
            if name in self._types and not self._types[name].HasField("tensor_type"):
                _take_apart(name, self._types[name], value, prelude, feeds)
            else:
                feeds[name] = np.asarray(value)
        model = self._model_for(prelude.SerializeToString(), feeds)
        results = model.run({port.name: feeds[port.name] for port in model.manifest.inputs})
        outputs: tuple[Any, ...] = self._results(*(_gathered(y, results) for y in self._outputs))
        return outputs

    def _named(self, inputs: Any) -> Mapping[str, Any]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(listed) != len(self._inputs):
                raise Error(f"the model takes {self._inputs}, and {len(listed)} input(s) are given")
            inputs = dict(zip(self._inputs, listed, strict=True))
        for name in self._inputs:
            if name not in inputs:
                raise Error(f"input {name!r} is missing")
        return dict(inputs)

    def _model_for(self, prelude: bytes, feeds: Mapping[str, Array]) -> Model:
        while True:
            fixed = self._deciding | self._defaulted
            shapes = tuple((name, x.shape) for name, x in feeds.items() if name not in fixed)
            values = {name: x for name, x in feeds.items() if name in fixed}
            values |= {name: x.astype(str) for name, x in values.items() if x.dtype == object}
            constants = tuple((name, x.dtype, x.shape, x.tobytes()) for name, x in values.items())
            try:
                return self._compiled(prelude, shapes, constants)
            except NeedsConstants as error:
                if not error.inputs:
                    raise
                self._deciding.update(error.inputs)


def _tensor_within(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """The input itself, or what its sequence or optional holds."""
    held = value.type
    while (kind := held.WhichOneof("value")) in ("sequence_type", "optional_type"):
        held = getattr(held, kind).elem_type
    if kind != "tensor_type":
        found = (kind or "untyped").removesuffix("_type")
        raise Error(f"input {value.name!r} is of the kind {found!r}, not a tensor")
    return onnx.ValueInfoProto(name=value.name, type=held)


def _take_apart(
    name: str, kind: onnx.TypeProto, value: Any, prelude: onnx.GraphProto, feeds: dict[str, Array]
) -> None:
    """Gives `prelude` an input for each tensor in `value`, and nodes that put them together."""
    if kind.HasField("tensor_type"):
        prelude.input.append(helper.make_tensor_value_info(name, kind.tensor_type.elem_type, None))
        feeds[name] = np.asarray(value)
        return
    if kind.HasField("optional_type"):
        operator, held = "Optional", kind.optional_type.elem_type
        items = [] if value is None else [value]
    elif isinstance(value, list | tuple):
        operator, held, items = "SequenceConstruct", kind.sequence_type.elem_type, list(value)
    else:
        raise Error(f"input {name!r} is a sequence, and takes a list of arrays")
    names = [f"{name}[{index}]" for index in range(len(items))]
    for item_name, item in zip(names, items, strict=True):
        _take_apart(item_name, held, item, prelude, feeds)
    node = helper.make_node(operator, names, [name])
    if operator == "SequenceConstruct" and not items:
        node = helper.make_node("SequenceEmpty", [], [name], dtype=held.tensor_type.elem_type)
    prelude.node.append(node)


def _gathered(output: onnx.ValueInfoProto, results: Mapping[str, Array]) -> Any:
    """A module gives a sequence as NAME.0, NAME.1 and so on, and nothing for an empty optional."""
    if output.name in results:
        return results[output.name]
    items = [results[name] for name in item_names(output.name, results)]
    return items or (None if output.type.HasField("optional_type") else [])


def _compile(
    model: onnx.ModelProto, seed: int | None, prelude: bytes, shapes: _Shapes, constants: _Constants
) -> Model:
    if prelude:
        tensors = [value for value in model.graph.input if value.type.HasField("tensor_type")]
        model = copy.deepcopy(model)
        del model.graph.input[:]
        model.graph.input.extend(tensors)
        model.graph.MergeFromString(prelude)
    values = {
        name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in constants
    }
    return compiler.instantiate(compiler.plan(model, shapes=dict(shapes), consts=values), seed)


class WasmBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the compiler knows the opsets, the inputs' types and every operator."""
        try:
            graph = main_graph(read_proto(model), Bindings())
            for value in model.graph.input:
                if value.name in graph.inputs:
                    input_dtype(_tensor_within(value))
        except Error:
            return False
        return cls.supports_device(device) and all(map(is_supported, graph.walk()))

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise Error(f"the device {device!r} is not supported; the only one is 'CPU'")
        return PreparedModel(model, kwargs.get("seed"))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """At the newest opset, or at the one that `opset_version` gives."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise Error(f"the node takes {names}, and {len(inputs)} input(s) are given")
            inputs = dict(zip(names, inputs, strict=True))
        declared = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.asarray(value).dtype), None
            )
            for name, value in inputs.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))[1]
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
        graph = helper.make_graph([node], node.op_type, declared, results)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(inputs)


is_compatible = WasmBackend.is_compatible
prepare = WasmBackend.prepare
run_model = WasmBackend.run_model
run_node = WasmBackend.run_node
supports_device = WasmBackend.supports_device
