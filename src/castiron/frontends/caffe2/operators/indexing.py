"""Operators that pick rows, or spread sparse data out."""

from castiron import ir
from castiron.base.dtypes import BOOL, INT32, INT64
from castiron.base.errors import ModelError
from castiron.base.limits import MAX_DIM
from castiron.frontends.caffe2.registry import Site, lowers, moves
from castiron.ir import Value, dims
from castiron.ops import indexing, lookup, ordering, shapes
from castiron.ops.segments import Runs


def _rows_of(x: Value) -> ir.Dim:
    return shapes.size_along(x, 0)


def _put_rows(
    x: Value, indices: Value, rows: Value, reduction: indexing.Reduction = "none"
) -> Value:
    places = ir.unsqueeze(indexing.bounded(ir.flatten(indices), _rows_of(x)), 1)
    return indexing.put_tuples(x, places, ir.reshape(rows, [indices.size, *x.shape[1:]]), reduction)


@moves("Gather")
def gather(
    x: Value,
    indices: Value,
    *,
    axis: int = 0,
    match_outer: bool = False,
    wrap_indices: bool = False,
    dense_gradient: bool = False,
) -> Value:
    axis = ir.resolve_axis(axis, x.rank)
    if match_outer and axis:
        return indexing.take_tuples(x, ir.unsqueeze(indices, -1), axis)
    return indexing.take(x, axis, indices)


@moves("BatchGather")
def batch_gather(x: Value, indices: Value, *, match_outer: bool = False) -> Value:
    return gather(x, indices, axis=1, match_outer=match_outer)


@moves("Embedding")
def embedding(table: Value, indices: Value) -> Value:
    return gather(table, indices)


@moves("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return indexing.take_tuples(x, indices, batch_dims)


@moves("ScatterAssign")
def scatter_assign(x: Value, indices: Value, rows: Value) -> Value:
    return _put_rows(x, indices, rows)


@moves("LengthsToRanges")
def lengths_to_ranges(lengths: Value) -> Value:
    ir.require_rank(lengths, 1, "the lengths")
    lengths = ir.cast(lengths, INT32)
    return shapes.stack([ordering.running("add", lengths, 0, exclusive=True), lengths], 1)


@moves("LengthsRangeFill")
def lengths_range_fill(lengths: Value) -> Value:
    return ir.cast(Runs.of(lengths).counting_from(ir.scalar(0)), INT32)


@moves("GatherRanges")
def gather_ranges(x: Value, ranges: Value) -> list[Value]:
    ir.require_rank(x, 1, "the data")
    ir.require_rank(ranges, 3, "the ranges")
    ir.require_equal(ranges.shape[2], 2, "a range has {} numbers, not {}")
    starts, lengths = ir.pick(ranges, 2, 0), ir.pick(ranges, 2, 1)
    places = Runs.of(ir.flatten(lengths)).counting_from(ir.flatten(starts))
    totals = ir.reduce("add", ir.cast(lengths, INT32), [1], keepdims=False)
    return [indexing.take_unchecked(x, 0, indexing.bounded(places, x.size)), totals]


@lowers("SparseToDense")
def sparse_to_dense(
    indices: Value, values: Value, like: Value | None = None, *, output_first_dim: int = 0
) -> Value:
    """With nothing to say how many rows there are, the largest index does."""
    ir.require_equal(_rows_of(values), indices.size, "there are {} values for {} indices")
    if output_first_dim > 0:
        count = ir.as_size(output_first_dim)
    elif like:
        count = _rows_of(like)
    else:
        largest = ir.to_dim(ir.reduce("max", indexing.bounded(ir.flatten(indices), MAX_DIM), [0]))
        count = dims.clamp(largest, -1, MAX_DIM - 1) + 1
    return _put_rows(ir.full([count, *values.shape[1:]], 0, values.dtype), indices, values, "add")


@moves("SparseToDenseMask")
def sparse_to_dense_mask(
    indices: Value,
    values: Value,
    default: Value,
    lengths: Value | None = None,
    *,
    mask: list[int],
    return_presence_mask: bool = False,
    max_skipped_indices: int = 50,
) -> list[Value]:
    ir.require_rank(indices, 1, "the ids")
    ir.require_kind(indices, "iu")
    runs = Runs.of(lengths or ir.from_dims([indices.size]), indices.size)
    # Ids that the mask lacks go to a spare column.
    width = len(mask) + 1
    places = runs.owners() * width + lookup.find(ir.constant(mask, INT64), ir.cast(indices, INT64))

    def spread(fill: Value, rows: Value) -> Value:
        cells = _put_rows(ir.broadcast(fill, [runs.count * width, *fill.shape]), places, rows)
        dense = ir.narrow(shapes.unflatten(cells, 0, runs.count, width), 1, 0, len(mask))
        return dense if lengths else ir.squeeze(dense, 0)

    return [
        spread(default, values),
        spread(ir.scalar(False, BOOL), ir.full(indices.shape, True, BOOL)),
    ]


@moves("BatchSparseToDense")
def batch_sparse_to_dense(
    lengths: Value,
    indices: Value,
    values: Value,
    like: Value | None = None,
    *,
    dense_last_dim: int = -1,
    default_value: float = 0.0,
) -> Value:
    if like is None and dense_last_dim < 0:
        raise ModelError("it needs 'dense_last_dim', or a fourth input of that width")
    width = shapes.size_along(like, 1) if like else ir.as_size(dense_last_dim)
    runs = Runs.of(lengths, indices.size)
    places = runs.owners() * width + indexing.bounded(ir.flatten(indices), width)
    cells = _put_rows(ir.full([runs.count * width], default_value, values.dtype), places, values)
    return ir.reshape(cells, [runs.count, width])


@moves("BatchOneHot")
def batch_one_hot(x: Value, lengths: Value, values: Value) -> Value:
    ir.require_rank(x, 2, "the data")
    runs = Runs.of(lengths, values.size)
    ir.require_equal(runs.count, x.shape[1], "there are {} lengths for {} columns")
    columns = indexing.take_unchecked(x, 1, runs.owners())
    return ir.cast(ir.equal(columns, ir.flatten(values)), x.dtype)


@moves("FillExamplesWithIndicator")
def fill_examples(x: Value, indicator: Value) -> Value:
    ir.require_rank(indicator, 1, "the indicator")
    places = ir.nonzero(ir.cast(indicator, BOOL))
    enough = dims.at_most(places.size, _rows_of(x))
    ir.require(enough, "the indicator asks for {} rows of {}", places.size, _rows_of(x))
    zeros = ir.full([indicator.size, *x.shape[1:]], 0, x.dtype)
    return _put_rows(zeros, places, ir.narrow(x, 0, 0, places.size))


@moves("SparseLabelSplit")
def split_labels(
    lengths: Value,
    indices: Value,
    values: Value,
    *,
    num_labels: int,
    keep_gradient_offset_map: bool = False,
    site: Site,
) -> list[Value]:
    if not 0 < 2 * num_labels <= site.outputs:
        raise ModelError(f"{num_labels} labels do not suit {site.outputs} outputs")
    shapes.require_shape(values, (indices.size,), "the labels and the values")
    examples = ir.cast(Runs.of(lengths, indices.size).owners(), INT32)
    labels = indexing.bounded(ir.flatten(indices), num_labels, "the label {} is not one of the {}")
    places = [ir.nonzero(ir.equal(labels, label)) for label in range(num_labels)]
    return [indexing.take_unchecked(x, 0, at) for x in (values, examples) for at in places]
