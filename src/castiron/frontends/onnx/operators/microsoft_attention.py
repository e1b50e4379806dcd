"""ONNX Runtime's attention operators."""

import math
from typing import Any, Literal

from castiron import ir
from castiron.base.dtypes import INT64
from castiron.base.errors import ModelError
from castiron.frontends.lowering import Count, Ints, Size, with_attributes
from castiron.frontends.onnx.registry import MICROSOFT, lowers
from castiron.ir import Value, dims
from castiron.ops import arithmetic, attention, indexing, linear, quantisation, reduction, shapes
from castiron.ops.attention import split_heads


def _pair(first: Value | None, second: Value | None, what: str) -> tuple[Value, Value] | None:
    if first and second:
        return first, second
    if first or second:
        raise ModelError(f"it needs both {what}, or neither")
    return None


def _allowed(mask: Value, batch: ir.Dim, keys: ir.Dim) -> Value:
    """A mask is 0 or 1 for each key, or each batch entry's end, perhaps with the starts after."""
    if mask.rank > 1:
        return ir.unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    places, bounds = ir.iota(keys), ir.cast(mask, INT64)
    ir.require(
        dims.within(mask.size, batch, 2 * batch),
        "a mask of {} does not suit a batch of {}",
        mask.size,
        batch,
    )
    halves = shapes.split_evenly(ir.pad(bounds, {0: (0, 2 * batch - mask.size)}), 0, 2)
    ends, starts = (ir.along(half, 0, 4) for half in halves)
    return (places >= starts) & (places < ends)


def _attend(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    scale: float | None = None,
    unidirectional: bool = False,
    mask_filter_value: float = -10000.0,
) -> Value:
    logits = attention.scores(query, key, scale)
    batch, _, queries, keys = logits.shape
    if bias is not None:
        logits = logits + ir.broadcast(bias, logits.shape)
    if mask is not None:
        penalty = ir.where(
            _allowed(mask, batch, keys), 0, ir.scalar(mask_filter_value, logits.dtype)
        )
        logits = logits + ir.broadcast(penalty, logits.shape)
    if unidirectional:
        earlier = ir.iota(keys) <= shapes.positions(queries, 0, 2) + (keys - queries)
        logits = ir.where(earlier, logits, -math.inf)
    return attention.join_heads(attention.mix(logits, value))


def _self_attention(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    heads: int,
    sizes: Ints,
    options: dict[str, Any],
) -> list[Value | None]:
    for name in ("do_rotary", "past_present_share_buffer"):
        if options.pop(name, 0):
            raise ModelError(f"{name!r} is not supported")
    parts = shapes.split(projected, -1, sizes) if sizes else shapes.split_evenly(projected, -1, 3)
    if len(parts) != 3:
        raise ModelError("'qkv_hidden_sizes' must have three entries")
    query, *cached = (split_heads(part, heads) for part in parts)
    if past is not None:
        ir.require_rank(past, 5, "the past")
        ir.require_equal(past.shape[0], 2, "the past has {} parts, but should have {}")
        cached = [ir.concat([ir.pick(past, 0, i), new], 2) for i, new in enumerate(cached)]
    present = shapes.stack(cached, 0) if cached[0].shape == cached[1].shape else None
    return [with_attributes(_attend, options, query, *cached, mask, bias), present]


@lowers("Attention", domain=MICROSOFT)
def packed_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: Count,
    qkv_hidden_sizes: Ints = (),
    **options: Any,
) -> list[Value | None]:
    projected = linear.matmul(x, weights)
    return _self_attention(
        projected + bias if bias else projected,
        mask,
        past,
        attention_bias,
        num_heads,
        qkv_hidden_sizes,
        options,
    )


@lowers("QAttention", domain=MICROSOFT)
def quantised_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weights_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: Count,
    **options: Any,
) -> list[Value | None]:
    projected = (
        quantisation.real_matmul(x, x_scale, x_zero, weights, weights_scale, weights_zero) + bias
    )
    return _self_attention(projected, mask, past, None, num_heads, (), options)


@lowers("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: Count,
    **options: Any,
) -> list[Value]:
    parts = []
    for given in filter(None, (query, key, value)):
        if given.rank == 5:  # [batch, positions, heads, several, size]
            (count,) = ir.static(given.shape[3:4], "the number of packed tensors")
            parts += [shapes.merge_axes(ir.pick(given, 3, i), 2, 3) for i in range(count)]
        else:
            parts.append(given)
    if len(parts) != 3:
        raise ModelError("it needs a query, a key and a value")
    if bias is not None:  # Keys and values that come split into heads have theirs already.
        width = parts[0].shape[-1]
        biases = shapes.split(bias, 0, [width, width, bias.size - 2 * width])
        parts = [
            part + own if part.rank == 3 else part for part, own in zip(parts, biases, strict=True)
        ]
    query, key, value = (part if part.rank == 4 else split_heads(part, num_heads) for part in parts)
    if past := _pair(past_key, past_value, "a past key and a past value"):
        key, value = ir.concat([past[0], key], 2), ir.concat([past[1], value], 2)
    return [with_attributes(_attend, options, query, key, value, mask, attention_bias), key, value]


@lowers("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: Literal[0] = 0,
    scale: float = 1.0,
) -> Value:
    if scale != 1:
        raise ModelError("a 'scale' other than 1 is not supported")
    ir.require_rank(cos, 2, "the cosines")
    heads = x
    if x.rank != 4:
        count = num_heads or dims.floordiv(shapes.size_along(x, -1), 2 * cos.shape[1])
        heads = split_heads(x, count)
    if places.rank < 2:  # Only the first is given.
        places = ir.unsqueeze(ir.reshape(places, []) + ir.iota(heads.shape[2]), 0)
    if rotary_embedding_dim:
        ir.require_equal(
            2 * cos.shape[1], rotary_embedding_dim, "the cosines turn {} elements, not {}"
        )
    turned = attention.rotate(heads, (cos, sin), places, interleaved=interleaved)
    return turned if x.rank == 4 else attention.join_heads(turned)


def _cached(past: Value | None, new: Value, starts: Value, length: ir.Dim) -> Value:
    """The past up to each batch entry's start, then `new`, then zeros."""
    places = shapes.positions(length, 2, 4) - starts
    source = ir.broadcast(ir.clamp(places, 0, new.shape[2] - 1), ir.replaced(new.shape, 2, length))
    fresh = ir.where(places < new.shape[2], ir.gather(new, indexing.along_axis(4, 2), source), 0)
    if past is None:
        return ir.where(places < 0, 0, fresh)
    return ir.where(places < 0, ir.pad(past, {2: (0, length - past.shape[2])}), fresh)


@lowers("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Size,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    key_scale: None = None,
    value_scale: None = None,
    query_gain: Value | None = None,
    key_gain: Value | None = None,
    *,
    num_heads: Count,
    kv_num_heads: Count,
    scale: float | None = None,
    softcap: float = 0.0,
    causal: bool = True,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0] = 0,
    sliding_window_cache: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
) -> list[Value]:
    if apart := _pair(key, value, "a key and a value"):
        query = split_heads(query, num_heads)
        key, value = (split_heads(each, kv_num_heads) for each in apart)
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = shapes.split(split_heads(query, sum(counts)), 1, counts)
    if gains := _pair(query_gain, key_gain, "weights to normalise the queries and the keys"):
        query = reduction.scale_by_rms(query, [3], qk_norm_epsilon) * gains[0]
        key = reduction.scale_by_rms(key, [3], qk_norm_epsilon) * gains[1]
    batch, _, count, _ = query.shape
    ir.require(dims.less(0, count), "there are no queries")
    total = ir.as_size(total, "the total length")
    for past in _pair(past_key, past_value, "a past key and a past value") or ():
        ir.require_rank(past, 4, "the past")
    length = dims.maximum(total, past_key.shape[2]) if past_key else total
    ends = ir.along(indexing.checked_lengths(last_places + 1, batch, length), 0, 4)
    starts = ir.where(dims.equal(count, total), 0, ends - count)  # A first prompt may be padded.
    arithmetic.require_all(starts >= 0, "there are more queries than 'seqlens_k' allows")
    own = starts + shapes.positions(count, 2, 4)
    if do_rotary:
        if not (cos and sin):
            raise ModelError("'do_rotary' needs the cosines and sines")
        places = places or ir.reshape(own, [batch, count])
        query, key = (
            attention.rotate(x, (cos, sin), places, interleaved=rotary_interleaved)
            for x in (query, key)
        )
    key, value = _cached(past_key, key, starts, length), _cached(past_value, value, starts, length)

    logits = attention.scores(query, ir.narrow(key, 2, 0, total), scale)
    logits = ir.tanh(logits / softcap) * softcap if softcap > 0 else logits
    if bias is not None:
        logits = logits + ir.broadcast(ir.pad(bias, {3: (0, total - bias.shape[-1])}), logits.shape)
    allowed = ir.iota(total) <= own if causal else ir.iota(total) < ends
    if local_window_size > 0:
        allowed = allowed & (ir.iota(total) > own - local_window_size)
    if sinks is None and smooth_softmax == 1:
        sinks = ir.full([num_heads], 0, query.dtype)
    mixed = attention.mix(
        ir.where(allowed, logits, -math.inf), ir.narrow(value, 2, 0, total), sinks
    )
    return [attention.join_heads(mixed), key, value]
