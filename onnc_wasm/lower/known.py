"""Reads the operands that must be known at compile time: shapes, axes, pads."""

from collections.abc import Sequence

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import FLOATS, Array
from onnc_wasm.ir.sizes import Size, Varying
from onnc_wasm.lower.fold import GROWTH_LIMIT, settle
from onnc_wasm.lower.tensor import Tensor


class NotKnown(Error):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__("an input that decides a shape is not known at compile time")
        self.tensor = tensor


def known_array(tensor: Tensor) -> Array:
    if not tensor.is_known or (array := settle(tensor.array, tensor.dtype)).dtype == object:
        raise NotKnown(tensor)
    return array


def known_sizes(value: Tensor | Sequence[int]) -> tuple[Size, ...]:
    """From an input, or from the attribute that older opsets have in its place."""
    if not isinstance(value, Tensor):
        return tuple(value)
    if value.size == 0:
        return ()
    if not value.is_known:
        raise NotKnown(value)
    if value.dtype in FLOATS or value.array.size > GROWTH_LIMIT:
        raise Error(f"expected a list of integers, not {value.dtype}{list(value.shape)}")
    return tuple(item if isinstance(item, Varying) else int(item) for item in value.array.flat)


def known_ints(value: Tensor | Sequence[int]) -> tuple[int, ...]:
    found = known_sizes(value)
    if isinstance(value, Tensor) and any(isinstance(item, Varying) for item in found):
        raise NotKnown(value)
    return tuple(item for item in found if isinstance(item, int))
