"""Operators whose results follow from each element's place: diagonals, triangles, one-hots."""

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT64
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.tensor import Tensor, arange, normalize_axis, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import known_sizes
from onnc_wasm.reader.tensors import dtype_of


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise Error(f"its input must be a matrix, not {list(x.shape)}")
    return _diagonals(x).equal(k).cast(x.dtype if dtype is None else dtype_of(dtype))


@operator("Trilu")
@operator("Trilu", domain="com.microsoft")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    if x.rank < 2:
        raise Error(f"its input must hold matrices, not {list(x.shape)}")
    first = 0 if k is None else reshape(k, ())
    return where(_diagonals(x) >= first if upper else _diagonals(x) <= first, x, 0)


@operator("OneHot")
def one_hot(
    indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int
) -> Tensor:
    """Negative indices count from the end since opset 11, and are out of range before."""
    (count,) = known_sizes(reshape(depth, ()).cast(INT64))
    trace.require(1, count, sizes.LARGEST, f"its input 'depth' cannot be {count}")
    axis = normalize_axis(axis, indices.rank + 1)
    hot = indices.cast(INT64).unsqueeze([axis])
    if opset >= 11:
        hot = where(hot < 0, hot + count, hot)
    places = arange(count).unsqueeze(range(1, hot.rank - axis))
    values = reshape(values, [2])
    return where(hot.equal(places), values.pick(0, 1), values.pick(0, 0))


def _diagonals(x: Tensor) -> Tensor:
    """How far above the main diagonal each element of a matrix lies."""
    return arange(x.shape[-1]) - arange(x.shape[-2]).unsqueeze([1])
