"""Convolutions."""

from collections.abc import Sequence

from onnc_wasm.errors import Error
from onnc_wasm.lower import windows
from onnc_wasm.lower.registry import operator
from onnc_wasm.lower.tensor import Tensor, stretch


def per_channel(values: Tensor, image: Tensor) -> Tensor:
    """Lines a vector up with axis 1."""
    return stretch(values, image.shape[1:2]).unsqueeze(range(1, image.rank - 1))


def kernel_of(x: Tensor, weights: Tensor, kernel_shape: Sequence[int] | None) -> tuple[int, ...]:
    kernel = tuple(extent for extent in weights.shape[2:] if isinstance(extent, int))
    if x.rank < 3 or weights.rank != x.rank or len(kernel) != x.rank - 2:
        raise Error(f"weights {list(weights.shape)} do not fit the input {list(x.shape)}")
    if kernel_shape and tuple(kernel_shape) != kernel:
        raise Error(
            f"attribute 'kernel_shape' is {list(kernel_shape)}, not the {list(kernel)} of W"
        )
    return kernel


@operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    kernel = kernel_of(x, weights, kernel_shape)
    sliding = windows.slide(
        x.shape[2:], kernel, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    )
    y = windows.convolve(x, weights, sliding, group)
    return y if bias is None else y + per_channel(bias, y)
