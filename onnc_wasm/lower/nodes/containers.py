"""Sequences and optionals: in the compiler, or where a run decides what they hold, in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias, TypeGuard

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import NOT_A_TENSOR, DType
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Buffer
from onnc_wasm.lower.algebra.tensor import Tensor


@dataclass(frozen=True)
class Container(Tensor):
    """Passes from node to node as a tensor does, but has a type that nothing can store."""

    kind: Literal["sequence", "optional"] = "sequence"
    items: tuple[Tensor, ...] = ()
    element: DType | None = None  # The type of a sequence's tensors.

    @property
    def length(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class ItemType:
    """What the tensors of a sequence have in common. None is a size in which they may differ."""

    dtype: DType
    shape: tuple[Size | None, ...]


@dataclass(frozen=True, kw_only=True)
class StoredSequence(Tensor):
    """Each item is dense in the flat `data`. Its row of `table` gives its start and its shape."""

    data: Tensor
    table: Tensor
    item: ItemType
    kind: ClassVar = "sequence"

    @staticmethod
    def holding(data: Tensor, table: Tensor, item: ItemType) -> StoredSequence:
        return StoredSequence(Buffer(NOT_A_TENSOR, 1), (), (), data=data, table=table, item=item)

    @property
    def length(self) -> Size:
        return self.table.shape[0]

    @property
    def element(self) -> DType:
        return self.item.dtype


AnySequence: TypeAlias = Container | StoredSequence


def is_sequence(value: Tensor) -> TypeGuard[AnySequence]:
    return isinstance(value, AnySequence) and value.kind == "sequence"


def is_optional(value: Tensor) -> TypeGuard[Container]:
    return isinstance(value, Container) and value.kind == "optional"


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
