"""Stops a lowering that outgrows the limits, at the node where it does."""

import weakref
from collections.abc import Sequence

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.view import Buffer, View

# Constants that only repeat a smaller one may come to this many elements in all, short ones apart.
_REPEATED_ELEMENTS = 1 << 24
_SHORT = 1 << 12


class Budget:
    """A few bytes of a file can ask for any number of nodes, and for constants of any size."""

    def __init__(self) -> None:
        self._nodes = 0
        self._spare_bytes = limits.FOLDED_BYTES
        self._spare_repeats = _REPEATED_ELEMENTS
        self._counted: weakref.WeakSet[Buffer] = weakref.WeakSet()

    def credit(self, stored: Sequence[View]) -> None:
        """Constants that the file itself holds earn room for what is computed from them."""
        self._spare_bytes += limits.FOLDED_PER_STORED_BYTE * self._new_bytes(stored)

    def charge(self, results: Sequence[View]) -> None:
        """For one node."""
        self._nodes += 1
        limits.check_nodes(self._nodes)
        for result in results:
            limits.check_shape("its result", sizes.bounds_of(result.shape))
        self.charge_constants(results)

    def charge_constants(self, views: Sequence[View]) -> None:
        self._spare_bytes -= self._new_bytes(views)
        if self._spare_bytes < 0:
            raise Error(
                "the constants computed up to here take over"
                f" {limits.FOLDED_BYTES >> 20} MiB more than the model's weights allow for"
            )

    def admits_repetition(self, constant: View) -> bool:
        """Whether there is room to spell the constant out, as packing it for a kernel would."""
        count = sizes.high(constant.size)
        if count <= max(_SHORT, sizes.high(constant.buffer.size)):
            return True
        if count > self._spare_repeats:
            return False
        self._spare_repeats -= count
        return True

    def _new_bytes(self, views: Sequence[View]) -> int:
        constants = {view.buffer for view in views if view.buffer.data is not None}
        new = [buffer for buffer in constants if buffer not in self._counted]
        self._counted.update(new)
        return sum(buffer.capacity for buffer in new)
