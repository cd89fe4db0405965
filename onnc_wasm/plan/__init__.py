"""Gives every buffer its place: a fixed one, or where sizes are open, a region."""

import heapq
from collections.abc import Iterable

from onnc_wasm import limits
from onnc_wasm.artifact.weight_file import HEADER_BYTES
from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.primitives import Block, walk
from onnc_wasm.ir.program import Graph, Placement, Program, calls_in, region_spans
from onnc_wasm.ir.view import Buffer
from onnc_wasm.plan import regions
from onnc_wasm.plan.lifetimes import Timeline
from onnc_wasm.plan.placement import Slot, aligned, first_gap, peak, place
from onnc_wasm.plan.steadiness import is_steady
from onnc_wasm.support.text import bytes_text

LARGEST_SHOWN = 5


def plan_memory(graph: Graph, setup: Block) -> Program:
    made_at_load = {view.buffer for step in setup for view in step.primitive.writes}
    main, *others = (_Arena(version, made_at_load) for version in graph.versions)
    lasting = list(dict.fromkeys(buffer for arena in (main, *others) for buffer in arena.lasting))
    weights, expanded, weight_bytes = _load_slots(setup, lasting)
    ends = [weight_bytes, *((slot.offset or 0) + slot.size for slot in expanded.values())]
    arena_offset = max(ends)
    if not graph.is_open:
        kept = [slot for slot in (*weights.values(), *expanded.values()) if slot.last > len(setup)]
        arena_offset = first_gap(main.bytes, [Slot(HEADER_BYTES, 0, 0, 0), *kept])
        ends.append(arena_offset + main.bytes)
    state_offset = aligned(max(ends))
    if graph.state and not graph.is_open:
        pairs = graph.state.pairs
        ends.append(state_offset + sum(aligned(p.past.capacity) * (1 + p.may_move) for p in pairs))
        lasting += (pair.past for pair in pairs)
    _check_limits(graph, setup, lasting if graph.is_open else [*main.places, *lasting], max(ends))
    calls = calls_in([*setup, *(step for version in graph.versions for step in version.steps)])
    scratch = (sizes.high(call.scratch_bytes) for _, call in calls if call.scratch is None)
    return Program(
        graph=graph,
        setup=setup,
        weights={buffer: slot.offset or 0 for buffer, slot in weights.items()},
        expanded={buffer: slot.offset or 0 for buffer, slot in expanded.items()},
        arena=main.places,
        weight_bytes=weight_bytes,
        arena_offset=arena_offset,
        arena_bytes=main.bytes,
        peak_live_bytes=main.peak_live_bytes,
        memory_bytes=max(ends),
        scratch_bytes=aligned(max(scratch, default=0)),
        input_regions=main.input_regions,
        fallback_arena=others[0].places if others else {},
        state_offset=state_offset,
        is_steady=is_steady(graph),
    )


class _Arena:
    """The buffers of one version of a model."""

    def __init__(self, graph: Graph, made_at_load: set[Buffer]) -> None:
        regions.move_open_scratch_to_the_arena(graph)
        timeline = Timeline(graph)
        self.lasting = [b for b in timeline.lifetimes if b.data is not None or b in made_at_load]
        slots = _arena_slots(timeline, graph.ports, {*self.lasting, *graph.state_buffers})
        distinct = list(dict.fromkeys(slots.values()))
        self.peak_live_bytes = peak(distinct)
        self.input_regions = tuple(regions.input_regions(graph) if graph.is_open else ())
        numbers: dict[Buffer, int] = {}
        if graph.is_open:
            numbers = regions.stack(graph, timeline, slots)
            spans = region_spans(self.input_regions, graph.steps, {})
            self.bytes = max((end for _, end in spans.values()), default=0)
            for buffer, slot in slots.items():
                slot.offset = spans.get(numbers[buffer], (0, 0))[0]
        else:
            self.bytes = place(distinct)
        self.places = {
            buffer: Placement(slot.offset or 0, life.first, life.last, numbers.get(buffer))
            for buffer, slot in slots.items()
            for life in [timeline.lifetimes[buffer]]
        }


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
    for now, call in timeline.primitives.items():
        if not isinstance(call, KernelCall):
            continue
        spent = [
            b for b in call.overwrites if b in slots and b not in ports and lives[b].last == now
        ]
        output = call.writes[0].buffer
        if spent and output in slots and lives[output].first == now:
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


def _check_limits(graph: Graph, setup: Block, buffers: list[Buffer], memory_bytes: int) -> None:
    try:
        limits.check_memory("the model", memory_bytes)
        for buffer in buffers:
            limits.check_shape("a tensor", [buffer.capacity // buffer.dtype.itemsize])
    except Error as error:
        owners = {view.buffer: f"input {name!r}" for name, view in graph.inputs.items()}
        pairs = graph.state.pairs if graph.state else ()
        owners |= {pair.past: f"state {pair.input!r}" for pair in pairs}
        for step in walk([*setup, *graph.steps]):
            for view in (*step.primitive.writes, *step.primitive.reads):
                owners.setdefault(view.buffer, str(step.origins[-1]) if step.origins else "")
        largest = heapq.nlargest(LARGEST_SHOWN, buffers, key=lambda buffer: buffer.capacity)
        lines = (f"  {bytes_text(b.capacity)} for {owners.get(b, 'weights')}" for b in largest)
        raise Error("\n".join([f"{error}. Its largest tensors take", *lines])) from None
