"""RNN, GRU and LSTM: each is a cell, which a `Layer` runs along the sequence."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir.dtypes import INT64
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.ir.view import Misfit
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import concat, fitted, flip
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.tensor import Tensor, apply, clamp, constant, where
from onnc_wasm.lower.control import loops
from onnc_wasm.lower.control.branches import fail_if
from onnc_wasm.lower.nodes import schema
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops import activations, retired
from onnc_wasm.lower.quantization.contrib import contributed, dynamic_quantize_matmul
from onnc_wasm.reader.model import OnnxNode

Activation: TypeAlias = Callable[[Tensor], Tensor]

ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": activations.relu,
    "tanh": activations.tanh,
    "sigmoid": activations.sigmoid,
    "affine": retired.affine,
    "leakyrelu": activations.leaky_relu,
    "thresholdedrelu": activations.thresholded_relu,
    "scaledtanh": retired.scaled_tanh,
    "hardsigmoid": activations.hard_sigmoid,
    "elu": activations.elu,
    "softsign": lambda x: x / (apply("abs", x) + 1),
    "softplus": activations.softplus,
}
BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class Direction:
    """What a cell needs of one direction."""

    number: int
    r: Tensor  # [hidden, gates * hidden]
    r_bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: Activation


# From a time step's projected input and the state, to the next state, with the hidden one first.
Cell: TypeAlias = Callable[[Direction, Tensor, Sequence[Tensor]], list[Tensor]]
# Multiplies values by the weights of the direction that has this number.
Product: TypeAlias = Callable[[Tensor, Tensor, int], Tensor]


def float_product(x: Tensor, weights: Tensor, _: int) -> Tensor:
    return matmul(x, weights)


class Layer:
    """What the cells have in common: directions, layouts, sequence lengths and activations."""

    def __init__(
        self,
        gate_count: int,
        default_activations: Sequence[str],
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor | None = None,
        lengths: Tensor | None = None,
        initial_h: Tensor | None = None,
        initial_c: Tensor | None = None,
        peepholes: Tensor | None = None,
        /,
        *,
        project: Product = float_product,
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
        check_choice("direction", direction, BACKWARDS)
        check_choice("layout", layout, (0, 1))
        if clip is not None and not clip > 0:
            raise Error(f"attribute 'clip' must be positive, not {clip}")
        if (x.rank, r.rank) != (3, 3):
            raise Misfit(f"X and R need 3 axes, not {list(x.shape)} and {list(r.shape)}")
        self._backwards, self._layout, self._clip = BACKWARDS[direction], layout, clip
        self._builder, self._x = trace.builder_of(x), x.move_axis(layout, 0)
        self.directions, self._project = len(self._backwards), project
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
        if peepholes is not None:
            peepholes = fitted("P", peepholes, (self.directions, 3 * self.hidden))
        self._initial, self._peepholes = (initial_h, initial_c), peepholes

    def run(self, cell: Cell, states: int = 1, projects_r_bias: bool = True) -> list[Tensor]:
        """Y, then each of the last states. `projects_r_bias` adds that bias for the cell."""
        shape = (self.directions, self._x.shape[1], self.hidden)
        initial = map(self._laid_out, self._initial[:states])
        starts = [self._or_zeros("an initial state", start, shape) for start in initial]
        runs = [
            self._run_one(number, cell, [s.pick(0, number) for s in starts], projects_r_bias)
            for number in range(self.directions)
        ]
        sequences, *ends = zip(*runs, strict=True)
        # Models nearly always go on to join the directions along the hidden axis.
        y = concat([sequence.unsqueeze([2]) for sequence in sequences], 2)
        last = [concat([part.unsqueeze([0]) for part in parts], 0) for parts in ends]
        y = y.move_axis(1, 0) if self._layout else y.move_axis(2, 1)
        return [y, *(state.move_axis(0, self._layout) for state in last)]

    def _run_one(
        self, number: int, cell: Cell, initial: Sequence[Tensor], projects_r_bias: bool
    ) -> list[Tensor]:
        w_bias, r_bias = gates(self._bias.pick(0, number), 2)
        bias = w_bias + r_bias if projects_r_bias else w_bias
        # One large product for all time steps is far faster than a small one in each.
        projected = self._project(self._x, self._w.pick(0, number).move_axis(0, 1), number) + bias
        each = len(self._activations) // self.directions
        activations = self._activations[number * each :][:each]
        r = self._r.pick(0, number).move_axis(0, 1)
        peepholes = None if self._peepholes is None else self._peepholes.pick(0, number)
        own = Direction(number, r, r_bias, peepholes, activations, self._clipped)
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
        return x if self._clip is None else clamp(x, -self._clip, self._clip)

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


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each activation takes the next alpha and beta only if it has a use for them."""
    supplies = {"alpha": iter(alphas), "beta": iter(betas)}
    found: list[Activation] = []
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise Error(f"attribute 'activations' cannot hold {name!r}")
        function = ACTIVATIONS[name.lower()]
        _, *parameters = inspect.signature(function).parameters.values()
        values = {each.name: next(supplies[each.name], each.default) for each in parameters}
        if inspect.Parameter.empty in values.values():
            raise Error(f"{name} needs the attributes 'activation_alpha' and 'activation_beta'")
        found.append(functools.partial(function, **values))
    return found


@operator("RNN")
def rnn(*inputs: Tensor, **attributes: Any) -> list[Tensor]:
    def cell(own: Direction, projected: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        (h,), (f,) = state, own.activations
        return [f(own.clip(matmul(h, own.r) + projected))]

    return Layer(1, ("Tanh",), *inputs, **attributes).run(cell)


@operator("GRU")
def gru(*inputs: Tensor, linear_before_reset: int = 0, **attributes: Any) -> list[Tensor]:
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

    layer = Layer(3, ("Sigmoid", "Tanh"), *inputs, **attributes)
    return layer.run(cell, projects_r_bias=not linear_before_reset)


def _first_two(all_three: Tensor) -> Tensor:
    """A GRU's update and reset gates, without its candidate."""
    return all_three.narrow(-1, 0, all_three.shape[-1] // 3 * 2)


@operator("LSTM")
def lstm(*inputs: Any, **attributes: Any) -> list[Tensor]:
    return _lstm(float_product, float_product, *inputs, **attributes)


@contributed("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    node: OnnxNode,
    **attributes: Any,
) -> list[Tensor]:
    """The input is quantised once, and the hidden state at each step. W and R come transposed."""
    if (w.rank, r.rank) != (3, 3):
        raise Misfit(f"W and R need 3 axes, not {list(w.shape)} and {list(r.shape)}")
    schema.check(replace(node, domain="", operator="LSTM", opset=14), [x] * 3)  # Its attributes.

    def product(*parameters: Tensor) -> Product:
        scale, zero = (fitted("a scale or zero", p, (w.shape[0], *p.shape[1:])) for p in parameters)
        return lambda values, weights, number: dynamic_quantize_matmul(
            values, weights, scale.pick(0, number), zero.pick(0, number)
        )

    inputs = x, w.move_axis(1, 2), r.move_axis(1, 2), bias, lengths, initial_h, initial_c, peepholes
    return _lstm(product(w_scale, w_zero), product(r_scale, r_zero), *inputs, **attributes)


def _lstm(
    project: Product, recur: Product, *inputs: Any, input_forget: int = 0, **attributes: Any
) -> list[Tensor]:
    def cell(own: Direction, projected: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        (h, c), (f, g, squash) = state, own.activations
        *sums, candidate = gates(recur(h, own.r, own.number) + projected, 4)

        def gate(number: int, seen: Tensor) -> Tensor:
            total = sums[number]
            if own.peepholes is not None:
                total = total + gates(own.peepholes, 3)[number] * seen
            return f(own.clip(total))

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = keep * c + admit * g(own.clip(candidate))
        return [gate(1, c) * squash(c), c]

    return Layer(4, ("Sigmoid", "Tanh", "Tanh"), *inputs, project=project, **attributes).run(
        cell, 2
    )
