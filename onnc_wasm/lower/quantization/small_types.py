"""Numbers of fewer than 8 bits, and 8-bit floats: types that are only stored, a byte for each."""

from typing import Any

import ml_dtypes
import numpy as np

from onnc_wasm.ir import dtypes
from onnc_wasm.ir.dtypes import FLOAT32, FLOATS, INT32, SMALL_FLOATS, SMALL_INTEGERS, UINT8, DType
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.tensor import Tensor, apply, clamp, constant, where

FLOAT8 = frozenset(dtype for dtype in SMALL_FLOATS if dtype.name.startswith("float8"))
# What to add to a float64's bits so that its exponent is that of a power of two near it.
ROUND_MODES = {"down": 0, "nearest": 1 << 51, "up": (1 << 52) - 1}


def limits_of(dtype: DType) -> Any:
    """numpy's `finfo` or `iinfo`, for these types too."""
    kind: Any = ml_dtypes.finfo if dtype in SMALL_FLOATS else ml_dtypes.iinfo
    return kind(dtype)


def decode(values: Tensor) -> Tensor:
    """The values of any quantised type, as int32 or float32."""
    dtype = values.dtype
    if dtype in SMALL_FLOATS:
        meanings = np.arange(256, dtype=UINT8).view(dtype).astype(FLOAT32)
        return take(constant(meanings, FLOAT32), values.bitcast(UINT8), 0)
    if dtype in SMALL_INTEGERS:
        limits = limits_of(dtype)
        biased = values.bitcast(UINT8).cast(INT32) - int(limits.min)
        return (biased & (1 << int(limits.bits)) - 1) + int(limits.min)
    return values.cast(FLOAT32 if dtype in FLOATS else INT32)


def encode(numbers: Tensor, dtype: DType, saturate: bool = True) -> Tensor:
    """int32 as an integer type, of which the low bits are kept, or float32 as a small float."""
    if dtype in SMALL_FLOATS:
        return _float_bits(numbers, dtype, saturate).cast(UINT8).bitcast(dtype)
    if dtype in SMALL_INTEGERS:
        return (numbers & (1 << int(limits_of(dtype).bits)) - 1).cast(UINT8).bitcast(dtype)
    return numbers.cast(dtype)


def cast(x: Tensor, dtype: DType, saturate: bool, round_mode: str) -> Tensor:
    """ONNX's Cast to one of these types."""
    if dtype in SMALL_INTEGERS:
        whole, limits = x.cast(INT32), limits_of(dtype)
        if x.dtype in FLOATS:
            # A float out of range has no defined result. ONNX's reference gives 0.
            whole = where((whole >= int(limits.min)) & (whole <= int(limits.max)), whole, 0)
        return encode(whole, dtype)
    if dtype.name == "float8_e8m0fnu":
        return _exponents(x, saturate, round_mode).cast(UINT8).bitcast(dtype)
    return encode(x.cast(FLOAT32), dtype, saturate or dtype not in FLOAT8)


def _float_bits(x: Tensor, dtype: DType, saturate: bool) -> Tensor:
    """Rounds to nearest with ties to even, as `f16_of_f32` does in the runtime's scalar.h."""

    def pattern_of(value: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.float32(value).astype(dtype).view(UINT8))

    def bits_of(value: float) -> int:
        return int(np.float32(value).view(INT32))

    limits, size = limits_of(dtype), apply("abs", x)
    dropped, bits = 23 - limits.nmant, size.bitcast(INT32)
    rounder = float(limits.smallest_subnormal) * 2**23
    subnormal = (size + rounder).bitcast(INT32) - bits_of(rounder)
    rebias = bits_of(float(limits.smallest_normal)) - (1 << 23)
    odd = apply("shift_right", bits, dropped) & 1
    normal = apply("shift_right", bits + ((1 << dropped - 1) - 1 - rebias) + odd, dropped)
    pattern = where(size < float(limits.smallest_normal), subnormal, normal)

    greatest = pattern_of(float(limits.max))
    pattern = where(pattern > greatest, greatest if saturate else pattern_of(np.inf), pattern)
    sign = where(x.bitcast(INT32) < 0, constant(1 << limits.bits - 1, INT32), 0)
    if pattern_of(-0.0) == 0:
        sign = where(pattern.equal(0), 0, sign)
    return where(x.equal(x), pattern | sign, pattern_of(np.nan))


def _exponents(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """0 to 254 stand for 2^-127 to 2^127, and 255 for NaN."""
    size = apply("abs", x.cast(dtypes.FLOAT64))
    pattern = apply("shift_right", size.bitcast(dtypes.INT64) + ROUND_MODES[round_mode], 52) - (
        1023 - 127
    )
    nearest = clamp(pattern, 0, 254)
    return where(size.equal(size) if saturate else nearest.equal(pattern), nearest, 255)
