"""Operators that rearrange values without changing them."""

from collections.abc import Sequence
from functools import partial

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT64
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import (
    Tensor,
    apply,
    broadcast_shape,
    constant,
    normalize_axis,
    stretch,
    where,
)
from onnc_wasm.lower.control.conditions import is_one
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import known_ints, known_shape, known_sizes

_MAX_FORMULA = 120


@operator("Identity")
@operator("MemcpyFromHost")  # onnxruntime leaves these two in what it optimises for a GPU.
@operator("MemcpyToHost")
def identity(x: Tensor) -> Tensor:
    return x


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], INT64)


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return constant(x.size, INT64)


@operator("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = list(known_sizes(shape))
    complaint = f"the shape {list(x.shape)} cannot become {wanted}"
    if wanted.count(-1) > 1 or (not allowzero and 0 in wanted[x.rank :]):
        raise Error(complaint)
    if not all(trace.speculate(1, n) for n in wanted if _may_be_a_code(n)):
        return arrange.reshape(x, _decoded(x, wanted, allowzero))
    if not allowzero:
        wanted[: x.rank] = map(partial(_unless_zero, has_rest=-1 in wanted), wanted, x.shape)
    if -1 in wanted:
        others = -sizes.product(wanted)
        if others == 0:
            raise Error(complaint)
        wanted[wanted.index(-1)] = x.size // others
    source = arrange.unreshaped(x)
    return source if source.shape == tuple(wanted) else arrange.reshape(x, wanted)


def _unless_zero(size: Size, own: Size, has_rest: bool) -> Size:
    """A 0 stands for the input's `own` size, in an open build even the 0 of an empty axis."""
    if isinstance(size, int) or not trace.builder_of(size).is_open:
        return own if size == 0 else size
    if sizes.vanishes_with(own, size) or trace.speculate(1, size):
        return size
    copied = own * (1 - sizes.minimum(size, 1))
    # Only a -1 could make up for the copy. In a deep model each formula would hold the last.
    if has_rest and len(str(copied)) < _MAX_FORMULA:
        return sizes.maximum(size, copied)
    trace.require_equal(0, copied, "a size of 0 in its shape would stand for another")
    return size


def _may_be_a_code(size: Size) -> bool:
    """Whether it comes from data, which may hold Reshape's 0 or -1."""
    return trace.known_low(size) < 1 and any(symbol.low < 0 for symbol in sizes.symbols(size))


def _decoded(x: Tensor, wanted: Sequence[Size], allowzero: int) -> list[Size]:
    extents = constant(wanted, INT64)
    if not allowzero:
        extents = where(
            extents.equal(0), constant([*x.shape, *wanted][: len(wanted)], INT64), extents
        )
    others = apply("max", -reduce("mul", extents, [0]), 1)
    extents = where(extents.equal(-1), constant(x.size, INT64) / others, extents)
    return [
        n if isinstance(n, int) and n > 0 else trace.found_size(extents.pick(0, axis), 0)
        for axis, n in enumerate(wanted)
    ]


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return arrange.flatten(x, axis if axis == x.rank else x.axis(axis))


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor | Sequence[int]) -> Tensor:
    given = known_ints(axes)
    added = {normalize_axis(axis, x.rank + len(given)) for axis in given}
    if len(added) != len(given):
        raise Error(f"the axes {list(given)} repeat")
    return x.unsqueeze(added)


@operator("Squeeze")
def squeeze(x: Tensor, axes: Tensor | Sequence[int] | None = None) -> Tensor:
    if axes is None or axes == ():
        return x.squeeze(axis for axis, extent in enumerate(x.shape) if is_one(extent))
    dropped = [x.axis(axis) for axis in known_ints(axes)]
    for axis in dropped:
        trace.require_equal(1, x.shape[axis], f"axis {axis} of {list(x.shape)} is not of size 1")
    return x.squeeze(dropped)


@operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    wanted = known_shape(shape)
    return stretch(x, broadcast_shape([wanted, x.shape]))


@operator("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = known_sizes(repeats)
    if len(counts) != x.rank or any(sizes.high(count) < 0 for count in counts):
        raise Error(f"'repeats' must hold {x.rank} counts, not {list(counts)}")
    return arrange.repeat(x, known_shape(repeats), each=False)


@operator("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.permute(reversed(range(x.rank)) if perm is None else perm)


@operator("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return arrange.concat(parts, parts[0].axis(axis))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _blocked_image(x, blocksize, mode)
    kept, block = channels // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        blocks = arrange.reshape(x, (batch, *block, kept, height, width)).move_axis(3, 1)
    else:
        blocks = arrange.reshape(x, (batch, kept, *block, height, width))
    interleaved = blocks.permute([0, 1, 4, 2, 5, 3])
    return arrange.reshape(interleaved, (batch, kept, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _blocked_image(x, blocksize, mode)
    rows, columns = height // blocksize, width // blocksize
    blocks = arrange.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    stacked = blocks.permute([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return arrange.reshape(stacked, (batch, channels * blocksize**2, rows, columns))


def _blocked_image(x: Tensor, blocksize: int, mode: str) -> sizes.Shape:
    check_choice("mode", mode, ("DCR", "CRD"))
    if x.rank != 4 or blocksize < 1:
        raise Error(f"attribute 'blocksize' of {blocksize} does not fit the input {list(x.shape)}")
    return x.shape
