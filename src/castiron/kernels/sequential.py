"""Kernels that walk their operands in order. They read through views, and store dense results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from castiron.base.dtypes import BOOL, FLOAT32, INT64, UINT64, is_float
from castiron.codegen import Pointer, Val
from castiron.codegen.vector_math import OPERATIONS
from castiron.ir import dims
from castiron.ir import primitives as p
from castiron.ir.dims import Shape
from castiron.ir.graph import Primitive, Value
from castiron.ir.primitives.contraction import identity_of
from castiron.ir.primitives.views import delinearize
from castiron.kernels.evaluation import Evaluator
from castiron.kernels.kernel import Kernel, Launch, Strided
from castiron.kernels.nest import Axis
from castiron.kernels.terms import Reader

Generator = Callable[[Kernel, Any, Reader, Sequence[Value], Strided], Launch]
GENERATORS: dict[type[Primitive], Generator] = {}


def generates(kind: type[Primitive]) -> Callable[[Generator], Generator]:
    return lambda generator: GENERATORS.setdefault(kind, generator)


@contextmanager
def _each_task(k: Kernel, shape: Shape) -> Iterator[Shape]:
    with k.over(dims.product(shape), k.first_task, k.end_task) as task:
        yield delinearize(task, shape)


@generates(p.Cumulative)
def cumulative(
    k: Kernel, op: p.Cumulative, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    (x,), axis = operands, op.axis
    others = (*x.shape[:axis], *x.shape[axis + 1 :])
    with _each_task(k, others) as rest:
        total = k.variable(k.constant(identity_of(op.combiner, x.dtype), x.dtype))
        with k.over(x.shape[axis]) as at:
            index = (*rest[:axis], at, *rest[axis:])
            total.set(OPERATIONS[op.combiner](total.get(), Evaluator(k)(read(x, index))))
            k.pointer(out.start)[out.offset(index)] = total.get()
    return k.finish("cumulative", tasks=dims.product(others), cycles=3 * x.size)


@generates(p.Scatter)
def scatter(
    k: Kernel, op: p.Scatter, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    """`out` already holds the data."""
    data, updates, *indices = operands
    with k.over_all(updates.shape) as index:
        evaluate = Evaluator(k)
        coordinates, lookups = read.addressed(data.shape, op.addressing, indices, index)
        for symbol, term in lookups.items():
            k.indices.bind(symbol, evaluate(term))
        place, update = (
            k.pointer(out.start) + out.offset(coordinates),
            evaluate(read(updates, index)),
        )
        place.store(OPERATIONS[op.combiner](place.load(), update) if op.combiner else update)
    return k.finish("scatter", tasks=1, cycles=0)


@generates(p.NonZero)
def nonzero(
    k: Kernel, op: p.NonZero, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    """`out` has room for every position and one element more, which receives the count."""
    (flags,), found, count = operands, k.pointer(out.start), k.variable(0)
    axis = Axis(k, flags.size, k.target.lanes())
    chunk = k.stack(axis.lanes, BOOL)

    def visit(mask: Val | None) -> None:
        values = Evaluator(k, mask)(read(flags, (axis.index,))).splat(axis.lanes)
        values = values if mask is None else values & mask
        with k.when(values.any()):
            chunk.store(values)
            with k.over(axis.lanes) as lane:
                found[count.get()] = axis.counter * axis.lanes + lane
                count.add(chunk[lane].cast(INT64))

    axis.run(visit)
    found[flags.size] = count.get()
    return k.finish("nonzero", tasks=1, cycles=0)


def _sort_key(x: Val) -> Val:
    """An int64 that orders as `x` does, with -0 equal to 0 and NaN above everything."""
    if not is_float(x.dtype):
        return x.cast(INT64) ^ dims.INT64_MIN if x.dtype == UINT64 else x.cast(INT64)
    magnitude = x.intrinsic("fabs").bitcast(np.dtype(f"i{x.dtype.itemsize}")).cast(INT64)
    return x.is_nan().select(dims.INT64_MAX, (x < 0).select(-magnitude, magnitude))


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

        def precedes(a: tuple[Val, Val], b: tuple[Val, Val]) -> Val:
            return (a[0] < b[0]) | (a[0].eq(b[0]) & (a[1] < b[1]))

        hole = self.k.variable(start)
        with self.k.repeat() as leave_if:
            left = hole.get() * 2 + 1
            leave_if(left >= size)
            right = (left + 1).min(size - 1)
            child = precedes(self.at(left), self.at(right)).select(right, left)
            leave_if(precedes(self.at(child), entry))
            self.put(hole.get(), self.at(child))
            hole.set(child)
        self.put(hole.get(), entry)


@generates(p.ArgSort)
def argsort(
    k: Kernel, op: p.ArgSort, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    """Keeps the first `count` in a heap, so picking a few of many takes one pass."""
    (x,), count = operands, k.number(op.count)
    *rows, length = x.shape
    with _each_task(k, tuple(rows)) as row, k.when(count > 0):
        heap = _Heap(k, k.scratch(op.count, INT64), k.pointer(out.start) + out.offset((*row, 0)))

        def entry(at: dims.Dim) -> tuple[Val, Val]:
            key = _sort_key(Evaluator(k)(read(x, (*row, at))))
            return ~key if op.descending else key, k.number(at)

        with k.over(length, 0, count) as at:
            heap.put(k.number(at), entry(at))
        with k.loop(count >> 1) as step:
            parent = (count >> 1) - 1 - step
            heap.sink(heap.at(parent), parent, count)
        with k.over(length, count, length) as at:
            candidate = entry(at)
            with k.when(candidate[0] < heap.keys[0]):
                heap.sink(candidate, 0, count)
        with k.loop(count, 1) as done:
            last = heap.at(count - done)
            heap.put(count - done, heap.at(0))
            heap.sink(last, 0, count - done)
    return k.finish(
        "argsort", tasks=dims.product(rows), cycles=dims.product(rows) * (length + 50 * op.count)
    )


@generates(p.SuppressBoxes)
def suppress_boxes(
    k: Kernel, op: p.SuppressBoxes, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    boxes, eligible, overlap = operands
    (lists, length), lanes = eligible.shape, k.target.lanes()
    kept = [k.scratch(dims.minimum(length, op.most), FLOAT32) for _ in range(4)]
    with _each_task(k, (lists,)) as (row,):
        count = k.variable(0)
        with k.over(length) as at:
            evaluate = Evaluator(k)
            stays = k.variable(evaluate(read(eligible, (row, at))) & (count.get() < op.most))
            box = [evaluate(read(boxes, (row, at, side))) for side in range(4)]
            limit = evaluate(read(overlap, ()))
            with k.loop(stays.get().select(count.get(), 0), step=lanes) as start:
                others = [(side + start).load(lanes) for side in kept]
                hits = (_overlap(box, others) > limit) & k.first_lanes(count.get() - start, lanes)
                stays.set(stays.get() & ~hits.any())
            k.pointer(out.start)[out.offset((row, at))] = stays.get()
            with k.when(stays.get()):
                for side, edge in zip(kept, box, strict=True):
                    side[count.get()] = edge
                count.add(1)
    return k.finish("suppress_boxes", tasks=lists, cycles=50 * eligible.size)


def _overlap(a: Sequence[Val], b: Sequence[Val]) -> Val:
    """Intersection over union. It is NaN for two empty boxes, which exceeds no limit."""
    height, width = ((b[i + 2].min(a[i + 2]) - b[i].max(a[i])).max(0) for i in range(2))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    return height * width / (areas[0] + areas[1] - height * width)
