"""Stable sorting, in the way that suits the length of a row and how much of it is wanted."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from castiron.base.dtypes import INT64, UINT64, is_float
from castiron.codegen import Pointer, Val
from castiron.ir import dims
from castiron.ir import primitives as p
from castiron.ir.dims import Dim
from castiron.ir.graph import Value
from castiron.kernels.evaluation import Evaluator
from castiron.kernels.kernel import Kernel, Launch, Strided
from castiron.kernels.nest import Axis
from castiron.kernels.sequential import each_task, generates
from castiron.kernels.terms import Reader

_DIGIT_BITS = 8
_MOST_RANKED = 6
_FEWEST_FOR_RADIX, _SHARE_FOR_RADIX = 48, 32
_MOST_COMPARED_BY_PASSES = 2**13  # On short rows, a heap's branches are all mispredicted.

_Keys = Callable[[Dim, Val | None], Val]
"""The keys at an index, in the lanes of a mask."""


def _sort_key(x: Val) -> Val:
    """An int64 that orders as `x` does, with -0 equal to 0 and NaN above everything."""
    if not is_float(x.dtype):
        return x.cast(INT64) ^ dims.INT64_MIN if x.dtype == UINT64 else x.cast(INT64)
    magnitude = x.intrinsic("fabs").bitcast(np.dtype(f"i{x.dtype.itemsize}")).cast(INT64)
    return x.is_nan().select(dims.INT64_MAX, (x < 0).select(-magnitude, magnitude))


def _precedes(a: tuple[Val, Val], b: tuple[Val, Val]) -> Val:
    """Of two (key, position) pairs."""
    return (a[0] < b[0]) | (a[0].eq(b[0]) & (a[1] < b[1]))


class _Heap:
    """(key, position) pairs with the largest on top."""

    def __init__(self, k: Kernel, keys: Pointer, positions: Pointer) -> None:
        self.k, self.keys, self.positions = k, keys, positions

    def at(self, slot: Val | int) -> tuple[Val, Val]:
        return self.keys[slot], self.positions[slot]

    def put(self, slot: Val | int, entry: tuple[Val, Val]) -> None:
        self.keys[slot], self.positions[slot] = entry

    def sink(self, entry: tuple[Val, Val], start: Val | int, size: Val) -> None:
        """Replace the entry at `start`, and restore the order below it."""
        hole = self.k.variable(start)
        with self.k.repeat() as leave_if:
            left = hole.get() * 2 + 1
            leave_if(left >= size)
            right = (left + 1).min(size - 1)
            child = _precedes(self.at(left), self.at(right)).select(right, left)
            leave_if(_precedes(self.at(child), entry))
            self.put(hole.get(), self.at(child))
            hole.set(child)
        self.put(hole.get(), entry)


@generates(p.ArgSort)
def argsort(
    k: Kernel, op: p.ArgSort, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    (x,), count = operands, op.count
    *rows, length = x.shape
    many = dims.at_most(dims.maximum(length // _SHARE_FOR_RADIX, _FEWEST_FOR_RADIX), count)
    with each_task(k, tuple(rows)) as row, k.when(k.number(count) > 0):

        def keys(at: Dim, mask: Val | None) -> Val:
            key = _sort_key(Evaluator(k, mask)(read(x, (*row, at))))
            return ~key if op.descending else key

        order = k.pointer(out.start) + out.offset((*row, 0))
        by_ranks, by_passes, by_digits, by_heap = (
            partial(way, k, keys, length, count, order)
            for way in (_by_ranks, _by_passes, _by_digits, _by_heap)
        )
        few = dims.at_most(length * count, _MOST_COMPARED_BY_PASSES)
        longer = partial(k.either, few, by_passes, partial(k.either, many, by_digits, by_heap))
        k.either(dims.at_most(length, _MOST_RANKED), by_ranks, longer)
    return k.finish(
        "argsort", tasks=dims.product(rows), cycles=x.size + 50 * dims.product(rows) * count
    )


def _by_ranks(k: Kernel, keys: _Keys, length: Dim, count: Dim, order: Pointer) -> None:
    """A key's place is the number of those that go before it."""
    copies, places = k.stack(_MOST_RANKED, INT64), k.stack(_MOST_RANKED, INT64)
    with k.over(length) as at:
        copies[at] = keys(at, None)
    with k.loop(length) as i:
        rank = k.variable(0)
        with k.loop(length) as j:
            rank.add(_precedes((copies[j], j), (copies[i], i)).cast(INT64))
        places[rank.get()] = i
    with k.loop(count) as place:
        order[place] = places[place]


def _by_passes(k: Kernel, keys: _Keys, length: Dim, count: Dim, order: Pointer) -> None:
    """Each pass finds the first of the least keys that are left, without branches."""
    row = Axis(k, length, k.target.lanes(INT64))
    lanes, padded = row.lanes, row.steps * row.lanes
    copies, positions = k.scratch(padded, INT64), k.scratch(padded, INT64)
    gone = k.constant(dims.INT64_MAX, INT64, lanes)

    def copy(mask: Val | None) -> None:
        for table, values in ((copies, keys(row.index, mask)), (positions, k.number(row.index))):
            values = values.splat(lanes) if mask is None else mask.select(values, gone)
            (table + row.counter * lanes).store(values)

    row.run(copy)
    with k.loop(count) as place:
        least, first = k.variable(gone), k.variable(gone)
        with k.loop(length, step=lanes) as at:
            least.set(least.get().min((copies + at).load(lanes)))
        key = least.get().fold(Val.min)
        with k.loop(length, step=lanes) as at:
            matches = (copies + at).load(lanes).eq(key)
            first.set(first.get().min(matches.select((positions + at).load(lanes), gone)))
        order[place] = found = first.get().fold(Val.min)
        # A whole vector, since the next load would wait for a narrower store.
        is_found = (positions + (found & -lanes)).load(lanes).eq(found)
        for table in (copies + (found & -lanes), positions + (found & -lanes)):
            table.store(is_found.select(gone, table.load(lanes)))


def _by_heap(k: Kernel, keys: _Keys, length: Dim, wanted: Dim, order: Pointer) -> None:
    heap, count = _Heap(k, k.scratch(wanted, INT64), order), k.number(wanted)
    with k.over(length, 0, count) as at:
        heap.put(k.number(at), (keys(at, None), k.number(at)))
    with k.loop(count >> 1) as step:
        parent = (count >> 1) - 1 - step
        heap.sink(heap.at(parent), parent, count)

    others = Axis(k, dims.maximum(length - wanted, 0), k.target.lanes())
    chunk = k.stack(others.lanes, INT64)

    def offer(mask: Val | None) -> None:
        candidates = keys(wanted + others.index, mask).splat(others.lanes)
        chunk.store(candidates if mask is None else mask.select(candidates, dims.INT64_MAX))
        with k.repeat() as leave_if:
            better = chunk.load(others.lanes) < heap.keys[0]
            leave_if(~better.any())
            lane = better.first()
            key, chunk[lane] = chunk[lane], dims.INT64_MAX
            heap.sink((key, lane + (wanted + others.counter * others.lanes)), 0, count)

    others.run(offer)
    with k.loop(count, 1) as done:
        last = heap.at(count - done)
        heap.put(count - done, heap.at(0))
        heap.sink(last, 0, count - done)


def _by_digits(k: Kernel, keys: _Keys, length: Dim, count: Dim, order: Pointer) -> None:
    """From the lowest digit up. Less their minimum, most keys have few."""
    halves, starts = k.scratch(4 * length, INT64), k.stack(2**_DIGIT_BITS, INT64)
    least, most = k.variable(dims.INT64_MAX), k.variable(dims.INT64_MIN)
    with k.over(length) as at:
        halves[2 * at] = key = keys(at, None)
        halves[2 * at + 1] = at
        least.set(least.get().min(key))
        most.set(most.get().max(key))
    low, current = least.get(), k.variable(0)
    spread = (most.get() - low).cast(UINT64)
    with k.loop(64, step=_DIGIT_BITS) as shift, k.when((spread >> shift.cast(UINT64)).ne(0)):
        other = k.number(2 * length) - current.get()
        source, destination = halves + current.get(), halves + other

        def bucket(at: Val) -> Pointer:
            digit: Val = (source[2 * at] - low) >> shift & 2**_DIGIT_BITS - 1
            return starts + digit

        with k.loop(2**_DIGIT_BITS, step=(lanes := k.target.lanes(INT64))) as digit:
            (starts + digit).store(k.constant(0, INT64, lanes))
        with k.loop(length) as item:
            (place := bucket(item)).store(place.load() + 1)
        total = k.variable(0)
        with k.loop(2**_DIGIT_BITS) as digit:
            size, starts[digit] = starts[digit], total.get()
            total.add(size)
        with k.loop(length) as item:
            position = (place := bucket(item)).load()
            (destination + 2 * position).store((source + 2 * item).load(2))
            place.store(position + 1)
        current.set(other)
    with k.loop(count) as item:
        order[item] = (halves + current.get())[2 * item + 1]
