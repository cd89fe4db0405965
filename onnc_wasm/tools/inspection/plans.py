"""Describes a program's calls and buffers in terms of the model's nodes."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.primitives import Origin, walk
from onnc_wasm.ir.program import Graph, Program, calls_in, region_spans
from onnc_wasm.ir.sizes import Symbol
from onnc_wasm.ir.view import View
from onnc_wasm.plan.lifetimes import Timeline
from onnc_wasm.plan.placement import Slot, peak
from onnc_wasm.tools.inspection.records import ArenaBuffer, Call, Node, Plan


def describe(program: Program, nodes: Sequence[Node], given: Mapping[str, int]) -> Plan:
    """`given` has the inputs' and the state's sizes. Others are at their largest, or typical."""
    values = {symbol: given[symbol.name] for symbol in _given_symbols(program.graph)}
    finder = _NodeFinder(nodes)
    numbers = {buffer: number for number, buffer in enumerate(program.arena)}

    def in_arena(views: Iterable[View]) -> tuple[int, ...]:
        return tuple(sorted({numbers[view.buffer] for view in views if view.buffer in numbers}))

    calls = tuple(
        Call(
            label=made.label,
            nodes=finder.find(step.origins),
            flops=sizes.typical(made.flops, values),
            scratch_bytes=sizes.typical(made.scratch_bytes, values),
            reads=in_arena(view for part in made.parts for view in part.reads),
            writes=in_arena(made.writes),
        )
        for step in walk(program.graph.steps)
        if isinstance(made := step.primitive, KernelCall)
    )
    return Plan(
        calls=calls,
        buffers=_buffers(program, values),
        flops=sum(each.flops for each in calls),
        weight_file_bytes=program.weight_bytes,
        arena_bytes=program.arena_at(values),
        peak_live_bytes=_peak(program, values)
        if program.graph.is_open
        else program.peak_live_bytes,
        memory_bytes=program.memory_at(values),
        is_open=program.graph.is_open,
    )


def _given_symbols(graph: Graph) -> set[Symbol]:
    """Also the state's, as the steps know them: those in `graph.state` belong to no program."""
    found = set(graph.given_symbols)
    for _, call in calls_in(graph.steps) if graph.state else ():
        found.update(sizes.symbols(call.flops))
        for view in (*call.reads, *call.writes):
            found.update(view.symbols, sizes.symbols(view.buffer.size))
    return {symbol for symbol in found if symbol.given}


def _peak(program: Program, values: Mapping[Symbol, int]) -> int:
    """Of an open arena. A region counts once while any of its buffers is alive."""
    spans = region_spans(program.input_regions, program.graph.steps, values)
    uses: dict[int, list[Slot]] = defaultdict(list)
    for place in sorted(program.arena.values(), key=lambda place: place.first):
        if place.region in spans:
            slots = uses[place.region]
            if slots and place.first <= slots[-1].last:  # It overwrites the one before.
                slots[-1].last = max(slots[-1].last, place.last)
            else:
                start, end = spans[place.region]
                slots.append(Slot(end - start, place.first, place.last))
    return peak([slot for slots in uses.values() for slot in slots])


def _buffers(program: Program, values: Mapping[Symbol, int]) -> tuple[ArenaBuffer, ...]:
    """The planner's moments count every step; a report's, only calls."""
    graph = program.graph
    timeline = Timeline(graph)
    moments = [now for now, step in timeline.primitives.items() if isinstance(step, KernelCall)]
    ports = {view.buffer: name for name, view in (*graph.outputs.items(), *graph.inputs.items())}
    spans = region_spans(program.input_regions, graph.steps, values)
    buffers = []
    for buffer, place in program.arena.items():
        life = timeline.lifetimes[buffer]
        last = max(bisect.bisect_right(moments, life.last) - 1, 0)
        first = min(bisect.bisect_left(moments, life.first), last)
        offset, size = place.offset, buffer.capacity
        if place.region is not None:
            offset, end = spans.get(place.region, (0, 0))
            size = min(sizes.typical(buffer.size, values) * buffer.dtype.itemsize, end - offset)
        buffers.append(ArenaBuffer(buffer.dtype.name, offset, size, first, last, ports.get(buffer)))
    return tuple(buffers)


class _NodeFinder:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._by_name = {node.name: index for index, node in enumerate(nodes)}
        self._by_origin = {
            Origin(node.operator.rpartition(".")[2], node.name): index
            for index, node in enumerate(nodes)
        }

    def find(self, origins: Iterable[Origin]) -> tuple[int, ...]:
        found = (self._find(origin) for origin in origins if origin.operator != "output")
        return tuple(sorted({index for index in found if index is not None}))

    def _find(self, origin: Origin) -> int | None:
        """The parts of an operator that ONNX defines as a function are named NODE/PART."""
        name = origin.name
        while name and name not in self._by_name:
            name = name.rpartition("/")[0]
        return self._by_origin.get(origin, self._by_name.get(name))
