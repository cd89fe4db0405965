"""Strings at run time: a tensor of indices into a list, which the host looks up.

A classifier's labels have a list of their own. Strings from the inputs share one, the model's
words, which grows as nodes name them. The host numbers any other string of a run on from there,
so two indices are equal just where the strings are.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import BOOL, INT32, INT64, STRING, Array, DType
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.model import MOVING, OnnxNode

# These only move the elements of their first input, so they may as well move indices.
_MOVERS = MOVING | {"ai.onnx.ml.ArrayFeatureExtractor"}
# These move or compare those of several inputs, which must then index one list.
_JOINERS = {"Concat", "Equal", "Where"}
# These read no element, or call `as_words` themselves.
_READERS = {"Shape", "Size", "TfIdfVectorizer"} | {
    f"ai.onnx.ml.{name}" for name in ("CategoryMapper", "LabelEncoder", "OneHotEncoder")
}


@dataclass(frozen=True)
class Labelled(Tensor):
    labels: tuple[str, ...] | None = None  # None stands for the model's words.


def labelled(indices: Tensor, labels: Sequence[str] | None = None) -> Labelled:
    own = None if labels is None else tuple(labels)
    return Labelled(indices.buffer, indices.shape, indices.strides, indices.offset, own)


def element_type(tensor: Tensor) -> DType:
    """As the model sees it."""
    return STRING if isinstance(tensor, Labelled) or tensor.dtype.kind == "U" else tensor.dtype


def as_labelled(tensor: Tensor) -> Labelled | None:
    """The tensor as indices and labels, if it stands for strings."""
    if isinstance(tensor, Labelled):
        return tensor
    if tensor.dtype.kind != "U" or tensor.buffer.data is None:
        return None
    labels, indices = np.unique(tensor.buffer.data, return_inverse=True)
    buffer = Tensor.of(indices.astype(INT64)).buffer
    return Labelled(buffer, tensor.shape, tensor.strides, tensor.offset, tuple(labels.tolist()))


def word_indices(builder: Builder, words: Iterable[str]) -> Array:
    """Their places among the model's words, to which the new ones are added."""
    return np.array([builder.words.setdefault(word, len(builder.words)) for word in words], INT32)


def as_words(builder: Builder, tensor: Tensor) -> Tensor:
    """Strings as plain indices into the model's words."""
    if (strings := as_labelled(tensor)) is None:
        raise Error(f"it looks up strings, and its input is {tensor.dtype}")
    if strings.labels is None:
        return _indices(strings)
    return take(Tensor.of(word_indices(builder, strings.labels)), _indices(strings), 0)


def as_indices(
    builder: Builder,
    node: OnnxNode,
    inputs: Sequence[Tensor | None],
    lower: Callable[[Sequence[Tensor | None]], list[Tensor]],
) -> list[Tensor]:
    """Lowers a node that moves or compares strings. None may take the indices for numbers."""
    name = node.qualified_operator
    if name in _READERS or not any(x is not None and element_type(x) == STRING for x in inputs):
        return lower(inputs)
    joins_constants = name == "Concat" and not any(isinstance(x, Labelled) for x in inputs)
    if name in _JOINERS and not joins_constants:
        words = [x if x is None or x.dtype == BOOL else as_words(builder, x) for x in inputs]
        return [x if x.dtype == BOOL else labelled(x) for x in lower(words)]
    strings = None if inputs[0] is None else as_labelled(inputs[0])
    refuse_strings(inputs[1:])
    if strings is not None and name in _MOVERS:
        return [labelled(x, strings.labels) for x in lower([_indices(strings), *inputs[1:]])]
    if strings is not None and name == "Cast" and node.attributes["to"] == onnx.TensorProto.STRING:
        return [strings]
    refuse_strings(inputs)
    return lower(inputs)


def refuse_strings(tensors: Sequence[Tensor | None]) -> None:
    if any(isinstance(tensor, Labelled) for tensor in tensors):
        raise Error(
            "strings can be rearranged, compared, looked up and given as outputs, but not used here"
        )


def _indices(strings: Labelled) -> Tensor:
    return Tensor(strings.buffer, strings.shape, strings.strides, strings.offset)
