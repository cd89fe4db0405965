"""Stores float32 weights in 16 or 8 bits for the download. They are widened once, at load."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from onnc_wasm.ir.call import KernelCall, Nest
from onnc_wasm.ir.dtypes import FLOAT16, FLOAT32, Array, DType
from onnc_wasm.ir.formula import Apply, Formula
from onnc_wasm.ir.primitives import Block, Map, Step, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.kernels.nests import map_call
from onnc_wasm.lower.quantization.grids import unpacking
from onnc_wasm.lower.quantization.parameters import symmetric_int8

# With fewer elements, the call that widens them takes more bytes than it saves.
MIN_ELEMENTS = 256
# A table with shorter rows holds settings rather than embeddings.
MIN_ROW = 16


def store_weights(graph: Graph, setup: Block, kind: str | None) -> Block:
    """Of kernel calls, once weights are packed. Returns the new setup.

    With a `kind`, weights are rounded to it, and the graph gets a note of the error. Whatever fits
    one of the graph's `halves` is stored as that, which changes no value. Weights that the file
    had quantised are stored as integers again.
    """

    def quantized(buffer: Buffer, _: Step) -> Map | None:
        if buffer.data is None or buffer.channels is None or buffer.data.size < MIN_ELEMENTS:
            return None
        depth, lanes = buffer.channels
        for run in sorted({block or depth for block in graph.weight_blocks}, reverse=True):
            with np.errstate(all="ignore"):
                if depth % run == 0 and (found := unpacking(buffer.data.reshape(-1, run, lanes))):
                    return found
        return None

    setup = _fill_at_load(graph, setup, quantized)
    if kind:
        rounder = _Rounder(kind)
        setup = _fill_at_load(graph, setup, rounder.widening)
        graph.notes += (rounder.note(),)

    def lossless(buffer: Buffer, _: Step) -> Map | None:
        data = buffer.data
        if data is None or data.dtype != FLOAT32 or data.size < MIN_ELEMENTS:
            return None
        for dtype in graph.halves:
            with np.errstate(all="ignore"):
                formula, rounded = _as_halves(data, dtype)
            if np.array_equal(rounded, data):
                return Map(View.empty(FLOAT32, data.shape), formula)
        return None

    return _fill_at_load(graph, setup, lossless)


def _fill_at_load(
    graph: Graph, setup: Block, widening: Callable[[Buffer, Step], Map | None]
) -> Block:
    """Replaces each buffer for which `widening`, given a step that reads it, has a Map."""
    widened: dict[Buffer, Buffer] = {}
    new_setup: Block = []
    at_load = set(setup)
    for step in walk([*setup, *(step for version in graph.versions for step in version.steps)]):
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


@dataclass
class _Rounder:
    kind: str
    # For each buffer: the sum of the squares of its errors and of its values, and its first reader.
    squares: list[tuple[float, float, Step]] = field(default_factory=list)

    def widening(self, buffer: Buffer, reader: Step) -> Map | None:
        """Only weights of products and embeddings are rounded: other constants may be exact."""
        shape = buffer.channels or _rows_of_table(buffer, reader)
        if buffer.data is None or buffer.dtype != FLOAT32 or shape is None:
            return None
        if buffer.data.size < MIN_ELEMENTS:
            return None
        values = buffer.data.reshape(-1, *shape)
        with np.errstate(all="ignore"):
            formula, rounded = (_as_halves if self.kind == "fp16" else _as_int8)(values)
        if not np.isfinite(rounded).all():
            return None
        rounded -= values
        self.squares.append((_sum_of_squares(rounded), _sum_of_squares(values), reader))
        return Map(View.empty(FLOAT32, values.shape), formula)

    def note(self) -> str:
        relative = [(error / size, step) for error, size, step in self.squares if size]
        if not relative:
            return f"there are no float32 weights to store as {self.kind}"
        overall = sum(each[0] for each in self.squares) / sum(each[1] for each in self.squares)
        worst, step = max(relative, key=lambda pair: pair[0])
        return (
            f"weights stored as {self.kind} are off by {math.sqrt(overall):.3%} rms, "
            f"and most in {step.origins[0]}, by {math.sqrt(worst):.3%}"
        )


def _rows_of_table(buffer: Buffer, reader: Step) -> tuple[int, int] | None:
    call = reader.primitive
    if not (isinstance(call, KernelCall) and isinstance(nest := call.kernel, Nest)):
        return None
    if nest.lookups != 1 or nest.scatters:
        return None
    row = call.arguments["stride0"]
    if not isinstance(row, int) or row < MIN_ROW or buffer.size % row:
        return None
    return row, 1


def _as_halves(values: Array, dtype: DType = FLOAT16) -> tuple[Formula, Array]:
    halves = values.astype(dtype)
    return Apply(FLOAT32, "cast", (View.of(halves),)), halves.astype(FLOAT32)


def _as_int8(values: Array) -> tuple[Formula, Array]:
    steps, scales = symmetric_int8(values, (0, 2), np.finfo(FLOAT32).tiny)
    widened = Apply(FLOAT32, "cast", (View.of(steps),))
    return Apply(FLOAT32, "mul", (widened, View.of(scales).expand(values.shape))), steps * scales


def _sum_of_squares(values: Array) -> float:
    return float(np.einsum("ijk,ijk->", values, values, dtype=np.float64))
