"""Settles each input's type and shape from the file and from what the user gave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike

from onnc_wasm import limits
from onnc_wasm.errors import Error, hint
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOATS, SMALL_FLOATS, SMALL_TYPES, STORABLE, Array, DType
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.reader.model import Input
from onnc_wasm.reader.tensors import dtype_of

Extent: TypeAlias = int | tuple[int, int]

_MAX_INITIALIZER_NOTES = 3


@dataclass(frozen=True)
class Bindings:
    """What the user settles that the file leaves open."""

    dims: Mapping[str, Extent] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[Extent]] = field(default_factory=dict)
    consts: Mapping[str, ArrayLike] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    loop_limit: int = limits.LOOP_LIMIT  # The tools pass it on to `build` with the others.


class Unbound(Error):
    def __init__(self, names: Sequence[str]) -> None:
        flags = " ".join(hint("--dim", f"{name}=N") for name in names)
        super().__init__(
            f"the model has sizes to bind: give {flags} (LOW..HIGH for a size that varies)"
        )
        self.names = tuple(names)


def declared_shape(value: onnx.ValueInfoProto) -> list[int | str] | None:
    """Each axis's size or name. An unnamed one is called INPUT.AXIS."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param not in ("", "?") else f"{value.name}.{axis}")
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    ]


def check_names(declared: Sequence[onnx.ValueInfoProto], bindings: Bindings) -> None:
    """A name that matches nothing is a typing slip, which must not pass unseen."""
    inputs = [value.name for value in declared]
    axes = [axis for value in declared for axis in declared_shape(value) or ()]
    dims = [axis for axis in dict.fromkeys(axes) if isinstance(axis, str)]
    for kind, given, known in (
        ("size", bindings.dims, dims),
        ("input", [*bindings.shapes, *bindings.consts], inputs),
    ):
        for name in given:
            if name not in known:
                choice = ", ".join(map(repr, known)) or "none"
                raise Error(f"the model has no {kind} named {name!r}; it has {choice}")


def initialized_inputs(graph: onnx.GraphProto, bindings: Bindings) -> list[str]:
    """ONNX lets a caller override these. Here they are weights, to be folded and packed."""
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    weights = {tensor.name for tensor in (*graph.initializer, *sparse)} - bindings.consts.keys()
    return [value.name for value in graph.input if value.name in weights]


def initializer_notes(names: Sequence[str]) -> list[str]:
    """Old files list every weight as an input, and get one line for all."""
    if len(names) > _MAX_INITIALIZER_NOTES:
        return [f"{len(names)} inputs with initializers, such as {names[0]!r}, are compiled in"]
    return [
        f"input {name!r} has an initializer, which is compiled in;"
        f" {hint('--const', f'{name}=VALUE')} changes that value"
        for name in names
    ]


def bind_constant(value: onnx.ValueInfoProto, given: ArrayLike) -> Array:
    dtype, array = input_dtype(value), np.asarray(given)
    try:
        converted = array.astype(dtype)
    except (ValueError, TypeError, OverflowError):
        converted = None
    if converted is None or (
        dtype not in FLOATS | SMALL_FLOATS and not np.array_equal(converted, array)
    ):
        raise Error(f"input {value.name!r} is {dtype}, which cannot hold {given!r}")
    declared = declared_shape(value)
    if declared is None:
        return converted
    fixed = [axis for axis in declared if isinstance(axis, int)]
    if converted.ndim == 0 and len(fixed) == len(declared):
        limits.check_shape(f"input {value.name!r}", fixed)
        return np.broadcast_to(converted, fixed)
    _check_fit(value.name, declared, converted.shape)
    return converted


def bind_inputs(
    declared: Sequence[onnx.ValueInfoProto], bindings: Bindings
) -> tuple[dict[str, Input], list[str]]:
    """The inputs, and a note for each size that was assumed."""
    extents = dict(bindings.dims)
    shapes = {value.name: _named_shape(value, bindings, extents) for value in declared}

    notes = []
    for shape in shapes.values():
        if shape and isinstance(lead := shape[0], str) and lead not in extents:
            if any(lead in other[1:] for other in shapes.values()):
                continue
            extents[lead] = 1
            flag = hint("--dim", f"{lead}=N")
            notes.append(f"size {lead!r} is taken as 1; {flag} changes that (N may be LOW..HIGH)")

    axes = dict.fromkeys(axis for shape in shapes.values() for axis in shape)
    if unbound := [axis for axis in axes if isinstance(axis, str) and axis not in extents]:
        raise Unbound(unbound)

    def size(axis: int | str) -> Size:
        return axis if isinstance(axis, int) else _size(axis, extents[axis])

    inputs = {v.name: Input(input_dtype(v), tuple(map(size, shapes[v.name]))) for v in declared}
    for name, port in inputs.items():
        limits.check_shape(f"input {name!r}", [sizes.high(extent) for extent in port.shape])
    return inputs, notes


def _named_shape(
    value: onnx.ValueInfoProto, bindings: Bindings, extents: dict[str, Extent]
) -> list[int | str]:
    """The input's axes. Those that `bindings.shapes` settles are added to `extents`."""
    input_dtype(value)
    declared, given = declared_shape(value), bindings.shapes.get(value.name)
    if given is None:
        if declared is None:
            flag = hint("--shape", f"{value.name}=AxBxC")
            raise Error(f"input {value.name!r} declares no shape: give {flag}")
        return declared
    if declared is not None and len(declared) != len(given):
        _check_fit(value.name, declared, given)
    names: list[int | str] = []
    for axis, extent in enumerate(given):
        name = declared[axis] if declared else None
        if not isinstance(name, str) or extents.get(name, extent) != extent:
            if name in bindings.dims:
                raise Error(f"the shape given for {value.name!r} contradicts the size {name!r}")
            name = f"{value.name}.{axis}"
        extents[name] = extent
        names.append(name)
    return names


def _check_fit(name: str, declared: Sequence[int | str], given: Sequence[Extent]) -> None:
    pairs = zip(declared, given, strict=False)
    if len(declared) != len(given) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise Error(f"input {name!r} has the shape {list(declared)}, not {list(given)}")


def _size(name: str, extent: Extent) -> Size:
    ends = tuple(extent) if isinstance(extent, tuple | list) else (extent, extent)
    whole = len(ends) == 2 and all(isinstance(end, int | np.integer) for end in ends)
    if not whole or not 0 <= ends[0] <= ends[1] < 2**31:
        raise Error(f"size {name!r} must be a whole number or a range of them, not {extent!r}")
    low, high = map(int, ends)
    return low if low == high else Symbol(name, low, high).size


def input_dtype(value: onnx.ValueInfoProto) -> DType:
    kind = value.type.WhichOneof("value")
    if kind != "tensor_type":
        found = (kind or "untyped_type").removesuffix("_type")
        raise Error(f"input {value.name!r} is of the kind {found!r}; only tensors are supported")
    dtype = dtype_of(value.type.tensor_type.elem_type)
    if dtype not in STORABLE | SMALL_TYPES:
        name = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
        raise Error(f"input {value.name!r} has the type {name}, which is not supported")
    return dtype
