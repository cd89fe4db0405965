"""The Reduce family."""

from collections.abc import Callable, Sequence

from onnc_wasm.lower.known import known_ints
from onnc_wasm.lower.reductions import mean
from onnc_wasm.lower.registry import operator
from onnc_wasm.lower.tensor import Tensor


def reduction(name: str, compute: Callable[[Tensor, Sequence[int]], Tensor]) -> None:
    @operator(name)
    def lower(
        x: Tensor,
        axes: Tensor | Sequence[int] = (),
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = [x.axis(axis) for axis in known_ints(axes)]
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.rank))
        result = compute(x, chosen)
        return result if keepdims else result.squeeze(chosen)


reduction("ReduceMean", mean)
