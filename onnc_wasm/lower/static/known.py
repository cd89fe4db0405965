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
from onnc_wasm.lower.static.tabulate import sizes_behind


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
    """From an input, or from the attribute that older opsets have in its place."""
    if not isinstance(value, Tensor):
        return tuple(value)
    if value.size == 0:
        return ()
    if value.dtype in FLOATS or (value.is_known and value.array.size > GROWTH_LIMIT):
        raise Error(f"expected a list of integers, not {value.dtype}{list(value.shape)}")
    if not value.is_known:
        if (found := sizes_behind(value)) is None:
            raise NotKnown(value)
        return found
    return tuple(item if isinstance(item, Varying) else int(item) for item in value.array.flat)


def clamped_sizes(value: Tensor | Sequence[int], low: int, high: int) -> tuple[Size, ...]:
    """`known_sizes`, moved into `low..high`. With such bounds they may wait for run time."""
    try:
        return tuple(sizes.clamp(size, low, high) for size in known_sizes(value))
    except NotKnown as unknown:
        if not isinstance(count := unknown.tensor.size, int):
            raise
        flat = reshape(unknown.tensor.cast(INT64), [count])
    clamped = apply("min", apply("max", flat, low), high)
    return tuple(trace.found_size(clamped.pick(0, i), low, high) for i in range(count))


def known_ints(value: Tensor | Sequence[int]) -> tuple[int, ...]:
    found = known_sizes(value)
    if isinstance(value, Tensor) and any(isinstance(item, Varying) for item in found):
        raise NotKnown(value)
    return tuple(item for item in found if isinstance(item, int))
