"""Attention on [batch, heads, positions, size], in the plain form that the passes recognise."""

from collections.abc import Sequence

from castiron import ir
from castiron.base.errors import OperandError
from castiron.ir import Dim, Value
from castiron.ops import indexing, linear, reduction, shapes


def split_heads(x: Value, heads: Dim) -> Value:
    ir.require_rank(x, 3, "a tensor to split into heads")
    ir.require(heads > 0 if isinstance(heads, int) else 1, "there cannot be {} heads", heads)
    return ir.move_axis(shapes.unflatten(x, 2, heads, -1), 2, 1)


def join_heads(x: Value) -> Value:
    return shapes.merge_axes(ir.move_axis(x, 1, 2), 2, 3)


def scores(query: Value, key: Value, scale: float | None) -> Value:
    """Several heads of `query` may share one of `key`. No scale means 1 / sqrt(size)."""
    if scale:
        factor = ir.scalar(scale, query.dtype)
    else:
        factor = 1 / ir.sqrt(ir.scalar(query.shape[-1], query.dtype))
    return _grouped_product(query, linear.transposed(key)) * factor


def mix(logits: Value, value: Value, sinks: Value | None = None) -> Value:
    """`sinks` are a further logit for each head, which takes its share and gives nothing."""
    if sinks is None:
        return _grouped_product(reduction.softmax(logits, [-1]), value)
    extra = ir.broadcast(ir.along(sinks, 1, 4), [*logits.shape[:-1], 1])
    shares = reduction.softmax(ir.concat([logits, extra], -1), [-1])
    return _grouped_product(ir.pad(shares, {3: (0, -1)}), value)


def _grouped_product(a: Value, b: Value) -> Value:
    if a.rank != 4 or b.rank != 4:
        raise OperandError(
            "queries, keys and values must have a batch, heads, positions and a size"
        )
    if ir.known(a.shape[1]) == ir.known(b.shape[1]):
        return linear.matmul(a, b)
    groups = shapes.unflatten(a, 1, b.shape[1], -1)
    return shapes.merge_axes(linear.matmul(groups, ir.unsqueeze(b, 2)), 1, 2)


def rotate(x: Value, tables: Sequence[Value], places: Value, *, interleaved: bool) -> Value:
    """Rotary embedding. `tables` are cosines and sines, and `places` are [batch, positions]."""
    cos, sin = (ir.unsqueeze(indexing.take(table, 0, places), 1) for table in tables)
    pairs, axis = cos.shape[-1], 4 if interleaved else 3
    turning, rest = shapes.split(x, 3, [2 * pairs, x.shape[3] - 2 * pairs])
    halves = shapes.unflatten(turning, 3, *((pairs, 2) if interleaved else (2, pairs)))
    signs = ir.along(ir.constant([-1, 1], x.dtype), axis, 5)
    along = halves * ir.unsqueeze(cos, axis)
    turned = along + ir.flip(halves, axis) * (ir.unsqueeze(sin, axis) * signs)
    return ir.concat([shapes.merge_axes(turned, 3, 4), rest], 3)
