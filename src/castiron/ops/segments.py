"""Runs of consecutive rows, as embedding bags and other ragged data have them."""

from collections.abc import Callable
from dataclasses import dataclass

from castiron import ir
from castiron.base.dtypes import INT64
from castiron.base.limits import MAX_DIM
from castiron.ir import Dim, Value, dims
from castiron.ops import indexing, ordering

_MOST_PADDING = 3
"""How many times its real rows a batch may hold once each run is as long as the longest."""


@dataclass(frozen=True)
class Runs:
    """They follow one another from row 0, and the lengths are checked."""

    lengths: Value
    total: Dim

    @classmethod
    def of(cls, lengths: Value, total: Dim | None = None) -> "Runs":
        ir.require_rank(lengths, 1, "the lengths")
        lengths = indexing.bounded(lengths, MAX_DIM + 1, "a length cannot be {}")
        found = ir.to_dim(ir.reduce("add", lengths, [0]))
        if total is None:
            return cls(lengths, ir.as_size(found, "the sum of the lengths"))
        ir.require_equal(found, total, "the lengths add up to {}, but there are {} entries")
        return cls(lengths, total)

    @property
    def count(self) -> Dim:
        return self.lengths.shape[0]

    def starts(self) -> Value:
        return ordering.running("add", self.lengths, 0, exclusive=True)

    def owners(self) -> Value:
        """For each row, the number of its run."""
        zeros, ones = ir.full([self.total + 1], 0, INT64), ir.full([self.count], 1, INT64)
        begun = ir.scatter(zeros, ones, (None,), self.starts(), combiner="add")
        return ir.cumulative("add", ir.narrow(begun, 0, 0, self.total), 0) - 1

    def counting_from(self, firsts: Value) -> Value:
        """For each row, its run's entry of `firsts` plus its place in the run."""
        shifts = ir.cast(firsts, INT64) - self.starts()
        return indexing.take_unchecked(shifts, 0, self.owners()) + ir.iota(self.total)

    def sums(self, rows_at: Callable[[Value], Value]) -> Value:
        """The sum of each run. `rows_at` gives the rows for a tensor of row numbers.

        Rows are computed as they are added, and never stored. Runs of similar length are summed
        side by side, on all threads. Very uneven ones go one by one, so time stays linear.
        """
        starts = self.starts()
        longest = dims.clamp(ir.to_dim(ir.reduce("max", self.lengths, [0])), 0, MAX_DIM)
        even = ir.known(dims.at_most(self.count * longest, _MOST_PADDING * self.total + self.count))

        def side_by_side() -> Value:
            # Padding reads the last row of its run again, which is in the cache by then.
            steps, lengths = ir.iota(longest), ir.unsqueeze(self.lengths, 1)
            places = ir.unsqueeze(starts, 1) + ir.minimum(steps, lengths - 1)
            rows = rows_at(ir.maximum(places, 0))
            real = per_row(steps < lengths, rows)
            return ir.reduce("add", ir.where(real, rows, 0), [1], keepdims=False)

        def one(number: Dim, _: list[Value]) -> ir.Step:
            start, length = (
                dims.clamp(ir.to_dim(ir.pick(x, 0, number)), 0, MAX_DIM)
                for x in (starts, self.lengths)
            )
            rows = rows_at(ir.iota(length) + start)
            return ir.Step([], [ir.reduce("add", rows, [0], keepdims=False)])

        def one_by_one() -> Value:
            return ir.loop(self.count, [], one)[1][0]

        return ir.either(even, lambda: [side_by_side()], lambda: [one_by_one()])[0]


def per_row(x: Value, rows: Value) -> Value:
    """`x`, which has one element for each of `rows`, ready to broadcast."""
    return ir.reshape(x, x.shape + (1,) * (rows.rank - x.rank))
