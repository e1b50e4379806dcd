"""Moves a halving max-pool into the Winograd kernel before it, which then stores a quarter."""

from dataclasses import replace

import numpy as np

from castiron import ir
from castiron.ir import Value
from castiron.ir import primitives as p
from castiron.ir.patterns import unstretched
from castiron.ir.rewriting import Uses
from castiron.kernels.winograd import Winograd

_Step = tuple[str, Value]


def pool_in_winograd(value: Value, uses: Uses) -> Value | None:
    (windows,) = value.operands
    if not _is_halving_max_pool(value) or uses[windows] != 1:
        return None
    x, steps = _before_monotonic_steps(windows.operands[0], uses)
    channels_first = p.Transpose((0, x.rank - 1, *range(1, x.rank - 1)))
    if x.made_by(p.Transpose) != channels_first or uses[x] != 1:
        return None
    (convolved,) = x.operands
    kernel = convolved.made_by(Winograd)
    if not kernel or kernel.pooled or set(kernel.dilations) != {1}:
        return None
    if any(transform.outputs % 2 for transform in kernel.transforms):
        return None
    pooled = ir.builder().emit(replace(kernel, pooled=True), *convolved.operands)
    result = ir.move_axis(pooled, -1, 1)
    for operation, other in steps:
        result = ir.elementwise(operation, result, other)
    return ir.builder().emit(p.Reshape(value.shape), result)


def _is_halving_max_pool(value: Value) -> bool:
    op, count = value.operands[0].made_by(p.Window), value.rank // 2 - 1
    return (
        op is not None
        and op.axes == tuple(range(2, 2 + count))
        and (set(op.taps), set(op.strides), set(op.dilations)) == ({2}, {2}, {1})
        and value.made_by(p.Reduce) == p.Reduce("max", tuple(range(2 + count, value.rank)))
    )


def _before_monotonic_steps(x: Value, uses: Uses) -> tuple[Value, list[_Step]]:
    """A maximum commutes with a bias or a clip that is the same all over a channel."""
    steps: list[_Step] = []
    while uses[x] == 1 and (op := x.made_by(p.Elementwise)):
        if op.operation not in ("add", "min", "max"):
            break
        other = unstretched(x.operands[1])
        if other.data is None or set(other.shape[2:]) != {1} or not np.isfinite(other.data).all():
            break
        x = x.operands[0]
        steps.insert(0, (op.operation, other))
    return x, steps
