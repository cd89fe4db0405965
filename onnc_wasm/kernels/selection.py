"""Walks a graph, and asks for the calls of each primitive."""

import functools
import hashlib
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from onnc_wasm.artifact.variants import Target
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.dtypes import Array, DType
from onnc_wasm.ir.primitives import Block, Gather, Origin, Primitive, Step, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.kernels.hoisting import hoist


@dataclass(frozen=True)
class Panels:
    """Packed weights, `[panel, K // group, lane, group]`. Each is `scale` times what is stored."""

    view: View
    scale: float


@dataclass
class Selection:
    """What the choices of kernels have in common within one program."""

    target: Target
    winograd: bool
    keeps_halves: bool = True  # False where float32 weights are to be rounded further.
    products: str | None = None  # The type to which large products may be rounded.
    origins: tuple[Origin, ...] = ()  # Of the step at hand.
    setup: Block = field(default_factory=list)
    panels: list[Panels] = field(default_factory=list)
    _prepared: dict[Hashable, View] = field(default_factory=dict)

    def once(self, key: Hashable, prepare: Callable[[], View]) -> View:
        """Weights that several steps share are prepared and stored once."""
        if (key := _weakly(key)) not in self._prepared:
            self._prepared[key] = prepare()
        return self._prepared[key]

    def packed(self, weights: Array, group: int = 1, scale: float = 1) -> View:
        """A constant of `[..., panel, K // group, lane * group]`, which lookups may read too."""
        view, (*batch, depth, line) = View.of(weights), weights.shape
        grouped = view.try_reshape((math.prod(batch), depth, line // group, group))
        self.panels += [Panels(grouped, scale)] if grouped else []
        return view

    def at_load(self, call: KernelCall) -> None:
        self.setup.append(Step(call, self.origins))


def _weakly(key: Hashable) -> Hashable:
    """An equal key that keeps no buffer alive."""
    if isinstance(key, View):
        return weakref.ref(key.buffer), key.shape, key.strides, key.offset
    return tuple(map(_weakly, key)) if isinstance(key, tuple) else key


@functools.singledispatch
def calls_for(_primitive: Primitive, _selection: Selection) -> list[KernelCall] | None:
    """None for what needs no kernel, such as control flow."""
    return None


def select(graph: Graph, winograd: bool, keeps_halves: bool, products: str | None) -> Block:
    """Rewrites the graph's steps, and returns those that prepare weights at load."""
    selection = Selection(graph.target, winograd, keeps_halves, products)
    _share_constants(graph)
    steps = list(walk([step for version in graph.versions for step in version.steps]))
    hoisted = [step for version in graph.versions for step in hoist(version)]
    calls: dict[Step, list[KernelCall]] = {}
    for step in _by_weights(steps):
        selection.origins = step.origins
        if (found := calls_for(step.primitive, selection)) is not None:
            calls[step], step.primitive = found, Primitive()  # Which lets go of its weights.
    for block in (hoisted, *(version.steps for version in graph.versions)):
        _put_in(block, calls)
    return selection.setup + hoisted


def _share_constants(graph: Graph) -> None:
    """Versions of a model fold their own weights, and a file's branches may each hold a copy."""
    first: dict[tuple[DType, bytes], Buffer] = {}

    @functools.cache
    def shared(buffer: Buffer) -> Buffer:
        if buffer.data is None or buffer.mutable:
            return buffer
        digest = hashlib.sha256(buffer.data.view(np.uint8).data).digest()
        return first.setdefault((buffer.dtype, digest), buffer)

    for step in walk([step for version in graph.versions for step in version.steps]):
        if any(shared(view.buffer) is not view.buffer for view in step.primitive.reads):
            step.primitive = step.primitive.replace_views(
                lambda view: replace(view, buffer=shared(view.buffer))
            )


def _by_weights(steps: list[Step]) -> list[Step]:
    """The readers of each weight come together, so that it is freed as soon as it is packed.

    Lookups come last, since they may read what has been packed for others.
    """
    groups: dict[Hashable, list[Step]] = defaultdict(list)
    for step in steps:
        constants = (view.buffer for view in step.primitive.reads if view.buffer.data is not None)
        groups[max(constants, key=lambda buffer: buffer.capacity, default=step)].append(step)
    together = (step for group in groups.values() for step in group)
    return sorted(together, key=lambda step: isinstance(step.primitive, Gather))


def _put_in(block: Block, calls: dict[Step, list[KernelCall]]) -> None:
    steps: Block = []
    for step in block:
        for inner in step.primitive.blocks:
            _put_in(inner, calls)
        steps += [Step(call, step.origins) for call in calls[step]] if step in calls else [step]
    block[:] = steps
