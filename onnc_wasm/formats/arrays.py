"""The one form in which arrays travel, and the changes of type that are safe to make unasked."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes  # noqa: F401  Teaches numpy the names of bfloat16 and its kin.
import numpy as np
from numpy.typing import DTypeLike, NDArray

from onnc_wasm.errors import Error

Array = NDArray[Any]


def dense(array: Array) -> Array:
    """The same values in C order and in this machine's byte order."""
    dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
    return np.asarray(array, dtype, order="C")


def raw_bytes(array: Array) -> bytes:
    """The array as a module's memory holds it: row-major and little-endian."""
    if is_text(array.dtype):
        raise Error("a tensor of strings has no raw form")
    array = dense(array)
    return (array if np.little_endian else array.byteswap()).tobytes()


def is_text(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).kind in "OSU"


def type_name(dtype: DTypeLike) -> str:
    return "string" if is_text(dtype) else np.dtype(dtype).name


def is_float(dtype: DTypeLike) -> bool:
    """True also of bfloat16 and the 8-bit floats, which numpy does not count as floating."""
    dtype = np.dtype(dtype)
    return dtype.name.startswith(("float", "bfloat"))


def is_integer(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).name.startswith(("int", "uint"))


def converted(array: Array, dtype: DTypeLike) -> Array:
    """Changes the width of floats or of integers. Any other change hides a mistake."""
    dtype = np.dtype(dtype)
    if array.dtype == dtype:
        return array
    if is_text(array.dtype) and is_text(dtype):
        return np.char.decode(array, errors="surrogateescape") if array.dtype.kind == "S" else array
    floats = is_float(array.dtype) and is_float(dtype)
    if not floats and not (is_integer(array.dtype) and is_integer(dtype)):
        raise Error(f"holds {type_name(array.dtype)}, but the input takes {type_name(dtype)}")
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    if np.any(np.isfinite(result) != np.isfinite(array) if floats else result != array):
        raise Error(f"holds values beyond the range of {dtype.name}, which the input takes")
    return result


def shape_text(shape: Iterable[int | str | None]) -> str:
    """`1x3x224x224`, with brackets around a size that is not fixed."""
    sizes = [
        f"[{size or '?'}]" if size is None or isinstance(size, str) else size for size in shape
    ]
    return "x".join(map(str, sizes)) or "scalar"
