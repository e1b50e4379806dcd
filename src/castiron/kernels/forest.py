"""Decision trees without branches.

A pack of walkers, each a pair of a row and a tree, steps together until all are at leaves. Their
loads overlap, and only leaving the loop can be mispredicted.
"""

from collections.abc import Sequence
from functools import reduce

from castiron.base.dtypes import INT64
from castiron.codegen import Val
from castiron.codegen.vector_math import OPERATIONS
from castiron.ir import dims
from castiron.ir import primitives as p
from castiron.ir.graph import Value
from castiron.ir.primitives.contraction import identity_of
from castiron.kernels.evaluation import Evaluator
from castiron.kernels.kernel import Kernel, Launch, Strided
from castiron.kernels.nest import Axis
from castiron.kernels.sequential import generates
from castiron.kernels.terms import Reader
from castiron.kernels.tuned import start_of_row

_WALKERS, _PACK = 256, 8  # On Zen 5, a pack of 4 or 16 is a third slower.
_STEPS_PER_TEST = 2
_MOST_ROWS = 64  # They share a tree while it is in the first cache.
_CYCLES_PER_WALK = 20


@generates(p.Forest)
def forest(
    k: Kernel, op: p.Forest, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    x, dtype, stride = operands[0], out.start.dtype, len(op.Node)
    table, trees, weights = (start_of_row(k, read, table, ()) for table in operands[1:])
    (count, features), (tree_count, _), (leaves, width) = x.shape, *(y.shape for y in operands[2:])
    lanes = k.target.lanes(x.dtype)
    columns, targets = Axis(k, features, lanes), Axis(k, op.targets, lanes)
    leaf = Axis(k, width, 1 if width == 1 else lanes)
    block = dims.clamp(count // 4, 1, _MOST_ROWS)
    row_stride, sum_stride = columns.steps * lanes, targets.steps * lanes
    copied, sums = k.scratch(block * row_stride, x.dtype), k.scratch(block * sum_stride, dtype)
    nodes, rows_of = (k.stack(_WALKERS + _PACK, INT64) for _ in range(2))

    def walk(first: Val) -> None:
        walkers = [k.variable((nodes + first)[i]) for i in range(_PACK)]
        with k.repeat() as leave_if:
            for _ in range(_STEPS_PER_TEST):
                for i, walker in enumerate(walkers):
                    node, row = walker.get(), (rows_of + first)[i].as_pointer(x.dtype)
                    key = row[(table + op.Node.FEATURE)[node].cast(INT64)]
                    above = (table + op.Node.THRESHOLD)[node] < key
                    walker.set((table + op.Node.AT_MOST)[node + above.cast(INT64)].cast(INT64))
            leave_if(reduce(Val.max, (walker.get() for walker in walkers)) < leaves * stride)
        for i, walker in enumerate(walkers):
            (nodes + first)[i] = walker.get()

    with k.over(dims.ceildiv(count, block), k.first_task, k.end_task) as task:
        rows = dims.minimum(count - task * block, block)
        with k.over(rows) as row:

            def copy(mask: Val | None) -> None:
                values = Evaluator(k, mask)(read(x, (task * block + row, columns.index)))
                (copied + (row * row_stride + columns.counter * lanes)).store(values.splat(lanes))

            columns.run(copy)
        with k.loop(rows * sum_stride, step=lanes) as at:
            (sums + at).store(k.constant(identity_of(op.combiner, dtype), dtype, lanes))

        group = k.number(_WALKERS // rows)
        with k.loop(tree_count, step=group) as first:
            last = (first + group).min(tree_count)
            with k.loop(last, first) as tree, k.loop(rows) as i:
                number = (tree - first) * rows + i
                nodes[number] = trees[2 * tree]
                rows_of[number] = (copied + i * row_stride).address()
            walkers = (last - first) * rows
            (nodes + walkers).store(k.constant(0, INT64, _PACK))
            (rows_of + walkers).store(copied.address().splat(_PACK))
            with k.loop(walkers, step=_PACK) as pack:
                walk(pack)
            with k.loop(last, first) as tree, k.loop(rows) as i:
                source = weights + nodes[(tree - first) * rows + i] / stride * width
                total = sums + i * sum_stride + (trees[2 * tree + 1] if width != op.targets else 0)

                def add(mask: Val | None) -> None:
                    at = leaf.counter * leaf.lanes
                    both = (total + at).load(leaf.lanes), (source + at).load(leaf.lanes, mask)
                    (total + at).store(OPERATIONS[op.combiner](*both))

                leaf.run(add)

        with k.over(rows) as row, k.over(op.targets) as target:
            k.pointer(out.start)[out.offset((task * block + row, target))] = sums[
                row * sum_stride + target
            ]
    return k.finish(
        "forest", tasks=dims.ceildiv(count, block), cycles=count * tree_count * _CYCLES_PER_WALK
    )
