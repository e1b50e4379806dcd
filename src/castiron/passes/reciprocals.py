"""Multiplies by the reciprocal of a constant divisor, where nobody can see the last bit change."""

import math

from castiron import ir
from castiron.base.dtypes import is_float
from castiron.ir import Region, Value
from castiron.ir import primitives as p
from castiron.ir.rewriting import Uses, rewrite

_STEPS = ("floor", "ceil", "round", "rem")


def use_reciprocals(graph: Region) -> None:
    visible = _exactly_visible(graph)

    def multiply(value: Value, _uses: Uses) -> Value | None:
        if value.made_by(p.Elementwise) != p.Elementwise("div") or not is_float(value.dtype):
            return None
        x, number = value.operands[0], ir.uniform_value(value.operands[1])
        if number is None or not 2**-14 <= abs(number) <= 2**14:
            return None
        exact = abs(math.frexp(number)[0]) == 0.5
        return x * (1 / number) if exact or value not in visible else None

    rewrite(graph, multiply)


def _exactly_visible(graph: Region) -> set[Value]:
    """What reaches a result, a comparison or a rounding other than through a product or exp."""
    nodes = list(graph.walk())
    visible = {
        *graph.results,
        *(x for node in nodes for each in node.regions for x in each.results),
    }
    for node in reversed(nodes):
        op = node.op
        sums = isinstance(op, p.Conv | p.MatMul | p.BlockMatMul) or (
            isinstance(op, p.Elementwise) and op.operation == "exp"
        )
        decides = (
            node.regions
            or not all(is_float(x.dtype) for x in node.outputs)
            or (isinstance(op, p.Elementwise) and op.operation in _STEPS)
        )
        if decides or (not sums and not visible.isdisjoint(node.outputs)):
            visible.update(node.inputs)
    return visible
