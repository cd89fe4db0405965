"""The primitives of quantised models. Their sums are exact, in 32 bits."""

import math
import typing
from dataclasses import dataclass, field

import numpy as np

from onnc_wasm.ir.dtypes import FLOAT32, INT8, INT32, UINT8
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Epilogue, Primitive, Window, pixel_stride, views_in
from onnc_wasm.ir.scalar import ROUNDER
from onnc_wasm.ir.view import View

ACTIVATION_BLOCK = 32


@dataclass(frozen=True)
class IntegerConv(Primitive):
    """The convolution of two 8-bit tensors, each less its int32 zero points.

    `source` and `output` are laid out as for `Conv`. `weights` and their zero points are
    `[group, tap and input channel, output channel]`. A batch of matrix products is the case of one
    tap, with a group for each matrix.
    """

    output: View
    source: View
    source_zero: View
    weights: View
    weight_zeros: View
    window: Window
    epilogue: Epilogue = field(default_factory=Epilogue)

    @property
    def is_depthwise(self) -> bool:
        images = (self.source, self.output)
        return self.source.shape[4] != 1 and all(
            image.shape[5] == 1 and image.is_contiguous_along(4) for image in images
        )

    def has_valid_layout(self) -> bool:
        channels, residual = 4 if self.is_depthwise else 5, self.epilogue.residual
        if residual and (
            pixel_stride(residual) is None or not residual.is_contiguous_along(channels)
        ):
            return False
        dense_or_single = (view.strides[channels] in (0, 1) for view in views_in(self.epilogue))
        return _suit_kernels(self.source, self.output) and all(dense_or_single)


@dataclass(frozen=True)
class IntegerPool(Primitive):
    """`Pool` on 8-bit values. Sums and averages are taken less the zero point, and requantised
    with one scale for all channels.
    """

    output: View
    source: View
    window: Window
    kind: typing.Literal["max", "sum", "average"]
    source_zero: View | None = None
    epilogue: Epilogue = field(default_factory=Epilogue)

    def has_valid_layout(self) -> bool:
        return _suit_kernels(self.source, self.output)


@dataclass(frozen=True)
class PackedMatMul(Primitive):
    """float32 `[M, N] = [M, K] @ ((codes - zeros) * scales)`, with weights that stay packed.

    The codes are constants below `2**bits`. A row of bytes holds `8 // bits` rows of them, the
    first lowest, and there may be rows to spare. `zeros` and `scales` have a row for each `block`
    rows of codes. With `levels`, a code stands for its entry there instead.

    With `activation_bits`, each `ACTIVATION_BLOCK` values of a row of `left` are first rounded to
    integers of that width, with a scale of their own. No such block straddles one of the weights.
    """

    output: View
    left: View
    codes: View
    zeros: View
    scales: View
    block: int
    bits: int
    activation_bits: int | None = None
    levels: View | None = None
    epilogue: Epilogue = field(default_factory=Epilogue)

    def has_valid_layout(self) -> bool:
        views = views_in((self.output, self.left, self.epilogue))
        return all(view.is_contiguous_along(1) for view in views)


class Dequantization(typing.NamedTuple):
    values: View
    scale: float
    zero_point: int


def as_dequantization(formula: Formula) -> Dequantization | None:
    """If it is just how DequantizeLinear of bytes is lowered, with a known scale and zero point."""
    rest, scale = _split_literal(formula, "mul", 1)
    rest, rounder = _split_literal(rest, "sub", 0)
    integers, bits = _split_literal(_argument_of(rest, "bitcast"), "add", 0)
    values, zero_point = _argument_of(integers, "cast"), int(np.float32(ROUNDER).view(INT32)) - bits
    if not (integers and (formula.dtype, integers.dtype, rounder) == (FLOAT32, INT32, ROUNDER)):
        return None
    if isinstance(values, View) and values.dtype in (INT8, UINT8) and abs(zero_point) <= 255:
        return Dequantization(values, scale, int(zero_point))
    return None


def as_quantization(formula: Formula) -> tuple[Formula, float, int] | None:
    """The same for QuantizeLinear: its float32 input, its scale and its zero point."""
    if formula.dtype not in (INT8, UINT8):
        return None
    rest, zero_point = _split_literal(_argument_of(formula, "cast"), "add", 0)
    is_int32 = rest is not None and rest.dtype == INT32
    rest, rounder = _split_literal(_argument_of(rest, "bitcast"), "add", 0)
    rest, high = _split_literal(rest, "at_most", math.inf)
    match rest:
        case Apply(_, "at_least", (Literal() as low, quotient)) if is_int32 and rounder == ROUNDER:
            real, scale = _split_literal(quotient, "div", 1)
            limits = np.iinfo(formula.dtype)
            saturates = (low.value + zero_point, high + zero_point) == (limits.min, limits.max)
            fits = 0 < scale < math.inf and limits.min <= zero_point <= limits.max
            if real is not None and saturates and fits:
                return real, scale, int(zero_point)
    return None


def _argument_of(formula: Formula | None, conversion: str) -> Formula | None:
    if isinstance(formula, Apply) and formula.operation == conversion:
        return formula.arguments[0]
    return None


def _split_literal(
    formula: Formula | None, operation: str, identity: float
) -> tuple[Formula | None, float]:
    """`x` and `c` of `operation(x, c)`. Any other formula is that with the identity."""
    match formula:
        case Apply(_, name, (rest, Literal() as literal)) if name == operation:
            return rest, float(literal.value)
    return formula, identity


def _suit_kernels(source: View, output: View) -> bool:
    channels_last = source.is_contiguous_along(-1) and output.is_contiguous_along(-1)
    return channels_last and pixel_stride(output) is not None
