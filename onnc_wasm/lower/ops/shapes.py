"""Operators that rearrange values without changing them."""

from collections.abc import Sequence

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.lower import arrange
from onnc_wasm.lower.known import known_ints, known_sizes
from onnc_wasm.lower.registry import operator
from onnc_wasm.lower.tensor import Tensor, normalize_axis


@operator("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@operator("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = list(known_sizes(shape))
    complaint = f"the shape {list(x.shape)} cannot become {wanted}"
    if wanted.count(-1) > 1 or (not allowzero and 0 in wanted[x.rank :]):
        raise Error(complaint)
    if not allowzero:
        wanted = [x.shape[axis] if n == 0 else n for axis, n in enumerate(wanted)]
    if -1 in wanted:
        others = -sizes.product(wanted)
        if others == 0:
            raise Error(complaint)
        wanted[wanted.index(-1)] = x.size // others
    return arrange.reshape(x, wanted)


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


@operator("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.permute(reversed(range(x.rank)) if perm is None else perm)


@operator("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return arrange.concat(parts, parts[0].axis(axis))
