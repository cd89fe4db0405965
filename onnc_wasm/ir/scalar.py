"""The operations on single values: the types they take, and their results in numpy.

Constant folding uses these definitions. The runtime's scalar.h must agree with them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, INTEGERS, Array, DType

# The last place of a float32 from 2^23 up is worth 1. So adding this rounds to the nearest integer,
# ties to even, and leaves that integer in the low bits.
ROUNDER = 1.5 * 2**23

_REALS = frozenset({FLOAT32, FLOAT64})
_NUMBERS = _REALS | INTEGERS
_BITS = INTEGERS | {BOOL}
_ALL = _NUMBERS | {BOOL}


@dataclass(frozen=True)
class Operation:
    compute: Callable[..., Any]
    dtypes: frozenset[DType]
    gives_bool: bool = False


def cast(values: Array, dtype: DType) -> Array:
    """A float is truncated to an integer of at least 32 bits, saturating there; NaN becomes 0."""
    if values.dtype in HALVES or (dtype in HALVES and values.dtype != dtype):
        values = values.astype(FLOAT32)
    if values.dtype in FLOATS and dtype in INTEGERS:
        through = np.iinfo(dtype if dtype.itemsize >= 4 else np.int32)
        wide = np.nan_to_num(values.astype(FLOAT64))
        over, under = wide >= float(through.max), wide <= through.min
        values = np.where(over | under, 0, wide).astype(through.dtype)
        values[over], values[under] = through.max, through.min
    return values.astype(dtype, copy=False)


def _nonzero(divisor: Array) -> Array:
    if divisor.dtype in INTEGERS and not divisor.all():
        raise Error("an integer is divided by zero")
    return divisor


def _div(a: Array, b: Array) -> Any:
    return a / b if a.dtype in FLOATS else (a - np.fmod(a, _nonzero(b))) // b


def _pow(base: Array, exponent: Array) -> Any:
    if base.dtype in FLOATS:
        return base**exponent
    # Under a negative exponent only 1 and -1 leave a whole part.
    whole = base ** np.where(exponent < 0, exponent & 1, exponent)
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


_LIBM = ("sin", "cos", "tan", "sinh", "cosh", "log1p", "expm1")
_LIBM_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

OPERATIONS: dict[str, Operation] = {
    "add": Operation(np.add, _NUMBERS),
    "sub": Operation(np.subtract, _NUMBERS),
    "mul": Operation(np.multiply, _NUMBERS),
    "div": Operation(_div, _NUMBERS),
    "mod": Operation(lambda a, b: np.mod(a, _nonzero(b)), _NUMBERS),
    "fmod": Operation(lambda a, b: np.fmod(a, _nonzero(b)), _NUMBERS),
    "pow": Operation(_pow, _NUMBERS),
    "neg": Operation(np.negative, _NUMBERS),
    "abs": Operation(np.abs, _NUMBERS),
    # min and max give NaN if either side is NaN; the cheaper pair below, only if the first is.
    "min": Operation(np.minimum, _ALL),
    "max": Operation(np.maximum, _ALL),
    "at_least": Operation(lambda x, bound: np.where(x < bound, bound, x), _NUMBERS),
    "at_most": Operation(lambda x, bound: np.where(bound < x, bound, x), _NUMBERS),
    "equal": Operation(np.equal, _ALL, gives_bool=True),
    "less": Operation(np.less, _ALL, gives_bool=True),
    "less_equal": Operation(np.less_equal, _ALL, gives_bool=True),
    "and": Operation(np.bitwise_and, _BITS),
    "or": Operation(np.bitwise_or, _BITS),
    "xor": Operation(np.bitwise_xor, _BITS),
    "not": Operation(np.invert, _BITS),
    "shift_left": Operation(np.left_shift, INTEGERS),
    "shift_right": Operation(np.right_shift, INTEGERS),
    "where": Operation(np.where, _ALL | HALVES),  # Its first argument is a bool.
    "floor": Operation(np.floor, _REALS),
    "ceil": Operation(np.ceil, _REALS),
    "round": Operation(np.rint, _REALS),
    "sqrt": Operation(np.sqrt, _REALS),
    "exp": Operation(np.exp, _REALS),
    "log": Operation(np.log, _REALS),
    "tanh": Operation(np.tanh, _REALS),
    "erf": Operation(np.vectorize(math.erf, otypes=[np.float64]), _REALS),
    "sigmoid": Operation(lambda x: np.exp(-np.logaddexp(0, -x)), _REALS),
    **{name: Operation(getattr(np, name), _REALS) for name in _LIBM},
    **{f"a{name}": Operation(getattr(np, f"arc{name}"), _REALS) for name in _LIBM_INVERSES},
}

# These take their result's type from the formula: one converts values, the other keeps bits.
CONVERSIONS: dict[str, Callable[[Array, DType], Array]] = {
    "cast": cast,
    "bitcast": lambda values, dtype: values.view(dtype),
}
