"""Who writes and reads each buffer, kept true while passes rewrite steps."""

from collections import defaultdict

from onnc_wasm.ir.primitives import Block, Primitive, Step
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer


class Uses:
    def __init__(self, graph: Graph) -> None:
        # Dicts serve as ordered sets, which keeps builds reproducible.
        self.readers: dict[Buffer, dict[Step, None]] = defaultdict(dict)
        self.writers: dict[Buffer, dict[Step, None]] = defaultdict(dict)
        self._ports = graph.ports
        self.blocks: list[Block] = []
        self._block_of: dict[Step, Block] = {}
        self._position: dict[Step, int] = {}
        self._index(graph.steps)

    @property
    def steps(self) -> list[Step]:
        return list(self._block_of)

    def __contains__(self, step: Step) -> bool:
        return step in self._block_of

    def is_temporary(self, buffer: Buffer) -> bool:
        """Whether only steps see the buffer, and each element keeps its first value."""
        return not (buffer.mutable or buffer.data is not None or buffer in self._ports)

    def in_same_block(self, a: Step, b: Step) -> bool:
        return self._block_of[a] is self._block_of[b]

    def sole_producer(self, buffer: Buffer, consumer: Step) -> Step | None:
        """The step that fills a buffer only for `consumer`, if it could run in that one's place."""
        writers = self.writers[buffer]
        if not self.is_temporary(buffer) or len(writers) != 1 or len(self.readers[buffer]) != 1:
            return None
        (producer,) = writers
        if not self.in_same_block(producer, consumer):
            return None
        written = producer.primitive.writes
        if len(written) != 1 or not written[0].covers_buffer:
            return None
        start, end = self._position[producer], self._position[consumer]
        changing = (view.buffer for view in producer.primitive.reads if view.buffer.mutable)
        if any(start < self._position[w] <= end for b in changing for w in self.writers[b]):
            return None
        return producer

    def merge(self, producer: Step, consumer: Step, fused: Primitive) -> None:
        """Replaces two steps by one, at the place of the later."""
        self.remove(producer)
        self.rewrite(consumer, fused)
        consumer.origins = tuple(dict.fromkeys(producer.origins + consumer.origins))

    def rewrite(self, step: Step, primitive: Primitive) -> None:
        self._forget(step)
        step.primitive = primitive
        self._record(step)

    def remove(self, step: Step) -> None:
        self._forget(step)
        del self._block_of[step]

    def tidy(self) -> None:
        """Takes the removed steps out of their blocks."""
        for block in self.blocks:
            block[:] = [step for step in block if step in self]

    def _index(self, block: Block) -> None:
        self.blocks.append(block)
        for step in block:
            self._block_of[step] = block
            self._position[step] = len(self._position)
            self._record(step)
            for inner in step.primitive.blocks:
                self._index(inner)

    def _record(self, step: Step) -> None:
        for view in step.primitive.reads:
            self.readers[view.buffer][step] = None
        for view in step.primitive.writes:
            self.writers[view.buffer][step] = None

    def _forget(self, step: Step) -> None:
        for view in step.primitive.reads:
            self.readers[view.buffer].pop(step, None)
        for view in step.primitive.writes:
            self.writers[view.buffer].pop(step, None)
