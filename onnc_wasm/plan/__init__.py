"""Gives every buffer a fixed place in one block of memory."""

from collections.abc import Iterable

from onnc_wasm import limits
from onnc_wasm.artifact.weight_file import HEADER_BYTES
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.primitives import Block, walk
from onnc_wasm.ir.program import Graph, Placement, Program
from onnc_wasm.ir.view import Buffer
from onnc_wasm.plan.lifetimes import Timeline
from onnc_wasm.plan.placement import Slot, aligned, first_gap, peak, place


def plan_memory(graph: Graph, setup: Block) -> Program:
    timeline = Timeline(graph)
    made_at_load = {view.buffer for step in setup for view in step.primitive.writes}
    lasting = [b for b in timeline.lifetimes if b.data is not None or b in made_at_load]
    slots = _arena_slots(timeline, graph.ports, set(lasting))
    distinct = list(dict.fromkeys(slots.values()))
    arena_bytes = place(distinct)
    arena = {
        buffer: Placement(slot.offset or 0, life.first, life.last)
        for buffer, slot in slots.items()
        for life in [timeline.lifetimes[buffer]]
    }

    weights, expanded, weight_bytes = _load_slots(setup, lasting)
    survivors = [slot for slot in (*weights.values(), *expanded.values()) if slot.last > len(setup)]
    arena_offset = first_gap(arena_bytes, [Slot(HEADER_BYTES, 0, 0, 0), *survivors])
    ends = ((slot.offset or 0) + slot.size for slot in expanded.values())
    memory_bytes = max(weight_bytes, arena_offset + arena_bytes, *ends)
    _check_limits([*arena, *lasting], memory_bytes)
    calls = (step.primitive for step in walk([*setup, *graph.steps]))
    return Program(
        graph=graph,
        setup=setup,
        weights={buffer: slot.offset or 0 for buffer, slot in weights.items()},
        expanded={buffer: slot.offset or 0 for buffer, slot in expanded.items()},
        arena=arena,
        weight_bytes=weight_bytes,
        arena_offset=arena_offset,
        arena_bytes=arena_bytes,
        peak_live_bytes=peak(distinct),
        memory_bytes=memory_bytes,
        scratch_bytes=aligned(
            max((c.scratch_bytes for c in calls if isinstance(c, KernelCall)), default=0)
        ),
    )


def _arena_slots(
    timeline: Timeline, ports: set[Buffer], lasting: set[Buffer]
) -> dict[Buffer, Slot]:
    """A call's output shares the slot of an input that it may overwrite and that dies with it."""
    lives = timeline.lifetimes
    slots = {
        buffer: Slot(aligned(buffer.capacity), life.first, life.last)
        for buffer, life in lives.items()
        if buffer not in lasting
    }
    for now, call in timeline.calls:
        spent = [
            b for b in call.overwrites if b in slots and b not in ports and lives[b].last == now
        ]
        output = call.writes[0].buffer
        if spent and lives[output].first == now:
            shared = slots[spent[0]]
            shared.size, shared.last = max(shared.size, slots[output].size), lives[output].last
            slots[output] = shared
    return slots


def _load_slots(
    setup: Block, lasting: Iterable[Buffer]
) -> tuple[dict[Buffer, Slot], dict[Buffer, Slot], int]:
    """The places of what the weight file holds, of what setup writes, and the file's size.

    What only setup reads comes last in the file, so that later results and the arena can take
    its place.
    """
    last_use = dict.fromkeys(lasting, len(setup) + 1)
    reads = {view.buffer: now for now, step in enumerate(setup) for view in step.primitive.reads}
    last_use |= {buffer: now for buffer, now in reads.items() if buffer not in last_use}
    weights, end = {}, HEADER_BYTES
    for buffer, last in last_use.items():
        if buffer.data is not None:
            weights[buffer] = Slot(aligned(buffer.capacity), 0, last, end)
            end += weights[buffer].size

    expanded: dict[Buffer, Slot] = {}
    kept = sum(slot.size for slot in weights.values() if slot.last > len(setup))
    taken = [Slot(HEADER_BYTES + kept, 0, len(setup) + 1, 0)]
    taken += (slot for slot in weights.values() if slot.last <= len(setup))
    for now, step in enumerate(setup):
        taken = [slot for slot in taken if slot.last >= now]
        for buffer in (v.buffer for v in step.primitive.writes if v.buffer not in expanded):
            size = aligned(buffer.capacity)
            expanded[buffer] = Slot(size, now, last_use.get(buffer, now), first_gap(size, taken))
            taken.append(expanded[buffer])
    return weights, expanded, end


def _check_limits(buffers: Iterable[Buffer], memory_bytes: int) -> None:
    limits.check_memory("the model", memory_bytes)
    for buffer in buffers:
        limits.check_shape("a tensor", [buffer.capacity // buffer.dtype.itemsize])
