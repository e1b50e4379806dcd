"""Which operators are supported, and which a model uses."""

from collections.abc import Mapping

from onnx import defs

from castiron.base.errors import ModelError
from castiron.base.limits import MAX_NESTING, MAX_NODES
from castiron.frontends.onnx import operators  # noqa: F401  (It fills the registry.)
from castiron.frontends.onnx.functions import Functions, defining_schema
from castiron.frontends.onnx.graphs import Graph, Node
from castiron.frontends.onnx.registry import LOWERINGS, NEWEST_OPSETS, find_lowering
from castiron.frontends.survey import Survey


def is_supported(domain: str, operator: str, opset: int) -> bool:
    return bool(find_lowering(domain, operator, opset) or defining_schema(domain, operator, opset))


def known_operators() -> dict[tuple[str, str], range]:
    """Every operator that we or ONNX know, with the opsets in which it exists."""
    firsts: dict[tuple[str, str], int] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda each: each.since_version):
        firsts.setdefault((schema.domain, schema.name), schema.since_version)
    firsts = dict.fromkeys(LOWERINGS, 1) | firsts
    return {
        key: range(first, NEWEST_OPSETS[key[0]] + 1)
        for key, first in sorted(firsts.items())
        if key[0] in NEWEST_OPSETS
    }


def survey(graph: Graph, opsets: Mapping[str, int], functions: Functions) -> Survey:
    """Look through a model without building anything. Endless functions are refused here."""
    found = Survey()
    sizes: dict[Graph, int] = {}

    def size(graph: Graph, opsets: Mapping[str, int], depth: int) -> int:
        if depth > MAX_NESTING:
            raise ModelError(f"functions nest deeper than the limit of {MAX_NESTING}")
        if graph not in sizes:
            sizes[graph] = sum(visit(node, opsets, depth) for node in graph.walk())
        return sizes[graph]

    def visit(node: Node, opsets: Mapping[str, int], depth: int) -> int:
        if function := functions.get(node.callee):
            return 1 + size(function.graph, function.opsets, depth + 1)
        opset, newest = opsets.get(node.domain, 1), NEWEST_OPSETS.get(node.domain)
        if newest and opset > newest:
            domain = node.domain or "ai.onnx"
            raise ModelError(
                f"the model uses opset {opset} of {domain}; the newest known is {newest}"
            )
        found.operators[node.operator] += 1
        if not is_supported(node.domain, node.type, opset):
            found.unsupported.add(f"{node.operator} (opset {opset})")
        return 1

    if size(graph, opsets, 0) > MAX_NODES:
        raise ModelError(f"with functions expanded, the model has more than {MAX_NODES} nodes")
    return found
