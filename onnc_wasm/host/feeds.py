"""Checks what a user passes to a model against its manifest."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnc_wasm.artifact.manifest import OPEN_HIGH, STRING_TYPE, Manifest, Port
from onnc_wasm.errors import Error

COMPILED_IN = "an input with an initializer, or given by --const, is compiled in"


def dtype_of(port: Port) -> np.dtype[Any]:
    """As it lies in memory."""
    if port.dtype == STRING_TYPE:
        return np.dtype(np.int32)
    return np.dtype(getattr(ml_dtypes, port.dtype, port.dtype))


def word_table(manifest: Manifest) -> dict[str, int]:
    return {word: index for index, word in enumerate(manifest.words)}


def arrays(
    manifest: Manifest, feeds: Mapping[str, ArrayLike], words: dict[str, int] | None = None
) -> list[NDArray[Any]]:
    """One array for each input, in order, as memory takes it. Unknown strings join `words`."""
    words = word_table(manifest) if words is None else words
    names = [port.name for port in manifest.inputs]
    if not isinstance(feeds, Mapping):
        raise Error(f"inputs must be a dict of arrays by name: the model takes {names}")
    for tie in manifest.state:
        if tie.input in feeds:
            raise Error(f"input {tie.input!r} is state, which stays in the model and is not fed")
    check_names(names, feeds)
    return [
        _indices(port, feeds[port.name], words)
        if port.dtype == STRING_TYPE
        else typed(port, feeds[port.name])
        for port in manifest.inputs
    ]


def check_names(names: list[str], feeds: Mapping[str, object]) -> None:
    for name in feeds:
        if name not in names:
            raise Error(f"no input is named {name!r}: the model takes {names} ({COMPILED_IN})")
    for name in names:
        if name not in feeds:
            raise Error(f"input {name!r} is missing")


def _indices(port: Port, value: ArrayLike, words: dict[str, int]) -> NDArray[np.int32]:
    """As in onnxruntime, a table's missing value counts as its text: "nan" or "None"."""
    try:
        array = np.asarray(value) if hasattr(value, "__array__") else np.asarray(value, object)
    except ValueError as error:
        raise Error(f"input {port.name!r} is not an array of strings: {error}") from error
    is_table = hasattr(value, "__array__") and array.dtype == object

    def index(item: Any) -> int:
        if isinstance(item, bytes):
            item = item.decode(errors="surrogateescape")
        elif not isinstance(item, str) and not (is_table and np.ndim(item) == 0):
            raise Error(f"input {port.name!r} takes strings, not {type(item).__name__}")
        return words.setdefault(str(item), len(words))

    return np.array([index(item) for item in array.ravel().tolist()], np.int32).reshape(array.shape)


def typed(port: Port, value: ArrayLike) -> NDArray[Any]:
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
