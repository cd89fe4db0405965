"""RNN, GRU and LSTM: each is a cell, which `recurrence.Layer` runs along the sequence."""

from collections.abc import Sequence
from typing import Any

from onnc_wasm.lower.algebra.arrange import fitted
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.tensor import Tensor
from onnc_wasm.lower.control.recurrence import Direction, Layer, gates
from onnc_wasm.lower.nodes.registry import operator


@operator("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    def cell(own: Direction, projected: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        (h,), (f,) = state, own.activations
        return [f(own.clip(matmul(h, own.r) + projected))]

    layer = Layer(x, w, r, bias, lengths, 1, ("Tanh",), **attributes)
    return layer.run(cell, [initial_h])


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def cell(own: Direction, projected: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        (h,), (f, g) = state, own.activations
        candidate = gates(projected, 3)[2]
        if linear_before_reset:
            recurrent = matmul(h, own.r) + own.r_bias
            z, reset = gates(f(own.clip(_first_two(recurrent) + _first_two(projected))), 2)
            candidate = reset * gates(recurrent, 3)[2] + candidate
        else:
            z, reset = gates(f(own.clip(matmul(h, _first_two(own.r)) + _first_two(projected))), 2)
            candidate = matmul(reset * h, gates(own.r, 3)[2]) + candidate
        return [(1 - z) * g(own.clip(candidate)) + z * h]

    layer = Layer(x, w, r, bias, lengths, 3, ("Sigmoid", "Tanh"), **attributes)
    return layer.run(cell, [initial_h], projects_r_bias=not linear_before_reset)


def _first_two(all_three: Tensor) -> Tensor:
    """A GRU's update and reset gates, without its candidate."""
    return all_three.narrow(-1, 0, all_three.shape[-1] // 3 * 2)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    layer = Layer(x, w, r, bias, lengths, 4, ("Sigmoid", "Tanh", "Tanh"), **attributes)
    if peepholes is not None:
        peepholes = fitted("P", peepholes, (layer.directions, 3 * layer.hidden))

    def cell(own: Direction, projected: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        (h, c), (f, g, squash) = state, own.activations
        *sums, candidate = gates(matmul(h, own.r) + projected, 4)

        def gate(number: int, seen: Tensor) -> Tensor:
            total = sums[number]
            if peepholes is not None:
                total = total + gates(peepholes.pick(0, own.number), 3)[number] * seen
            return f(own.clip(total))

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = keep * c + admit * g(own.clip(candidate))
        return [gate(1, c) * squash(c), c]

    return layer.run(cell, [initial_h, initial_c])
