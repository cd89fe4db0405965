"""Fits blocks of memory together so that none overlap while both are alive."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnc_wasm.ir.sizes import Size

ALIGNMENT = 64


@dataclass(eq=False)
class Slot:
    size: int
    first: int
    last: int
    offset: int | None = None


_Size = TypeVar("_Size", int, Size)


def aligned(size: _Size) -> _Size:
    return size + -size % ALIGNMENT


# Largest first nearly always wastes nothing. The others are for the graphs where it does.
_PRIORITIES: tuple[Callable[[Slot], tuple[int, ...]], ...] = (
    lambda slot: (-slot.size,),
    lambda slot: (slot.first - slot.last, -slot.size),
    lambda slot: (-slot.size * (slot.last - slot.first + 1),),
    lambda slot: (slot.first, -slot.size),
)


def place(slots: Sequence[Slot]) -> int:
    """Gives each slot an offset, and returns the memory that all need.

    Each goes into the first gap among those alive at the same time, in the order that works best.
    """
    others, bound = neighbours(slots), peak(slots)

    def place_by(priority: Callable[[Slot], tuple[int, ...]]) -> int:
        for slot in slots:
            slot.offset = None
        for slot in sorted(slots, key=priority):
            slot.offset = first_gap(slot.size, others[slot])
        return max(((slot.offset or 0) + slot.size for slot in slots), default=0)

    needs = {}
    for priority in _PRIORITIES:
        needs[priority] = place_by(priority)
        if needs[priority] == bound:
            return bound
    return place_by(min(needs, key=needs.__getitem__))


def stacking(slots: Sequence[Slot]) -> dict[Slot, list[Slot]]:
    """For slots that are placed, from the lowest up: those alive with each that lie below it."""
    others = neighbours(slots)
    ranks = {slot: rank for rank, slot in enumerate(sorted(slots, key=lambda s: s.offset or 0))}
    return {slot: [s for s in others[slot] if ranks[s] < rank] for slot, rank in ranks.items()}


def first_gap(size: int, others: Iterable[Slot]) -> int:
    offset = 0
    for start, end in sorted((s.offset, s.offset + s.size) for s in others if s.offset is not None):
        if start - offset >= size:
            break
        offset = max(offset, end)
    return offset


def peak(slots: Sequence[Slot]) -> int:
    """The largest sum of sizes alive at once."""
    changes = [(s.first, s.size) for s in slots] + [(s.last + 1, -s.size) for s in slots]
    alive = largest = 0
    for _, change in sorted(changes):
        alive += change
        largest = max(largest, alive)
    return largest


def neighbours(slots: Sequence[Slot]) -> dict[Slot, list[Slot]]:
    """Those alive at the same time as each."""
    found: dict[Slot, list[Slot]] = {}
    alive: list[tuple[int, int, Slot]] = []
    for index, slot in enumerate(sorted(slots, key=lambda slot: slot.first)):
        while alive and alive[0][0] < slot.first:
            heapq.heappop(alive)
        found[slot] = [other for _, _, other in alive]
        for other in found[slot]:
            found[other].append(slot)
        heapq.heappush(alive, (slot.last, index, slot))
    return found
