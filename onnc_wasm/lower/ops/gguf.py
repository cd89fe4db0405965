"""DequantizePacked, for those of GGUF's block formats that need no large codebook.

Each format is a function from bytes, `[block, byte]`, to float32 values, `[block, ...]`.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import FLOAT16, FLOAT32, FLOATS, INT8, INT32, UINT8, UINT16, UINT32, DType
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import concat, reshape
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.reader.tensors import dtype_of

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@operator("DequantizePacked")
def dequantize_packed(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    if format not in FORMATS:
        raise Error(f"attribute 'format' must be one of {', '.join(FORMATS)}, not {format!r}")
    if dtype_of(output_dtype) not in FLOATS:
        raise Error(f"attribute 'output_dtype' cannot be {dtype_of(output_dtype)}")
    elements, size, decode = FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise Error(f"attribute 'shape' must end in a multiple of {elements}, not {list(shape)}")
    count = math.prod(shape) // elements
    complaint = f"its input must be a list of {count * size} bytes, not {list(x.shape)}"
    trace.require_equal(x.size if x.rank == 1 else -1, count * size, complaint)
    values = decode(reshape(x.narrow(0, 0, count * size), (count, size)))
    return reshape(values, shape).cast(dtype_of(output_dtype))


def _fields(blocks: Tensor, start: int, end: int, bits: int, run: int) -> Tensor:
    """Small integers. Each `run` of bytes gives all its lowest fields, then the next, and so on."""
    count = blocks.shape[0]
    runs = reshape(blocks.narrow(1, start, end - start), (count, (end - start) // run, 1, run))
    shifts = constant(np.arange(0, 8, bits)[:, None], UINT8)
    fields = apply("shift_right", runs, shifts) & (1 << bits) - 1
    return reshape(fields, (count, (end - start) * 8 // bits)).cast(INT32)


def _signed(blocks: Tensor, start: int, count: int) -> Tensor:
    return blocks.narrow(1, start, count).bitcast(INT8)


def _float(blocks: Tensor, start: int, dtype: DType = FLOAT16) -> Tensor:
    word = constant(0, UINT16 if dtype == FLOAT16 else UINT32)
    for place in range(dtype.itemsize):
        word = word | blocks.narrow(1, start + place, 1).cast(word.dtype) * 256**place
    return word.bitcast(dtype).cast(FLOAT32)


def _scaled(steps: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """A block's steps fall into equal groups, one for each of its scales."""
    count, groups = scales.shape
    values = reshape(steps, (count, groups, steps.shape[1] // groups)).cast(FLOAT32)
    values = values * scales.unsqueeze([2])
    return values if offsets is None else values + offsets.unsqueeze([2])


def _times(scale: Tensor, steps: Tensor) -> Tensor:
    return scale * steps.cast(FLOAT32)


def _nibbles(blocks: Tensor, start: int, count: int = 16) -> Tensor:
    return _fields(blocks, start, start + count, 4, 16)


def _five_bits(blocks: Tensor, start: int) -> Tensor:
    return _nibbles(blocks, start + 4) + _fields(blocks, start, start + 4, 1, 1) * 16


def _looked_up(table: Sequence[float], indices: Tensor) -> Tensor:
    return take(constant(table, FLOAT32), indices, 0)


def _q2_k(b: Tensor) -> Tensor:
    scales, minimums = (_nibbles(b, 0).narrow(1, start, 16) for start in (0, 16))
    steps = _fields(b, 16, 80, 2, 32)
    return _scaled(steps, _times(_float(b, 80), scales), -_times(_float(b, 82), minimums))


def _q3_k(b: Tensor) -> Tensor:
    steps = _fields(b, 32, 96, 2, 32) + _fields(b, 0, 32, 1, 32) * 4 - 4
    scales = _fields(b, 96, 104, 4, 8) + _fields(b, 104, 108, 2, 4) * 16 - 32
    return _scaled(steps, _times(_float(b, 108), scales))


def _with_minimums(b: Tensor, steps: Tensor) -> Tensor:
    """Twelve bytes hold eight scales and eight minimums, of six bits each."""

    def six_bits(start: int, low_nibbles: Tensor) -> Tensor:
        first = b.narrow(1, start, 4).cast(INT32)
        return concat([first & 63, apply("shift_right", first, 6) * 16 + low_nibbles], 1)

    nibbles = _fields(b, 12, 16, 4, 4)
    scales, minimums = six_bits(4, nibbles.narrow(1, 0, 4)), six_bits(8, nibbles.narrow(1, 4, 4))
    return _scaled(steps, _times(_float(b, 0), scales), -_times(_float(b, 2), minimums))


def _q5_k(b: Tensor) -> Tensor:
    return _with_minimums(b, _fields(b, 48, 176, 4, 32) + _fields(b, 16, 48, 1, 32) * 16)


def _q6_k(b: Tensor) -> Tensor:
    steps = _fields(b, 0, 128, 4, 64) + _fields(b, 128, 192, 2, 32) * 16 - 32
    return _scaled(steps, _times(_float(b, 208), _signed(b, 192, 16)))


def _iq4_xs(b: Tensor) -> Tensor:
    scales = _fields(b, 4, 8, 4, 1) + _fields(b, 2, 4, 2, 1) * 16 - 32
    return _scaled(_looked_up(_NONLINEAR, _nibbles(b, 8, 128)), _times(_float(b, 0), scales))


def _mxfp4(b: Tensor) -> Tensor:
    scales = _looked_up([2.0 ** (exponent - 128) for exponent in range(256)], b.narrow(1, 0, 1))
    return _scaled(_looked_up(_TWICE_FP4, _nibbles(b, 1)), scales)


# The elements and the bytes of a block, and its values.
FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "gguf:q1_0": (128, 18, lambda b: _scaled(_fields(b, 2, 18, 1, 1) * 2 - 1, _float(b, 0))),
    "gguf:q2_0": (64, 18, lambda b: _scaled(_fields(b, 2, 18, 2, 1) - 1, _float(b, 0))),
    "gguf:q4_0": (32, 18, lambda b: _scaled(_nibbles(b, 2) - 8, _float(b, 0))),
    "gguf:q4_1": (32, 20, lambda b: _scaled(_nibbles(b, 4), _float(b, 0), _float(b, 2))),
    "gguf:q5_0": (32, 22, lambda b: _scaled(_five_bits(b, 2) - 16, _float(b, 0))),
    "gguf:q5_1": (32, 24, lambda b: _scaled(_five_bits(b, 4), _float(b, 0), _float(b, 2))),
    "gguf:q8_0": (32, 34, lambda b: _scaled(_signed(b, 2, 32), _float(b, 0))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(_signed(b, 4, 32), _float(b, 0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_minimums(b, _fields(b, 16, 144, 4, 32))),
    "gguf:q5_k": (256, 176, _q5_k),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _scaled(_signed(b, 4, 256), _float(b, 0, FLOAT32))),
    "gguf:iq4_nl": (32, 18, lambda b: _looked_up(_NONLINEAR, _nibbles(b, 2)) * _float(b, 0)),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(_fields(b, 0, 64, 2, 32) - 1, _float(b, 64))),
    "gguf:mxfp4": (32, 17, _mxfp4),
}
