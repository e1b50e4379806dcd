"""Decision trees without branches.

Many walkers, one for each pair of a row and a tree, each take one step in turn. Their loads
overlap, and those that reach a leaf drop out of the list, so no step is wasted or mispredicted.
"""

from collections.abc import Sequence

from castiron.base.dtypes import INT32, INT64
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

_WALKERS = 256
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
    # A walker is its node and its number. The number also finds its row, and takes its leaf.
    walkers, rows_of, reached = (
        k.stack(2 * _WALKERS, INT32),
        k.stack(_WALKERS, INT64),
        k.stack(_WALKERS, INT32),
    )

    def enlist(active: Val, number: Val, node: Val) -> Val:
        reached[number.cast(INT64)] = walkers[2 * active] = node
        walkers[2 * active + 1] = number
        return active + (node >= 0).cast(INT64)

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
            last, active = (first + group).min(tree_count), k.variable(0)
            with k.loop(last, first) as tree, k.loop(rows) as i:
                number = (tree - first) * rows + i
                rows_of[number] = (copied + i * row_stride).address()
                active.set(enlist(active.get(), number.cast(INT32), trees[2 * tree]))
            with k.repeat() as leave_if:
                before = active.get()
                leave_if(before.eq(0))
                active.set(0)
                with k.loop(before) as i:
                    node, number = walkers[2 * i].cast(INT64), walkers[2 * i + 1]
                    feature = rows_of[number.cast(INT64)].as_pointer(x.dtype)[
                        links[3 * node].cast(INT64)
                    ]
                    side = (feature <= thresholds[node]).cast(INT64)
                    active.set(enlist(active.get(), number, links[3 * node + 2 - side]))
            with k.loop(last, first) as tree, k.loop(rows) as i:
                source = weights + (~reached[(tree - first) * rows + i]).cast(INT64) * width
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
