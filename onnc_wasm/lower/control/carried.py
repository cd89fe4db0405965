"""The state that a loop carries from turn to turn, whose shape may change on the way."""

from collections.abc import Container
from dataclasses import dataclass
from typing import TypeAlias

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import SetSize
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.ir.view import Buffer, dense_strides
from onnc_wasm.lower.algebra import trace
from onnc_wasm.lower.algebra.tensor import Tensor, assign

# A size that outgrows its range this often is left to the check at run time.
MAX_WIDENINGS = 6


@dataclass(frozen=True)
class Range:
    low: int
    high: int
    widenings: int = 0
    extrapolated: bool = False


Ranges: TypeAlias = dict[int, Range]  # For the axes whose size changes.


class Carried:
    """A mutable buffer, with a symbol for each size that changes."""

    def __init__(self, initial: Tensor, ranges: Ranges) -> None:
        self._symbols = {axis: trace.new_symbol(r.low, r.high) for axis, r in ranges.items()}
        self._shape, self._order = initial.shape, initial.order
        largest = self._with({axis: symbol.size for axis, symbol in self._symbols.items()})
        self.buffer = Buffer(initial.dtype, sizes.product(largest), mutable=True)
        self.write(initial)

    @property
    def varies(self) -> bool:
        return bool(self._symbols)

    def read(self) -> Tensor:
        """Its sizes are copied, so that they stay as they are when the next state is written."""
        now = {axis: trace.found_size(s.size, s.low, s.high) for axis, s in self._symbols.items()}
        return self._view(self._with(now))

    def write(self, value: Tensor) -> None:
        for axis, symbol in self._symbols.items():
            trace.emit(SetSize(symbol, value.shape[axis]))
        if value != (target := self._view(value.shape)):
            assign(target, value)

    def detach(self, value: Tensor, changing: Container[Buffer]) -> Tensor:
        """`value`, safe to `write` after the `changing` buffers have been written."""
        if value.buffer not in changing or value == self._view(value.shape):
            return value
        copy = Tensor.empty(value.dtype, value.shape, self._order)
        assign(copy, value)
        return copy

    def _with(self, extents: dict[int, Size]) -> Shape:
        return tuple(extents.get(axis, extent) for axis, extent in enumerate(self._shape))

    def _view(self, shape: Shape) -> Tensor:
        return Tensor(self.buffer, shape, dense_strides(shape, self._order))


def widened(ranges: Ranges, before: Tensor, after: Tensor, most_turns: int) -> Ranges:
    """Ranges that also hold the shape that a turn gave to the state."""
    if (before.dtype, before.rank) != (after.dtype, after.rank):
        raise Error(
            f"a turn changes {before.dtype}{list(before.shape)} into "
            f"{after.dtype}{list(after.shape)}; the type and rank of a loop's state must stay"
        )
    return {
        axis: _widened(ranges.get(axis), old, new, most_turns)
        for axis, (old, new) in enumerate(zip(before.shape, after.shape, strict=True))
        if old != new or axis in ranges
    }


def _widened(known: Range | None, old: Size, new: Size, most_turns: int) -> Range:
    low, high = max(sizes.low(new), 0), min(sizes.high(new), sizes.LARGEST)
    if known is None:
        return Range(max(min(sizes.low(old), low), 0), max(sizes.high(old), high))
    feeds_itself = not set(sizes.symbols(old)).isdisjoint(sizes.symbols(new))
    grows = high > known.high and not known.extrapolated and known.widenings < MAX_WIDENINGS
    if not grows:
        high = known.high
    elif feeds_itself:
        # Growth is taken to be steady, as when each turn appends to the state.
        high = min(known.high + (high - known.high) * max(most_turns - 1, 0), sizes.LARGEST)
    return Range(
        known.low if low >= known.low else 0,
        high,
        known.widenings + grows,
        known.extrapolated or (grows and feeds_itself),
    )
