"""Kernels that walk their operands in order. They read through views, and store dense results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from castiron.base.dtypes import BOOL, FLOAT32, INT64
from castiron.codegen import Val
from castiron.codegen.vector_math import OPERATIONS
from castiron.ir import dims
from castiron.ir import primitives as p
from castiron.ir.dims import Shape
from castiron.ir.graph import Primitive, Value
from castiron.ir.primitives.contraction import identity_of
from castiron.ir.primitives.views import delinearize
from castiron.kernels import access
from castiron.kernels.evaluation import Evaluator
from castiron.kernels.kernel import Kernel, Launch, Strided
from castiron.kernels.nest import Axis
from castiron.kernels.terms import Reader, any_index

Generator = Callable[[Kernel, Any, Reader, Sequence[Value], Strided], Launch]
GENERATORS: dict[type[Primitive], Generator] = {}
_STRIP = 16  # Vectors.


def generates(kind: type[Primitive]) -> Callable[[Generator], Generator]:
    return lambda generator: GENERATORS.setdefault(kind, generator)


@contextmanager
def each_task(k: Kernel, shape: Shape) -> Iterator[Shape]:
    with k.over(dims.product(shape), k.first_task, k.end_task) as task:
        yield delinearize(task, shape)


@generates(p.Cumulative)
def cumulative(
    k: Kernel, op: p.Cumulative, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    (x,), axis, base = operands, op.axis, k.pointer(out.start)
    others, last = [*x.shape[:axis], *x.shape[axis + 1 :]], x.rank - 1
    # Unless the axis is the last, vectors run along the last, and a task has a strip of them.
    columns = Axis(k, others.pop(), k.target.lanes()) if axis != last else Axis(k, 1)
    strip = dims.clamp(columns.steps, 1, _STRIP)
    grid = (*others, dims.ceildiv(columns.steps, strip))
    totals = k.stack(_STRIP * columns.lanes, x.dtype)
    with each_task(k, grid) as (*rest, number):
        first = number * strip
        with k.over(strip) as vector:
            nothing = k.constant(identity_of(op.combiner, x.dtype), x.dtype, columns.lanes)
            (totals + vector * columns.lanes).store(nothing)
        with k.over(x.shape[axis]) as at:
            index = (*rest[:axis], at, *rest[axis:], columns.index)[: x.rank]

            def add(mask: Val | None) -> None:
                total = totals + (0 if strip == 1 else (columns.counter - first) * columns.lanes)
                both = total.load(columns.lanes), Evaluator(k, mask)(read(x, index))
                total.store(result := OPERATIONS[op.combiner](*both))
                access.store(k, base, out.offset(index), result, mask)

            columns.run(add, (first, dims.minimum(first + strip, columns.steps)))
    return k.finish("cumulative", tasks=dims.product(grid), cycles=3 * x.size // columns.lanes)


@generates(p.Scatter)
def scatter(
    k: Kernel, op: p.Scatter, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    """`out` already holds the data."""
    data, updates, *indices = operands
    base, last = k.pointer(out.start), updates.rank - 1

    def put(index: Shape, mask: Val | None) -> None:
        evaluate = Evaluator(k, mask)
        coordinates, lookups = read.addressed(data.shape, op.addressing, indices, index)
        for symbol, term in lookups.items():
            k.indices.bind(symbol, evaluate(term))
        offset, update = out.offset(coordinates), evaluate(read(updates, index))
        if op.combiner:
            update = OPERATIONS[op.combiner](access.load(k, base, offset, mask), update)
        access.store(k, base, offset, update, mask)

    # Where whole rows are put, no two lanes can meet.
    probe = any_index(updates.shape)
    if last in op.addressing and all(probe[last] not in read(x, probe).symbols for x in indices):
        columns = Axis(k, updates.shape[last], k.target.lanes(updates.dtype), light=True)
        with k.over_all(updates.shape[:last]) as row:
            columns.run(lambda mask: put((*row, columns.index), mask))
    else:
        with k.over_all(updates.shape) as index:
            put(index, None)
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


@generates(p.SuppressBoxes)
def suppress_boxes(
    k: Kernel, op: p.SuppressBoxes, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    boxes, eligible, overlap = operands
    (lists, length), lanes = eligible.shape, k.target.lanes()
    kept = [k.scratch(dims.minimum(length, op.most), FLOAT32) for _ in range(4)]
    with each_task(k, (lists,)) as (row,):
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
