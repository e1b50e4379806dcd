"""Finds the nodes of loop bodies that give the same at every iteration.

They run once, before the first iteration and only if there is one, so their checks may come along.
"""

from castiron.ir import Node, Region, Symbol, Value, dims
from castiron.ir import primitives as p


def find_invariants(graph: Region) -> set[Node]:
    found: set[Node] = set()
    for body in (node.regions[0] for node in graph.walk() if isinstance(node.op, p.Loop)):
        changing: set[Value | Symbol] = {*body.parameters, *body.symbols}
        for node in body.nodes:
            sizes = [size for value in node.inputs for size in value.shape] + node.op.dims()
            repeatable = node.op.pure or isinstance(node.op, p.Check)
            if repeatable and changing.isdisjoint((*node.inputs, *dims.symbols_of(sizes))):
                found.add(node)
            else:
                changing.update(node.outputs, node.op.defines())
    return found
