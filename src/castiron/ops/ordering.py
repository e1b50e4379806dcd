"""Operators that sort or select."""

from dataclasses import dataclass

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32, INT64
from castiron.ir import Dim, Value, dims
from castiron.ir.primitives.contraction import identity_of
from castiron.ir.primitives.indexing import Combiner
from castiron.ops import indexing, shapes
from castiron.ops.casting import is_nan


def running(
    combiner: Combiner, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    axis = ir.resolve_axis(axis, x.rank)
    x = ir.flip(x, axis) if reverse else x
    if exclusive:
        x = ir.pad(x, {axis: (1, -1)}, identity_of(combiner, x.dtype))
    result = ir.cumulative(combiner, x, axis)
    return ir.flip(result, axis) if reverse else result


def top(x: Value, count: Dim, axis: int, *, largest: bool) -> tuple[Value, Value]:
    """The values and their positions, best first."""
    rows = ir.move_axis(x, axis, -1)
    size = rows.shape[-1]
    ir.require(dims.within(count, 0, size), "cannot take the top {} of {} elements", count, size)
    order = ir.argsort(rows, ir.as_size(count), descending=largest)
    values = ir.gather(rows, indexing.along_axis(x.rank, -1), order)
    return ir.move_axis(values, -1, axis), ir.move_axis(order, -1, axis)


def nonzero_coordinates(x: Value) -> Value:
    """[rank, count]."""
    found = ir.nonzero(ir.flatten(ir.cast(x, BOOL)))
    if not x.rank:
        return ir.full([0, found.size], 0, INT64)
    return shapes.stack(indexing.coordinates(found, x.shape), 0)


@dataclass(frozen=True)
class Distinct:
    firsts: Value
    """Where each distinct row first occurs."""
    inverse: Value
    counts: Value


def distinct_rows(rows: Value, *, sort: bool) -> Distinct:
    count, width = rows.shape

    def refine(step: Dim, carried: list[Value]) -> ir.Step:
        """Stable sorts, from the last column to the first, give the lexicographic order."""
        column = indexing.take_unchecked(ir.pick(rows, 1, width - 1 - step), 0, carried[0])
        return ir.Step(
            [indexing.take_unchecked(carried[0], 0, ir.argsort(column, count, descending=False))]
        )

    (order,) = ir.loop(width, [ir.iota(count)], refine)[0] if width != 0 else [ir.iota(count)]
    ordered = indexing.take_unchecked(rows, 0, order)
    before = ir.pad(ordered, {0: (1, -1)})
    same = ir.equal(ordered, before) | (is_nan(ordered) & is_nan(before))
    starts_run = ~ir.reduce("min", same, [1], keepdims=False) | ir.equal(ir.iota(count), 0)
    starts = ir.nonzero(starts_run)
    counts = ir.pad(starts, {0: (-1, 1)}, count) - starts
    firsts = indexing.take_unchecked(order, 0, starts)
    runs = ir.cumulative("add", ir.cast(starts_run, INT64), 0) - 1
    if not sort:
        by_place = ir.argsort(firsts, starts.size, descending=False)
        firsts, counts = (indexing.take_unchecked(x, 0, by_place) for x in (firsts, counts))
        runs = indexing.take_unchecked(
            ir.scatter(by_place, ir.iota(starts.size), (None,), by_place), 0, runs
        )
    return Distinct(firsts, ir.scatter(order, runs, (None,), order), counts)


def suppress(
    corners: Value, scores: Value, most: Dim, overlap: Value, least_score: Value | None
) -> Value:
    """Non-maximum suppression, as rows of (batch, class, box).

    `corners` are [batch, boxes, 4], any two opposite ones; `scores` are [batch, classes, boxes].
    """
    batch, classes, count = scores.shape
    ir.require_equal(
        corners.shape[0], batch, "the boxes have a batch of {}, but the scores one of {}"
    )
    ir.require_equal(corners.shape[1], count, "there are {} boxes, but scores for {}")
    if least_score is not None:  # Few boxes pass, as a rule, and only they need sorting.
        scores = ir.where(scores > least_score, scores, -float("inf"))
        passed = ir.reduce("add", ir.cast(scores > least_score, INT64), [2])
        count = dims.clamp(ir.to_dim(ir.reduce("max", passed, [0, 1])), 0, count)
    order = ir.argsort(scores, count, descending=True)
    eligible = ir.full(order.shape, True, BOOL) if least_score is None else ir.iota(count) < passed
    shape = (*order.shape, 4)
    sides = ir.broadcast(ir.unsqueeze(order, -1), shape)
    opposite = ir.broadcast(ir.iota(4) ^ 2, shape)
    own = ir.gather(corners, (0, None, 3), sides)
    other = ir.gather(corners, (0, None, None), sides, opposite)
    boxes = ir.where(ir.iota(4) < 2, ir.minimum(own, other), ir.maximum(own, other))
    kept = ir.suppress_boxes(
        shapes.merge_axes(ir.cast(boxes, FLOAT32), 0, 1),
        shapes.merge_axes(eligible, 0, 1),
        overlap,
        most,
    )
    found = ir.nonzero(ir.flatten(kept))
    image, label, _ = indexing.coordinates(found, (batch, classes, count))
    return shapes.stack([image, label, indexing.take_unchecked(ir.flatten(order), 0, found)], 1)
