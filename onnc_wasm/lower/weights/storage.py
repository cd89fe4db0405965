"""Keeps the download small where weights need only 16 bits: they are widened once, at load."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnc_wasm.ir.dtypes import FLOAT32, HALVES, Array, DType
from onnc_wasm.ir.formula import Apply
from onnc_wasm.ir.primitives import Block, Map, Step, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.kernels.nests import map_call
from onnc_wasm.reader.model import OnnxGraph

# With fewer elements, the call that widens them takes more bytes than it saves.
MIN_ELEMENTS = 256


def halves_in(graph: OnnxGraph) -> list[DType]:
    """The 16-bit float types in which a model holds constants."""
    nodes = list(graph.walk())
    graphs = [graph, *(subgraph for node in nodes for subgraph in node.subgraphs)]
    values = [value for each in graphs for value in each.constants.values()]
    values += [value for node in nodes for value in node.attributes.values()]
    return sorted(HALVES & {v.dtype for v in values if isinstance(v, np.ndarray)}, key=str)


def store_as_halves(graph: Graph, setup: Block, dtypes: Sequence[DType]) -> Block:
    """Of kernel calls, once weights are packed. Changes no value. Returns the new setup."""

    def widening(buffer: Buffer, _: Step) -> Map | None:
        if (halves := _as_halves(buffer, dtypes)) is None:
            return None
        return Map(View.empty(FLOAT32, halves.shape), Apply(FLOAT32, "cast", (View.of(halves),)))

    return fill_at_load(graph, setup, widening)


def fill_at_load(
    graph: Graph, setup: Block, widening: Callable[[Buffer, Step], Map | None]
) -> Block:
    """Replaces each buffer for which `widening`, given a step that reads it, has a Map."""
    widened: dict[Buffer, Buffer] = {}
    new_setup: Block = []
    at_load = set(setup)
    for step in walk([*setup, *graph.steps]):
        for buffer in (view.buffer for view in step.primitive.reads):
            if buffer not in widened and (filling := widening(buffer, step)):
                new_setup.append(Step(map_call(filling, graph.target), step.origins))
                widened[buffer] = filling.output.buffer
        if any(view.buffer in widened for view in step.primitive.reads):
            step.primitive = step.primitive.replace_views(
                lambda view: replace(view, buffer=widened.get(view.buffer, view.buffer))
            )
        if step in at_load:
            new_setup.append(step)
    return new_setup


def _as_halves(buffer: Buffer, dtypes: Sequence[DType]) -> Array | None:
    data = buffer.data
    if data is None or data.dtype != FLOAT32 or data.size < MIN_ELEMENTS:
        return None
    with np.errstate(all="ignore"):
        candidates = (data.astype(dtype) for dtype in dtypes)
        return next((c for c in candidates if np.array_equal(c.astype(FLOAT32), data)), None)
