"""GroupQueryAttention with its cache of keys and values, and the rotary embedding that it uses."""

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT32, INT64
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import concat, fitted, reshape, with_extent
from onnc_wasm.lower.algebra.indexing import gather, take
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, constant, stretch, where
from onnc_wasm.lower.control.branches import fail_if
from onnc_wasm.lower.ops.contrib.attention import (
    attend,
    cached,
    for_all_layers,
    join_heads,
    length_from,
    parts,
    refuse_given,
    shape_of,
    split_heads,
)
from onnc_wasm.lower.ops.contrib.normalization import simplified_layer_normalization
from onnc_wasm.lower.quantization.contrib import contributed


@contributed("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A lone position is that of the first token. `is_packed_batching` only waives a check."""
    if scale != 1:
        raise Error(f"attribute 'scale' cannot be {scale}")
    turned = 2 * shape_of("cos_cache", cos, 2)[1]
    if turned == 0 or rotary_embedding_dim not in (0, turned):
        raise Error(f"attribute 'rotary_embedding_dim' does not fit cos_cache {list(cos.shape)}")
    heads = x
    if x.rank != 4:
        count = num_heads if rotary_embedding_dim else shape_of("the input", x, 3)[2] // turned
        heads = split_heads("the input", x, count)
    if positions.rank < 2:
        positions = reshape(positions, (1, 1)).cast(INT64) + arange(heads.shape[2])
    (y,) = _rotated([heads], positions, cos, sin, interleaved)
    return y if x.rank == 4 else join_heads(y)


@contributed("GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    """Each row of the batch ends at its `seqlens_k`, and its new tokens are the last before that.

    A row that is shorter than the query is a prompt with padding on its right.
    """
    refuse_given("input", k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    refuse_given(
        "attribute",
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        qk_output=qk_output,
        sliding_window_cache=sliding_window_cache,
    )
    if local_window_size == 0 or (local_window_size > 0 and not causal):
        raise Error(f"attribute 'local_window_size' cannot be {local_window_size} here")
    q, k, v = _projections(query, key, value, num_heads, kv_num_heads)
    if q_norm is not None:
        q = simplified_layer_normalization(q, q_norm, epsilon=qk_norm_epsilon)[0]
    if k_norm is not None:
        k = simplified_layer_normalization(k, k_norm, epsilon=qk_norm_epsilon)[0]
    past_key = k.narrow(2, 0, 0) if past_key is None else cached("past_key", past_key, k)
    past_value = v.narrow(2, 0, 0) if past_value is None else past_value
    past_value = fitted("past_value", past_value, past_key.shape)

    (batch, _, length, _), room = q.shape, past_key.shape[2]
    total = length_from("total_sequence_length", total_length, length, room + length)
    starts, ends, places = for_all_layers(_spans, reshape(seqlens_k, (batch, 1)), length, total)
    if do_rotary:
        if cos is None or sin is None:
            raise Error("attribute 'do_rotary' needs the inputs cos_cache and sin_cache")
        turns = places if positions is None else _given_positions(positions, batch, length, total)
        q, k = _rotated([q, k], turns, cos, sin, rotary_interleaved)
    room = sizes.maximum(total, room)
    k, v = _appended(past_key, k, starts, room), _appended(past_value, v, starts, room)

    window = min(local_window_size, sizes.LARGEST)
    if sinks is None and smooth_softmax == 1:
        sinks = constant(0, q.dtype).expand([num_heads])
    y, _ = attend(
        q,
        k.narrow(2, 0, total),
        v.narrow(2, 0, total),
        scale=scale,
        softcap=softcap,
        biases=[attention_bias],
        visible=for_all_layers(_visible, places, ends, total, causal, window),
        sinks=sinks,
    )
    if window > 0:  # Padding whose window lies beyond its row's end gives zeros.
        y = where((places - window + 1 < ends).unsqueeze([2]), y, 0)
    return [y, k, v]


def _projections(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, groups: int
) -> list[Tensor]:
    if min(heads, groups) < 1 or heads % groups:
        raise Error(f"attributes 'num_heads' and 'kv_num_heads' cannot be {heads} and {groups}")
    if key is None and value is None:
        packed = split_heads("the packed query", query, heads + 2 * groups).move_axis(1, -1)
        return [part.move_axis(-1, 1) for part in parts(packed, [heads, groups, groups])]
    if key is None or value is None:
        raise Error("the key and the value must be given together")
    q = split_heads("the query", query, heads)
    shape = with_extent(query.shape, 2, groups * q.shape[3])
    named = ("the key", key), ("the value", value)
    return [q, *(split_heads(name, fitted(name, x, shape), groups) for name, x in named)]


def _spans(lasts: Tensor, length: Size, total: Size) -> tuple[Tensor, Tensor, Tensor]:
    """Where each row's new tokens start and end, and the place of each."""
    ends = lasts.cast(INT32) + 1
    fail_if(trace.builder_of(ends), (ends < 1) | (ends > total), "size_out_of_range")
    starts = apply("max", ends - length, 0)
    return starts, ends, starts + arange(length, INT32)


def _visible(places: Tensor, ends: Tensor, total: Size, causal: int, window: int) -> Tensor:
    """Each query sees at least one key, or its softmax would be NaN."""
    keys = arange(total, INT32)
    visible = keys < (apply("min", places + 1, ends) if causal else ends).unsqueeze([1, 3])
    if window > 0:
        visible &= keys > (apply("min", places - window, ends - 2)).unsqueeze([1, 3])
    return visible


def _given_positions(positions: Tensor, batch: Size, length: Size, total: Size) -> Tensor:
    """In a prompt with no past, onnxruntime counts on from the very first."""
    positions = stretch(positions, (batch, length))
    counted = positions.narrow(0, 0, 1).narrow(1, 0, 1) + arange(length, positions.dtype)
    return where(constant(total - length, INT64).equal(0), counted, positions)


def _appended(past: Tensor, new: Tensor, starts: Tensor, room: Size) -> Tensor:
    """Each row's past up to its start, then what is new, then zeros.

    Up to the earliest start that is a plain copy, and only the few places after it are looked up.
    """
    held = past.shape[2]
    copied, sources = for_all_layers(_sources, starts, held, new.shape[2], room)
    zeros = constant(0, new.dtype).expand(with_extent(new.shape, 2, 1))
    rows = concat([past.narrow(2, copied, held - copied), new, zeros], 2)
    rest = gather(rows.move_axis(2, -1).unsqueeze([2]), [sources.unsqueeze([1, 3])])
    return concat([past.narrow(2, 0, copied), rest], 2)


def _sources(starts: Tensor, held: Size, length: Size, room: Size) -> tuple[Size, Tensor]:
    earliest = apply("min", reshape(reduce("min", starts, [0]), ()), held)
    copied = trace.found_size(earliest, 0, held)
    places = arange(room - copied, INT32) + copied
    fresh = apply("min", places - starts, length) + held
    return copied, where(places < starts, places, fresh) - copied


def _rotated(
    tensors: list[Tensor], positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int
) -> list[Tensor]:
    """Turns pairs of values: neighbours, or else one from each half. Any others stay."""
    (batch, _, length, width), half = tensors[0].shape, shape_of("cos_cache", cos, 2)[1]
    trace.require(2, 2 * half, width, f"cos_cache {list(cos.shape)} does not fit heads of {width}")
    positions = stretch(positions, (batch, length)).unsqueeze([1])
    caches = cos, fitted("sin_cache", sin, cos.shape)
    cos, sin = (for_all_layers(_rows_at, positions, cache) for cache in caches)
    layout, axis = ((half, 2), 4) if interleaved else ((2, half), 3)

    def rotated(x: Tensor) -> Tensor:
        turning, staying = parts(x, [2 * half, width - 2 * half])
        pairs = reshape(turning, (*x.shape[:3], *layout))
        a, b = pairs.pick(axis, 0), pairs.pick(axis, 1)
        turned = [part.unsqueeze([axis]) for part in (a * cos - b * sin, b * cos + a * sin)]
        return concat([reshape(concat(turned, axis), turning.shape), staying], 3)

    return list(map(rotated, tensors))


def _rows_at(positions: Tensor, cache: Tensor) -> Tensor:
    return take(cache, positions, 0)
