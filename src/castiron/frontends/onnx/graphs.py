"""A graph or function as the importer wants it: only the nodes that matter, in a valid order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import onnx

from castiron.base.errors import ModelError
from castiron.base.limits import MAX_NESTING
from castiron.frontends.files import GET_IT_AGAIN, text_of


def domain_of(name: str | bytes) -> str:
    return "" if name == "ai.onnx" else text_of(name)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in imports}


def _names(raw: Iterable[str]) -> list[str]:
    """Without the omitted ones at the end."""
    names = list(map(text_of, raw))
    while names and not names[-1]:
        names.pop()
    return names


class Node:
    def __init__(self, proto: onnx.NodeProto, depth: int) -> None:
        self.proto = proto
        self.domain, self.type = domain_of(proto.domain), text_of(proto.op_type)
        self.callee = self.domain, self.type, proto.overload
        self.inputs, self.outputs = _names(proto.input), _names(proto.output)
        self.attributes = {text_of(each.name): each for each in proto.attribute}
        self.subgraphs = {
            name: Graph(each.g, depth=depth + 1)
            for name, each in self.attributes.items()
            if each.HasField("g")
        }
        captured = (name for graph in self.subgraphs.values() for name in graph.captured)
        self.uses = list(dict.fromkeys(filter(None, (*self.inputs, *captured))))

    @property
    def operator(self) -> str:
        name = f"{self.domain}.{self.type}".lstrip(".")
        return name if name.isprintable() else repr(name)

    def __str__(self) -> str:
        name = repr(self.proto.name) if self.proto.name else f"for {''.join(self.outputs[:1])!r}"
        return f"node {name} ({self.operator})"


class Graph:
    def __init__(
        self,
        proto: onnx.GraphProto | onnx.FunctionProto,
        outputs: Sequence[str] | None = None,
        *,
        depth: int = 0,
    ) -> None:
        if depth > MAX_NESTING:
            raise ModelError(f"subgraphs nest deeper than the limit of {MAX_NESTING}")
        self.proto = proto
        self.initializers: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {}
        if isinstance(proto, onnx.GraphProto):
            self.inputs = [text_of(each.name) for each in proto.input]
            declared = [text_of(each.name) for each in proto.output]
            self.initializers |= {text_of(each.name): each for each in proto.initializer}
            self.initializers |= {text_of(x.values.name): x for x in proto.sparse_initializer}
        else:
            self.inputs, declared = list(proto.input), list(proto.output)
        self.outputs = list(declared if outputs is None else outputs)
        given = {*self.inputs, *self.initializers}
        producers = _producers((Node(node, depth) for node in proto.node), given)
        self.defined = given | producers.keys()
        self.nodes = _in_order(producers, self.outputs)
        self.last_uses = {name: at for at, node in enumerate(self.nodes) for name in node.uses}
        self.last_uses |= dict.fromkeys(self.outputs, len(self.nodes))
        self.captured: list[str] = [name for name in self.last_uses if name not in self.defined]

    @cached_property
    def declared(self) -> dict[str, onnx.TypeProto]:
        """The types in the file. Only those of inputs are to be trusted."""
        infos = [*self.proto.value_info]
        if isinstance(self.proto, onnx.GraphProto):
            infos += [*self.proto.output, *self.proto.input]
        return {text_of(each.name): each.type for each in infos}


def _producers(nodes: Iterable[Node], given: Collection[str]) -> dict[str, tuple[int, Node]]:
    """For each name, the node that defines it, after its position in the file."""
    producers: dict[str, tuple[int, Node]] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                rival = producers[name][1] if name in producers else "an input or initializer"
                raise ModelError(f"{node} defines {name!r}, as does {rival}; rename one of them")
            producers[name] = position, node
    return producers


def _in_order(producers: Mapping[str, tuple[int, Node]], outputs: Sequence[str]) -> list[Node]:
    """The nodes that `outputs` need, in the file's order as far as that is valid."""
    last = [producers[name][1] for name in outputs if name in producers]
    needed = _after_operands(producers, last)
    positions = {node: position for position, node in producers.values()}
    return _after_operands(producers, sorted(needed, key=positions.__getitem__))


def _after_operands(producers: Mapping[str, tuple[int, Node]], roots: Iterable[Node]) -> list[Node]:
    """Depth first, with a stack of its own: a chain of nodes may be deeper than Python's."""
    done: dict[Node, None] = {}
    for root in roots:
        trail = {} if root in done else {root: iter(root.uses)}
        while trail:
            node = next(reversed(trail))
            operands = (producers[name][1] for name in trail[node] if name in producers)
            operand = next((each for each in operands if each not in done), None)
            if operand in trail:
                raise ModelError(
                    f"the graph has a cycle: {operand} needs its own result; {GET_IT_AGAIN}"
                )
            if operand:
                trail[operand] = iter(operand.uses)
            else:
                done[trail.popitem()[0]] = None
    return list(done)
