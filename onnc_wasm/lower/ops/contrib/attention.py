"""Attention, MultiHeadAttention and QAttention, and the attention that all its operators share.

Queries, keys and values are `[batch, heads, length, width]` here.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, INT32
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.ir.view import Misfit
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import concat, fitted, reshape, with_extent
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, constant, stretch, where
from onnc_wasm.lower.control.branches import fail_if
from onnc_wasm.lower.quantization.contrib import contributed, lower_as, matmul_integer_to_float
from onnc_wasm.lower.static.known import clamped_sizes
from onnc_wasm.reader.model import OnnxNode

_T = TypeVar("_T")
_MASKED = -10000.0


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float,
    softcap: float = 0,
    biases: Sequence[Tensor | None] = (),
    visible: Tensor | None = None,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The result with its heads joined, and the scores before the softmax.

    Where several heads of `q` share one of `k` and `v`, their rows are stacked into one product.
    """
    (batch, heads, length, width), (_, groups, total, _) = q.shape, k.shape
    k = fitted("the key", k, (batch, groups, total, width))
    v = fitted("the value", v, (batch, groups, total, v.shape[3]))
    if not isinstance(width, int) and not scale:
        raise Error("the size of a head must be fixed")
    members = heads // groups
    stacked, grouped = (batch, groups, members * length), (batch, groups, members, length)

    def like_scores(term: Tensor) -> Tensor:
        return reshape(stretch(term, (batch, heads, length, total)), (*grouped, total))

    scores = reshape(matmul(reshape(q, (*stacked, width)), k.move_axis(3, 2)), (*grouped, total))
    scores = scores * (scale or max(sizes.high(width), 1) ** -0.5)
    if softcap > 0:
        scores = apply("tanh", scores / softcap) * softcap
    for bias in biases:
        scores = scores if bias is None else scores + like_scores(bias)
    if visible is not None:
        scores = where(like_scores(visible), scores, -math.inf)
    peak = reduce("max", scores, [-1])
    powers = apply("exp", scores - peak)
    whole = reduce("add", powers, [-1])
    if sinks is not None:  # One far above the peak makes this infinite, and rightly leaves zeros.
        whole = whole + apply("exp", reshape(sinks, (groups, members, 1, 1)) - peak)
    y = matmul(reshape(powers * (1 / whole), (*stacked, total)), v)
    y = reshape(y, (batch, heads, length, v.shape[3]))
    return join_heads(y), reshape(scores, (batch, heads, length, total))


def split_heads(name: str, x: Tensor, heads: Size) -> Tensor:
    batch, length, hidden = shape_of(name, x, 3)
    if sizes.high(heads) < 1 or sizes.low(hidden % heads) > 0:
        raise Error(f"{name} {list(x.shape)} cannot be split into {heads} heads")
    return reshape(x, (batch, length, heads, hidden // heads)).move_axis(2, 1)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return reshape(x.move_axis(1, 2), (batch, length, heads * width))


def shape_of(name: str, x: Tensor, rank: int) -> Shape:
    if x.rank != rank:
        raise Misfit(f"{name} must have {rank} axes, not the shape {list(x.shape)}")
    return x.shape


def cached(name: str, past: Tensor, new: Tensor) -> Tensor:
    """`past`, which may differ from `new` only in its length."""
    return fitted(name, past, with_extent(new.shape, 2, shape_of(name, past, 4)[2]))


def length_from(name: str, value: Tensor, least: Size, most: Size) -> Size:
    """A length that an input gives. Out of `least..most` it is a fault."""
    (length,) = clamped_sizes(reshape(value, ()), -1, sizes.high(most) + 1)
    complaint = f"{name} must be from {least} to {most}, not {length}"
    trace.require(least, length, most, complaint, "size_out_of_range")
    return length


def for_all_layers(make: Callable[..., _T], source: Tensor, *others: Hashable) -> _T:
    """Each layer of a model derives the same from its mask or its lengths, and once will do."""
    work = functools.partial(make, source, *others)
    key = make, source, *others
    changes = any(isinstance(part, Tensor) and part.buffer.mutable for part in key)
    return work() if changes else trace.builder_of(source).once(key, work)


def refuse_given(kind: str, **values: object) -> None:
    """For inputs and attributes that are supported only when absent, or 0."""
    for name, value in values.items():
        if isinstance(value, Tensor) or value:
            raise Error(f"{kind} {name!r} is not supported")


@contributed("MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """With `past_length`, the past is a buffer with room to spare, and so is the present."""
    refuse_given("input", cache_indirection=cache_indirection)
    q, k, v = _projections(query, key, value, bias, num_heads)
    start: Size = 0
    presents = [k, v]
    if past_key is not None and past_value is not None:
        pasts = cached("past_key", past_key, k), cached("past_value", past_value, v)
        start = room = past_key.shape[2]
        trace.require_equal(room, past_value.shape[2], "past_key and past_value differ in length")
        if past_length is not None:
            start = length_from("past_sequence_length", past_length, 0, room - k.shape[2])
        end = start + k.shape[2]
        spare = 0 if past_length is None else room - end
        presents = [
            concat([past.narrow(2, 0, start), new, past.narrow(2, room - spare, spare)], 2)
            for past, new in zip(pasts, presents, strict=True)
        ]
        k, v = (present.narrow(2, 0, end) for present in presents)
    elif past_key is not None or past_value is not None:
        raise Error("past_key and past_value must be given together")
    (batch, _, length, _), total = q.shape, k.shape[2]
    padding = causal = None
    if mask is not None:
        padding = for_all_layers(_padding, mask, batch, total, mask_filter_value).cast(q.dtype)
    if unidirectional and length != 1:
        last = arange(length, INT32) + start
        if total != start + length:  # onnxruntime shows the last query all keys, however many.
            last = where(last.equal(start + length - 1), constant(total, INT32), last)
        causal = arange(total, INT32) <= last.unsqueeze([1])
    y, scores = attend(q, k, v, scale=scale, biases=[padding, attention_bias], visible=causal)
    return [y, *presents, scores]


@contributed("Attention")
def attention(
    x: Tensor,
    weights: Tensor | None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Without `weights`, `x` is the projection. onnxruntime's CPU kernel has no `do_rotary`."""
    refuse_given("attribute", do_rotary=do_rotary)
    x = x if weights is None else matmul(x, weights)
    hidden = shape_of("the input", x, 3)[2]
    widths: Sequence[Size] = qkv_hidden_sizes or [hidden // 3] * 3
    if len(widths) != 3 or sizes.total(widths) != hidden or min(map(sizes.low, widths)) < 1:
        raise Error(f"attribute 'qkv_hidden_sizes' must split the {hidden} columns of its weights")
    if past_present_share_buffer and past is not None and past_length is None:
        raise Error("attribute 'past_present_share_buffer' needs the input past_sequence_length")
    if past is not None:
        past = fitted("the past", past, (2, *shape_of("the past", past, 5)[1:]))
    q, k, v = parts(x if bias is None else x + fitted("the bias", bias, (hidden,)), widths)
    y, k, v, _ = multi_head_attention(
        *(q, k, v, None, mask, attention_bias),
        past_key=None if past is None else past.pick(0, 0),
        past_value=None if past is None else past.pick(0, 1),
        past_length=past_length if past_present_share_buffer else None,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [y, concat([k.unsqueeze([0]), v.unsqueeze([0])], 0)] if k.shape == v.shape else [y]


@contributed("QAttention")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    node: OnnxNode,
    **_: Any,
) -> list[Tensor]:
    """Only the projection is quantised. The attributes are Attention's."""
    scales = reshape(x_scale, ()), weight_scale
    projected = matmul_integer_to_float(x, weights, *scales, x_zero, weight_zero, bias)
    return lower_as(replace(node, operator="Attention"), projected, None, None, mask, past)


def parts(x: Tensor, widths: Sequence[Size]) -> list[Tensor]:
    return [x.narrow(-1, sizes.total(widths[:index]), n) for index, n in enumerate(widths)]


def _projections(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, heads: int
) -> list[Tensor]:
    """From any of MultiHeadAttention's layouts. Keys that come in heads have their bias already."""

    def unpacked(name: str, packed: Tensor, count: int) -> list[Tensor]:
        batch, length, _, _, width = shape_of(name, packed, 5)
        packed = fitted(name, packed, (batch, length, heads, count, width))
        return [packed.pick(3, index).move_axis(2, 1) for index in range(count)]

    if key is None:
        found = unpacked("a query with no key", query, 3)
    elif value is None:
        found = [split_heads("the query", query, heads), *unpacked("a key with no value", key, 2)]
    elif key.rank == 4:
        found = [split_heads("the query", query, heads)]
        for name, x in (("the key", key), ("the value", value)):
            found.append(fitted(name, x, with_extent(shape_of(name, x, 4), 1, heads)))
    else:
        named = ("the query", query), ("the key", key), ("the value", value)
        found = [split_heads(name, x, heads) for name, x in named]
    if bias is not None:
        widths = [heads * x.shape[3] for x in found]
        biases = parts(fitted("the bias", bias, (sizes.total(widths),)), widths)
        for index in range(1 if key is not None and key.rank == 4 else 3):
            found[index] += reshape(biases[index], (heads, 1, found[index].shape[3]))
    return found


def _padding(mask: Tensor, batch: Size, total: Size, value: float) -> Tensor:
    return where(_unmasked(mask, batch, total), constant(0, FLOAT32), value)


def _unmasked(mask: Tensor, batch: Size, total: Size) -> Tensor:
    """Which keys count: by a flag for each, or by each row's end and then perhaps its start."""
    if mask.rank in (2, 3):
        return (mask > 0).unsqueeze(range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise Error(f"a mask of {mask.rank} axes is not supported")
    (count,), places, mask = mask.shape, arange(total, INT32), mask.cast(INT32)
    complaint = f"a mask of {count} numbers does not fit a batch of {batch}"
    trace.require(batch, count, 3 * batch + 2, complaint)
    kept = places < mask.narrow(0, 0, batch).unsqueeze([1, 2, 3])
    if count == batch:
        return kept
    forms = constant([batch, 2 * batch, 3 * batch + 2], INT32).equal(count)
    if (unknown := ~reduce("max", forms, [0])).is_constant and unknown.array.any():
        raise Misfit(complaint)
    fail_if(trace.builder_of(mask), unknown, "size_mismatch")
    starts = concat([mask, mask], 0).narrow(0, batch, batch) * forms.pick(0, 1).cast(INT32)
    return kept & (places >= starts.unsqueeze([1, 2, 3]))
