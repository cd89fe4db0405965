"""Changes of element type."""

import math

from onnc_wasm.errors import Error
from onnc_wasm.ir import dtypes
from onnc_wasm.ir.dtypes import BOOL, CODES, FLOAT32, FLOAT64, INT32, INT64, STORABLE, UINT8, DType
from onnc_wasm.lower.algebra import codes
from onnc_wasm.lower.algebra.tensor import Tensor, apply, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.reader.tensors import dtype_of

_EIGHT_BIT_FLOATS = frozenset(dtype for dtype in CODES if dtype.name.startswith("float8"))
# What to add to a float64's bits so that its exponent is that of a power of two near it.
_ROUNDERS = {"down": 0, "nearest": 1 << 51, "up": (1 << 52) - 1}


@operator("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", opset: int) -> Tensor:
    return _converted(x, dtype_of(to), bool(saturate), round_mode, opset)


@operator("CastLike")
def cast_like(
    x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up", opset: int
) -> Tensor:
    return _converted(x, like.dtype, bool(saturate), round_mode, opset)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if not {x.dtype, dtype} <= STORABLE | _EIGHT_BIT_FLOATS or dtype.itemsize != x.dtype.itemsize:
        raise Error(f"attribute 'to': the bits of {x.dtype.name} cannot be read as {dtype.name}")
    # C allows a bool no bits but those of 0 and 1.
    return x.bitcast(UINT8).cast(BOOL) if dtype == BOOL else x.bitcast(dtype)


def _converted(x: Tensor, dtype: DType, saturate: bool, round_mode: str, opset: int) -> Tensor:
    """`saturate` and `round_mode` bear only on 8-bit floats."""
    if round_mode not in _ROUNDERS:
        raise Error(f"attribute 'round_mode' cannot be {round_mode!r}")
    if x.dtype == dtype:
        return x
    if not {x.dtype, dtype} <= STORABLE | CODES:
        names = ("string" if each.kind in "UO" else each.name for each in (x.dtype, dtype))
        raise Error(f"a cast from {' to '.join(names)} is not supported")
    if x.dtype in CODES:
        x = codes.decode(x)
    if dtype in STORABLE:
        return x.cast(dtype)
    if dtype in dtypes.SMALL_INTEGERS:
        whole, limits = x.cast(INT32), codes.limits_of(dtype)
        if x.dtype in dtypes.FLOATS:
            # A float out of range has no defined result. ONNX's reference gives 0.
            whole = where((whole >= int(limits.min)) & (whole <= int(limits.max)), whole, 0)
        return codes.encode(whole, dtype)
    if dtype.name == "float8_e8m0fnu":
        return _exponents(x, saturate, round_mode).cast(UINT8).bitcast(dtype)
    x = x.cast(FLOAT32)
    if opset < 24 and dtype.name.endswith("fnuz"):
        x = where(apply("abs", x).equal(math.inf), math.nan, x)  # Infinity did not yet saturate.
    return codes.encode(x, dtype, saturate or dtype not in _EIGHT_BIT_FLOATS)


def _exponents(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """0 to 254 stand for 2^-127 to 2^127, and 255 for NaN."""
    size = apply("abs", x.cast(FLOAT64))
    code = apply("shift_right", size.bitcast(INT64) + _ROUNDERS[round_mode], 52) - (1023 - 127)
    nearest = apply("at_most", apply("at_least", code, 0), 254)
    return where(size.equal(size) if saturate else nearest.equal(code), nearest, 255)
