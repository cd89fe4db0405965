"""What a compiled model says of itself: the JSON in its `onnc` custom section."""

from dataclasses import dataclass

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Dimension:
    """One entry of the module's table of sizes, with its inclusive bounds."""

    name: str
    low: int
    high: int


@dataclass(frozen=True)
class Port:
    """An input or output: dense, row-major and little-endian."""

    name: str
    dtype: str  # As numpy names it.
    shape: tuple[int | str, ...]  # A string names a Dimension.
    labels: tuple[str, ...] | None = None  # The strings that an integer output's values stand for.


@dataclass(frozen=True)
class Manifest:
    """The host sets the dimensions that inputs name; a run sets the others."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dimensions: tuple[Dimension, ...]
    weight_bytes: int
    arena_bytes: int
    format: int = FORMAT_VERSION


@dataclass(frozen=True)
class Source:
    """One model as C, the same for every target and variant."""

    manifest: Manifest
    code: str  # Defines `onnc_the_model`: see runtime_c/model.h.
    needs_libm: bool
    weights: bytes  # The whole .weight file.
    # What `code` takes for its own from ONNC_MEMORY_ADDRESS on, where a target defines that.
    memory_bytes: int = 0
    scratch_bytes: int = 0  # And this much more for each thread.
    reproducible: bool = False  # Every variant must give the same bits.


@dataclass(frozen=True)
class Product:
    """What compiling a model gives, before it is put in a folder."""

    files: dict[str, bytes]  # By their names in the folder.
    manifest: Manifest
    memory_bytes: int  # Weights as loaded, the arena and one thread's scratch.
    notes: tuple[str, ...]
    data_files: tuple[str, ...]  # The model's external data, relative to its folder.
