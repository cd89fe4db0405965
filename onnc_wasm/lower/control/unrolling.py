"""Lowers each turn of a loop by itself, as a loop that carries a sequence needs."""

from collections.abc import Sequence

from onnc_wasm.errors import Error
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower.algebra import trace
from onnc_wasm.lower.algebra.arrange import concat
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.control.loops import Body, Results
from onnc_wasm.lower.static.known import known_array


def unroll(count: Size, initial: Sequence[Tensor], body: Body, starts: Tensor | None) -> Results:
    if not isinstance(count, int):
        raise Error("it carries a sequence, so its trip count must be static")
    limit = trace.options().loop_limit
    state, rows, goes_on = initial, [], starts
    for index in range(limit + 1):
        if index == count or (goes_on is not None and not known_array(goes_on)):
            break
        if index == limit:
            raise Error(f"it takes over {limit} turns; --loop-limit N changes that")
        turn = body(index, state)
        state, goes_on = turn.state, turn.goes_on
        rows.append([row.unsqueeze([0]) for row in turn.rows])
    return list(state), [concat(column, 0) for column in zip(*rows, strict=True)]
