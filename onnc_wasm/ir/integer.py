"""The primitives of quantised models. Their sums are exact, in 32 bits."""

from dataclasses import dataclass
from typing import Literal

from onnc_wasm.ir.primitives import HoldsViews, Primitive, Window, pixel_stride
from onnc_wasm.ir.view import View


@dataclass(frozen=True)
class Requantization(HoldsViews):
    """`clamp(round(float32(sum + bias) * multiplier) + zero, low, high)`, with ties to even.

    Both views are constants, with a value for each channel of each group.
    """

    bias: View
    multipliers: View
    zero: int
    low: int
    high: int


@dataclass(frozen=True)
class IntegerConv(Primitive):
    """The convolution of two 8-bit tensors, each less its int32 zero points.

    `source` and `output` are laid out as for `Conv`. `weights` and their zero points are
    `[group, tap and input channel, output channel]`. A batch of matrix products is the case of one
    tap, with a group for each matrix. The output is int32, or 8-bit with a `requantization`.
    """

    output: View
    source: View
    source_zero: View
    weights: View
    weight_zeros: View
    window: Window
    requantization: Requantization | None

    @property
    def is_depthwise(self) -> bool:
        images = (self.source, self.output)
        return self.source.shape[4] != 1 and all(
            image.shape[5] == 1 and image.is_contiguous_along(4) for image in images
        )

    def has_valid_layout(self) -> bool:
        return _suit_kernels(self.source, self.output)


@dataclass(frozen=True)
class IntegerPool(Primitive):
    """`Pool` on 8-bit values. Sums and averages are taken less the zero point, and requantised."""

    output: View
    source: View
    window: Window
    kind: Literal["max", "sum", "average"]
    source_zero: View | None = None
    requantization: Requantization | None = None

    def has_valid_layout(self) -> bool:
        return _suit_kernels(self.source, self.output)


@dataclass(frozen=True)
class PackedMatMul(Primitive):
    """float32 `[M, N] = [M, K] @ ((codes - zeros) * scales)`, with weights that stay packed.

    The `[K, N]` codes are constants below `2**bits`. So are `zeros`, which like `scales` have a
    row for each `block` rows of codes.
    """

    output: View
    left: View
    codes: View
    zeros: View
    scales: View
    block: int
    bits: int

    def has_valid_layout(self) -> bool:
        return self.output.is_contiguous_along(1) and self.left.is_contiguous_along(1)


def _suit_kernels(source: View, output: View) -> bool:
    channels_last = source.is_contiguous_along(-1) and output.is_contiguous_along(-1)
    return channels_last and pixel_stride(output) is not None
