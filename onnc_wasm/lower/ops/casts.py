"""Changes of element type."""

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import BOOL, STORABLE, UINT8, DType
from onnc_wasm.lower.registry import operator
from onnc_wasm.lower.tensor import Tensor
from onnc_wasm.reader.tensors import dtype_of


def converted(x: Tensor, dtype: DType) -> Tensor:
    if dtype not in STORABLE or x.dtype.kind == "U":
        raise Error(f"a cast from {x.dtype.name} to {dtype.name} is not supported")
    return x.cast(dtype)


@operator("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` bear only on 8-bit floats."""
    return converted(x, dtype_of(to))


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if not {x.dtype, dtype} <= STORABLE or dtype.itemsize != x.dtype.itemsize:
        raise Error(f"attribute 'to': the bits of {x.dtype.name} cannot be read as {dtype.name}")
    # C allows a bool no bits but those of 0 and 1.
    return x.bitcast(UINT8).cast(BOOL) if dtype == BOOL else x.bitcast(dtype)
