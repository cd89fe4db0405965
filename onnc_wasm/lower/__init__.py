"""Turns a model into a program: operators to primitives, primitives to calls, buffers to places."""

from onnc_wasm.ir.program import Program
from onnc_wasm.lower import kernels, passes
from onnc_wasm.lower.memory.plan import plan
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.translate import translate
from onnc_wasm.lower.weights import storage
from onnc_wasm.lower.weights.narrowing import narrow_weights
from onnc_wasm.reader.model import OnnxModel

__all__ = ["Options", "lower"]


def lower(model: OnnxModel, options: Options) -> Program:
    graph = translate(model, options)
    passes.prune(graph)
    if options.optimize:
        passes.optimize(graph)
    setup = kernels.select(graph, options)
    if options.weights:
        setup = narrow_weights(graph, setup, options.weights)
    setup = storage.store_as_halves(graph, setup, storage.halves_in(model.graph))
    return plan(graph, setup)
