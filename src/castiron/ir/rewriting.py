"""The engine that applies rewrite rules, and drops what nothing uses."""

from collections import Counter
from collections.abc import Callable

from castiron.ir import dims
from castiron.ir.building import Builder, Scope
from castiron.ir.dims import Symbol
from castiron.ir.graph import Node, Region, Value

Uses = Counter[Value]
Rule = Callable[[Value, Uses], Value | None]
"""Builds a replacement for a value, or declines with None. It is told how often values are used."""


def rewrite(graph: Region, rule: Rule) -> None:
    """Offer each node's result to `rule` once, operands first."""
    remove_unused(graph)
    uses = Uses(graph.results)
    for node in graph.nodes:
        _acquire(node, uses)
    builder = Builder(graph)
    replacements: dict[Value, Value] = {}

    def visit(scope: Scope) -> None:
        region = scope.region
        nodes, region.nodes = region.nodes, []
        for node in nodes:
            node.inputs = tuple(replacements.get(value, value) for value in node.inputs)
            for inner in node.regions:
                visit(Scope(inner, scope))
            region.nodes.append(node)
            if node.regions or len(node.outputs) != 1:
                continue
            (old,), builder.source, first_new = node.outputs, node.source, len(region.nodes)
            with builder.inside(scope):
                if (new := rule(old, uses)) is not None:
                    replacements[old] = new = builder.retype(new, old.shape)
                    uses[new] += uses[old]
            # A rule may also have built nodes that it then left unused.
            for added in reversed(region.nodes[first_new:]):
                if added.regions or any(uses[value] for value in added.outputs):
                    _acquire(added, uses)
            if new is not None:
                _release(node, uses)
        region.results = tuple(replacements.get(value, value) for value in region.results)

    visit(builder.scope)
    remove_unused(graph)


def _acquire(node: Node, uses: Uses) -> None:
    uses.update(node.inputs)
    for region in node.regions:
        uses.update(region.results)
        for inner in region.nodes:
            _acquire(inner, uses)


def _release(node: Node, uses: Uses) -> None:
    pending = [node]
    while pending:
        for value in pending.pop().inputs:
            uses[value] -= 1
            if not uses[value] and value.node and len(value.node.outputs) == 1:
                pending.append(value.node)


def remove_unused(graph: Region) -> None:
    needed: set[Value | Symbol] = set()

    def visit(region: Region) -> None:
        needed.update(region.results, dims.symbols_of(d for x in region.results for d in x.shape))
        kept = []
        for node in reversed(region.nodes):
            if node.op.pure and needed.isdisjoint((*node.outputs, *node.op.defines())):
                continue
            kept.append(node)
            sizes = [size for value in (*node.inputs, *node.outputs) for size in value.shape]
            needed.update(node.inputs, dims.symbols_of(sizes + node.op.dims()))
            for inner in node.regions:
                visit(inner)
        region.nodes = kept[::-1]

    visit(graph)
