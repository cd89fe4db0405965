"""What RNN, GRU and LSTM share: directions, layouts, sequence lengths and activations."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import INT64
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.ir.view import Misfit
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import concat, fitted, flip
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, where
from onnc_wasm.lower.control import loops
from onnc_wasm.lower.control.branches import fail_if

Activation: TypeAlias = Callable[[Tensor], Tensor]

# Each with the defaults of the alpha and beta that it takes. None must be given.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    "relu": (lambda x: apply("at_least", x, 0), ()),
    "tanh": (lambda x: apply("tanh", x), ()),
    "sigmoid": (lambda x: apply("sigmoid", x), ()),
    "affine": (lambda a, b, x: x * a + b, (1.0, 0.0)),
    "leakyrelu": (lambda a, x: where(x < 0, x * a, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: where(x > a, x, 0), (1.0,)),
    "scaledtanh": (lambda a, b, x: apply("tanh", x * b) * a, (None, None)),
    "hardsigmoid": (lambda a, b, x: _clamp(x * a + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda a, x: where(x < 0, apply("expm1", x) * a, x), (1.0,)),
    "softsign": (lambda x: x / (apply("abs", x) + 1), ()),
    "softplus": (
        lambda x: apply("at_least", x, 0) + apply("log1p", apply("exp", -apply("abs", x))),
        (),
    ),
}
BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class Direction:
    """What a cell needs of one direction."""

    number: int
    r: Tensor  # [hidden, gates * hidden]
    r_bias: Tensor
    activations: Sequence[Activation]
    clip: Activation


# From a time step's projected input and the state, to the next state, with the hidden one first.
Cell: TypeAlias = Callable[[Direction, Tensor, Sequence[Tensor]], list[Tensor]]


class Layer:
    def __init__(
        self,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
        gate_count: int,
        default_activations: Sequence[str],
        /,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
        output_sequence: int = 0,
    ) -> None:
        """`output_sequence`, from before opset 7, only says whether Y may be left out."""
        if direction not in BACKWARDS:
            raise Error(f"attribute 'direction' cannot be {direction!r}")
        if layout not in (0, 1):
            raise Error(f"attribute 'layout' cannot be {layout}")
        if clip is not None and not clip > 0:
            raise Error(f"attribute 'clip' must be positive, not {clip}")
        if (x.rank, r.rank) != (3, 3):
            raise Misfit(f"X and R need 3 axes, not {list(x.shape)} and {list(r.shape)}")
        self._backwards, self._layout, self._clip = BACKWARDS[direction], layout, clip
        self._builder, self._x = trace.builder_of(x), x.move_axis(layout, 0)
        self.directions = len(self._backwards)
        self.hidden = r.shape[2] if hidden_size is None else hidden_size
        width = gate_count * self.hidden
        self._w = fitted("W", w, (self.directions, width, x.shape[2]))
        self._r = fitted("R", r, (self.directions, width, self.hidden))
        self._bias = self._or_zeros("B", bias, (self.directions, 2 * width))
        self._lengths = None if lengths is None else self._checked_lengths(lengths)
        names = activations or [*default_activations] * self.directions
        wanted = len(default_activations) * self.directions
        # RNN's own default names two activations, whatever the direction.
        if len(names) != wanted and (wanted, len(names)) != (1, 2):
            raise Error(f"attribute 'activations' must hold {wanted} name(s), not {len(names)}")
        self._activations = _activations(names[:wanted], activation_alpha, activation_beta)

    def run(
        self, cell: Cell, initial: Sequence[Tensor | None], projects_r_bias: bool = True
    ) -> list[Tensor]:
        """Y, then each part of the last state. `projects_r_bias` adds that bias for the cell."""
        shape = (self.directions, self._x.shape[1], self.hidden)
        starts = [
            self._or_zeros("an initial state", self._laid_out(start), shape) for start in initial
        ]
        runs = [
            self._run_one(number, cell, [s.pick(0, number) for s in starts], projects_r_bias)
            for number in range(self.directions)
        ]
        sequences, *states = zip(*runs, strict=True)
        # Models nearly always go on to join the directions along the hidden axis.
        y = concat([sequence.unsqueeze([2]) for sequence in sequences], 2)
        last = [concat([part.unsqueeze([0]) for part in parts], 0) for parts in states]
        y = y.move_axis(1, 0) if self._layout else y.move_axis(2, 1)
        return [y, *(state.move_axis(0, self._layout) for state in last)]

    def _run_one(
        self, number: int, cell: Cell, initial: Sequence[Tensor], projects_r_bias: bool
    ) -> list[Tensor]:
        w_bias, r_bias = gates(self._bias.pick(0, number), 2)
        bias = w_bias + r_bias if projects_r_bias else w_bias
        # One large product for all time steps is far faster than a small one in each.
        projected = matmul(self._x, self._w.pick(0, number).move_axis(0, 1)) + bias
        each = len(self._activations) // self.directions
        activations = self._activations[number * each :][:each]
        r = self._r.pick(0, number).move_axis(0, 1)
        own = Direction(number, r, r_bias, activations, self._clipped)
        count, backwards, lengths = self._x.shape[0], self._backwards[number], self._lengths

        def iterate(index: Size, state: Sequence[Tensor]) -> loops.Iteration:
            time = count - 1 - index if backwards else index
            following = cell(own, projected.pick(0, time), state)
            if lengths is None:
                return loops.Iteration(following, following[:1])
            within = lengths > time
            kept = [where(within, new, old) for new, old in zip(following, state, strict=True)]
            return loops.Iteration(kept, [where(within, following[0], 0)])

        state, (sequence,) = loops.repeat(self._builder, count, initial, iterate)
        if lengths is not None:
            # The standard is silent on an empty sequence's last state. This is onnxruntime's.
            state = [where(lengths > 0, part, 0) for part in state]
        return [flip(sequence, 0) if backwards else sequence, *state]

    def _clipped(self, x: Tensor) -> Tensor:
        return x if self._clip is None else _clamp(x, -self._clip, self._clip)

    def _laid_out(self, state: Tensor | None) -> Tensor | None:
        return state if state is None or state.rank != 3 else state.move_axis(self._layout, 0)

    def _or_zeros(self, name: str, given: Tensor | None, shape: Shape) -> Tensor:
        zeros = constant(0, self._x.dtype).expand(shape)
        return zeros if given is None else fitted(name, given, shape)

    def _checked_lengths(self, lengths: Tensor) -> Tensor:
        count, batch = self._x.shape[:2]
        lengths = fitted("sequence_lens", lengths, (batch,)).cast(INT64)
        fail_if(self._builder, (lengths < 0) | (lengths > count), "size_out_of_range")
        return lengths.unsqueeze([1])


def gates(joined: Tensor, count: int) -> list[Tensor]:
    """The equal parts of the last axis."""
    width = joined.shape[-1] // count
    return [joined.narrow(-1, number * width, width) for number in range(count)]


def _clamp(x: Tensor, low: float, high: float) -> Tensor:
    return apply("at_most", apply("at_least", x, low), high)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each activation takes the next alpha and beta only if it has a use for them."""
    supplies = iter(alphas), iter(betas)
    found: list[Activation] = []
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise Error(f"attribute 'activations' cannot hold {name!r}")
        function, defaults = ACTIVATIONS[name.lower()]
        values = list(map(next, supplies, defaults))
        if None in values:
            raise Error(f"{name} needs the attributes 'activation_alpha' and 'activation_beta'")
        found.append(functools.partial(function, *values))
    return found
