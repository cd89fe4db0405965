"""Computes float16 and bfloat16 in float32.

A node's inputs are widened and its results narrowed, so lowerings never do arithmetic on halves.
Widening what was just narrowed gives back the float32 values, and the unread narrowing is pruned.
A chain of nodes thus rounds only where its halves are needed: at a Cast, an output or a loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnc_wasm.ir.dtypes import FLOAT32, HALVES, DType
from onnc_wasm.ir.view import Buffer
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.nodes import schema
from onnc_wasm.reader.model import VIEWING, OnnxNode

# These see halves as they are: they read the type itself, or only pick values out.
_TYPE_READERS = {
    *("Cast", "CastLike", "BitCast", "EyeLike", "QuantizeLinear", "DequantizeLinear"),
    *("Bernoulli", "RandomNormalLike", "RandomUniformLike"),
}
_PICKERS = {
    *VIEWING,
    "Gather",
    *("SequenceConstruct", "SequenceInsert", "SplitToSequence", "Optional", "OptionalGetElement"),
}


def in_float32(
    node: OnnxNode,
    inputs: Sequence[Tensor | None],
    lower: Callable[[Sequence[Tensor | None]], list[Tensor]],
) -> list[Tensor]:
    dtypes = [None if tensor is None else tensor.dtype for tensor in inputs]
    if HALVES.isdisjoint(dtypes) or node.subgraphs or node.operator in _TYPE_READERS | _PICKERS:
        return lower(inputs)
    results = lower([None if tensor is None else widen(tensor) for tensor in inputs])
    nominal = schema.output_types(node, dtypes, len(results))
    return [
        narrow(result, dtype) if dtype in HALVES and result.dtype == FLOAT32 else result
        for result, dtype in zip(results, nominal, strict=True)
    ]


def widen(tensor: Tensor) -> Tensor:
    if tensor.dtype not in HALVES:
        return tensor
    buffer = tensor.buffer
    if buffer.data is not None and buffer.widened is None:
        buffer.widened = _converted(buffer, FLOAT32)
    return replace(tensor, buffer=buffer.widened) if buffer.widened else tensor.cast(FLOAT32)


def narrow(tensor: Tensor, dtype: DType) -> Tensor:
    halves = _converted(tensor.buffer, dtype)
    halves.widened = tensor.buffer
    return replace(tensor, buffer=halves)


def _converted(buffer: Buffer, dtype: DType) -> Buffer:
    return Tensor(buffer, (buffer.size,), (1,)).cast(dtype).buffer
