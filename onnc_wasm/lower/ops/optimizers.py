"""One step of an optimiser, given the gradients. Its inputs and outputs come grouped by kind."""

import functools
from collections.abc import Callable, Sequence

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir.dtypes import FLOAT64
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, where
from onnc_wasm.lower.nodes.registry import operator

training_operator = functools.partial(operator, domain="ai.onnx.preview.training")


@training_operator("Adagrad")
def adagrad(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    rate = rate / (count.cast(rate.dtype) * decay_factor + 1)

    def step(x: Tensor, gradient: Tensor, squares: Tensor) -> Sequence[Tensor]:
        gradient = x * norm_coefficient + gradient
        squares = squares + gradient * gradient
        return x - rate.cast(x.dtype) * gradient / (apply("sqrt", squares) + epsilon), squares

    return _for_each(step, tensors, kinds=3)


@training_operator("Adam")
def adam(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    first, second = (
        1 - apply("pow", constant(decay, FLOAT64), count.cast(FLOAT64)) for decay in (alpha, beta)
    )
    rate = rate.cast(FLOAT64) * where(count > 0, apply("sqrt", second) / first, 1)

    def step(x: Tensor, gradient: Tensor, velocity: Tensor, squares: Tensor) -> Sequence[Tensor]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        x = x - rate.cast(x.dtype) * (velocity / (apply("sqrt", squares) + epsilon))
        return x * (1 - norm_coefficient_post), velocity, squares

    return _for_each(step, tensors, kinds=4)


@training_operator("Momentum")
def momentum(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Tensor]:
    check_choice("mode", mode, ("standard", "nesterov"))

    def step(x: Tensor, gradient: Tensor, velocity: Tensor) -> Sequence[Tensor]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + where(count > 0, gradient * beta, gradient)
        direction = velocity if mode == "standard" else gradient + velocity * alpha
        return x - rate.cast(x.dtype) * direction, velocity

    return _for_each(step, tensors, kinds=3)


def _for_each(
    step: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], kinds: int
) -> list[Tensor]:
    count, rest = divmod(len(tensors), kinds)
    if rest or any(tensor is None for tensor in tensors):
        raise Error(f"it takes {kinds} inputs for each tensor that it optimises")
    results = [step(*tensors[index::count]) for index in range(count)]
    return [tensor for kind in zip(*results, strict=True) for tensor in kind]
