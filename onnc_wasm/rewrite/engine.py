"""Applies patterns. They see who writes and reads each buffer, and never the order of steps."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, TypeAlias, TypeVar

from onnc_wasm.ir.primitives import Block, Primitive, Step
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer

_Kind: TypeAlias = type[Primitive] | UnionType
_Fuse = TypeVar("_Fuse", bound=Callable[..., Primitive | tuple[Primitive, ...] | None])
_Find = TypeVar("_Find", bound="Callable[[Dataflow, Step, Any], Rewrite | None]")


@dataclass(frozen=True)
class Rewrite:
    """`primitives` take the place of `steps`. Each of `others` gets a primitive where it stands."""

    steps: Collection[Step]
    primitives: Sequence[Primitive]
    others: Mapping[Step, Primitive] = field(default_factory=dict)


class Dataflow:
    """The writers and readers of each buffer, kept true through rewrites."""

    def __init__(self, graph: Graph) -> None:
        # Dicts serve as ordered sets, which keeps builds reproducible.
        self.readers: dict[Buffer, dict[Step, None]] = defaultdict(dict)
        self.writers: dict[Buffer, dict[Step, None]] = defaultdict(dict)
        self._ports = graph.ports
        self._blocks: list[Block] = []
        self._block_of: dict[Step, Block] = {}
        # Steps that replace one extend its position, which sorts them just where it stood.
        self._position: dict[Step, tuple[int, ...]] = {}
        self._index(graph.steps)

    @property
    def steps(self) -> list[Step]:
        return self.in_order(self._block_of)

    def in_order(self, steps: Iterable[Step]) -> list[Step]:
        """An order in which they can run."""
        return sorted(steps, key=self._position.__getitem__)

    def __contains__(self, step: Step) -> bool:
        return step in self._block_of

    def is_temporary(self, buffer: Buffer) -> bool:
        """Whether only steps see the buffer, and each element keeps its first value."""
        return not (buffer.mutable or buffer.data is not None or buffer in self._ports)

    def in_one_block(self, *steps: Step) -> bool:
        return all(self._block_of[step] is self._block_of[steps[0]] for step in steps)

    def could_run_at(self, step: Step, later: Step) -> bool:
        """Whether a step would read the same values where a later one stands."""
        return self.in_one_block(step, later) and not self._changes(step, self._position[later])

    def chains(self, last: Step, kinds: Sequence[_Kind]) -> Iterator[list[Step]]:
        """Steps of these kinds, each filling one buffer that only the next reads."""
        if not isinstance(last.primitive, kinds[-1]):
            return
        if len(kinds) == 1:
            yield [last]
            return
        for buffer in dict.fromkeys(view.buffer for view in last.primitive.reads):
            if self.is_temporary(buffer) and len(self.writers[buffer]) == 1:
                (producer,) = self.writers[buffer]
                written, *others = producer.primitive.writes
                fills = written.unexpand().covers_buffer and not others
                if fills and len(self.readers[buffer]) == 1:
                    yield from ([*chain, last] for chain in self.chains(producer, kinds[:-1]))

    def delayed_by(self, steps: Collection[Step]) -> list[Step] | None:
        """What has to wait if `steps` all run where the last stands. None if they cannot."""
        end = max(map(self._position.__getitem__, steps))
        moved, delayed = [step for step in steps if self._position[step] < end], []
        for step in moved:
            writes = [view.buffer for view in step.primitive.writes]
            if not writes or any(buffer.mutable for buffer in writes) or self._changes(step, end):
                return None
            for reader in (reader for buffer in writes for reader in self.readers[buffer]):
                if reader in steps and step not in steps:
                    return None  # A value would leave the steps and come back.
                early = self._position[step] < self._position[reader] < end
                if early and reader not in steps and reader not in delayed:
                    moved.append(reader)
                    delayed.append(reader)
        return self.in_order(delayed) if self.in_one_block(*steps, *delayed) else None

    def apply(self, rewrite: Rewrite) -> list[Step] | None:
        """The new steps, or None if the old ones cannot run together."""
        if (delayed := self.delayed_by(rewrite.steps)) is None:
            return None
        old = self.in_order(rewrite.steps)
        block, end = self._block_of[old[-1]], self._position[old[-1]]
        origins = tuple(dict.fromkeys(origin for step in old for origin in step.origins))
        read = [view.buffer for step in old for view in step.primitive.reads]
        for step in old:
            self._forget(step)
            self._remove(step)
        self.replace(rewrite.others)
        new = [Step(primitive, origins) for primitive in rewrite.primitives]
        for number, step in enumerate(placed := [*new, *delayed]):
            self._record(step, block, (*end, number) if len(placed) > 1 else end)
        absorbed = [origin for step in self._drop_unread(read) for origin in step.origins]
        for step in new if absorbed else ():
            step.origins = tuple(dict.fromkeys([*absorbed, *origins]))
        return new

    def replace(self, primitives: Mapping[Step, Primitive]) -> None:
        """Gives steps other primitives where they stand."""
        for step in primitives:
            self._forget(step)
        for step, primitive in primitives.items():
            step.primitive = primitive
            self._record(step, self._block_of[step], self._position[step])

    def write_back(self) -> None:
        for block in self._blocks:
            block.clear()
        for step in self.steps:
            self._block_of[step].append(step)

    def _changes(self, step: Step, end: tuple[int, ...]) -> bool:
        """Whether something that a step reads is written again up to that position."""
        reads = (view.buffer for view in step.primitive.reads if view.buffer.mutable)
        changes = (self._position[writer] for buffer in reads for writer in self.writers[buffer])
        return any(self._position[step] < change <= end for change in changes)

    def _drop_unread(self, buffers: list[Buffer]) -> list[Step]:
        """A pattern may look through a step and leave it. It goes with its last reader."""

        def is_unread(buffer: Buffer) -> bool:
            return self.is_temporary(buffer) and not self.readers[buffer]

        dropped = []
        while buffers:
            buffer = buffers.pop()
            for step in list(self.writers[buffer]) if is_unread(buffer) else ():
                if all(is_unread(view.buffer) for view in step.primitive.writes):
                    self._forget(step)
                    dropped.append(step)
                    buffers += (view.buffer for view in step.primitive.reads)
        dropped = self.in_order(dropped)
        for step in dropped:
            self._remove(step)
        return dropped

    def _remove(self, step: Step) -> None:
        del self._block_of[step], self._position[step]
        step.primitive = Primitive()

    def _index(self, block: Block) -> None:
        self._blocks.append(block)
        for step in block:
            self._record(step, block, (len(self._position),))
            for inner in step.primitive.blocks:
                self._index(inner)

    def _record(self, step: Step, block: Block, position: tuple[int, ...]) -> None:
        self._block_of[step], self._position[step] = block, position
        for view in step.primitive.reads:
            self.readers[view.buffer][step] = None
        for view in step.primitive.writes:
            self.writers[view.buffer][step] = None

    def _forget(self, step: Step) -> None:
        for view in step.primitive.reads:
            self.readers[view.buffer].pop(step, None)
            if view.buffer.data is not None and not self.readers[view.buffer]:
                del self.readers[view.buffer]  # A weight that has been folded can now be freed.
                self.writers.pop(view.buffer, None)
        for view in step.primitive.writes:
            self.writers[view.buffer].pop(step, None)


class Pass:
    """A list of patterns. Each step is offered to them in order, and so is what replaces it."""

    def __init__(self, *, consumers_first: bool = False) -> None:
        self.patterns: dict[str, Callable[[Dataflow, Step], Iterator[Rewrite]]] = {}
        self._consumers_first = consumers_first

    def fusion(self, *kinds: _Kind) -> Callable[[_Fuse], _Fuse]:
        """Adds a function from a chain of such primitives to what replaces them, or None.

        Only the next step reads a result, but it may do so through any view, and more than once.
        A replacement that would still read it is not taken.
        """

        def register(fuse: _Fuse) -> _Fuse:
            def rewrites(flow: Dataflow, last: Step) -> Iterator[Rewrite]:
                for chain in flow.chains(last, kinds):
                    if fused := fuse(*(step.primitive for step in chain)):
                        primitives = fused if isinstance(fused, tuple) else (fused,)
                        if not _reads_what_is_gone(primitives, chain):
                            yield Rewrite(chain, primitives)

            self.patterns[fuse.__name__] = rewrites
            return fuse

        return register

    def around(self, kind: _Kind) -> Callable[[_Find], _Find]:
        """Adds a function that follows the dataflow from a step, for what is no plain chain."""

        def register(find: _Find) -> _Find:
            def rewrites(flow: Dataflow, step: Step) -> Iterator[Rewrite]:
                if isinstance(step.primitive, kind) and (found := find(flow, step, step.primitive)):
                    yield found

            self.patterns[find.__name__] = rewrites
            return find

        return register

    def apply(self, flow: Dataflow) -> None:
        pending = flow.steps if self._consumers_first else flow.steps[::-1]
        while pending:
            if (step := pending.pop()) in flow:
                rewrites = (r for pattern in self.patterns.values() for r in pattern(flow, step))
                pending += next((new for new in map(flow.apply, rewrites) if new is not None), [])


def _reads_what_is_gone(primitives: Sequence[Primitive], chain: list[Step]) -> bool:
    gone = {view.buffer for step in chain[:-1] for view in step.primitive.writes}
    gone -= {view.buffer for primitive in primitives for view in primitive.writes}
    return any(view.buffer in gone for primitive in primitives for view in primitive.reads)
