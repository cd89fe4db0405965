"""When each buffer of a run matters."""

from __future__ import annotations

from dataclasses import dataclass

from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.primitives import Block, Loop
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer


@dataclass
class Lifetime:
    """Both ends count. A moment is a step's place in `primitives.walk`, or the end of a loop."""

    first: int
    last: int


class Timeline:
    def __init__(self, graph: Graph) -> None:
        self.lifetimes: dict[Buffer, Lifetime] = {}
        self.calls: list[tuple[int, KernelCall]] = []
        self._now = 0
        self._loops: list[tuple[Lifetime, set[Buffer]]] = []
        for view in graph.inputs.values():
            self._touch(view.buffer)
        self._visit(graph.steps)
        # A caller may use an input again, and reads the outputs afterwards.
        self._now += 1
        for view in (*graph.inputs.values(), *graph.outputs.values()):
            self._touch(view.buffer)
        self._stretch_over_loops()

    def _touch(self, buffer: Buffer) -> None:
        self.lifetimes.setdefault(buffer, Lifetime(self._now, self._now)).last = self._now

    def _visit(self, block: Block) -> set[Buffer]:
        touched: set[Buffer] = set()
        for step in block:
            self._now += 1
            start, primitive = self._now, step.primitive
            own = [view.buffer for view in (*primitive.reads, *primitive.writes)]
            for buffer in own:
                self._touch(buffer)
            if isinstance(primitive, KernelCall):
                self.calls.append((start, primitive))
            within = set(own).union(*map(self._visit, primitive.blocks))
            if isinstance(primitive, Loop):
                self._now += 1
                self._loops.append((Lifetime(start, self._now), within))
            touched |= within
        return touched

    def _stretch_over_loops(self) -> None:
        """What a loop shares with the steps around it must last through all its iterations."""
        for loop, buffers in self._loops:
            for buffer in buffers:
                life = self.lifetimes[buffer]
                if life.first <= loop.first or life.last >= loop.last:
                    life.first, life.last = min(life.first, loop.first), max(life.last, loop.last)
