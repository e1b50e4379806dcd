"""Operators that pick, place or sort elements."""

from typing import Literal

from castiron import ir
from castiron.base.dtypes import BOOL, INT64, STRING
from castiron.frontends.lowering import Int, Size
from castiron.frontends.onnx.registry import Site, lowers, moves
from castiron.ir import Value, dims
from castiron.ops import arithmetic, casting, indexing, ordering, shapes
from castiron.ops.indexing import Reduction


@moves("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return indexing.take(x, axis, indices)


@moves("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return indexing.take_elements(x, axis, indices)


@moves("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return indexing.take_tuples(x, indices, batch_dims)


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return indexing.put_elements(x, axis, indices, updates, reduction)


@lowers("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    return indexing.put_tuples(x, indices, updates, reduction)


@moves("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = ir.resolve_axis(axis, cache.rank)
    ir.require_rank(update, cache.rank, "the update")
    places = shapes.positions(update.shape[axis], axis, cache.rank)
    if starts is not None:
        places = places + ir.along(starts, 0, cache.rank)
    if mode == "circular":
        places = arithmetic.modulo(places, ir.scalar(cache.shape[axis]))
    return indexing.put_elements(cache, axis, ir.broadcast(places, update.shape), update, "none")


@moves("NonZero")
def nonzero(x: Value) -> Value:
    return ordering.nonzero_coordinates(casting.widen(x))


@moves("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (ir.flatten(x), 0) if axis is None else (x, ir.resolve_axis(axis, x.rank))
    ir.require_rank(condition, 1, "the condition")
    used = ir.narrow(ir.cast(condition, BOOL), 0, 0, dims.minimum(condition.size, x.shape[axis]))
    return indexing.take_unchecked(x, axis, ir.nonzero(used))


@moves("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1, site: Site) -> Value:
    size = ir.as_size(ir.to_dim(casting.convert(depth, INT64)), "the depth")
    indices, values = casting.convert(indices, INT64), ir.reshape(values, [2])
    if site.opset >= 11:
        indices = ir.where(indices < 0, indices + size, indices)
    return ir.where(
        indexing.one_hot(indices, size, axis), ir.pick(values, 0, 1), ir.pick(values, 0, 0)
    )


@moves("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    time, batch = ir.resolve_axes([time_axis, batch_axis], x.rank)
    return indexing.reverse_sequences(
        x, indexing.checked_lengths(lengths, x.shape[batch], x.shape[time]), time, batch
    )


@lowers("TopK")
def top_k(
    x: Value, k: Size, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    return ordering.top(x, k, axis, largest=largest)


@lowers("CumSum")
def cumulative_sum(x: Value, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return ordering.running("add", x, axis, exclusive=exclusive, reverse=reverse)


@lowers("CumProd")
def cumulative_product(
    x: Value, axis: Int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    return ordering.running("mul", x, axis, exclusive=exclusive, reverse=reverse)


@moves("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: bool = True) -> list[Value]:
    x, axis = (ir.flatten(x), 0) if axis is None else (x, ir.resolve_axis(axis, x.rank))
    if x.dtype == STRING:
        (keys,) = ir.host("sort_order", [x], [(INT64, x.shape)])
    else:
        keys = casting.widen(x)
    rows = shapes.flatten_around(ir.move_axis(keys, axis, 0), 1)
    found = ordering.distinct_rows(rows, sort=sorted)
    return [
        indexing.take_unchecked(x, axis, found.firsts),
        found.firsts,
        found.inverse,
        found.counts,
    ]
