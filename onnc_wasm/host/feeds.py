"""Checks what a user passes to a model against its manifest."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnc_wasm.artifact.manifest import OPEN_HIGH, Manifest, Port
from onnc_wasm.errors import Error

COMPILED_IN = "an input with an initializer, or given by --const, is compiled in"


def dtype_of(port: Port) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, port.dtype, port.dtype))


def arrays(manifest: Manifest, feeds: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
    """One array of the right type for each input, in order."""
    names = [port.name for port in manifest.inputs]
    if not isinstance(feeds, Mapping):
        raise Error(f"inputs must be a dict of arrays by name: the model takes {names}")
    for name in feeds:
        if name not in names:
            raise Error(f"no input is named {name!r}: the model takes {names} ({COMPILED_IN})")
    for name in names:
        if name not in feeds:
            raise Error(f"input {name!r} is missing")
    return [_array(port, feeds[port.name]) for port in manifest.inputs]


def _array(port: Port, value: ArrayLike) -> NDArray[Any]:
    """Arrays must have the type already; Python's numbers and lists have none, and take it."""
    wanted = dtype_of(port)
    try:
        array = np.asarray(value)
        if not hasattr(value, "dtype") and _holds_kind(wanted, array):
            return np.asarray(array.tolist(), wanted).reshape(array.shape)
    except (ValueError, OverflowError, TypeError) as error:
        raise Error(f"input {port.name!r} is not an array of {port.dtype}: {error}") from error
    if array.dtype != wanted and array.dtype.name != port.dtype:  # Either byte order will do.
        raise Error(f"input {port.name!r} takes {port.dtype}, not {array.dtype.name}")
    return array


def _holds_kind(wanted: np.dtype[Any], array: NDArray[Any]) -> bool:
    kinds = "b" if wanted.kind == "b" else "iu" if wanted.kind in "iu" else "iuf"
    return array.size == 0 or array.dtype.kind in kinds


def sizes(manifest: Manifest, inputs: Iterable[NDArray[Any]]) -> dict[str, int]:
    """The value of each dimension that the inputs name."""
    found: dict[str, int] = {}
    for port, array in zip(manifest.inputs, inputs, strict=True):
        if array.ndim == len(port.shape):
            for axis, size in zip(port.shape, array.shape, strict=True):
                if isinstance(axis, str):
                    found.setdefault(axis, size)
        if array.shape != resolve(port, found):
            wanted = ", ".join(
                f"{axis}={found[axis]}" if axis in found else str(axis) for axis in port.shape
            )
            raise Error(f"input {port.name!r} needs the shape [{wanted}], not {list(array.shape)}")
    for dimension in manifest.dimensions:
        size = found.get(dimension.name, dimension.low)
        if not dimension.low <= size <= dimension.high:
            low, high = dimension.low, dimension.high
            span = f"{low} or more" if size < low and high == OPEN_HIGH else f"{low}..{high}"
            raise Error(f"size {dimension.name!r} is {size}, but the model was built for {span}")
    return found


def byte_count(port: Port, known: Mapping[str, int]) -> int:
    return math.prod(resolve(port, known)) * dtype_of(port).itemsize


def resolve(port: Port, known: Mapping[str, int]) -> tuple[int, ...]:
    """A port's shape, with -1 for each size that is not known."""
    return tuple(known.get(axis, -1) if isinstance(axis, str) else axis for axis in port.shape)
