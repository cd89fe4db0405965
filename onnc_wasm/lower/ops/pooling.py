"""Pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnc_wasm.errors import Error
from onnc_wasm.ir import dtypes, sizes
from onnc_wasm.ir.dtypes import INT64
from onnc_wasm.ir.primitives import identity
from onnc_wasm.lower.algebra.arrange import reshape, variable
from onnc_wasm.lower.algebra.indexing import scatter
from onnc_wasm.lower.algebra.reductions import mean, reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, constant, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.arithmetic import power
from onnc_wasm.lower.spatial import windows
from onnc_wasm.lower.spatial.transposed import transpose_window
from onnc_wasm.lower.spatial.windows import Sliding, space_of
from onnc_wasm.lower.static.known import known_sizes


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce("max", x, range(2, x.rank))


@operator("AveragePool")
def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Tensor:
    space = space_of(x)
    sliding = windows.slide(space, ceil_mode=ceil_mode, **window)
    if not count_include_pad:
        return windows.pool(x, sliding, "average")
    total = windows.pool(x, sliding, "sum")
    if not ceil_mode or not sliding.passes_padding(space):
        return total / math.prod(sliding.window.kernel)
    if max(sliding.window.dilations) > 1:
        raise Error(
            "attributes 'ceil_mode', 'count_include_pad' and 'dilations' let a window overhang the "
            "padding, and ONNX's tests and onnxruntime disagree on what that counts"
        )
    # What ceil_mode adds beyond the declared padding does not count.
    padded = map(sizes.total, zip(sliding.window.pads, space, sliding.pads_after, strict=True))
    unpadded = replace(sliding, window=replace(sliding.window, pads=(0,) * len(space)))
    return total / windows.pool(constant(1, x.dtype).expand((1, 1, *padded)), unpadded, "sum")


@operator("MaxPool")
def max_pool(
    x: Tensor, *, storage_order: int = 0, output_count: int, **window: Any
) -> list[Tensor]:
    sliding = windows.slide(space_of(x), **window)
    greatest = windows.pool(x, sliding, "max")
    if output_count < 2:
        return [greatest]
    places = _first_places(x, greatest, sliding)
    return [greatest, _column_major(places, x.shape[2:]) if storage_order else places]


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return power(reduce("add", _lp_terms(x, p), range(2, x.rank)), 1 / p)


@operator("LpPool", since=2)
def lp_pool(x: Tensor, *, p: int = 2, **window: Any) -> Tensor:
    sliding = windows.slide(space_of(x), **window)
    return power(windows.pool(_lp_terms(x, p), sliding, "sum"), 1 / p)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    places: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    **window: Any,
) -> Tensor:
    transposed = transpose_window(space_of(x), kernel_shape, **window)
    shape = (*x.shape[:2], *transposed.space) if output_shape is None else known_sizes(output_shape)
    if len(shape) != x.rank or min(map(sizes.high, shape)) < 0:
        raise Error(f"its input 'output_shape' cannot be {list(shape)}")
    result = variable(constant(0, x.dtype).expand([sizes.product(shape)]))
    scatter(result, [places], x)
    return reshape(result, shape)


def _lp_terms(x: Tensor, p: int) -> Tensor:
    if p < 1:
        raise Error(f"attribute 'p' must be positive, not {p}")
    return power(apply("abs", x), p)


def _first_places(x: Tensor, greatest: Tensor, sliding: Sliding) -> Tensor:
    """For each window, the first row-major place in `x` that holds its greatest value."""
    nowhere = dtypes.extremes(INT64)[1]
    values = windows.patches(x, sliding, identity("max", x.dtype))
    places = windows.patches(reshape(arange(x.size), x.shape), sliding, nowhere)
    kernel_axes = range(x.rank, values.rank)
    smaller = values < greatest.unsqueeze(kernel_axes)
    return reduce("min", where(smaller, nowhere, places), kernel_axes).squeeze(kernel_axes)


def _column_major(places: Tensor, space: sizes.Shape) -> Tensor:
    area = sizes.product(space)
    result = places / area * area
    for axis, extent in enumerate(space):
        coordinate = apply("mod", places / sizes.product(space[axis + 1 :]), extent)
        result = result + coordinate * sizes.product(space[:axis])
    return result
