"""A standard ONNX backend: `prepare`, `run_model`, `run_node` and `supports_device`.

A model is compiled at its first run, for the shapes that it is given, and again when they change.
The inputs that decide shapes or axes are bound as constants; wasm computes all the rest.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from onnc_wasm import compiler
from onnc_wasm.errors import Error
from onnc_wasm.host import Model
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.lower.static.known import NeedsConstants
from onnc_wasm.lower.translate import is_supported
from onnc_wasm.reader import read_proto
from onnc_wasm.reader.bindings import Bindings, initialized_inputs, input_dtype
from onnc_wasm.reader.convert import main_graph

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

KEPT_BUILDS = 8

_Shapes: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
_Constants: TypeAlias = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]


class PreparedModel(BackendRep):
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self._defaulted = set(initialized_inputs(graph, Bindings()))
        self._inputs = [value.name for value in graph.input if value.name not in self._defaulted]
        self._outputs = [value.name for value in graph.output]
        self._results = namedtupledict("Outputs", self._outputs)
        self._compiled = functools.lru_cache(KEPT_BUILDS)(functools.partial(_compile, model))
        self._deciding: set[str] = set()
        for value in graph.input:
            if (kind := value.type.WhichOneof("value")) != "tensor_type":
                found = (kind or "untyped").removesuffix("_type")
                raise Error(f"input {value.name!r} is of the kind {found!r}, not a tensor")

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """From a dict of arrays, a list of them in the graph's order, or a single array."""
        feeds = self._named(inputs)
        model = self._model_for(feeds)
        results = model.run({port.name: feeds[port.name] for port in model.manifest.inputs})
        outputs: tuple[Any, ...] = self._results(*(results[name] for name in self._outputs))
        return outputs

    def _named(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(listed) != len(self._inputs):
                raise Error(f"the model takes {self._inputs}, and {len(listed)} input(s) are given")
            inputs = dict(zip(self._inputs, listed, strict=True))
        for name in self._inputs:
            if name not in inputs:
                raise Error(f"input {name!r} is missing")
        return {name: np.asarray(value) for name, value in inputs.items()}

    def _model_for(self, feeds: Mapping[str, Array]) -> Model:
        while True:
            fixed = self._deciding | self._defaulted
            shapes = tuple((name, x.shape) for name, x in feeds.items() if name not in fixed)
            constants = tuple(
                (name, x.dtype, x.shape, x.tobytes()) for name, x in feeds.items() if name in fixed
            )
            try:
                return self._compiled(shapes, constants)
            except NeedsConstants as error:
                if not error.inputs:
                    raise
                self._deciding.update(error.inputs)


def _compile(model: onnx.ModelProto, shapes: _Shapes, constants: _Constants) -> Model:
    values = {
        name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in constants
    }
    return compiler.instantiate(compiler.plan(model, shapes=dict(shapes), consts=values))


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
                    input_dtype(value)
        except Error:
            return False
        return cls.supports_device(device) and all(map(is_supported, graph.walk()))

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise Error(f"the device {device!r} is not supported; the only one is 'CPU'")
        return PreparedModel(model)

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
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(np.asarray(value).dtype), None
            )
            for name, value in inputs.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))[1]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
        graph = onnx.helper.make_graph([node], node.op_type, declared, results)
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device).run(inputs)


is_compatible = WasmBackend.is_compatible
prepare = WasmBackend.prepare
run_model = WasmBackend.run_model
run_node = WasmBackend.run_node
supports_device = WasmBackend.supports_device
