"""Sums over runs of rows: the sparse-lengths family, with its quantised tables."""

from collections.abc import Callable
from functools import partial

from castiron import ir
from castiron.base.dtypes import FLOAT16, FLOAT32, UINT8, DType, bits_of
from castiron.frontends.caffe2.registry import lowers, moves
from castiron.ir import Value, dims
from castiron.ops import indexing, shapes
from castiron.ops.casting import widen
from castiron.ops.segments import Runs, per_row


class _Bags:
    """Runs of checked indices into a table, each with a weight."""

    def __init__(self, table: Value, weights: Value | None, indices: Value, lengths: Value) -> None:
        ir.require_rank(indices, 1, "the indices")
        self.indices = indexing.bounded(indices, shapes.size_along(table, 0))
        self.runs, self.weights = Runs.of(lengths, indices.size), weights and widen(weights)
        if weights:
            shapes.require_shape(weights, indices.shape, "the indices and the weights")

    def sums(self, rows_of: Callable[[Value], Value]) -> Value:
        """`rows_of` gives real numbers for a tensor of indices."""

        def rows_at(places: Value) -> Value:
            rows = rows_of(_take(self.indices, places))
            return rows * per_row(_take(self.weights, places), rows) if self.weights else rows

        return self.runs.sums(rows_at)


def _take(table: Value, indices: Value) -> Value:
    return indexing.take_unchecked(table, 0, indices)


def _real(codes: Value, scaling: Value) -> Value:
    """`scaling` has a scale and a bias for each row of `codes`."""
    scale, bias = (per_row(ir.pick(scaling, -1, i), codes) for i in range(2))
    return ir.cast(codes, FLOAT32) * scale + bias


def _unfused(table: Value, dtype: DType) -> tuple[Value, Callable[[Value], Value]]:
    """The codes of a table whose rows each end in two numbers, and a way to look those up."""
    ir.require_rank(table, 2, "the table")
    ir.require_dtype(table, UINT8, "the table")
    size, width = dtype.itemsize, table.shape[1] - 2 * dtype.itemsize
    ir.require(dims.nonnegative(width), "the rows are too short to hold a scale and a bias")
    codes, ends = ir.narrow(table, 1, 0, width), ir.narrow(table, 1, width, 2 * size)

    def numbers(ends: Value) -> Value:
        parts = ir.cast(shapes.unflatten(ends, -1, 2, size), bits_of(dtype))
        shifted = parts << ir.constant(range(0, 8 * size, 8), parts.dtype)
        return widen(ir.bitcast(ir.reduce("add", shifted, [-1], keepdims=False), dtype))

    if table.data is None:  # Only a constant table is worth decoding whole.
        return codes, lambda indices: numbers(_take(ends, indices))
    return codes, partial(_take, numbers(ends))


def _plain(table: Value, bags: _Bags) -> Value:
    return bags.sums(lambda indices: widen(_take(table, indices)))


def _fused_bytes(table: Value, bags: _Bags) -> Value:
    codes, scaling = _unfused(table, FLOAT32)
    return bags.sums(lambda indices: _real(_take(codes, indices), scaling(indices)))


def _fused_nibbles(table: Value, bags: _Bags) -> Value:
    """Each row is read twice, for each half of its bytes, so only the sums need interleaving."""
    codes, scaling = _unfused(table, FLOAT16)

    def halves(indices: Value) -> Value:
        twice = _take(codes, ir.broadcast(ir.unsqueeze(indices, -1), [*indices.shape, 2]))
        return _real((twice >> ir.constant([[0], [4]], UINT8)) & 15, scaling(indices))

    return shapes.merge_axes(ir.move_axis(bags.sums(halves), 1, 2), 1, 2)


def _register(suffix: str, function: Callable[[Value, _Bags], Value]) -> None:
    @moves(f"SparseLengthsSum{suffix}")
    def unweighted(table: Value, indices: Value, lengths: Value) -> Value:
        return function(table, _Bags(table, None, indices, lengths))

    @moves(f"SparseLengthsWeightedSum{suffix}")
    def weighted(
        table: Value,
        factors: Value,
        indices: Value,
        lengths: Value,
        *,
        grad_on_weights: bool = False,
    ) -> Value:
        return function(table, _Bags(table, factors, indices, lengths))


_register("", _plain)
_register("Fused8BitRowwise", _fused_bytes)
_register("Fused4BitRowwise", _fused_nibbles)


@moves("SparseLengthsWeightedSum8BitsRowwise")
def weighted_bytes(
    table: Value, factors: Value | None, indices: Value, lengths: Value, scale: Value
) -> Value:
    bags = _Bags(table, factors, indices, lengths)
    shapes.require_shape(scale, (table.shape[0], 2), "a pair for each row and the scales")
    return bags.sums(lambda chosen: _real(_take(table, chosen), _take(scale, chosen)))


@moves("SparseLengthsSum8BitsRowwise")
def unweighted_bytes(table: Value, indices: Value, lengths: Value, scale: Value) -> Value:
    return weighted_bytes(table, None, indices, lengths, scale)


@moves("EmbeddingBag")
def embedding_bag(table: Value, factors: Value, indices: Value, offsets: Value) -> Value:
    """Each bag ends where the next starts, and the last with the indices."""
    ir.require_rank(offsets, 1, "the offsets")
    offsets = indexing.bounded(offsets, indices.size + 1, "the offset {} is past the indices")
    # A bag in front takes any indices that come before the first offset.
    lengths = ir.pad(offsets, {0: (0, 1)}, indices.size) - ir.pad(offsets, {0: (1, 0)})
    return ir.pad(_plain(table, _Bags(table, factors, indices, lengths)), {0: (-1, 0)})


@lowers("LengthsSum")
def lengths_sum(x: Value, lengths: Value) -> Value:
    runs = Runs.of(lengths, shapes.size_along(x, 0))
    return runs.sums(partial(_take, x))
