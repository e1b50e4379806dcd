"""Splits a large reduction with few results in two, so that threads can share the first step.

The split depends on the shape alone, so results do not depend on the number of threads.
"""

from castiron import ir
from castiron.ir import Region, Value, dims
from castiron.ir.primitives import Reduce
from castiron.ir.rewriting import Uses, rewrite

_LEAST_ELEMENTS = 2**16
_LEAST_FOR_ONE_RESULT = 256


def split_reductions(graph: Region) -> None:
    rewrite(graph, _split)


def _split(value: Value, _uses: Uses) -> Value | None:
    op = value.made_by(Reduce)
    if not op or value.size != 1 or dims.estimate(value.operands[0].size) < _LEAST_ELEMENTS:
        return None
    (x,) = value.operands
    for count in range(1, len(op.axes)):
        inner = op.axes[-count:]
        if dims.estimate(dims.product(x.shape[axis] for axis in inner)) >= _LEAST_FOR_ONE_RESULT:
            return ir.reduce(op.combiner, ir.reduce(op.combiner, x, inner), op.axes[:-count])
    return None
