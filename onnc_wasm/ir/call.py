"""Kernel calls: what the computing primitives become once kernels are chosen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from onnc_wasm.ir.dtypes import DType
from onnc_wasm.ir.formula import Formula
from onnc_wasm.ir.primitives import Combine, HoldsViews, Primitive
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.ir.view import Buffer, View


@dataclass(frozen=True)
class Routine:
    """A kernel of the runtime: `onnc_NAME(const onnc_NAME_args *, const onnc_task *)`.

    A build takes the C file beside `header`, and those beside the headers that these include.
    """

    name: str
    header: str
    needs_libm: bool = False
    definitions: tuple[str, ...] = ()  # C to put in the model's own file, for a user's kernel.


# Its result differs at each call, so no call of it may be repeated, shared or moved out of a loop.
RANDOM_STREAM = Routine("random_stream", "special/random.h")


@dataclass(frozen=True)
class Access:
    """How a loop nest walks one array: a stride for each loop, or None where the call gives it."""

    dtype: DType
    strides: tuple[int | None, ...]


@dataclass(frozen=True)
class Nest:
    """A kernel to generate: loops around `output = formula(operands)`.

    With `combine`, the value is combined with what the output holds. The last `lookups` operands
    are indices. They all move the place in the output (`scatters`), or each that in the operand of
    its own number (`interpolates`), or else all that in operand 0.
    """

    extents: tuple[int | None, ...]
    output: Access
    operands: tuple[Access, ...]
    formula: Formula
    combine: Combine | None = None
    lookups: int = 0
    scatters: bool = False
    vectorize: bool = False
    divisible: bool = False  # Threads may divide the outermost loop.
    interpolates: bool = False


@dataclass(frozen=True)
class Activation:
    """A function to generate, which replaces each float32 of a block by a formula of it."""

    formula: Formula


@dataclass(frozen=True)
class BlockFormula:
    """Like an `Activation`, with more operands. Each has a stride for the lines and one within."""

    formula: Formula  # Operand 0 is the block's value, and `operands` count from 1.
    operands: tuple[Access, ...]


@dataclass(frozen=True)
class Slices(HoldsViews):
    """A kernel to generate: `calls` for each `index` below `count`, all on one thread."""

    index: Symbol
    count: Size
    calls: tuple[KernelCall, ...]
    private_bytes: Size  # At the start of scratch. The calls' own scratch follows.


@dataclass(frozen=True)
class InScratch:
    """The address of an element of an array that lies at byte `start` of a thread's scratch."""

    dtype: DType
    start: Size
    element: Size


# A view stands for the address of its first element; a dict, for a struct; a str, for a constant
# that the kernel's header names.
Argument: TypeAlias = (
    "Size | float | str | View | InScratch | Activation | BlockFormula"
    "| tuple[Argument, ...] | dict[str, Argument] | None"
)


@dataclass(frozen=True)
class KernelCall(Primitive):
    """Runs a kernel on `arguments` and `outputs`, which are the fields of its struct."""

    kernel: Routine | Nest | Slices
    outputs: dict[str, Argument]
    arguments: dict[str, Argument]
    label: str  # What it does, for people.
    flops: Size = 0  # Of the plain algorithm.
    parallel: bool = False  # Worth dividing between threads.
    scratch_bytes: Size = 0  # For each thread.
    overwrites: tuple[Buffer, ...] = ()  # Inputs that its one output may lie exactly over.
    scratch: View | None = None  # Where `scratch_bytes` is open: that of all threads, in the arena.

    @property
    def parts(self) -> tuple[KernelCall, ...]:
        """The calls of routines and nests that it comes down to."""
        return self.kernel.calls if isinstance(self.kernel, Slices) else (self,)

    def has_valid_layout(self) -> bool:
        # Strides are already spelled out among the arguments, so no view may change.
        return False
