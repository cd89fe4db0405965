"""Element types, which are numpy's."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(str)  # Of an input. A constant has the width of its longest string.
NOT_A_TENSOR: DType = np.dtype("V1")  # Stands for a sequence or an optional.

HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT32, FLOAT64}
INTEGERS: frozenset[DType] = frozenset(
    np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
# The types that memory may hold at run time.
STORABLE = FLOATS | INTEGERS | {BOOL}

SMALL_INTEGERS: frozenset[DType] = frozenset(map(np.dtype, ("int2", "uint2", "int4", "uint4")))
SMALL_FLOATS: frozenset[DType] = frozenset(
    [np.dtype(f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
    + [np.dtype(name) for name in ("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")]
)
# Memory may hold these too, a byte for each, but only lower/quantization/ computes with them.
SMALL_TYPES = SMALL_INTEGERS | SMALL_FLOATS


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value, infinities included."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max
