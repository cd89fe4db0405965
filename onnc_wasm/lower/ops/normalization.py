"""Normalisations."""

import functools
from collections.abc import Sequence

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import pad, reshape, unreshaped
from onnc_wasm.lower.algebra.reductions import mean, reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, stretch, where
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.arithmetic import power
from onnc_wasm.lower.spatial.windows import per_channel
from onnc_wasm.reader.tensors import dtype_of

MAX_LRN_SIZE = 255  # Each channel of its window is a term in the code. Real models have 5.


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 0,
    training_mode: int = 0,
    opset: int,
    output_count: int,
) -> list[Tensor]:
    """Before opset 14 it is the further outputs that ask for the batch's own statistics."""
    if x.rank == 0:
        raise Error("its input must have at least one axis")
    image = x.unsqueeze([1]) if x.rank == 1 else x

    def aligned(parameter: Tensor) -> Tensor:
        parameter = parameter.cast(x.dtype)
        if spatial or parameter.size == image.shape[1]:
            return per_channel(reshape(parameter, [parameter.size]), image)
        return reshape(parameter, image.shape[1:])

    statistics: list[Tensor] = []
    if training_mode or (opset < 14 and output_count > 1 and not is_test):
        axes = [0, *range(2, image.rank)] if spatial else [0]
        centre = mean(image, axes)
        deviation = image - centre
        variance = mean(deviation * deviation, axes)
        for running, current in ((running_mean, centre), (running_variance, variance)):
            current = reshape(current, running.shape).cast(running.dtype)
            statistics.append(running * momentum + current * (1 - momentum))
    else:
        centre, variance = aligned(running_mean), aligned(running_variance)
    factor = aligned(scale) / apply("sqrt", variance + epsilon)
    return [reshape((image - centre) * factor + aligned(bias), x.shape), *statistics]


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    centre, factor = _statistics(x, range(x.axis(axis), x.rank), epsilon)
    y = (x - centre) * factor * stretch(scale, x.shape)
    stash = dtype_of(stash_type)
    return y if bias is None else y + stretch(bias, x.shape), centre.cast(stash), factor.cast(stash)


@operator("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    groups, image = x.shape[x.axis(1)], unreshaped(x)
    # PyTorch spells GroupNorm as this between two Reshapes, which would undo channels last.
    if image is not x and _falls_into(groups, image) and image.shape[0] == x.shape[0]:
        scale, bias = (stretch(each, (groups,)) for each in (scale, bias))
        how = {"num_groups": sizes.high(groups), "opset": 18}
        return reshape(group_normalization(image, scale, bias, epsilon=epsilon, **how), x.shape)
    centre, factor = _statistics(x, range(2, x.rank), epsilon)
    return (x - centre) * (factor * per_channel(scale, x)) + per_channel(bias, x)


@operator("GroupNormalization", since=18)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Tensor:
    """Unlike ONNX's definition, this keeps channels last. It works in float32 at the least."""
    if num_groups < 1:
        raise Error(f"attribute 'num_groups' must be positive, not {num_groups}")
    members = x.shape[x.axis(1)] // num_groups
    trace.require_equal(
        members * num_groups,
        x.shape[1],
        f"{num_groups} groups do not divide the channels of {list(x.shape)}",
    )

    def group_mean(values: Tensor) -> Tensor:
        """For each channel, so that the loops over the image run along all of them."""
        own = mean(values, range(2, x.rank))
        grouped = reshape(own, (x.shape[0], num_groups, members))
        return reshape(mean(grouped, [2]).expand(grouped.shape), own.shape)

    # Before opset 21 there is a scale and a bias for each group.
    layout = num_groups, members if opset >= 21 else 1
    scale, bias = (
        per_channel(reshape(reshape(each, layout).expand((num_groups, members)), x.shape[1:2]), x)
        for each in (scale, bias)
    )
    centre = group_mean(x)
    deviation = x - centre
    factor = scale / apply("sqrt", group_mean(deviation * deviation) + epsilon)
    return (x - centre) * factor + bias


@operator("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    axes = axes or range(x.rank)
    deviation = x - mean(x, axes)
    return deviation / (apply("sqrt", mean(deviation * deviation, axes)) + epsilon)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise Error(f"attribute 'p' must be 1 or 2, not {p}")
    norm = power(reduce("add", power(apply("abs", x), p), [axis]), 1 / p)
    return x / where(norm.equal(0), 1, norm)


def _falls_into(groups: Size, image: Tensor) -> bool:
    channels = image.shape[1] if image.rank > 1 else None
    return (
        isinstance(groups, int)
        and isinstance(channels, int)
        and groups > 0
        and channels % groups == 0
    )


def _statistics(x: Tensor, axes: range, epsilon: float) -> tuple[Tensor, Tensor]:
    """The mean, and one over the standard deviation."""
    centre = mean(x, axes)
    deviation = x - centre
    return centre, 1 / apply("sqrt", mean(deviation * deviation, axes) + epsilon)


@operator("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    if not 1 <= size <= MAX_LRN_SIZE:
        raise Error(f"attribute 'size' must be positive and at most {MAX_LRN_SIZE}, not {size}")
    channels, others = x.shape[x.axis(1)], [0] * (x.rank - 2)
    before, after = (0, (size - 1) // 2, *others), (0, size // 2, *others)
    squares = pad(x * x, before, after, constant(0, x.dtype))
    total = functools.reduce(Tensor.__add__, (squares.narrow(1, i, channels) for i in range(size)))
    base = total * (alpha / size) + bias
    if beta == 0.75:
        # Nearly every model's exponent, and two roots cost far less than a power.
        root = apply("sqrt", base)
        return x / (root * apply("sqrt", root))
    return x * apply("exp", apply("log", base) * -beta)
