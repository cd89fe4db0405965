"""Arithmetic on pairs and lists of tensors."""

import functools

from onnc_wasm.errors import Error
from onnc_wasm.lower.registry import operator
from onnc_wasm.lower.tensor import Tensor, apply, stretch


def line_up(a: Tensor, b: Tensor, broadcast: int, axis: int | None) -> Tensor:
    """Before opset 7, `axis` says where the axes of `b` start among those of `a`."""
    if not broadcast:
        return b
    if axis is not None and b.size != 1:
        trailing = a.rank - a.axis(axis) - b.rank
        if trailing < 0:
            raise Error(f"attribute 'axis' of {axis} leaves no room for the shape {list(b.shape)}")
        b = b.unsqueeze(range(b.rank, b.rank + trailing))
    return stretch(b, a.shape)


def binary(name: str, operation: str) -> None:
    @operator(name)
    def lower(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        return apply(operation, a, line_up(a, b, broadcast, axis))


def variadic(name: str, operation: str) -> None:
    @operator(name)
    def lower(*terms: Tensor) -> Tensor:
        return functools.reduce(functools.partial(apply, operation), terms)


binary("Add", "add")
binary("Sub", "sub")
binary("Mul", "mul")
binary("Div", "div")
variadic("Sum", "add")
