"""Sequences and optionals. They exist only in the compiler, so their lengths must be static."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from onnc_wasm.errors import Error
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


def as_ports(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A sequence becomes NAME.0, NAME.1 and so on; an optional, what it holds if anything."""
    ports: dict[str, Tensor] = {}
    for output, value in outputs.items():
        for name, tensor in _tensors(output, value):
            if name != output and name in outputs:
                raise Error(f"an item of the output {output!r} needs the name of another, {name!r}")
            ports[name] = tensor
    return ports


def _tensors(name: str, value: Tensor) -> Iterator[tuple[str, Tensor]]:
    if not isinstance(value, Container):
        yield name, value
        return
    for index, item in enumerate(value.items):
        yield from _tensors(f"{name}.{index}" if value.kind == "sequence" else name, item)
