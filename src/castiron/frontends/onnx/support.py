"""Which operators are supported, and which a model uses."""

from collections.abc import Hashable, Mapping

from onnx import defs

from castiron.base.errors import Cause, ModelError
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
    surveyor = _Surveyor(functions)
    surveyor.size(graph, opsets, {}, 0)
    return surveyor.found


class _Surveyor:
    """Counts the nodes that an import would build, looking at each function only once."""

    def __init__(self, functions: Functions) -> None:
        self.found, self._functions = Survey(), functions
        self._sizes: dict[Hashable, int] = {}

    def size(
        self, graph: Graph, opsets: Mapping[str, int], passed: Mapping[str, int], depth: int
    ) -> int:
        """`passed` has the sizes of the graphs that the enclosing function got as attributes."""
        if depth > MAX_NESTING:
            raise ModelError(f"functions nest deeper than the limit of {MAX_NESTING}")
        key = graph, frozenset(passed.items())
        if key not in self._sizes:
            self._sizes[key] = sum(self._node(each, opsets, passed, depth) for each in graph.nodes)
        if self._sizes[key] > MAX_NODES:
            raise ModelError(f"with functions expanded, the model has more than {MAX_NODES} nodes")
        return self._sizes[key]

    def _node(
        self, node: Node, opsets: Mapping[str, int], passed: Mapping[str, int], depth: int
    ) -> int:
        bodies = {name: self.size(x, opsets, passed, depth) for name, x in node.subgraphs.items()}
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name in passed:
                bodies[name] = passed[attribute.ref_attr_name]
        if function := self._functions.get(node.callee):
            return 1 + self.size(function.graph, function.opsets, bodies, depth + 1)
        opset, newest = opsets.get(node.domain, 1), NEWEST_OPSETS.get(node.domain)
        if newest and opset > newest:
            raise ModelError(
                f"the model uses opset {opset} of {node.domain or 'ai.onnx'}; "
                f"the newest known is {newest}, so export it for that or an older one",
                cause=Cause.UNSUPPORTED_OPSET,
            )
        self.found.operators[node.operator] += 1
        if not is_supported(node.domain, node.type, opset):
            self.found.unsupported.add(f"{node.operator} (opset {opset})")
        return 1 + sum(bodies.values())
