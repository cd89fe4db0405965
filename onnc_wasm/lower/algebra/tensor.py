"""Tensors as lowerings see them: views with arithmetic, which is folded or else emitted."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.ir import scalar, sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import BOOL, INT32, INT64, NOT_A_TENSOR, SMALL_TYPES, STORABLE, DType
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Map
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.ir.view import View, leading_order
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import fold
from onnc_wasm.lower.algebra.broadcasting import common_extent, require_stretches, stretched_stride

Value: TypeAlias = "Tensor | float | Size"

MAX_CONSTANT_RANGE = 1 << 20


class Tensor(View):
    """`==` compares views, not elements; `equal` does that."""

    def __add__(self, other: Value) -> Tensor:
        return apply("add", self, other)

    def __sub__(self, other: Value) -> Tensor:
        return apply("sub", self, other)

    def __rsub__(self, other: Value) -> Tensor:
        return apply("sub", other, self)

    def __mul__(self, other: Value) -> Tensor:
        return apply("mul", self, other)

    def __truediv__(self, other: Value) -> Tensor:
        return apply("div", self, other)

    def __rtruediv__(self, other: Value) -> Tensor:
        return apply("div", other, self)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __lt__(self, other: Value) -> Tensor:
        return apply("less", self, other)

    def __le__(self, other: Value) -> Tensor:
        return apply("less_equal", self, other)

    def __gt__(self, other: Value) -> Tensor:
        return apply("less", other, self)

    def __ge__(self, other: Value) -> Tensor:
        return apply("less_equal", other, self)

    def __and__(self, other: Value) -> Tensor:
        return apply("and", self, other)

    def __or__(self, other: Value) -> Tensor:
        return apply("or", self, other)

    def __invert__(self) -> Tensor:
        return apply("not", self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value at compile time")

    def equal(self, other: Value) -> Tensor:
        return apply("equal", self, other)

    def cast(self, dtype: DType) -> Tensor:
        if dtype != self.dtype and (dtype in SMALL_TYPES or self.dtype in SMALL_TYPES):
            raise Error(f"a cast from {self.dtype.name} to {dtype.name} is not supported")
        return self if dtype == self.dtype else _elementwise("cast", [self], dtype)

    def bitcast(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else _elementwise("bitcast", [self], dtype)

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, counted from the start."""
        return normalize_axis(axis, self.rank)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def constant(values: object, dtype: DType) -> Tensor:
    """From numbers or sizes, nested as numpy takes them."""
    array = fold.settle(np.asarray(values), dtype)
    if array.dtype == object and dtype.kind != "i":
        return Tensor.of(array, INT64).cast(dtype)
    return Tensor.of(array, dtype)


def arange(count: Size, dtype: DType = INT64) -> Tensor:
    """A constant, unless it is open, or so long that the run had better add up two short ones."""
    if sizes.is_open(count):
        counted = Tensor.empty(INT32, [count])
        iota = Routine("iota", "special/selection.h")
        trace.emit(KernelCall(iota, {"output": counted}, {"count": count}, "range"))
        return counted.cast(dtype)
    highest = sizes.high(count)
    if highest <= MAX_CONSTANT_RANGE:
        return Tensor.of(np.arange(highest, dtype=dtype)).narrow(0, 0, count)
    limits.check_shape("a range", [highest])
    width = math.isqrt(highest) + 1
    starts = Tensor.of(np.arange(0, highest, width, dtype=dtype))
    rows = starts.unsqueeze([1]) + arange(width, dtype)
    return Tensor(rows.buffer, (count,), (1,))


def apply(operation: str, *values: Value) -> Tensor:
    """One of `ir.scalar.OPERATIONS`, broadcasting. Plain numbers take the tensors' type."""
    operands = _of_one_type(values)
    definition, dtype = scalar.OPERATIONS[operation], operands[0].dtype
    if dtype not in definition.dtypes:
        raise Error(f"{operation} is not supported on {dtype}")
    return _elementwise(operation, operands, BOOL if definition.gives_bool else dtype)


def where(condition: Tensor, chosen: Value, otherwise: Value) -> Tensor:
    if condition.dtype != BOOL:
        raise Error(f"the condition is {condition.dtype}, not bool")
    operands = _of_one_type([chosen, otherwise])
    return _elementwise("where", [condition, *operands], operands[0].dtype)


def clamp(x: Tensor, low: Value, high: Value) -> Tensor:
    return apply("at_most", apply("at_least", x, low), high)


def assign(target: Tensor, source: Tensor) -> None:
    """Copies into a part of a buffer that nothing has written yet, or into a mutable one."""
    if source.dtype != target.dtype:
        raise Error(f"the types {source.dtype} and {target.dtype} do not match")
    check_storable(source.dtype)
    trace.emit(Map(target, leaf(stretch(source, target.shape))))


def leaf(tensor: Tensor) -> Formula:
    single = tensor.unexpand()
    if single.size == 1 and single.is_constant:
        return Literal.of(single.array.reshape(()), tensor.dtype)
    return tensor


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    shapes = list(shapes)
    rank = max(map(len, shapes))
    result: list[Size] = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        common, *others = dict.fromkeys([extent for extent in extents if extent != 1] or [1])
        for other in others:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            common = common_extent(common, other, f"the shapes {listed} do not broadcast")
        result.append(common)
    return tuple(result)


def stretch(tensor: Tensor, shape: Shape) -> Tensor:
    """Broadcasts one way, to exactly `shape`."""
    complaint = f"the shape {list(tensor.shape)} does not broadcast to {list(shape)}"
    if tensor.rank > len(shape):
        raise Error(complaint)
    for have, want in zip(reversed(tensor.shape), reversed(shape), strict=False):
        if have not in (1, want):
            require_stretches(have, want, complaint)
    return _stretched(tensor, shape)


def check_storable(dtype: DType) -> None:
    if dtype == NOT_A_TENSOR:
        raise Error("a sequence or an optional must be taken apart at compile time")
    if dtype not in STORABLE and dtype not in SMALL_TYPES:
        raise Error(f"the type {dtype.name} is not supported at run time")


def _stretched(tensor: Tensor, shape: Shape) -> Tensor:
    added = len(shape) - tensor.rank
    strides = (0,) * added + tuple(
        map(stretched_stride, tensor.strides, tensor.shape, shape[added:])
    )
    return replace(tensor, shape=shape, strides=strides)


def _of_one_type(values: Sequence[Value]) -> list[Tensor]:
    dtypes = list(dict.fromkeys(value.dtype for value in values if isinstance(value, Tensor)))
    if len(dtypes) != 1:
        raise Error(f"the types {' and '.join(map(str, dtypes))} do not match")
    return [v if isinstance(v, Tensor) else constant(v, dtypes[0]) for v in values]


def _elementwise(operation: str, operands: Sequence[Tensor], dtype: DType) -> Tensor:
    shape = broadcast_shape(operand.shape for operand in operands)
    operands = [_stretched(operand, shape) for operand in operands]
    # What only repeats along an axis is computed once.
    compact = [operand.unexpand() for operand in operands]
    extents = tuple(
        extent if any(operand.shape[axis] != 1 for operand in compact) else 1
        for axis, extent in enumerate(shape)
    )
    if all(operand.is_known for operand in compact):
        folded = fold.fold(operation, [operand.array for operand in compact], dtype)
        if folded is not None:
            return Tensor.of(folded, dtype).expand(shape)
    for each in (dtype, *(operand.dtype for operand in operands)):
        check_storable(each)
    operands = [operand.expand(extents) for operand in compact]
    result = Tensor.empty(dtype, extents, leading_order(operands))
    trace.emit(Map(result, Apply(dtype, operation, tuple(map(leaf, operands)))))
    return result.expand(shape)
