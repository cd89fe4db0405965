"""CumSum and CumProd."""

from onnc_wasm.ir.primitives import Combine, identity
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.routines import running
from onnc_wasm.lower.algebra.tensor import Tensor, constant
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import known_ints


def cumulative(name: str, since: int, combine: Combine) -> None:
    @operator(name, since=since)
    def lower(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = x.axis(known_ints(arrange.reshape(axis, ()))[0])
        if reverse:
            x = arrange.flip(x, along)
        if exclusive:
            start = constant(identity(combine, x.dtype), x.dtype)
            lead = start.expand(arrange.with_extent(x.shape, along, 1))
            x = arrange.concat([lead, x], along).narrow(along, 0, x.shape[along])
        totals = running(combine, x, along)
        return arrange.flip(totals, along) if reverse else totals


cumulative("CumSum", 11, "add")
cumulative("CumProd", 26, "mul")
