"""Reads the operands that must be known at compile time: shapes, axes, pads."""

from collections.abc import Sequence

from onnc_wasm.errors import Error, hint
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOATS, INT64, Array
from onnc_wasm.ir.sizes import Size, Varying
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.fold import GROWTH_LIMIT, settle
from onnc_wasm.lower.algebra.tensor import Tensor, apply
from onnc_wasm.lower.static.tabulate import MAX_ELEMENTS, formula_behind, number_behind, size_behind


class NotKnown(Error):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__("an input that decides a shape is not known at compile time")
        self.tensor = tensor


class NeedsConstants(Error):
    """`NotKnown`, in the user's terms: `subject` comes from these `inputs` of the model."""

    def __init__(self, subject: str, inputs: Sequence[str]) -> None:
        flags = " ".join(hint("--const", f"{name}=VALUE") for name in inputs)
        remedy = f"give {flags}" if inputs else "here it depends on a size that varies"
        super().__init__(f"{subject} must be known at compile time; {remedy}")
        self.subject, self.inputs = subject, tuple(inputs)


def known_array(tensor: Tensor) -> Array:
    if not tensor.is_known or (array := settle(tensor.array, tensor.dtype)).dtype == object:
        raise NotKnown(tensor)
    return array


def known_sizes(value: Tensor | Sequence[int]) -> tuple[Size, ...]:
    """From an input, or from the attribute that older opsets have in its place.

    What the algebra cannot follow becomes a size that the run finds.
    """
    if not isinstance(value, Tensor):
        return tuple(value)
    if value.dtype in FLOATS and value.size != 0:
        raise Error(f"expected a list of integers, not {value.dtype}{list(value.shape)}")
    if not value.is_known:
        return tuple(map(size_behind, _elements(value)))
    if value.array.size > GROWTH_LIMIT:
        raise Error(f"expected a list of sizes, not {value.dtype}{list(value.shape)}")
    return tuple(item if isinstance(item, Varying) else int(item) for item in value.array.flat)


def known_shape(value: Tensor) -> tuple[Size, ...]:
    shape = known_sizes(value)
    for size in shape:
        complaint = f"the shape {list(shape)} has a negative size"
        trace.require(0, size, max(sizes.high(size), 0), complaint, "size_out_of_range")
    return shape


def clamped_sizes(value: Tensor | Sequence[int], low: int, high: int) -> tuple[Size, ...]:
    """`known_sizes`, moved into `low..high`, which bound those that the run finds."""
    if not isinstance(value, Tensor) or value.is_known:
        return tuple(sizes.clamp(size, low, high) for size in known_sizes(value))
    ends = max(low, -sizes.LARGEST), min(high, sizes.LARGEST)

    def clamped(element: Tensor) -> Size:
        if (size := formula_behind(element)) is not None:
            return sizes.clamp(size, low, high)
        return size_behind(apply("min", apply("max", element.cast(INT64), ends[0]), ends[1]), *ends)

    return tuple(map(clamped, _elements(value)))


def known_ints(value: Tensor | Sequence[int]) -> tuple[int, ...]:
    found = known_sizes(value)
    if isinstance(value, Tensor) and any(isinstance(item, Varying) for item in found):
        raise NotKnown(value)
    return tuple(item for item in found if isinstance(item, int))


def known_numbers(value: Tensor) -> list[float | Tensor]:
    """Each element as a number, or as a tensor of rank 0 where only the run knows it."""
    if value.is_constant:
        return list(value.array.ravel().tolist())
    elements = _elements(value)
    return [x if (number := number_behind(x)) is None else number for x in elements]


def _elements(value: Tensor) -> list[Tensor]:
    if not isinstance(count := value.size, int) or count > MAX_ELEMENTS:
        raise NotKnown(value)
    flat = reshape(value, [count])
    return [flat.pick(0, index) for index in range(count)]
