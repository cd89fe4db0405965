"""Collects the steps that lowerings emit."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import (
    Block,
    Origin,
    Primitive,
    Require,
    SetSize,
    Step,
    StoreSizes,
)
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.ir.view import Buffer, Misfit, View
from onnc_wasm.lower.algebra.budget import Budget
from onnc_wasm.lower.options import Options


@dataclass
class _Trace:
    block: Block
    options: Options
    notes: list[str] = field(default_factory=list)
    inputs: dict[str, View] = field(default_factory=dict)
    history: list[Primitive] = field(default_factory=list)  # Of all blocks.
    origins: tuple[Origin, ...] = ()
    budget: Budget = field(default_factory=Budget)
    numbers: Iterator[int] = field(default_factory=itertools.count)


_current: ContextVar[_Trace] = ContextVar("trace")


@contextmanager
def tracing(options: Options) -> Iterator[Block]:
    """Starts a program."""
    block: Block = []
    token = _current.set(_Trace(block, options))
    try:
        yield block
    finally:
        _current.reset(token)


@contextmanager
def inside(block: Block) -> Iterator[None]:
    """Sends steps to a branch or to a loop's body."""
    trace = _current.get()
    outer, trace.block = trace.block, block
    try:
        yield
    finally:
        trace.block = outer


@contextmanager
def on_behalf_of(*origins: Origin) -> Iterator[None]:
    trace = _current.get()
    outer, trace.origins = trace.origins, tuple(dict.fromkeys(origins))
    try:
        yield
    finally:
        trace.origins = outer


def origins() -> tuple[Origin, ...]:
    return _current.get().origins


def options() -> Options:
    return _current.get().options


def budget() -> Budget:
    return _current.get().budget


def note(text: str) -> None:
    """Tells the user of something assumed about the node at hand."""
    trace = _current.get()
    trace.notes.append(": ".join([*map(str, trace.origins), text]))


def notes() -> tuple[str, ...]:
    return tuple(dict.fromkeys(_current.get().notes))


def emit(primitive: Primitive) -> None:
    if primitive.writes and all(view.size == 0 for view in primitive.writes):
        return
    trace, reads = _current.get(), primitive.reads
    trace.budget.charge_constants(reads)
    if any(map(_holds_sizes, reads)):
        primitive = primitive.replace_views(_stored)
    trace.block.append(Step(primitive, trace.origins))
    trace.history.append(primitive)


def writers(buffer: Buffer) -> list[Primitive]:
    history = _current.get().history
    return [step for step in history if any(view.buffer is buffer for view in step.writes)]


def declare_inputs(inputs: Mapping[str, View]) -> None:
    _current.get().inputs.update(inputs)


def inputs_behind(view: View) -> list[str]:
    """The model's inputs from whose values those of `view` are computed."""
    trace, sources = _current.get(), {view.buffer}
    for primitive in reversed(trace.history):
        if any(written.buffer in sources for written in primitive.writes):
            sources.update(read.buffer for read in primitive.reads)
    return [name for name, port in trace.inputs.items() if port.buffer in sources]


def extend(block: Block) -> None:
    """Adds steps that were collected `inside` a block of their own."""
    _current.get().block.extend(block)


def new_symbol(low: int, high: int) -> Symbol:
    """A size that the run will find. The `#` keeps its name apart from the model's own."""
    return Symbol(f"#{next(_current.get().numbers)}", low, high, given=False)


def found_size(value: Size | View, low: int, high: int) -> Size:
    """A size that holds `value` from here on; the run ends if that is out of `low..high`."""
    symbol = new_symbol(low, high)
    emit(SetSize(symbol, value))
    return symbol.size


def require(
    least: Size,
    size: Size,
    most: Size,
    complaint: str,
    fault: Literal["size_mismatch", "size_out_of_range", "index_out_of_range"] = "size_mismatch",
) -> None:
    """Checks `least <= size <= most`: now if it can never hold, at run time if it may not."""
    if sizes.at_most(size + 1, least) or sizes.at_most(most + 1, size):
        raise Misfit(complaint)
    if not (sizes.at_most(least, size) and sizes.at_most(size, most)):
        emit(Require(least, size, most, fault))


def require_equal(a: Size, b: Size, complaint: str) -> None:
    require(a, b, a, complaint)


def _holds_sizes(view: View) -> bool:
    return view.buffer.data is not None and view.buffer.data.dtype == object


def _stored(view: View) -> View:
    """Sizes exist only in the compiler until a step needs them in memory."""
    if view.buffer.data is None or not _holds_sizes(view):
        return view
    memory = View.empty(view.dtype, [view.buffer.size])
    emit(StoreSizes(memory, tuple(view.buffer.data)))
    return type(view)(memory.buffer, view.shape, view.strides, view.offset)
