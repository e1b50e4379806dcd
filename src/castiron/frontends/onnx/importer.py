"""Builds the IR for a graph, node by node, through its subgraphs and functions."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import helper

from castiron import ir
from castiron.base.errors import ModelError
from castiron.base.limits import MAX_NESTING
from castiron.frontends.files import text_of
from castiron.frontends.lowering import describe
from castiron.frontends.onnx.files import TensorReader
from castiron.frontends.onnx.functions import Functions, defining_schema, expand_schema
from castiron.frontends.onnx.graphs import Graph, Node
from castiron.frontends.onnx.registry import Choice, Results, Site, find_lowering
from castiron.frontends.paths import Path
from castiron.ir import Value
from castiron.ops.containers import Item


@dataclass(frozen=True)
class _Attribute:
    """With the frame that it was written in, since a graph sees the names around it there."""

    proto: onnx.AttributeProto
    graph: Graph | None
    frame: Frame


@dataclass(eq=False)
class Frame:
    """One import of one graph. A value's key is its frame and its name."""

    graph: Graph
    opsets: Mapping[str, int]
    outer: Frame | None = None
    attributes: Mapping[str, _Attribute] = field(default_factory=dict)
    """Those of the function that the graph is in."""
    caller: str = ""
    """The node that messages name, if the graph is only ONNX's definition of it."""
    depth: int = 0
    position: float = -1

    def inner(self, graph: Graph) -> Frame:
        return replace(self, graph=graph, outer=self, depth=self.depth + 1, position=-1)

    def owner(self, name: str) -> Frame:
        if name in self.graph.defined:
            return self
        if self.outer is None:
            raise ModelError(f"nothing defines {name!r}")
        return self.outer.owner(name)


def is_needed(key: Hashable) -> bool:
    assert isinstance(key, tuple)
    frame, name = key
    return bool(frame.graph.last_uses.get(name, -1) > frame.position)


class Importer:
    def __init__(self, functions: Functions, read: TensorReader) -> None:
        self._read, self._functions = read, functions
        self._constants: dict[tuple[Graph, str], Value] = {}
        self._copies = 0
        self.operators: dict[str, str] = {}
        """The operator type for each source of IR nodes."""

    def lookup(self, frame: Frame, name: str, path: Path) -> Item | None:
        """None for an input that was left out."""
        if not name:
            return None
        owner = frame.owner(name)
        if (owner, name) in path.values or name not in owner.graph.initializers:
            return path.values.get((owner, name))
        if (owner.graph, name) not in self._constants:
            self._constants[owner.graph, name] = ir.constant(
                self._read(owner.graph.initializers[name])
            )
        return self._constants[owner.graph, name]

    def graph(self, frame: Frame, path: Path, arguments: Sequence[Item | None]) -> None:
        """Afterwards the path may have several ends, each with its own values of the outputs."""
        graph = frame.graph
        if frame.depth > 2 * MAX_NESTING:
            raise ModelError(f"subgraphs and functions nest deeper than the limit of {MAX_NESTING}")
        if len(arguments) > len(graph.inputs):
            raise ModelError(f"a graph with {len(graph.inputs)} inputs is given {len(arguments)}")
        _define(path, frame, graph.inputs, arguments)
        for position, node in enumerate(graph.nodes):
            frame.position = position - 1
            self._copies = path.count_copies(self._copies)
            path.each(lambda end, node=node: self._node(frame, node, end))  # type: ignore[misc]
            frame.position = position
            path.join(is_needed)

    def _node(self, frame: Frame, node: Node, path: Path) -> None:
        builder, inputs = ir.builder(), []
        outer, builder.source = builder.source, frame.caller or str(node)
        self.operators.setdefault(builder.source, node.type)
        try:
            inputs = [self.lookup(frame, name, path) for name in node.inputs]
            self._apply(
                frame,
                node,
                path,
                [builder.refine(x) if isinstance(x, Value) else x for x in inputs],
            )
        except ir.UndecidedError as undecided:
            path.branch(undecided.condition, lambda end, _: self._node(frame, node, end))
        except ModelError as error:
            if not frame.caller:
                error.locate(builder.source, ", ".join(map(describe, node.inputs, inputs)))
            raise
        finally:
            builder.source = outer

    def _apply(self, frame: Frame, node: Node, path: Path, inputs: list[Item | None]) -> None:
        attributes = {}
        for name, proto in node.attributes.items():
            if not proto.ref_attr_name:
                attributes[name] = _Attribute(proto, node.subgraphs.get(name), frame)
            elif proto.ref_attr_name in frame.attributes:
                attributes[name] = frame.attributes[proto.ref_attr_name]
        function, opset = self._functions.get(node.callee), frame.opsets.get(node.domain, 1)
        if not function and (lowering := find_lowering(node.domain, node.type, opset)):
            values = {name: self._value(each, path) for name, each in attributes.items()}
            results: Results = lowering(inputs, values, Site(opset, len(node.proto.output)))
            if isinstance(results, Choice):
                self._choose(frame, node, path, results)
            else:
                _define_outputs(
                    path, frame, node, results if isinstance(results, Sequence) else [results]
                )
            return

        caller = frame.caller
        if not function:
            if not (schema := defining_schema(node.domain, node.type, opset)):
                raise ModelError(f"unsupported operator: {node.operator} (opset {opset})")
            protos, caller = {name: x.proto for name, x in attributes.items()}, ir.builder().source
            function = expand_schema(
                schema, node, protos, inputs, {node.domain: opset, **frame.opsets}
            )
        defaults = {
            name: _Attribute(proto, None, frame) for name, proto in function.defaults.items()
        }
        # ONNX's definitions may embed graph attributes, which see the names around the node.
        outer = frame if caller else None
        called = Frame(
            function.graph, function.opsets, outer, defaults | attributes, caller, frame.depth + 1
        )
        self._inline(called, inputs, frame, node, path)

    def _choose(self, frame: Frame, node: Node, path: Path, choice: Choice) -> None:
        def build(end: Path, holds: bool) -> None:
            body = choice.if_true if holds else choice.if_false
            assert isinstance(body, _Body)
            self._inline(body.frame.inner(body.graph), [], frame, node, end)

        path.branch(choice.condition, build)

    def _inline(
        self, called: Frame, arguments: Sequence[Item | None], frame: Frame, node: Node, path: Path
    ) -> None:
        self.graph(called, path, arguments)
        for end in path.ends():
            _define_outputs(
                end, frame, node, [self.lookup(called, name, end) for name in called.graph.outputs]
            )
        called.position = math.inf

    def _value(self, attribute: _Attribute, path: Path) -> Any:
        if attribute.graph:
            return _Body(self, attribute.graph, attribute.frame, path)
        try:
            value = helper.get_attribute_value(attribute.proto)
        except ValueError:
            raise ModelError(f"the attribute {attribute.proto.name!r} has no known type") from None
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._read(value)
        if attribute.proto.type == onnx.AttributeProto.STRINGS:
            return list(map(text_of, value))
        return text_of(value) if isinstance(value, bytes) else value

    def results(self, frame: Frame, path: Path) -> list[Item]:
        """The graph's outputs, once the path's ends are joined."""
        keys = [(frame, position) for position in range(len(frame.graph.outputs))]
        for end in path.ends():
            for key, name in zip(keys, frame.graph.outputs, strict=True):
                if key not in end.values:
                    end.values[key] = self.output(frame, name, end)
        return path.close(keys)

    def output(self, frame: Frame, name: str, path: Path) -> Item:
        item = self.lookup(frame, name, path)
        if item is None:
            raise ModelError(f"the output {name!r} has no value")
        return item


class _Body:
    def __init__(self, importer: Importer, graph: Graph, frame: Frame, path: Path) -> None:
        self._importer, self.graph, self.frame, self._path = importer, graph, frame, path
        self.input_types = [graph.declared[name] for name in graph.inputs]
        self.output_types = [graph.declared[name] for name in graph.outputs]

    def __call__(self, *arguments: Item) -> list[Item]:
        frame, path = self.frame.inner(self.graph), Path(self._path)
        self._importer.graph(frame, path, arguments)
        return self._importer.results(frame, path)


def _define(path: Path, frame: Frame, names: Sequence[str], items: Sequence[Item | None]) -> None:
    pairs = zip(names, items, strict=False)
    path.values.update({(frame, name): item for name, item in pairs if name and item is not None})


def _define_outputs(path: Path, frame: Frame, node: Node, results: Sequence[Item | None]) -> None:
    for position, name in enumerate(node.outputs):
        if name in frame.graph.last_uses and (
            position >= len(results) or results[position] is None
        ):
            raise ModelError(f"it has no output number {position}, for {name!r}")
    _define(path, frame, node.outputs, results)
