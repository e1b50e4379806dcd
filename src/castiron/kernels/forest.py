"""Decision trees without branches.

A pack of walkers, each a pair of a row and a tree, steps together until all are at leaves. Their
loads overlap, and only leaving the loop can be mispredicted.
"""

from collections.abc import Sequence

from castiron.base.dtypes import INT64, UINT32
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

_WALKERS, _PACK = 256, 16
_STEPS_PER_TEST = 2
_MOST_ROWS = 64  # They share a tree while it is in the first cache.
_CYCLES_PER_WALK = 20


@generates(p.Forest)
def forest(
    k: Kernel, op: p.Forest, read: Reader, operands: Sequence[Value], out: Strided
) -> Launch:
    x = operands[0]
    thresholds, links, trees, weights = (start_of_row(k, read, table, ()) for table in operands[1:])
    (count, features), tree_count, width = x.shape, operands[3].shape[0], operands[4].shape[1]
    lanes = k.target.lanes(x.dtype)
    columns, targets = Axis(k, features, lanes), Axis(k, op.targets, lanes)
    leaf = Axis(k, width, 1 if width == 1 else lanes)
    block = dims.clamp(count // 4, 1, _MOST_ROWS)
    row_stride, sum_stride = columns.steps * lanes, targets.steps * lanes
    copied, sums = (k.scratch(block * stride, x.dtype) for stride in (row_stride, sum_stride))
    nodes, rows_of = (k.stack(_WALKERS + _PACK, dtype) for dtype in (UINT32, INT64))

    def walk(first: Val) -> None:
        with k.repeat() as leave_if:
            furthest = k.constant(0, UINT32)
            for walker in range(_PACK):
                node, row = (nodes + first)[walker], (rows_of + first)[walker].as_pointer(x.dtype)
                for _ in range(_STEPS_PER_TEST):
                    link = links + node.cast(INT64) * 3
                    passes = row[link[0].cast(INT64)] <= thresholds[node.cast(INT64)]
                    node = (link + 1)[(~passes).cast(INT64)].cast(UINT32)
                (nodes + first)[walker], furthest = node, furthest.max(node)
            leave_if(furthest.cast(INT64) < operands[4].shape[0])

    with k.over(dims.ceildiv(count, block), k.first_task, k.end_task) as task:
        rows = dims.minimum(count - task * block, block)
        with k.over(rows) as row:

            def copy(mask: Val | None) -> None:
                values = Evaluator(k, mask)(read(x, (task * block + row, columns.index)))
                (copied + (row * row_stride + columns.counter * lanes)).store(values.splat(lanes))

            columns.run(copy)
        with k.loop(rows * sum_stride, step=lanes) as at:
            (sums + at).store(k.constant(identity_of(op.combiner, x.dtype), x.dtype, lanes))

        group = k.number(_WALKERS // rows)
        with k.loop(tree_count, step=group) as first:
            last = (first + group).min(tree_count)
            with k.loop(last, first) as tree, k.loop(rows) as i:
                number = (tree - first) * rows + i
                nodes[number], rows_of[number] = (
                    trees[2 * tree].cast(UINT32),
                    (copied + i * row_stride).address(),
                )
            walkers = (last - first) * rows
            (nodes + walkers).store(k.constant(0, UINT32, _PACK))
            (rows_of + walkers).store(copied.address().splat(_PACK))
            with k.loop(walkers, step=_PACK) as pack:
                walk(pack)
            with k.loop(last, first) as tree, k.loop(rows) as i:
                source = weights + nodes[(tree - first) * rows + i].cast(INT64) * width
                total = (
                    sums
                    + i * sum_stride
                    + (trees[2 * tree + 1].cast(INT64) if width != op.targets else 0)
                )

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
