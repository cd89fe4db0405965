"""Changes of element type."""

import math

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir.dtypes import (
    BOOL,
    FLOAT32,
    SMALL_TYPES,
    STORABLE,
    UINT8,
    DType,
)
from onnc_wasm.lower.algebra.tensor import Tensor, apply, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.quantization import small_types
from onnc_wasm.reader.tensors import dtype_of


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
    if not {x.dtype, dtype} <= STORABLE | small_types.FLOAT8 or dtype.itemsize != x.dtype.itemsize:
        raise Error(f"attribute 'to': the bits of {x.dtype.name} cannot be read as {dtype.name}")
    # C allows a bool no bits but those of 0 and 1.
    return x.bitcast(UINT8).cast(BOOL) if dtype == BOOL else x.bitcast(dtype)


def _converted(x: Tensor, dtype: DType, saturate: bool, round_mode: str, opset: int) -> Tensor:
    """`saturate` and `round_mode` bear only on 8-bit floats."""
    check_choice("round_mode", round_mode, small_types.ROUND_MODES)
    if x.dtype == dtype:
        return x
    if not {x.dtype, dtype} <= STORABLE | SMALL_TYPES:
        names = ("string" if each.kind in "UO" else each.name for each in (x.dtype, dtype))
        raise Error(f"a cast from {' to '.join(names)} is not supported")
    x = small_types.decode(x) if x.dtype in SMALL_TYPES else x
    if dtype in STORABLE:
        return x.cast(dtype)
    if opset < 24 and dtype.name.endswith("fnuz"):
        x = x.cast(FLOAT32)
        x = where(apply("abs", x).equal(math.inf), math.nan, x)  # Infinity did not yet saturate.
    return small_types.cast(x, dtype, saturate, round_mode)
