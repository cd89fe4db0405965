"""What one program knows about its floats, and which of its nodes had to compute on them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.quantized.grid import Grid
from onnc_wasm.reader.model import OnnxNode

_NAMES_SHOWN = 3


class Form(Protocol):
    """The integers behind a float tensor."""

    def quantize(self, grid: Grid) -> Tensor | None:
        """The tensor on a grid, if the form has a shorter way there than through the floats."""


@dataclass
class _Ledger:
    forms: dict[Tensor, Form] = field(default_factory=dict)
    fallbacks: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    rounds_floats: bool = False


_current: ContextVar[_Ledger] = ContextVar("ledger")


@contextmanager
def bookkeeping() -> Iterator[None]:
    """Starts a program."""
    token = _current.set(_Ledger())
    try:
        yield
    finally:
        _current.reset(token)


def remember(real: Tensor, form: Form) -> Tensor:
    _current.get().forms[real] = form
    return real


def form_of(real: object) -> Form | None:
    forms = _current.get().forms
    return forms.get(real) if forms and isinstance(real, Tensor) else None


def quantize(real: Tensor, grid: Grid) -> Tensor:
    _current.get().rounds_floats |= not real.is_constant
    form = form_of(real)
    values = None if form is None else form.quantize(grid)
    return grid.quantize(real) if values is None else values


def rounds_floats() -> bool:
    """Whether anything is quantised at run time."""
    return _current.get().rounds_floats


def fell_back(node: OnnxNode) -> None:
    _current.get().fallbacks[node.operator][node.name] = None


def notes() -> tuple[str, ...]:
    def listed(names: list[str]) -> str:
        others = len(names) - _NAMES_SHOWN
        return ", ".join(map(repr, names[:_NAMES_SHOWN])) + f" and {others} more" * (others > 0)

    return tuple(
        f"{operator} computes in float on quantised values: {listed(list(names))}"
        for operator, names in _current.get().fallbacks.items()
    )
