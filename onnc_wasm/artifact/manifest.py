"""What a compiled model says of itself: the JSON in its `onnc` custom section."""

import itertools
from collections.abc import Container, Mapping
from dataclasses import dataclass

from onnc_wasm.support.chunks import Content, joined

FORMATS = (1, 2)
OPEN_HIGH = 2**31 - 1  # The upper bound of a dimension that has none.
STRING_TYPE = "string"  # Of a port that holds int32 indices into `Manifest.words`.


@dataclass(frozen=True)
class Dimension:
    """One entry of the module's table of sizes, with its inclusive bounds."""

    name: str
    low: int
    high: int
    # The first dimension that the model's file calls by the same name. The two may differ, but a
    # host that cannot read this one off a shape takes them as equal.
    like: str | None = None
    typical: int | None = None  # Of an input's open size: what the build was tuned for.

    @property
    def range_text(self) -> str:
        """As `--dim` takes it."""
        return f"{self.low}..{'' if self.high == OPEN_HIGH else self.high}"


@dataclass(frozen=True)
class Port:
    """An input or output: dense, row-major and little-endian."""

    name: str
    dtype: str  # As numpy names it, or STRING_TYPE.
    shape: tuple[int | str, ...]  # A string names a Dimension.
    labels: tuple[str, ...] | None = None  # The strings that an integer output's values stand for.
    rank: str | None = None  # A Dimension: how many of an output's last axes count. Others are 1.


@dataclass(frozen=True)
class Tie:
    """An input that stays in the module, and the output that feeds it on the next run."""

    input: str
    output: str
    dtype: str
    shape: tuple[int | str, ...]
    # It is row-major, but has as many places along `axis` as the Dimension `room` says.
    axis: int | None
    room: str | None
    is_cache: bool  # Runs append to it in place.


def item_names(sequence: str, ports: Container[str]) -> list[str]:
    """The ports that an output which is a sequence has become."""
    names = (f"{sequence}.{index}" for index in itertools.count())
    return list(itertools.takewhile(ports.__contains__, names))


@dataclass(frozen=True)
class Manifest:
    """The host sets the dimensions that inputs name; a run sets the others."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dimensions: tuple[Dimension, ...]
    weight_bytes: int
    arena_bytes: int
    is_open: bool = False  # Its memory grows with the sizes, and its ports move.
    is_random: bool = False  # It draws random numbers, and wants a seed or entropy.
    words: tuple[str, ...] = ()  # The host numbers the other strings of a run on from these.
    state: tuple[Tie, ...] = ()
    can_truncate: bool = False  # Its caches can be cut back, and nothing else would have to be.
    part_bytes: int = 0  # The weights lie in several files: all but the last have this size.

    @property
    def typical_sizes(self) -> dict[str, int]:
        """The open sizes of the inputs, as `arena_bytes` takes them."""
        named = {axis for port in self.inputs + self.state for axis in port.shape}
        sizes = (size for size in self.dimensions if size.name in named)
        return {size.name: size.typical for size in sizes if size.typical is not None}

    @property
    def state_sizes(self) -> list[Dimension]:
        named = {axis for tie in self.state for axis in (*tie.shape, tie.room)}
        return [size for size in self.dimensions if size.name in named]

    def sizes_text(self, values: Mapping[str, int]) -> str:
        """Without those that just repeat the first of their name."""
        shown = (d for d in self.dimensions if d.name in values)
        shown = (d for d in shown if d.like is None or values.get(d.like) != values[d.name])
        return ", ".join(f"{size.name}={values[size.name]}" for size in shown)

    @property
    def format(self) -> int:
        """1 for every build that a host of the first format can run."""
        needs_more = (
            self.is_open,
            self.is_random,
            bool(self.state),
            bool(self.part_bytes),
            any(port.dtype == STRING_TYPE for port in self.inputs + self.outputs),
            any(dimension.like is not None for dimension in self.dimensions),
            any(port.rank is not None for port in self.outputs),
        )
        return 2 if any(needs_more) else 1


@dataclass(frozen=True)
class Source:
    """One model as C, the same for every target and variant."""

    manifest: Manifest
    code: str  # Defines `onnc_the_model`: see runtime_c/model.h.
    needs_libm: bool
    weight_file: Content
    # What `code` takes for its own from ONNC_MEMORY_ADDRESS on, where a target defines that.
    memory_bytes: int = 0
    scratch_bytes: int = 0  # And this much more for each thread.
    reproducible: bool = False  # Every variant must give the same bits.

    @property
    def weights(self) -> bytes:
        return joined(self.weight_file)

    @property
    def is_open(self) -> bool:
        return self.manifest.is_open


@dataclass(frozen=True)
class Product:
    """What compiling a model gives, before it is put in a folder."""

    files: dict[str, Content]  # By their names in the folder.
    manifest: Manifest
    memory_bytes: int  # Weights as loaded, the arena and one thread's scratch.
    notes: tuple[str, ...]
    data_files: tuple[str, ...]  # The model's external data, relative to its folder.
