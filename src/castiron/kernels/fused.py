"""The general kernel: loops that compute a value from stored ones, through all that is not."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from castiron.codegen import Val
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape, Symbol
from castiron.ir.graph import Value
from castiron.ir.primitives.views import delinearize
from castiron.kernels import access
from castiron.kernels.evaluation import Evaluator
from castiron.kernels.kernel import Kernel, Launch, Strided
from castiron.kernels.nest import Axis, BlockedAxis, Nest, Range
from castiron.kernels.rows import RowBlocks, has_rows
from castiron.kernels.terms import Load, Reader, Reduction, Term
from castiron.kernels.transpose import store_transposed

_CYCLES_PER_TASK = 1000  # Enough to hide finding a task's indices, which may take divisions.


def emit_loops(
    k: Kernel, read: Reader, value: Value, destination: Strided, order: Sequence[int]
) -> Launch:
    def terms_at(index: Shape) -> list[Term]:
        return [read(value, index), Load(value.dtype, destination.start, destination.offset(index))]

    nest = Nest(k, value.shape, order, terms_at, may_transpose=True)
    write = _writer(k, nest, destination)
    root = read(value, nest.index)
    reduced = _reduced_elements(root, nest)
    sixteenths = math.ceil(16 * nest.cycles_per_element / dims.estimate(reduced))
    cycles = value.size * reduced * sixteenths // 16

    blocks = RowBlocks(k, nest, root) if has_rows(nest) else None

    def loop(axes: list[Axis], parts: dict[Axis, Range]) -> None:
        if blocks is None:
            Evaluator(k).loop(axes, root, write, parts)
        else:
            run = partial(blocks.run, consume=write, part=parts.get(blocks.across))
            Evaluator(k).within(axes[: -len(blocks.axes)], root, run, parts, blocks.axes)

    shared = nest.axes[: len(nest.axes) - nest.row_axes]
    if not shared or dims.upper_bound(cycles) <= _CYCLES_PER_TASK:
        loop(nest.axes, {})
        return k.finish("loops", tasks=1, cycles=0)

    # A task has one index on each outer axis, a piece of the next, and the whole of the rest.
    split, piece = _choose_split(nest, len(shared))
    outer, inner = nest.axes[:split], nest.axes[split:]
    if blocks and inner[0] is blocks.across:
        piece = blocks.height
    grid: list[Dim] = [*(axis.steps for axis in outer), dims.ceildiv(inner[0].steps, piece)]
    with k.over(dims.product(grid), k.first_task, k.end_task) as task:
        *positions, start = delinearize(task, grid)
        end = dims.minimum((start + 1) * piece, inner[0].steps)
        parts: dict[Axis, Range] = {inner[0]: (start * piece, end)}
        for axis, position in zip(outer, positions, strict=True):
            if axis.lanes == 1:
                k.indices.bind(axis.counter, k.number(position))
            else:
                parts[axis], inner = (position, position + 1), [axis, *inner]
        loop(inner, parts)
    return k.finish("loops", tasks=dims.product(grid), cycles=cycles)


def _writer(k: Kernel, nest: Nest, destination: Strided) -> Callable[[Val, Val | None], None]:
    base, offset = k.pointer(destination.start), destination.offset(nest.index)
    blocked = nest.axes[-1] if nest.axes else None
    if not isinstance(blocked, BlockedAxis):
        return lambda result, mask: access.store(k, base, offset, result, mask)
    (vectors,) = (axis for axis in nest.axes if axis.lanes > 1)
    assert isinstance(vectors.lane, Symbol)
    square, stride = k.stack(nest.lanes**2, base.dtype), dims.coefficient(offset, vectors.lane)
    assert stride is not None
    corner = dims.substitute(offset, {vectors.lane: 0, blocked.within: 0})
    rows = vectors.extent - vectors.counter * nest.lanes
    blocked.flush = lambda length: store_transposed(k, square, base + corner, stride, rows, length)
    return lambda result, _: (square + blocked.within * nest.lanes).store(result.splat(nest.lanes))


def _reduced_elements(root: Term, nest: Nest) -> Dim:
    """How many elements go into each one, unless reductions are shared along a row."""
    counters = {axis.counter for axis in nest.axes}
    reductions = (t for t in root.walk(into_reductions=False) if isinstance(t, Reduction))
    sizes = [dims.product(term.shape) for term in reductions if counters <= term.symbols]
    return dims.maximum(sizes[0], 1) if sizes else 1


def _choose_split(nest: Nest, candidates: int) -> tuple[int, Dim]:
    """The innermost axis that holds enough work for a task, and how many of its steps do."""
    cycles = nest.cycles_per_element * nest.lanes ** (1 + isinstance(nest.axes[-1], BlockedAxis))
    for position in reversed(range(len(nest.axes))):
        steps = dims.estimate(nest.axes[position].steps)
        if position < candidates and (cycles * steps > _CYCLES_PER_TASK or position == 0):
            break
        cycles *= steps
    return position, math.ceil(_CYCLES_PER_TASK / cycles)
