"""Elementwise expressions. Their leaves are views, all of one shape, and literals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from onnc_wasm.ir.dtypes import DType
from onnc_wasm.ir.view import View


@dataclass(frozen=True)
class Literal:
    """Held as bytes, so that NaN equals itself and -0.0 differs from 0.0."""

    dtype: DType
    bits: bytes

    @classmethod
    def of(cls, value: object, dtype: DType) -> Literal:
        return cls(dtype, np.asarray(value).astype(dtype).tobytes())

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


@dataclass(frozen=True)
class Operand:
    """A numbered parameter, in a formula that is tied to no memory."""

    dtype: DType
    index: int


@dataclass(frozen=True)
class Apply:
    """One of `ir.scalar.OPERATIONS`."""

    dtype: DType
    operation: str
    arguments: tuple[Formula, ...]


Formula: TypeAlias = View | Literal | Operand | Apply


def walk(formula: Formula) -> Iterator[Formula]:
    """Every part, arguments before what applies to them. A shared part comes once per use."""
    if isinstance(formula, Apply):
        for argument in formula.arguments:
            yield from walk(argument)
    yield formula


def views(formula: Formula) -> list[View]:
    return list(dict.fromkeys(part for part in walk(formula) if isinstance(part, View)))


def substitute(formula: Formula, replacement: Callable[[View], Formula]) -> Formula:
    if isinstance(formula, Apply):
        arguments = tuple(substitute(argument, replacement) for argument in formula.arguments)
        return replace(formula, arguments=arguments)
    return replacement(formula) if isinstance(formula, View) else formula


def apply(function: Formula, *operands: Formula) -> Formula:
    """The inverse of `abstract`."""
    if isinstance(function, Apply):
        arguments = tuple(apply(argument, *operands) for argument in function.arguments)
        return replace(function, arguments=arguments)
    return operands[function.index] if isinstance(function, Operand) else function


def abstract(formula: Formula) -> Formula:
    """The formula with its views numbered in the order of `views`."""
    numbers = {view: Operand(view.dtype, index) for index, view in enumerate(views(formula))}
    return substitute(formula, numbers.__getitem__)
