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
from onnc_wasm.ir.dtypes import FLOATS, SMALL_FLOATS, SMALL_TYPES, STORABLE, STRING, Array, DType
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.reader.model import Input
from onnc_wasm.reader.tensors import dtype_of

Extent: TypeAlias = int | tuple[int, int | None]  # With no upper bound, a size is open.

_MAX_INITIALIZER_NOTES = 3


@dataclass(frozen=True)
class Bindings:
    """What the user settles that the file leaves open."""

    dims: Mapping[str, Extent] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[Extent]] = field(default_factory=dict)
    consts: Mapping[str, ArrayLike] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    loop_limit: int = limits.LOOP_LIMIT  # The tools pass it on to `build` with the others.
    state: Mapping[str, str] = field(default_factory=dict)  # Patterns: an output, and its input.
    last: Sequence[str] = ()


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
    check_fit(value.name, declared, converted.shape)
    return converted


def bind_inputs(
    declared: Sequence[onnx.ValueInfoProto], bindings: Bindings, opens_batch: bool = False
) -> tuple[dict[str, Input], list[str]]:
    """The inputs, and a note for each size that was assumed."""
    extents = dict(bindings.dims)
    shapes = {value.name: _named_shape(value, bindings, extents) for value in declared}
    axes = dict.fromkeys(axis for shape in shapes.values() for axis in shape)
    unbound = [axis for axis in axes if isinstance(axis, str) and axis not in extents]
    inner = {axis for shape in shapes.values() for axis in shape[1:]}
    is_open = opens_batch or not inner.isdisjoint(unbound)
    extents |= dict.fromkeys(unbound, (0, None) if is_open else 1)
    notes = [
        f"size {name!r} is taken as 1; {hint('--dim', f'{name}=N')} changes that"
        " (N may be LOW..HIGH, or LOW.. for any size)"
        for name in unbound
        if not is_open
    ]
    named: set[str] = set()

    def size(axis: int | str, nominal: int) -> Size:
        if isinstance(axis, int):
            return axis
        low, high = _bounds(axis, extents[axis])
        name = axis
        while high == sizes.LARGEST and (name in named or (name != axis and name in axes)):
            name += "'"  # onnxruntime lets two axes of one name differ.
        named.add(name)
        like = axis if name != axis else None
        symbol = Symbol(name, low, high, nominal=max(nominal, low), like=like)
        return low if low == high else symbol.size

    inputs = {}
    for value in declared:
        dtype, shape = input_dtype(value), shapes[value.name]
        inputs[value.name] = Input(dtype, tuple(map(size, shape, _nominal(dtype, shape))))
        limits.check_shape(f"input {value.name!r}", sizes.bounds_of(inputs[value.name].shape))
    return inputs, notes


def _nominal(dtype: DType, shape: Sequence[int | str]) -> list[int]:
    """A guess at the usual sizes, which only tunes a build: an image, some sound or a sentence."""
    is_sound = (
        dtype in FLOATS and len(shape) < 4 and all(isinstance(n, str) or n < 3 for n in shape)
    )
    usual = 224 if len(shape) >= 4 else 16_000 if is_sound and len(shape) > 1 else 128
    return [1 if axis == 0 and len(shape) > 1 else usual for axis in range(len(shape))]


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
        check_fit(value.name, declared, given)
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


def check_fit(name: str, declared: Sequence[int | str], given: Sequence[Extent]) -> None:
    pairs = zip(declared, given, strict=False)
    if len(declared) != len(given) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise Error(f"input {name!r} has the shape {list(declared)}, not {list(given)}")


def _bounds(name: str, extent: Extent) -> tuple[int, int]:
    ends = list(extent) if isinstance(extent, tuple | list) else [extent, extent]
    ends[1:] = (sizes.LARGEST if end is None else end for end in ends[1:])
    whole = [int(end) for end in ends if isinstance(end, int | np.integer)]
    if not len(whole) == len(ends) == 2 or not 0 <= whole[0] <= whole[1] <= sizes.LARGEST:
        raise Error(f"size {name!r} must be a whole number or a range of them, not {extent!r}")
    return whole[0], whole[1]


def input_dtype(value: onnx.ValueInfoProto) -> DType:
    kind = value.type.WhichOneof("value")
    if kind != "tensor_type":
        found = (kind or "untyped_type").removesuffix("_type")
        raise Error(f"input {value.name!r} is of the kind {found!r}; only tensors are supported")
    if value.type.tensor_type.elem_type == onnx.TensorProto.STRING:
        return STRING
    dtype = dtype_of(value.type.tensor_type.elem_type)
    if dtype not in STORABLE | SMALL_TYPES:
        name = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
        raise Error(f"input {value.name!r} has the type {name}, which is not supported")
    return dtype
