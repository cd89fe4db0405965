"""Strings at run time: a tensor of indices into a fixed list, which the host looks up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import INT64
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.reader.model import MOVING, OnnxNode

# These only move the elements of their first input, so they may as well move indices.
_MOVERS = MOVING | {"ai.onnx.ml.ArrayFeatureExtractor"}


@dataclass(frozen=True)
class Labelled(Tensor):
    labels: tuple[str, ...] = ()


def labelled(indices: Tensor, labels: Sequence[str]) -> Labelled:
    return Labelled(indices.buffer, indices.shape, indices.strides, indices.offset, tuple(labels))


def as_labelled(tensor: Tensor) -> Labelled | None:
    """The tensor as indices and labels, if it stands for strings."""
    if isinstance(tensor, Labelled):
        return tensor
    if tensor.dtype.kind != "U" or tensor.buffer.data is None:
        return None
    labels, indices = np.unique(tensor.buffer.data, return_inverse=True)
    buffer = Tensor.of(indices.astype(INT64)).buffer
    return Labelled(buffer, tensor.shape, tensor.strides, tensor.offset, tuple(labels.tolist()))


def as_indices(
    node: OnnxNode,
    inputs: Sequence[Tensor | None],
    lower: Callable[[Sequence[Tensor | None]], list[Tensor]],
) -> list[Tensor]:
    """Lowers a node that moves strings. No other node may take the indices for numbers."""
    strings = as_labelled(inputs[0]) if inputs and inputs[0] is not None else None
    refuse_strings(inputs[1:])
    if strings is not None and node.qualified_operator in _MOVERS:
        indices = Tensor(strings.buffer, strings.shape, strings.strides, strings.offset)
        return [labelled(result, strings.labels) for result in lower([indices, *inputs[1:]])]
    is_cast = node.qualified_operator == "Cast"
    if strings is not None and is_cast and node.attributes["to"] == onnx.TensorProto.STRING:
        return [strings]
    refuse_strings(inputs)
    return lower(inputs)


def refuse_strings(tensors: Sequence[Tensor | None]) -> None:
    if any(isinstance(tensor, Labelled) for tensor in tensors):
        raise Error("strings can be rearranged and given as outputs, but not used here")
