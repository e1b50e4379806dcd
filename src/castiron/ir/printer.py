"""The IR as stable text, for people and for tests."""

import json
from collections import Counter
from typing import Any

from castiron.ir import dims
from castiron.ir.dims import Expr, Symbol
from castiron.ir.graph import Node, Region, TensorType, Value

_LONGEST_SHOWN_CONSTANT = 8


def to_text(region: Region) -> str:
    printer = _Printer()
    printer.region(region, "")
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._values: dict[Value, str] = {}
        self._symbols: dict[Symbol, str] = {}
        self._uses_of_name: Counter[str] = Counter()

    def region(self, region: Region, indent: str) -> None:
        symbols = f"[{self._show(region.symbols)[1:-1]}]" if region.symbols else ""
        parameters = ", ".join(map(self._define, region.parameters))
        self.lines.append(f"{indent}region{symbols}({parameters}):")
        for node in region.nodes:
            self._node(node, indent + "  ")
        self.lines.append(f"{indent}  return {', '.join(map(self._show, region.results))}".rstrip())

    def _node(self, node: Node, indent: str) -> None:
        arguments = [self._show(value) for value in node.inputs]
        attributes = vars(node.op).items()
        arguments += [f"{k}={self._show(v)}" for k, v in attributes if k not in ("shape", "types")]
        results = ", ".join(map(self._define, node.outputs))
        call = f"{type(node.op).__name__}({', '.join(arguments)})"
        comment = f"  # {node.source}" if node.source else ""
        self.lines.append(f"{indent}{results}{' = ' if results else ''}{call}{comment}")
        for region in node.regions:
            self.region(region, indent + "  ")

    def _define(self, value: Value) -> str:
        self._values[value] = f"%{len(self._values)}"
        return f"{self._values[value]}: {self._show(value.type)}"

    def _name(self, symbol: Symbol) -> str:
        if symbol not in self._symbols:
            name = symbol.name if symbol.name.isidentifier() else "d"
            namesakes = self._uses_of_name[name]
            self._symbols[symbol] = f"{name}'{namesakes}" if namesakes else name
            self._uses_of_name[name] += 1
        return self._symbols[symbol]

    def _show(self, thing: Any) -> str:
        match thing:
            case Value(data=None):
                return self._values.get(thing, "%undefined")
            case Value(data=data) if data is not None:
                small = data.size <= _LONGEST_SHOWN_CONSTANT
                return f"{thing.type}{{{', '.join(map(str, data.flat)) if small else '...'}}}"
            case TensorType():
                return f"{thing.dtype}[{self._show(thing.shape)[1:-1]}]"
            case Expr():
                return dims.describe(thing, self._name)
            case tuple():
                return f"({', '.join(map(self._show, thing))})"
            case str():
                return json.dumps(thing)
        return str(thing)
