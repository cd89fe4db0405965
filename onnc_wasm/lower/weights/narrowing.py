"""Rounds float32 weights to 16 or 8 bits for the download. They are widened once, at load."""

import math
from dataclasses import dataclass, field

import numpy as np

from onnc_wasm.ir.call import KernelCall, Nest
from onnc_wasm.ir.dtypes import FLOAT16, FLOAT32, INT8, Array
from onnc_wasm.ir.formula import Apply, Formula
from onnc_wasm.ir.primitives import Block, Map, Step
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.lower.weights import storage

# A table with shorter rows holds settings rather than embeddings.
MIN_ROW = 16


def narrow_weights(graph: Graph, setup: Block, kind: str) -> Block:
    """Of kernel calls. Returns the new setup, and adds a note of the error to the graph."""
    narrower = _Narrower(kind)
    setup = storage.fill_at_load(graph, setup, narrower.widening)
    graph.notes += (narrower.note(),)
    return setup


@dataclass
class _Narrower:
    kind: str
    # For each buffer: the sum of the squares of its errors and of its values, and its first reader.
    squares: list[tuple[float, float, Step]] = field(default_factory=list)

    def widening(self, buffer: Buffer, reader: Step) -> Map | None:
        """Only weights of products and embeddings are rounded: other constants may be exact."""
        shape = buffer.channels or _rows_of_table(buffer, reader)
        if buffer.data is None or buffer.dtype != FLOAT32 or shape is None:
            return None
        if buffer.data.size < storage.MIN_ELEMENTS:
            return None
        values = buffer.data.reshape(-1, *shape)
        with np.errstate(all="ignore"):
            formula, rounded = (_as_halves if self.kind == "fp16" else _as_bytes)(values)
        if not np.isfinite(rounded).all():
            return None
        rounded -= values
        self.squares.append((_sum_of_squares(rounded), _sum_of_squares(values), reader))
        return Map(View.empty(FLOAT32, values.shape), formula)

    def note(self) -> str:
        shares = [(error / size, step) for error, size, step in self.squares if size]
        if not shares:
            return f"there are no float32 weights to store as {self.kind}"
        overall = sum(each[0] for each in self.squares) / sum(each[1] for each in self.squares)
        worst, step = max(shares, key=lambda pair: pair[0])
        return (
            f"weights stored as {self.kind} are off by {math.sqrt(overall):.3%} rms, "
            f"and most in {step.origins[0]}, by {math.sqrt(worst):.3%}"
        )


def _rows_of_table(buffer: Buffer, reader: Step) -> tuple[int, int] | None:
    call = reader.primitive
    if not (
        isinstance(call, KernelCall) and isinstance(call.kernel, Nest) and call.kernel.lookups == 1
    ):
        return None
    row = call.arguments["stride0"]
    if call.kernel.scatters or not isinstance(row, int) or row < MIN_ROW or buffer.size % row:
        return None
    return row, 1


def _as_halves(values: Array) -> tuple[Formula, Array]:
    halves = values.astype(FLOAT16)
    return Apply(FLOAT32, "cast", (View.of(halves),)), halves.astype(FLOAT32)


def _as_bytes(values: Array) -> tuple[Formula, Array]:
    """Symmetric, with a scale for each channel."""
    scales = np.maximum(np.abs(values).max(axis=1, keepdims=True) / 127, np.finfo(FLOAT32).tiny)
    steps = np.rint(values / scales).astype(INT8)
    widened = Apply(FLOAT32, "cast", (View.of(steps),))
    return Apply(FLOAT32, "mul", (widened, View.of(scales).expand(values.shape))), steps * scales


def _sum_of_squares(values: Array) -> float:
    return float(np.einsum("ijk,ijk->", values, values, dtype=np.float64))
