"""The state that a loop carries from one iteration to the next, whose shape may change."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import Block, SetSize
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.ir.view import Buffer, dense_strides
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant
from onnc_wasm.lower.control import appending

# A size that outgrows its room this often is left to the check at run time.
MAX_WIDENINGS = 6


@dataclass(frozen=True)
class Room:
    """For an axis that changes: at least `low`, and at most `growth` above `high` or its start."""

    low: int
    high: int = 0
    growth: int = 0
    is_steady: bool = True  # No iteration shrinks it, or adds more than its part of `growth`.
    widenings: int = 0

    def bounds(self, start: Size) -> tuple[int, int]:
        high = max(sizes.high(start), self.high) + self.growth
        return max(min(sizes.low(start), self.low), 0), min(high, sizes.LARGEST)


def grow_if_vast(builder: trace.Builder, buffer: Buffer) -> None:
    """Room for every iteration that a run might take can be more than there is."""
    if buffer.capacity > limits.MAX_MEMORY // 4 or sizes.is_open(buffer.size):
        builder.make_open()


class Carried:
    """A mutable buffer, with a symbol for each size that changes."""

    def __init__(self, builder: trace.Builder, initial: Tensor, rooms: Mapping[int, Room]) -> None:
        self._builder, self._start, self._order = builder, initial.shape, initial.order
        self._only_grows = False
        self.rooms = {axis: room for axis, room in rooms.items() if axis < initial.rank}
        if len(self.rooms) == 1:  # What an iteration appends then lies after all that is there.
            self._order = tuple(dict.fromkeys([*self.rooms, *self._order]))
        self._symbols = {
            axis: builder.new_symbol(*room.bounds(initial.shape[axis]))
            for axis, room in self.rooms.items()
        }
        largest = self._with({axis: symbol.size for axis, symbol in self._symbols.items()})
        self.buffer = Buffer(initial.dtype, sizes.product(largest), mutable=True, builder=builder)
        if self.rooms:
            grow_if_vast(builder, self.buffer)
        self.write(initial)
        if initial.size == 0:  # Its life must still begin before the loop.
            assign(self._view(largest), constant(0, initial.dtype))

    def read(self) -> Tensor:
        """Its sizes are copied, so that they stay as they are when the next state is written."""
        now = {axis: trace.found_size(s.size, s.low, s.high) for axis, s in self._symbols.items()}
        return self._view(self._with(now))

    def result(self, rooms: Mapping[int, Room]) -> Tensor:
        """The last state. A size is its start plus its growth, for an outer loop to see."""
        extents = {}
        for axis, room in rooms.items():
            start = self._start[axis]
            size = (self._symbols.get(axis) or self._builder.new_symbol(0, 0)).size
            if room.is_steady and room.high == 0:
                extents[axis] = start + trace.found_size(size - start, 0, room.growth)
            else:
                extents[axis] = trace.found_size(size, *room.bounds(start))
        result = self._view(self._with(extents))
        if self._only_grows:
            self._builder.appended.add(result.plain)
        return result

    def write(self, value: Tensor) -> None:
        for axis, symbol in self._symbols.items():
            self._builder.emit(SetSize(symbol, value.shape[axis], self._builder.subject))
        if value != (target := self._view(value.shape)):
            assign(target, value)

    def detach(self, value: Tensor, changing: Container[Buffer]) -> Tensor:
        """`value`, safe to `write` after the `changing` buffers have been written."""
        if value.buffer not in changing or value == self._view(value.shape):
            return value
        copy = Tensor.empty(value.dtype, value.shape, self._order)
        assign(copy, value)
        return copy

    def append_in_place(self, body: Block, before: Tensor, after: Tensor) -> None:
        """Spares the copies of a state that `body` only adds to, once that has written it."""
        if self.rooms:
            wholes = self._builder.appended | {before.plain}
            self._only_grows = appending.share_buffer(body, self.buffer, wholes, after.plain)

    def rooms_for(self, before: Tensor, after: Tensor, iterations: int) -> dict[int, Room]:
        """Rooms that also hold the shape that an iteration gave to the state."""
        if (before.dtype, before.rank) != (after.dtype, after.rank):
            raise Error(
                f"an iteration changes {before.dtype}{list(before.shape)} into "
                f"{after.dtype}{list(after.shape)}; the type and rank of a loop's state must stay"
            )
        return {
            axis: self._widened(axis, old, new, iterations)
            for axis, (old, new) in enumerate(zip(before.shape, after.shape, strict=True))
            if old != new or axis in self.rooms
        }

    def _widened(self, axis: int, old: Size, new: Size, iterations: int) -> Room:
        if self._builder.is_open or sizes.is_open(new):
            return Room(0, sizes.LARGEST)
        if (room := self.rooms.get(axis)) is None:
            return Room(max(min(sizes.low(old), sizes.low(new)), 0))
        (low, high), step = room.bounds(self._start[axis]), new - old
        room = replace(
            room,
            low=room.low if sizes.low(new) >= low else 0,
            is_steady=room.is_steady and sizes.low(step) >= 0,
        )
        own = set(sizes.symbols(old))
        is_found_anew = own.isdisjoint(sizes.symbols(new))
        if sizes.high(new) <= high:
            return room
        if room.widenings >= MAX_WIDENINGS:
            if is_found_anew:  # As when a branch appends: nothing tells how fast it grows.
                self._builder.make_open()
            return room
        if is_found_anew:
            return replace(room, high=sizes.high(new), widenings=room.widenings + 1)
        if own.isdisjoint(sizes.symbols(step)):  # As when each iteration appends to the state.
            growth = min(sizes.high(step) * iterations, sizes.LARGEST)
            more = growth > room.growth
            return replace(room, growth=growth, widenings=room.widenings + 1) if more else room
        # Any other growth gets the room that a steady one would need.
        growth = room.growth + (sizes.high(new) - high) * (iterations if room.growth else 1)
        widenings = MAX_WIDENINGS if room.growth else room.widenings + 1
        return replace(
            room, growth=min(growth, sizes.LARGEST), is_steady=False, widenings=widenings
        )

    def _with(self, extents: dict[int, Size]) -> Shape:
        return tuple(extents.get(axis, extent) for axis, extent in enumerate(self._start))

    def _view(self, shape: Shape) -> Tensor:
        return Tensor(self.buffer, shape, dense_strides(shape, self._order))
