"""Describes a program's calls and buffers in terms of the model's nodes."""

import bisect
from collections.abc import Iterable, Sequence

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.primitives import Origin, walk
from onnc_wasm.ir.program import Program
from onnc_wasm.ir.view import View
from onnc_wasm.plan.lifetimes import Timeline
from onnc_wasm.tools.inspection.records import Buffer, Call, Node, Plan


def describe(program: Program, nodes: Sequence[Node]) -> Plan:
    finder = _NodeFinder(nodes)
    numbers = {buffer: number for number, buffer in enumerate(program.arena)}

    def in_arena(views: Iterable[View]) -> tuple[int, ...]:
        return tuple(sorted({numbers[view.buffer] for view in views if view.buffer in numbers}))

    calls = tuple(
        Call(
            label=made.label,
            nodes=finder.find(step.origins),
            flops=sizes.typical(made.flops),
            scratch_bytes=sizes.typical(made.scratch_bytes),
            reads=in_arena(view for part in made.parts for view in part.reads),
            writes=in_arena(made.writes),
        )
        for step in walk(program.graph.steps)
        if isinstance(made := step.primitive, KernelCall)
    )
    return Plan(
        calls=calls,
        buffers=_buffers(program),
        flops=sum(each.flops for each in calls),
        weight_file_bytes=program.weight_bytes,
        arena_bytes=program.arena_bytes,
        peak_live_bytes=program.peak_live_bytes,
        memory_bytes=program.memory_bytes + program.scratch_bytes,
    )


def _buffers(program: Program) -> tuple[Buffer, ...]:
    """The planner's moments count every step; a report's, only calls."""
    graph = program.graph
    timeline = Timeline(graph)
    moments = [now for now, step in timeline.primitives.items() if isinstance(step, KernelCall)]
    ports = {view.buffer: name for name, view in (*graph.outputs.items(), *graph.inputs.items())}
    buffers = []
    for buffer, place in program.arena.items():
        life = timeline.lifetimes[buffer]
        last = max(bisect.bisect_right(moments, life.last) - 1, 0)
        first = min(bisect.bisect_left(moments, life.first), last)
        buffers.append(
            Buffer(buffer.dtype.name, place.offset, buffer.capacity, first, last, ports.get(buffer))
        )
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
