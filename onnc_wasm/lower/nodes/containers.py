"""Sequences and optionals. They exist only in the compiler, so their lengths must be static."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from onnc_wasm.ir.dtypes import NOT_A_TENSOR, DType
from onnc_wasm.ir.view import Buffer
from onnc_wasm.lower.algebra.tensor import Tensor


@dataclass(frozen=True)
class Container(Tensor):
    """Passes from node to node as a tensor does, but has a type that nothing can store."""

    kind: Literal["sequence", "optional"] = "sequence"
    items: tuple[Tensor, ...] = ()
    element: DType | None = None  # The type of a sequence's tensors.


def sequence(element: DType | None, items: Iterable[Tensor] = ()) -> Container:
    return Container(Buffer(NOT_A_TENSOR, 1), (), (), 0, "sequence", tuple(items), element)


def optional(*items: Tensor) -> Container:
    return Container(Buffer(NOT_A_TENSOR, 1), (), (), 0, "optional", items)
