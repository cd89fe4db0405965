"""A model as steps: first of primitives, then of kernel calls with every buffer placed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onnc_wasm.artifact.variants import CACHE_LINE, WASM, Target
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import RANDOM_STREAM, KernelCall
from onnc_wasm.ir.dtypes import DType
from onnc_wasm.ir.primitives import Block, Primitive, Require, Step, walk
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.ir.view import Buffer, View


@dataclass(frozen=True)
class TiedPair:
    """An input, and the output that feeds it. In each run the runtime says where they lie."""

    input: str
    output: str
    past: Buffer
    next: Buffer
    shape: tuple[int | Symbol, ...]
    # It is row-major with `room` places along `axis`. With no axis, `room` counts elements.
    axis: int | None
    room: Symbol | None
    is_cache: bool  # Some runs append to it.
    may_move: bool  # Some runs do not keep all of its past, so it needs a second place.


@dataclass(frozen=True)
class State:
    """What outlives a run."""

    pairs: tuple[TiedPair, ...]
    # The runtime gives these. One that is `like` an input's keeps its value from the first run.
    symbols: tuple[Symbol, ...]
    can_truncate: bool  # A run that appends to a cache changes nothing else.

    @property
    def buffers(self) -> set[Buffer]:
        return {buffer for pair in self.pairs for buffer in (pair.past, pair.next)}


@dataclass
class Graph:
    """Each input and output is dense and has a buffer to itself."""

    inputs: dict[str, View]
    outputs: dict[str, View]
    steps: Block
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By output.
    # The ports that hold indices into `words`, or past its end for the other strings of a run.
    string_ports: set[str] = field(default_factory=set)
    words: tuple[str, ...] = ()
    # Of the outputs whose rank varies. Any axes before those that count are of size 1.
    ranks: dict[str, Size] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # What was assumed, for the user to see.
    # It rounds floats to 8 bits, where a last bit can become a whole step. So no engine may fuse.
    reproducible: bool = False
    halves: tuple[DType, ...] = ()  # The 16-bit float types in which the file holds constants.
    # Of quantised weights that became floats: how many values share a scale, or 0 for a channel.
    weight_blocks: frozenset[int] = frozenset()
    target: Target = WASM  # For which kernels are chosen and weights packed.
    is_open: bool = False  # Some size has no bound, so memory grows as runs need it.
    # The same model with nothing assumed of its sizes, for the runs that fail a check of this one.
    fallback: Graph | None = None
    state: State | None = None
    cut_lengths: tuple[Size, ...] = ()  # Of the axes of which outputs have only the last place.

    @property
    def versions(self) -> list[Graph]:
        return [self, self.fallback] if self.fallback else [self]

    @property
    def checks(self) -> list[Require]:
        """Those that every run meets, and that the inputs' shapes decide."""
        checks = (step.primitive for step in self.steps if isinstance(step.primitive, Require))
        return [check for check in checks if all(symbol.given for symbol in check.symbols)]

    @property
    def ports(self) -> set[Buffer]:
        ports = {view.buffer for view in (*self.inputs.values(), *self.outputs.values())}
        return ports | self.state_buffers

    @property
    def state_buffers(self) -> set[Buffer]:
        return self.state.buffers if self.state else set()

    @property
    def state_symbols(self) -> tuple[Symbol, ...]:
        return self.state.symbols if self.state else ()

    @property
    def given_symbols(self) -> list[Symbol]:
        found = {symbol for view in self.inputs.values() for symbol in view.symbols}
        return sorted(found, key=str)


@dataclass(frozen=True)
class Region:
    """A part of an open arena, which starts where the highest of the regions `below` it ends."""

    number: int
    bytes: Size
    below: tuple[int, ...]
    per_thread: bool = False


@dataclass(frozen=True)
class Place(Primitive):
    """Works out where regions lie, in order, and grows the memory to hold them."""

    regions: tuple[Region, ...]


@dataclass(frozen=True)
class Grow(Primitive):
    """Sees that a region has room, and keeps what it holds."""

    region: Region


@dataclass(frozen=True)
class Placement:
    """Where a buffer lies, and the first and last moment at which it matters."""

    offset: int  # In an open arena, at typical sizes.
    first: int
    last: int
    region: int | None = None


@dataclass(frozen=True)
class Program:
    """Memory is one block. The weight file is read to its start, and `setup` runs once.

    `weights` and `expanded` give offsets in that block, for the buffers that the file holds and
    that `setup` writes; `arena` gives offsets from `arena_offset`, for those of a run. An open
    arena lies apart from the block, and its figures here are for typical sizes.
    """

    graph: Graph
    setup: Block
    weights: dict[Buffer, int]
    expanded: dict[Buffer, int]
    arena: dict[Buffer, Placement]
    weight_bytes: int
    arena_offset: int
    arena_bytes: int
    peak_live_bytes: int  # The largest sum of buffers alive at once: no arena could be smaller.
    memory_bytes: int
    scratch_bytes: int  # For each thread, beside the block.
    input_regions: tuple[Region, ...] = ()
    fallback_arena: dict[Buffer, Placement] = field(default_factory=dict)
    state_offset: int = 0  # In an open build the state is the last of `input_regions` instead.
    is_steady: bool = False  # The sizes of a run settle about how long it takes.

    @property
    def calls(self) -> list[tuple[Step, KernelCall]]:
        """Those of the setup, then those of a run."""
        return calls_in([*self.setup, *self.graph.steps])

    @property
    def all_calls(self) -> list[tuple[Step, KernelCall]]:
        """With those of the fallback after them, as the generated code numbers them."""
        return calls_in(
            [*self.setup, *(step for each in self.graph.versions for step in each.steps)]
        )

    @property
    def is_random(self) -> bool:
        return any(call.kernel is RANDOM_STREAM for _, call in self.calls)

    def arena_at(self, values: Mapping[Symbol, int]) -> int:
        """The bytes that a run on one thread needs, with typical values for other sizes."""
        if not self.graph.is_open:
            return self.arena_bytes
        spans = region_spans(self.input_regions, self.graph.steps, values)
        return max((end for _, end in spans.values()), default=0)

    def memory_at(self, values: Mapping[Symbol, int]) -> int:
        """The weights as loaded, the arena and one thread's scratch."""
        return self.memory_bytes + self.scratch_bytes + self.graph.is_open * self.arena_at(values)


def calls_in(block: Block) -> list[tuple[Step, KernelCall]]:
    return [(s, s.primitive) for s in walk(block) if isinstance(s.primitive, KernelCall)]


def regions_in(block: Block) -> Iterator[Region]:
    for step in walk(block):
        match step.primitive:
            case Place(regions):
                yield from regions
            case Grow(region):
                yield region


def region_spans(
    inputs: tuple[Region, ...], steps: Block, values: Mapping[Symbol, int]
) -> dict[int, tuple[int, int]]:
    """The start and end of each region, as a run through every branch would have them."""
    spans: dict[int, tuple[int, int]] = {}
    for region in (*inputs, *regions_in(steps)):
        start = max((spans[number][1] for number in region.below if number in spans), default=0)
        size = max(sizes.typical(region.bytes, values), 0)
        spans[region.number] = start, start + size + -size % CACHE_LINE
    return spans
