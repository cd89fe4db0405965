"""Plans an arena whose sizes are open: which buffer lies on which is fixed, and a run adds it up.

A stage starts where a size is found, and where a branch does. Its buffers are ordered as a fixed
plan would have them at typical sizes, above those of earlier stages that are alive with them. A
buffer whose size changes while it is alive moves to the top whenever it outgrows its room.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.dtypes import UINT8
from onnc_wasm.ir.primitives import Block, If, Loop, Require, SetSize, Step, walk
from onnc_wasm.ir.program import Graph, Grow, Place, Region
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.plan.lifetimes import Path, Timeline
from onnc_wasm.plan.placement import Slot, aligned, neighbours, place


def move_open_scratch_to_the_arena(graph: Graph) -> None:
    for step in walk(graph.steps):
        if isinstance(call := step.primitive, KernelCall) and sizes.is_open(call.scratch_bytes):
            step.primitive = replace(call, scratch=View.empty(UINT8, [aligned(call.scratch_bytes)]))


def input_regions(graph: Graph) -> list[Region]:
    """They lie at the bottom, where every version of the model finds them.

    Any state comes next. Its size here is only for figures, since the runtime lays it out.
    """
    needs = [view.size * view.dtype.itemsize for view in graph.inputs.values()]
    if graph.state:
        needs.append(sizes.total(p.past.size * p.past.dtype.itemsize for p in graph.state.pairs))
    return [Region(n, need, (n - 1,) if n else ()) for n, need in enumerate(needs)]


def stack(graph: Graph, timeline: Timeline, slots: Mapping[Buffer, Slot]) -> dict[Buffer, int]:
    """Adds the steps that place regions, and returns the number of each buffer's."""
    inputs = {view.buffer: number for number, view in enumerate(graph.inputs.values())}
    buffers = {slot: buffer for buffer, slot in slots.items() if buffer not in inputs}
    stacker = _Stacker(timeline, buffers, len(input_regions(graph)))
    numbers = inputs | {b: stacker.numbers[slot] for b, slot in slots.items() if b not in inputs}

    def insert(block: Block, path: Path) -> None:
        steps: Block = []
        waiting: list[Region] = []
        for index, step in enumerate(block):
            waiting += stacker.stages.get((*path, index), ())
            if waiting and not isinstance(step.primitive, Require):  # A misfit is told first.
                steps.append(Step(Place(tuple(waiting))))
                waiting = []
            for number, inner in enumerate(step.primitive.blocks):
                insert(inner, (*path, index, number))
            for view in step.primitive.writes:
                if (slot := slots.get(view.buffer)) and slot in stacker.growing:
                    steps.append(Step(Grow(stacker.grown(slot, _reach(view)))))
            steps.append(step)
        waiting += stacker.stages.get((*path, len(block)), ())
        block[:] = [*steps, Step(Place(tuple(waiting)))] if waiting else steps

    insert(graph.steps, ())
    return numbers


class _Stacker:
    def __init__(self, timeline: Timeline, buffers: Mapping[Slot, Buffer], inputs: int) -> None:
        self._timeline, self._neighbours = timeline, neighbours(list(buffers))
        self._floor = (inputs - 1,) if inputs else ()
        self._setters: dict[Symbol, list[int]] = defaultdict(list)
        self._scratch: set[Buffer] = set()
        for moment, primitive in timeline.primitives.items():
            match primitive:
                case SetSize(symbol=symbol) | Loop(index=symbol):
                    self._setters[symbol].append(moment)
                case KernelCall(scratch=View(buffer)):
                    self._scratch.add(buffer)

        self.stages: dict[Path, list[Region]] = defaultdict(list)
        self.growing: set[Slot] = set()
        needs: dict[Path, dict[Slot, Size]] = defaultdict(dict)
        for slot, buffer in buffers.items():
            size = buffer.size
            if any(slot.first <= moment <= slot.last for moment in self._settings(size)):
                if sizes.is_open(size):
                    self.growing.add(slot)
                    continue
                size = sizes.high(size)
            needs[self._stage(slot, size)][slot] = size * buffer.dtype.itemsize

        self._count = itertools.count(inputs)
        self.numbers = {slot: next(self._count) for slot in buffers if slot in self.growing}
        self._under: dict[int, tuple[Path, set[int]]] = {}  # A region's block, and all below it.
        for stage, members in sorted(needs.items()):
            place(list(members))
            known: dict[Region, int] = {}
            for slot in sorted(members, key=lambda slot: slot.offset or 0):
                below = self._topmost(self._neighbours[slot], stage[:-1])
                region = Region(0, members[slot], below, buffers[slot] in self._scratch)
                if region not in known:
                    known[region] = number = next(self._count)
                    self.stages[stage].append(replace(region, number=number))
                    lower = (self._under[n][1] | {n} for n in below if n in self._under)
                    self._under[number] = stage[:-1], set().union(*lower)
                self.numbers[slot] = known[region]

    def grown(self, slot: Slot, needed: Size) -> Region:
        others = sorted({self.numbers[other] for other in self._neighbours[slot]})
        return Region(self.numbers[slot], needed, (*self._floor, *others))

    def _settings(self, size: Size) -> list[int]:
        return [moment for symbol in sizes.symbols(size) for moment in self._setters[symbol]]

    def _stage(self, slot: Slot, size: Size) -> Path:
        """The place before which its size is settled, and its branch certain to be taken."""
        paths, primitives = self._timeline.paths, self._timeline.primitives
        first = paths[slot.first]
        stages: list[Path] = [(0,)]
        for setter in (paths[moment] for moment in self._settings(size) if moment < slot.first):
            shared = _shared(setter, first)
            if shared == len(setter):
                stages.append((*setter, 0, 0))  # The index of a loop around it.
            elif shared % 2 == 0:
                stages.append((*setter[:shared], setter[shared] + 1))
        for depth in range(2, _shared(first, paths[slot.last]) + 1, 2):
            if isinstance(primitives[self._timeline.moments[first[: depth - 1]]], If):
                stages.append((*first[:depth], 0))
        return max(stages)

    def _topmost(self, slots: Iterable[Slot], block: Path) -> tuple[int, ...]:
        """Of the regions that these have so far, the ones that no other is certain to cover."""
        numbers = {self.numbers[slot] for slot in slots if slot in self.numbers}
        placed = [self._under[number] for number in numbers if number in self._under]
        covered = [under for where, under in placed if block[: len(where)] == where]
        return (*(() if covered else self._floor), *sorted(numbers.difference(*covered)))


def _shared(a: Path, b: Path) -> int:
    pairs = zip(a, b, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _reach(view: View) -> Size:
    """The bytes from the start of a buffer to the end of what a view sees."""
    pairs = zip(view.shape, view.strides, strict=True)
    steps = sizes.total((extent - 1) * sizes.maximum(stride, 0) for extent, stride in pairs)
    return (view.offset + steps + 1) * view.dtype.itemsize
