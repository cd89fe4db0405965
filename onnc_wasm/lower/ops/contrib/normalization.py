"""Normalisations that are fused with the sums before them."""

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import INT32
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import fitted, reshape
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.reductions import mean, reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant, stretch
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.ops.contrib.attention import shape_of
from onnc_wasm.lower.ops.normalization import group_normalization, layer_normalization
from onnc_wasm.lower.quantization.contrib import contributed
from onnc_wasm.lower.quantization.operators import operand
from onnc_wasm.lower.quantization.values import QuantizedTensor, dequantize
from onnc_wasm.lower.spatial.windows import per_channel

_EPSILON = 1e-12


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """RMSNormalization, which onnxruntime put in the standard domain before ONNX had it."""
    factor = 1 / apply("sqrt", mean(x * x, range(x.axis(axis), x.rank)) + epsilon)
    return x * factor * stretch(scale, x.shape), factor


@contributed("SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Tensor]:
    total = plus(x, bias, skip)
    return [*layer_normalization(total, gamma, beta, epsilon=epsilon), total]


@contributed("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = _EPSILON
) -> list[Tensor]:
    total = plus(x, bias, skip)
    y, factor = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return [y, constant(0, factor.dtype).expand(factor.shape), factor, total]


@contributed("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor | QuantizedTensor,
    places: Tensor | QuantizedTensor,
    segments: Tensor | QuantizedTensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 0,
) -> list[Tensor]:
    """The second output counts the ones in each row of the mask."""
    batch, length = shape_of("input_ids", ids, 2)

    def looked_up(table: Tensor | QuantizedTensor, rows: Tensor) -> Tensor:
        found = take(table, rows, 0) if isinstance(table, Tensor) else table.take(rows, 0)
        assert found is not None
        return dequantize(found)

    if any(table is not None and len(table.shape) != 2 for table in (words, places, segments)):
        raise Error("its embeddings must be matrices")
    if (segments is None) != (segment_ids is None):
        raise Error("segment_ids and segment_embedding must be given together")
    if positions is None:
        complaint = f"position_embedding has fewer than {length} rows"
        trace.require(0, length, places.shape[0], complaint, "index_out_of_range")
        placed = dequantize(places).narrow(0, 0, length)
    else:
        placed = looked_up(places, positions)
    total = plus(looked_up(words, ids), placed)
    if segments is not None and segment_ids is not None:
        total = plus(total, looked_up(segments, segment_ids))
    counts = constant(0, INT32).expand([batch])
    if mask is not None:
        counts = reduce("add", fitted("the mask", mask, ids.shape).equal(1).cast(INT32), [1])
    y = layer_normalization(total, gamma, beta, epsilon=epsilon)[0]
    return [y, reshape(counts, [batch]), total]


@contributed("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Tensor, segment_ids: Tensor | None, *inputs: Tensor | None, epsilon: float = _EPSILON
) -> list[Tensor]:
    """After the ids come five tables, the mask, and the tables' scales and then zero points."""
    if len(inputs) != 16:
        raise Error(f"it must have 18 inputs, not {len(inputs) + 2}")
    tables, mask = list(zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)), inputs[5]
    words, places, gamma, beta = (operand(*tables[index]) for index in (0, 1, 3, 4))
    segments = None if segment_ids is None else operand(*tables[2])
    affine = gamma.dequantize(), beta.dequantize()
    return embed_layer_normalization(
        ids, segment_ids, words, places, segments, *affine, mask, epsilon=epsilon
    )[:2]


@contributed("GroupNorm")
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    if activation not in (0, 1):
        raise Error(f"attribute 'activation' cannot be {activation}")
    if groups < 1:
        raise Error(f"attribute 'groups' must be positive, not {groups}")
    shape_of("the input", x, 4)
    image = x.move_axis(3, 1) if channels_last else x
    y = group_normalization(image, gamma, beta, num_groups=groups, epsilon=epsilon, opset=21)
    y = y * apply("sigmoid", y) if activation else y
    return y.move_axis(1, 3) if channels_last else y


@contributed("SkipGroupNorm")
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    """A `skip` of two axes has a value for each image and channel."""
    if skip.rank == 2:
        skip = skip.unsqueeze([1, 2] if channels_last else [2, 3])
    total = plus(x, bias if bias is None or channels_last else per_channel(bias, x), skip)
    options = {"activation": activation, "groups": groups, "channels_last": channels_last}
    return [group_norm(total, gamma, beta, epsilon=epsilon, **options), total]


def plus(x: Tensor, *terms: Tensor | None) -> Tensor:
    """A bias should come first, so that it folds into the product that made `x`."""
    for term in terms:
        x = x if term is None else x + stretch(term, x.shape)
    return x
