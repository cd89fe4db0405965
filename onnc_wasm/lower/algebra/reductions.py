"""Combines a tensor's values along axes. Results keep those axes, at size 1."""

from collections.abc import Iterable

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import dtypes, scalar, sizes
from onnc_wasm.ir.primitives import Combine, Reduce, identity
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import fold
from onnc_wasm.lower.algebra.arrange import copy
from onnc_wasm.lower.algebra.tensor import Tensor, arange, constant, where

# Each addition may round the same way, so the error of a float32 sum can grow by 2^-25 a term.
# Longer sums, as over the pixels of a large image, are taken in float64.
MAX_FLOAT32_TERMS = 1 << 12


def reduce(combine: Combine, tensor: Tensor, axes: Iterable[int]) -> Tensor:
    axes = tuple(sorted({axis for axis in map(tensor.axis, axes) if tensor.shape[axis] != 1}))
    if tensor.dtype not in scalar.OPERATIONS[combine].dtypes:
        raise Error(f"{combine} is not supported on {tensor.dtype}")
    if not axes:
        return tensor
    shape = [1 if axis in axes else extent for axis, extent in enumerate(tensor.shape)]
    start = identity(combine, tensor.dtype)
    if tensor.size == 0:
        return constant(start, tensor.dtype).expand(shape)
    count = sizes.high(sizes.product(tensor.shape[axis] for axis in axes))
    if combine == "add" and tensor.dtype == dtypes.FLOAT32 and count > MAX_FLOAT32_TERMS:
        return reduce(combine, tensor.cast(dtypes.FLOAT64), axes).cast(dtypes.FLOAT32)
    if tensor.is_known and (folded := _fold(combine, tensor, axes)) is not None:
        return folded
    result = Tensor.empty(tensor.dtype, shape, tensor.order)
    trace.emit(Reduce(result.expand(tensor.shape), tensor, combine, axes))
    return result


def mean(tensor: Tensor, axes: Iterable[int]) -> Tensor:
    axes = set(map(tensor.axis, axes))
    count = sizes.product(tensor.shape[axis] for axis in axes)
    return reduce("add", tensor, axes) / sizes.maximum(count, 1)  # Of nothing, onnxruntime has 0.


def place_of(extreme: Combine, tensor: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """The first or `last` place of the "min" or "max", as int32. NaN counts as either."""
    found = tensor.equal(reduce(extreme, tensor, [axis])) | ~tensor.equal(tensor)
    combine: Combine = "max" if last else "min"
    candidates = where(found, places_along(tensor, axis), identity(combine, dtypes.INT32))
    return reduce(combine, candidates, [axis])


def places_along(tensor: Tensor, axis: int) -> Tensor:
    """0, 1, 2 and so on as int32, lined up with an axis."""
    return arange(tensor.shape[axis], dtypes.INT32).unsqueeze(range(1, tensor.rank - axis))


def _fold(combine: Combine, tensor: Tensor, axes: tuple[int, ...]) -> Tensor | None:
    if not fold.is_worth_folding(tensor.array.size, [tensor.unexpand().array]):
        return None
    array = copy(tensor).array
    ufunc = scalar.OPERATIONS[combine].compute
    if array.dtype == object and combine in ("min", "max"):
        ufunc = np.frompyfunc(sizes.minimum if combine == "min" else sizes.maximum, 2, 1)
    assert isinstance(ufunc, np.ufunc)
    with np.errstate(all="ignore"):
        for axis in axes:
            array = ufunc.reduce(array, axis, array.dtype, keepdims=True)
    return constant(array, tensor.dtype)
