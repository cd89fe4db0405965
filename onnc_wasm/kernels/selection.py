"""Walks a graph, and asks for the calls of each primitive."""

import functools
import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from onnc_wasm.artifact.variants import Target
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.dtypes import DType
from onnc_wasm.ir.primitives import Block, Origin, Primitive, Step, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer, View


@dataclass
class Selection:
    """What the choices of kernels have in common within one program."""

    target: Target
    winograd: bool
    origins: tuple[Origin, ...] = ()  # Of the step at hand.
    setup: Block = field(default_factory=list)
    _prepared: dict[Hashable, View] = field(default_factory=dict)

    def once(self, key: Hashable, prepare: Callable[[], View]) -> View:
        """Weights that several steps share are prepared and stored once."""
        if key not in self._prepared:
            self._prepared[key] = prepare()
        return self._prepared[key]

    def at_load(self, call: KernelCall) -> None:
        self.setup.append(Step(call, self.origins))


@functools.singledispatch
def calls_for(_primitive: Primitive, _selection: Selection) -> list[KernelCall] | None:
    """None for what needs no kernel, such as control flow."""
    return None


def select(graph: Graph, winograd: bool) -> Block:
    """Rewrites the graph's steps, and returns those that prepare weights at load."""
    selection = Selection(graph.target, winograd)
    _share_constants(graph)
    for version in graph.versions:
        _select_in(version.steps, selection)
    return selection.setup


def _share_constants(graph: Graph) -> None:
    """The versions of a model each fold their own weights, which must be stored only once."""
    first: dict[tuple[DType, bytes], Buffer] = {}

    @functools.cache
    def shared(buffer: Buffer) -> Buffer:
        if buffer.data is None:
            return buffer
        digest = hashlib.sha256(buffer.data.view(np.uint8).data).digest()
        return first.setdefault((buffer.dtype, digest), buffer)

    for step in walk([*graph.steps, *graph.fallback.steps] if graph.fallback else []):
        step.primitive = step.primitive.replace_views(lambda v: replace(v, buffer=shared(v.buffer)))


def _select_in(block: Block, selection: Selection) -> None:
    steps: Block = []
    for step in block:
        for inner in step.primitive.blocks:
            _select_in(inner, selection)
        selection.origins = step.origins
        calls = calls_for(step.primitive, selection)
        steps += [step] if calls is None else [Step(call, step.origins) for call in calls]
    block[:] = steps
