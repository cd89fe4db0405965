"""When each buffer of a run matters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from onnc_wasm.ir.primitives import Block, Loop, Primitive
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer

# Where a step stands: its index, after that of each step around it and the number of its block.
Path: TypeAlias = tuple[int, ...]


@dataclass
class Lifetime:
    """Both ends count. A moment is a step's place in `primitives.walk`, or the end of a loop."""

    first: int
    last: int


class Timeline:
    def __init__(self, graph: Graph) -> None:
        self.lifetimes: dict[Buffer, Lifetime] = {}
        self.primitives: dict[int, Primitive] = {}
        self.paths: dict[int, Path] = {0: (0,)}
        self.moments: dict[Path, int] = {}
        self._now = 0
        self._loops: list[tuple[Lifetime, set[Buffer]]] = []
        for view in graph.inputs.values():
            self._touch(view.buffer)
        self._visit(graph.steps, ())
        # A caller may use an input again, and reads the outputs afterwards.
        self._now += 1
        self.paths[self._now] = (len(graph.steps),)
        for view in (*graph.inputs.values(), *graph.outputs.values()):
            self._touch(view.buffer)
        self._stretch_over_loops()

    def _touch(self, buffer: Buffer) -> None:
        self.lifetimes.setdefault(buffer, Lifetime(self._now, self._now)).last = self._now

    def _visit(self, block: Block, path: Path) -> set[Buffer]:
        touched: set[Buffer] = set()
        for index, step in enumerate(block):
            self._now += 1
            start, primitive = self._now, step.primitive
            own = [view.buffer for view in (*primitive.reads, *primitive.writes)]
            for buffer in own:
                self._touch(buffer)
            here = (*path, index)
            self.primitives[start], self.paths[start], self.moments[here] = primitive, here, start
            blocks = enumerate(primitive.blocks)
            within = set(own).union(*(self._visit(inner, (*here, n)) for n, inner in blocks))
            if isinstance(primitive, Loop):
                self._now += 1
                self.paths[self._now] = here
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
