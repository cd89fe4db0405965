"""A model as steps: first of primitives, then of kernel calls with every buffer placed."""

from dataclasses import dataclass, field

from onnc_wasm.artifact.variants import WASM, Target
from onnc_wasm.ir.call import RANDOM_STREAM, KernelCall
from onnc_wasm.ir.primitives import Block, Step, walk
from onnc_wasm.ir.sizes import Symbol
from onnc_wasm.ir.view import Buffer, View


@dataclass
class Graph:
    """Each input and output is dense and has a buffer to itself."""

    inputs: dict[str, View]
    outputs: dict[str, View]
    steps: Block
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By output.
    notes: tuple[str, ...] = ()  # What was assumed, for the user to see.
    # It rounds floats to 8 bits, where a last bit can become a whole step. So no engine may fuse.
    reproducible: bool = False
    target: Target = WASM  # For which kernels are chosen and weights packed.

    @property
    def ports(self) -> set[Buffer]:
        return {view.buffer for view in (*self.inputs.values(), *self.outputs.values())}

    @property
    def given_symbols(self) -> list[Symbol]:
        found = {symbol for view in self.inputs.values() for symbol in view.symbols}
        return sorted(found, key=str)


@dataclass(frozen=True)
class Placement:
    """Where a buffer lies, and the first and last moment at which it matters."""

    offset: int
    first: int
    last: int


@dataclass(frozen=True)
class Program:
    """Memory is one block. The weight file is read to its start, and `setup` runs once.

    `weights` and `expanded` give offsets in that block, for the buffers that the file holds and
    that `setup` writes; `arena` gives offsets from `arena_offset`, for those of a run.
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

    @property
    def calls(self) -> list[tuple[Step, KernelCall]]:
        """Those of the setup, then those of a run."""
        steps = walk([*self.setup, *self.graph.steps])
        return [(step, step.primitive) for step in steps if isinstance(step.primitive, KernelCall)]

    @property
    def is_random(self) -> bool:
        return any(call.kernel is RANDOM_STREAM for _, call in self.calls)
