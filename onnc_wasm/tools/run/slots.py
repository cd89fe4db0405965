"""What a model asks of each input, whether it is still an ONNX graph or already compiled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from onnc_wasm.artifact.manifest import STRING_TYPE, Manifest, Port
from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import shape_text, type_name
from onnc_wasm.limits import LOOP_LIMIT
from onnc_wasm.reader import Bindings
from onnc_wasm.reader.bindings import check_names, declared_shape, initialized_inputs
from onnc_wasm.reader.tensors import dtype_of
from onnc_wasm.reader.ties import find_ties


@dataclass(frozen=True)
class InputSlot:
    name: str
    dtype: np.dtype[np.generic]
    shape: tuple[int | str, ...] | None  # A string is an open size, and None an unknown rank.

    def admits(self, shape: Sequence[int]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(isinstance(a, str) or a == b for a, b in zip(self.shape, shape, strict=True))
        )

    def __str__(self) -> str:
        shape = "of any shape" if self.shape is None else shape_text(self.shape)
        return f"{self.name!r} ({type_name(self.dtype)} {shape})"


def graph_slots(graph: onnx.GraphProto, bindings: Bindings) -> list[InputSlot]:
    """The inputs that have no initializer, and that `bindings` neither fixes nor makes state."""
    check_names(graph.input, bindings)
    settled = {*initialized_inputs(graph, bindings), *bindings.consts}
    free = [value.name for value in graph.input if value.name not in settled]
    settled.update(
        find_ties(free, bindings.outputs or [y.name for y in graph.output], bindings.state)
    )
    return [_bound(_slot(value), bindings) for value in graph.input if value.name not in settled]


def compiled_slots(manifest: Manifest, bindings: Bindings) -> list[InputSlot]:
    if bindings.state or bindings.last:
        raise Error("--state and --last take effect when a model is built, and this one has been")
    if bindings.consts or bindings.outputs or bindings.loop_limit != LOOP_LIMIT:
        raise Error(
            "--loop-limit, --const and --output take effect when a model is built,"
            " and this one has been"
        )
    known = {port.name for port in manifest.inputs} | {size.name for size in manifest.dimensions}
    if unknown := [name for name in (*bindings.dims, *bindings.shapes) if name not in known]:
        raise Error(f"the build has no input or open size named {unknown[0]!r}")
    slots = [InputSlot(port.name, given_dtype(port), port.shape) for port in manifest.inputs]
    firsts = {size.name: size.like or size.name for size in manifest.dimensions}
    alike = {name: bindings.dims[first] for name, first in firsts.items() if first in bindings.dims}
    return [_bound(slot, replace(bindings, dims={**alike, **bindings.dims})) for slot in slots]


def given_dtype(port: Port) -> np.dtype[np.generic]:
    """The type in which a caller gives it."""
    return np.dtype(object if port.dtype == STRING_TYPE else port.dtype)


def _slot(value: onnx.ValueInfoProto) -> InputSlot:
    if not value.type.HasField("tensor_type"):
        raise Error(f"input {value.name!r} is not a tensor; only tensors are supported")
    shape = declared_shape(value)
    dtype = dtype_of(value.type.tensor_type.elem_type)
    return InputSlot(value.name, dtype, None if shape is None else tuple(shape))


def _bound(slot: InputSlot, bindings: Bindings) -> InputSlot:
    """The slot with the sizes that the user has fixed. A range stays open."""
    if slot.name in bindings.shapes:
        axes = [(f"{slot.name}.{i}", size) for i, size in enumerate(bindings.shapes[slot.name])]
        return replace(slot, shape=tuple(n if isinstance(n, int) else name for name, n in axes))
    if slot.shape is None:
        return slot
    fixed: dict[int | str, int] = {k: n for k, n in bindings.dims.items() if isinstance(n, int)}
    return replace(slot, shape=tuple(fixed.get(size, size) for size in slot.shape))
