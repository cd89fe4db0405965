"""What `inspect` finds, as plain data. Records refer to each other by their places in a tuple."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Value:
    """None stands for what is not known; text in a shape, for a size that varies or is open."""

    name: str
    dtype: str | None
    shape: tuple[int | str, ...] | None

    @property
    def type_text(self) -> str:
        axes = "" if self.shape is None else f" [{', '.join(map(str, self.shape))}]"
        return f"{self.dtype or '?'}{axes}"


@dataclass(frozen=True)
class Node:
    name: str
    operator: str  # With its domain, unless that is the standard one.
    opset: int
    supported: bool
    attributes: dict[str, str]  # As text.
    inputs: tuple[Value, ...]  # Includes the outer values that its subgraphs use.
    outputs: tuple[Value, ...]
    sources: tuple[int, ...]  # The nodes whose outputs it reads.
    parent: int | None  # The node in whose subgraph it lies.
    constant: bool  # Its outputs are known before a run, but for sizes that vary.
    calls: tuple[int, ...]  # The kernel calls that do its work.


@dataclass(frozen=True)
class Operator:
    name: str
    count: int
    supported: bool


@dataclass(frozen=True)
class Call:
    """One call of a kernel in a run."""

    label: str
    nodes: tuple[int, ...]  # Those that were fused into it.
    flops: int  # Of the plain algorithm, at the report's sizes, for one iteration of any loop.
    scratch_bytes: int
    reads: tuple[int, ...]  # Buffers.
    writes: tuple[int, ...]


@dataclass(frozen=True)
class ArenaBuffer:
    """A part of the arena, in use from call `first` to call `last`."""

    dtype: str
    offset: int
    size: int
    first: int
    last: int
    port: str | None  # The input or output that it is.


@dataclass(frozen=True)
class Plan:
    calls: tuple[Call, ...]
    buffers: tuple[ArenaBuffer, ...]
    flops: int
    weight_file_bytes: int
    arena_bytes: int
    peak_live_bytes: int  # The most that is in use at once: no arena could be smaller.
    memory_bytes: int  # Weights as loaded, the arena and one thread's scratch.
    is_open: bool = False  # The arena grows with the sizes.


@dataclass(frozen=True)
class Report:
    name: str
    producer: str
    opsets: dict[str, int]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    ranges: dict[str, tuple[int, int]]  # Of the inputs' sizes that vary.
    unbound: tuple[str, ...]  # Those of them that are open: they have no upper bound.
    operators: tuple[Operator, ...]  # The commonest first.
    nodes: tuple[Node, ...]  # Each after its sources, and so a subgraph's before its parent.
    parameters: int
    weight_bytes: int  # As the model holds them.
    notes: tuple[str, ...]
    problems: tuple[str, ...]  # Why there is no plan.
    plan: Plan | None
    at: dict[str, int] = field(default_factory=dict)  # The sizes that the plan's figures are for.
    state: dict[str, str] = field(default_factory=dict)  # Each tied output, and the input it feeds.
