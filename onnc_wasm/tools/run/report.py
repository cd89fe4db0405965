"""Puts a run's outputs into words."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array, is_float, is_integer, is_text, shape_text, type_name

_SHOWN_WHOLE = 16  # An output of more values than this is summarised.
_USUAL_TOP = 5


def report(
    outputs: Mapping[str, Array], labels: Sequence[str] | None = None, top: int | None = None
) -> str:
    """Each output's type and shape, then its best classes, its values or a summary of them."""
    if labels and not any(_takes_labels(array, labels) for array in outputs.values()):
        shapes = ", ".join(f"{name!r} is {shape_text(a.shape)}" for name, a in outputs.items())
        raise Error(f"there are {len(labels)} labels, and no output has as many classes: {shapes}")
    lines = []
    for name, array in outputs.items():
        lines.append(f"{name}: {type_name(array.dtype)} {shape_text(array.shape)}")
        named = labels if labels and _takes_labels(array, labels) else None
        lines += [f"  {line}" for line in _describe(array, named, top)]
    return "\n".join(lines)


def _describe(array: Array, labels: Sequence[str] | None, top: int | None) -> Iterator[str]:
    classes = _classes(array)
    if labels and classes != len(labels):
        yield _first_values(np.array(labels)[array.astype(int)])
    elif labels or (classes and top):
        rows = array.astype(float).reshape(-1, classes or 1)
        for index, scores in enumerate(rows):
            if len(rows) > 1:
                yield f"item {index}"
            yield from _ranking(scores, labels, top or _USUAL_TOP)
    elif array.size:
        yield _first_values(array)
        if array.size > _SHOWN_WHOLE and not is_text(array.dtype):
            yield _statistics(array.astype(float))
        if classes == array.size and is_float(array.dtype) and not np.isnan(array).any():
            yield f"largest at index {array.argmax()}"


def _classes(array: Array) -> int | None:
    """The number of scores in each row, if the output is shaped as a classifier's is."""
    sizes = [size for size in array.shape[1:] or array.shape if size != 1]
    return sizes[0] if len(sizes) == 1 and array.size and not is_text(array.dtype) else None


def _takes_labels(array: Array, labels: Sequence[str]) -> bool:
    """Whether the output holds a score for each label, or one label's index for each item."""
    if _classes(array) == len(labels):
        return True
    one_each = is_integer(array.dtype) and array.size == len(np.atleast_1d(array)) > 0
    return one_each and 0 <= array.min() <= array.max() < len(labels)


def _ranking(scores: Array, labels: Sequence[str] | None, top: int) -> Iterator[str]:
    for index in np.argsort(-scores, kind="stable")[:top]:
        label = f"{labels[index]} ({index})" if labels else f"class {index}"
        yield f"{scores[index]:9.4f}  {label}"


def _first_values(array: Array) -> str:
    cut = array.size > _SHOWN_WHOLE
    values = array.ravel()[: _SHOWN_WHOLE // 2 if cut else None]
    words = [f"{float(v):.6g}" if is_float(array.dtype) else str(v) for v in values]
    return ("  " if is_text(array.dtype) else " ").join(words + ["..."] * cut)


def _statistics(values: Array) -> str:
    finite = values[np.isfinite(values)]
    parts = []
    if finite.size:
        parts.append(f"min {finite.min():.6g}, mean {finite.mean():.6g}, max {finite.max():.6g}")
    if finite.size < values.size:
        parts.append(f"{values.size - finite.size} values are NaN or infinite")
    return "; ".join(parts)
