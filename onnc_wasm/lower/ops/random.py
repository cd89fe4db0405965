"""The operators that draw random numbers.

A kernel gives words, and plain arithmetic shapes them. That uses neither libm nor a fused
multiply-add, so a seed gives the same bits everywhere.
"""

import math
from collections.abc import Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import RANDOM_STREAM, Argument, KernelCall, Routine
from onnc_wasm.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, UINT32, DType
from onnc_wasm.ir.sizes import Shape
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.routines import running
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, where
from onnc_wasm.lower.nodes.halves import widen
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.trace import Builder
from onnc_wasm.reader.tensors import dtype_of

MIN_PARALLEL_WORDS = 1 << 14
_STREAM_WORDS = 6  # Of an onnc_stream.


@operator("RandomUniform")
def random_uniform(
    *,
    shape: Shape,
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    builder: Builder,
) -> Tensor:
    return _between(low, high, _float_type(dtype_of(dtype)), shape, seed, builder)


@operator("RandomUniformLike")
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    builder: Builder,
) -> Tensor:
    return _between(low, high, _float_type(_type_like(x, dtype)), x.shape, seed, builder)


@operator("RandomNormal")
def random_normal(
    *,
    shape: Shape,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    builder: Builder,
) -> Tensor:
    return _around(mean, scale, _float_type(dtype_of(dtype)), shape, seed, builder)


@operator("RandomNormalLike")
def random_normal_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    builder: Builder,
) -> Tensor:
    return _around(mean, scale, _float_type(_type_like(x, dtype)), x.shape, seed, builder)


@operator("Bernoulli")
def bernoulli(
    chance: Tensor, *, dtype: int | None = None, seed: float | None = None, builder: Builder
) -> Tensor:
    wide = widen(chance)
    return (_unit(wide.dtype, chance.shape, seed, builder) < wide).cast(_type_like(chance, dtype))


@operator("Multinomial")
def multinomial(
    logits: Tensor,
    *,
    dtype: int = 6,
    sample_size: int = 1,
    seed: float | None = None,
    builder: Builder,
) -> Tensor:
    """A sample is the count of running sums that a uniform share of the total has reached."""
    if logits.rank != 2:
        raise Error(f"its input must be a batch by classes, not {list(logits.shape)}")
    if dtype_of(dtype) not in (INT32, INT64):
        raise Error(f"attribute 'dtype' must be int32 or int64, not {dtype_of(dtype)}")
    if sample_size < 1:
        raise Error(f"attribute 'sample_size' cannot be {sample_size}")
    batch, classes = logits.shape
    trace.require(1, classes, sizes.LARGEST, "it has no classes to draw from")
    weights = _exponential((logits - reduce("max", logits, [1])).cast(FLOAT32))
    sums = running("add", weights.cast(FLOAT64), 1).unsqueeze([1])
    shares = _unit(FLOAT64, (batch, sample_size, 1), seed, builder)
    reached = sums.narrow(2, 0, classes - 1) <= shares * sums.narrow(2, classes - 1, 1)
    return reduce("add", reached.cast(INT32), [2]).pick(2, 0).cast(dtype_of(dtype))


@operator("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    is_test: int = 0,
    seed: int | None = None,
    opset: int,
    builder: Builder,
) -> tuple[Tensor, Tensor]:
    """Only `training_mode` drops: exporters of opset 6 left `is_test` unset for inference too."""
    share = reshape(ratio, ()) if isinstance(ratio, Tensor) else constant(0.5, FLOAT32)
    if training_mode is None or _is_zero(training_mode) or _is_zero(share):
        return x, constant(1, BOOL if opset >= 10 else x.dtype).expand(x.shape)
    if share.is_constant and not 0 <= share.array < 1:
        raise Error(f"its input 'ratio' must be at least 0 and below 1, not {share.array}")
    share = where(reshape(training_mode, ()), share, 0)
    kept = _unit(FLOAT32, x.shape, seed, builder) >= share.cast(FLOAT32)
    return x * kept.cast(x.dtype) * (1 / (1 - share.cast(x.dtype))), kept


def _is_zero(x: Tensor) -> bool:
    return x.is_constant and not x.array.any()


def _type_like(x: Tensor, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtype_of(dtype)


def _float_type(dtype: DType) -> DType:
    if dtype not in FLOATS:
        raise Error(f"it draws floats, and attribute 'dtype' must name their type, not {dtype}")
    return dtype


def _between(
    low: float, high: float, dtype: DType, shape: Shape, seed: float | None, builder: Builder
) -> Tensor:
    working = FLOAT64 if dtype == FLOAT64 or high - low > np.finfo(FLOAT32).max.item() else FLOAT32
    values = _unit(working, shape, seed, builder) * (high - low) + low
    if low < high:  # Rounding must not reach the upper end.
        with np.errstate(over="ignore"):
            last = np.nextafter(np.array(high, dtype), np.array(low, dtype))
        values = apply("at_most", values, float(last))
    return values.cast(dtype)


def _around(
    mean: float, scale: float, dtype: DType, shape: Shape, seed: float | None, builder: Builder
) -> Tensor:
    """Box and Muller's transform, in float32. The radius reaches 6.7."""
    tail = (_bits(31, shape, seed, builder).cast(FLOAT32) + 0.5) * 2.0**-31
    radius = apply("sqrt", _logarithm(tail) * -2)
    # Half a turn gives each sine as often as a whole one, and Taylor's series is within 6e-8 there.
    angle = (_unit(FLOAT32, shape, seed, builder) - (0.5 - 2.0**-25)) * math.pi
    series = _polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(6)], angle * angle)
    normal = radius * angle * series
    return (normal.cast(FLOAT64 if dtype == FLOAT64 else FLOAT32) * scale + mean).cast(dtype)


def _logarithm(x: Tensor) -> Tensor:
    """Of a positive, normal float32. The usual one would round differently with FMA.

    x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)).
    """
    bits = x.bitcast(INT32)
    n = apply("shift_right", bits - int(np.float32(0.5**0.5).view(INT32)), 23)
    m = (bits - n * 2**23).bitcast(FLOAT32)
    s = (m - 1) / (m + 1)
    series = _polynomial([2 / (2 * k + 1) for k in range(5)], s * s)
    return n.cast(FLOAT32) * math.log(2) + s * series


def _exponential(x: Tensor) -> Tensor:
    """Of a float32 up to 0, for the same reason. e^x = 2^n 2^r, and 2^-127 comes out as 0."""
    power = apply("at_least", x * math.log2(math.e), -127)
    n = apply("round", power)
    series = _polynomial([math.log(2) ** k / math.factorial(k) for k in range(8)], power - n)
    return series * ((n.cast(INT32) + 127) * 2**23).bitcast(FLOAT32)


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The lowest power comes first."""
    first, *others = coefficients
    return x * _polynomial(others, x) + first if others else constant(first, x.dtype)


def _unit(dtype: DType, shape: Shape, seed: float | None, builder: Builder) -> Tensor:
    """Uniform from 0 to below 1, in steps of 2^-24 for float32 and of 2^-53 for float64."""
    coarse = _bits(24, shape, seed, builder).cast(dtype) * 2.0**-24
    if dtype == FLOAT32:
        return coarse
    return coarse + _bits(29, shape, seed, builder).cast(dtype) * 2.0**-53


def _bits(count: int, shape: Shape, seed: float | None, builder: Builder) -> Tensor:
    """One draw: int32s of `count` random bits. `builder` keeps it in the block at hand."""
    stream, words = Tensor.empty(UINT32, [_STREAM_WORDS]), Tensor.empty(UINT32, shape)
    own_seed: dict[str, Argument] = {
        "has_node_seed": seed is not None,
        "node_seed": _seed_word(seed or 0),
    }
    builder.emit(KernelCall(RANDOM_STREAM, {"stream": stream}, own_seed, "random stream"))
    kernel = Routine("random_words", RANDOM_STREAM.header)
    arguments: dict[str, Argument] = {"stream": stream, "count": words.size}
    parallel = sizes.high(words.size) >= MIN_PARALLEL_WORDS
    builder.emit(KernelCall(kernel, {"words": words}, arguments, "random words", parallel=parallel))
    return apply("shift_right", words, 32 - count).cast(INT32)


def _seed_word(seed: float) -> int:
    """Dropout's seed is an integer, and the others' a float."""
    if isinstance(seed, int):
        return int(np.int64(seed ^ seed >> 32).astype(INT32))
    return int(np.float32(seed).view(INT32))
