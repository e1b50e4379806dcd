"""A model at each stage of the compiler, as text."""

import itertools
import json
from collections.abc import Iterator
from typing import Literal, TypeAlias

from castiron import ir
from castiron.base.artifact import Question, Variant
from castiron.base.cpu import host_cpu
from castiron.base.errors import InputError
from castiron.base.source import Source
from castiron.codegen import Target
from castiron.compiler import compiling
from castiron.frontends.formats import read_model
from castiron.ir import Region, Value
from castiron.passes import optimise
from castiron.schedule import schedule

Stage: TypeAlias = Literal["imported", "optimised", "scheduled", "llvm", "assembly"]


def at_stage(source: Source, variant: Variant, stage: Stage, *, drawing: bool) -> str:
    with compiling():
        built = read_model(source, variant).build()
        if isinstance(built, Question):
            raise InputError(
                f"the code depends on {built.unknowns[-1]}; give --inputs or --model-input"
            )
        graph = built[0]
        if stage != "imported":
            optimise(graph)
        if stage not in ("imported", "optimised"):
            module = schedule(graph, Target(host_cpu(), variant.precision)).module
            if stage != "scheduled":
                return module.text() if stage == "llvm" else module.assembly()
        return "\n".join(_draw(graph)) if drawing else ir.to_text(graph)


def _draw(graph: Region) -> Iterator[str]:
    """In Graphviz's language. A JSON string is a valid label there."""
    makers: dict[Value, int] = {}
    numbers = itertools.count()

    def box(
        label: str, shape: str, inputs: tuple[Value, ...], outputs: tuple[Value, ...]
    ) -> Iterator[str]:
        number = next(numbers)
        quoted = json.dumps(label.replace("&", "&amp;"), ensure_ascii=False)
        yield f"n{number} [shape={shape}, label={quoted}];"
        yield from (f"n{makers[value]} -> n{number};" for value in inputs if value in makers)
        makers.update(dict.fromkeys(outputs, number))

    def contents(region: Region) -> Iterator[str]:
        for parameter in region.parameters:
            yield from box(str(parameter.type), "ellipse", (), (parameter,))
        for node in region.nodes:
            for inner in node.regions:
                yield f"subgraph cluster_{next(numbers)} {{"
                yield from contents(inner)
                yield "}"
            name = getattr(node.op, "operation", type(node.op).__name__)
            inputs = (*node.inputs, *(value for inner in node.regions for value in inner.results))
            if node.outputs or inputs:
                label = "\n".join([name, *(str(value.type) for value in node.outputs), node.source])
                yield from box(label, "box", inputs, node.outputs)

    yield "digraph model {"
    yield from contents(graph)
    yield from box("outputs", "ellipse", graph.results, ())
    yield "}"
