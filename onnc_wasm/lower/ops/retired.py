"""Experimental operators that left the standard, and that old model files still hold."""

from collections.abc import Sequence

from onnc_wasm.errors import Error
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.reductions import mean
from onnc_wasm.lower.algebra.tensor import Tensor, constant
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.activations import softplus, tanh
from onnc_wasm.lower.ops.normalization import mean_variance_normalization
from onnc_wasm.lower.spatial.windows import per_channel


@operator("ImageScaler")
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> Tensor:
    return x * scale + per_channel(constant(bias, x.dtype), x)


@operator("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@operator("Scale")
def scale_(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@operator("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return tanh(x * beta) * alpha


@operator("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha


@operator("MeanVarianceNormalization")
def normalize_images(x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Tensor:
    axes = [axis for axis in range(x.rank) if axis != 1 or across_channels]
    return mean_variance_normalization(x, axes=axes) if normalize_variance else x - mean(x, axes)


@operator("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`border` is left, top, right, bottom. `scale`, a height and width, overrides the last two."""
    if x.rank != 4 or len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise Error(f"attributes 'border' and 'scale' do not fit the input {list(x.shape)}")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    for axis, start, count in ((2, top, height), (3, left, width)):
        trace.require(0, count, x.shape[axis] - start, f"it crops more than {list(x.shape)}")
        x = x.narrow(axis, start, count)
    return x
