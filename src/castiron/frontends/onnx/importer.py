"""Builds the IR for a graph, node by node, through its subgraphs and functions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx
from onnx import helper

from castiron import ir
from castiron.base.errors import Cause, ModelError
from castiron.base.limits import MAX_NESTING
from castiron.frontends.files import GET_IT_AGAIN, text_of
from castiron.frontends.lowering import describe
from castiron.frontends.onnx.files import TensorReader
from castiron.frontends.onnx.functions import Function, Functions, defining_schema, expand_schema
from castiron.frontends.onnx.graphs import Graph, Node
from castiron.frontends.onnx.registry import Choice, Results, Site, find_lowering
from castiron.frontends.paths import Path
from castiron.ir import Value
from castiron.ops.containers import Item

_DESCRIPTIVE_FIELDS = {"name", "type", "doc_string", "ref_attr_name"}
# The field that holds the value of each type of attribute. The others are named after their type.
_FIELDS = {"FLOAT": "f", "INT": "i", "STRING": "s", "TENSOR": "t", "GRAPH": "g", "TYPE_PROTO": "tp"}


@dataclass(frozen=True)
class _Attribute:
    """With the frame that it was written in, since a graph sees the names around it there."""

    proto: onnx.AttributeProto
    graph: Graph | None
    frame: Frame

    def __post_init__(self) -> None:
        """Protobuf reads a field that was never set as 0, which would pass for the value."""
        name, type = self.proto.name, self.proto.AttributeType.Name(self.proto.type)
        if type == "UNDEFINED":
            raise ModelError(f"the attribute {name!r} has no known type; {GET_IT_AGAIN}")
        filled = {each.name for each, _ in self.proto.ListFields()} - _DESCRIPTIVE_FIELDS
        if filled - {_FIELDS.get(type, type.lower())}:
            raise ModelError(
                f"the attribute {name!r} has type {type}, but a value of another; {GET_IT_AGAIN}"
            )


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
    """Of the last node that has been built."""

    def inner(self, graph: Graph) -> Frame:
        return replace(self, graph=graph, outer=self, depth=self.depth + 1, position=-1)

    def owner(self, name: str) -> Frame:
        if name in self.graph.defined:
            return self
        if self.outer is None:
            raise ModelError(
                f"nothing defines {name!r}; it must be an input, an initializer or a node's output"
            )
        return self.outer.owner(name)


def _is_needed(key: Hashable) -> bool:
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
            data = self._read(owner.graph.initializers[name])
            self._constants[owner.graph, name] = ir.constant(data)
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
            path.each(partial(self._node, frame, node))
            frame.position = position
            path.join(_is_needed)

    def _node(self, frame: Frame, node: Node, path: Path) -> None:
        builder, inputs = ir.builder(), []
        outer, builder.source = builder.source, frame.caller or str(node)
        self.operators.setdefault(builder.source, node.type)
        try:
            inputs = [self.lookup(frame, name, path) for name in node.inputs]
            refined = [builder.refine(x) if isinstance(x, Value) else x for x in inputs]
            self._apply(frame, node, path, refined)
        except ir.UndecidedError as undecided:
            path.branch(undecided.condition, lambda end, _: self._node(frame, node, end))
        except ModelError as error:
            if not frame.caller:
                error.locate(builder.source, ", ".join(map(describe, node.inputs, inputs)))
            raise
        finally:
            builder.source = outer

    def _apply(self, frame: Frame, node: Node, path: Path, inputs: list[Item | None]) -> None:
        attributes, opset = _attributes_of(node, frame), frame.opsets.get(node.domain, 1)

        def call(function: Function, outer: Frame | None, caller: str) -> None:
            defaults = {k: _Attribute(proto, None, frame) for k, proto in function.defaults.items()}
            given, depth = defaults | attributes, frame.depth + 1
            called = Frame(function.graph, function.opsets, outer, given, caller, depth)
            self._inline(called, inputs, frame, node, path)

        if function := self._functions.get(node.callee):
            call(function, frame if frame.caller else None, frame.caller)
        elif lowering := find_lowering(node.domain, node.type, opset):
            values = {name: self._value(each, path) for name, each in attributes.items()}
            results: Results = lowering(inputs, values, Site(opset, len(node.proto.output)))
            if isinstance(results, Choice):
                self._choose(frame, node, path, results)
            else:
                outputs = results if isinstance(results, Sequence) else [results]
                _define_outputs(path, frame, node, outputs)
        elif schema := defining_schema(node.domain, node.type, opset):
            protos = {name: each.proto for name, each in attributes.items()}
            opsets = {node.domain: opset, **frame.opsets}
            # ONNX's definitions may embed graph attributes, which see the names around the node.
            call(expand_schema(schema, node, protos, inputs, opsets), frame, ir.builder().source)
        else:
            raise ModelError(
                f"unsupported operator: {node.operator} (opset {opset})",
                cause=Cause.UNSUPPORTED_OPERATOR,
            )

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
            outputs = [self.lookup(called, name, end) for name in called.graph.outputs]
            _define_outputs(end, frame, node, outputs)
        called.position = math.inf  # None of its values is needed any more.

    def _value(self, attribute: _Attribute, path: Path) -> Any:
        if attribute.graph:
            return _Body(self, attribute.graph, attribute.frame, path)
        value = helper.get_attribute_value(attribute.proto)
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


def _attributes_of(node: Node, frame: Frame) -> dict[str, _Attribute]:
    """With references to those of the enclosing function resolved."""
    if len(node.attributes) < len(node.proto.attribute):
        ((name, _),) = Counter(each.name for each in node.proto.attribute).most_common(1)
        raise ModelError(f"the attribute {name!r} is given more than once; keep only one")
    attributes = {}
    for name, proto in node.attributes.items():
        if not proto.ref_attr_name:
            attributes[name] = _Attribute(proto, node.subgraphs.get(name), frame)
        elif proto.ref_attr_name in frame.attributes:
            attributes[name] = frame.attributes[proto.ref_attr_name]
    return attributes


def _define(path: Path, frame: Frame, names: Sequence[str], items: Sequence[Item | None]) -> None:
    pairs = zip(names, items, strict=False)
    path.values.update({(frame, name): item for name, item in pairs if name and item is not None})


def _define_outputs(path: Path, frame: Frame, node: Node, results: Sequence[Item | None]) -> None:
    for position, name in enumerate(node.outputs):
        absent = position >= len(results) or results[position] is None
        if absent and name in frame.graph.last_uses:
            raise ModelError(f"it has no output number {position}, for {name!r}")
    _define(path, frame, node.outputs, results)
