"""Reads a net, and finds which blobs its operators need. A name may be written many times."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from castiron.base.dtypes import FLOAT32, INT64, UINT8
from castiron.base.errors import ModelError
from castiron.base.limits import MAX_NESTING, MAX_NODES
from castiron.base.source import MAIN, SingleSource
from castiron.frontends.caffe2.schema import Message, NetDef
from castiron.frontends.files import explain, text_of

CONTROL = ("If", "While")


class Operator:
    """An If has its two nets. A While has one, which ends by computing the condition again."""

    def __init__(self, proto: Message, number: int, nets: Sequence[Net] = ()) -> None:
        self.type, self.number, self.nets = text_of(proto.type), number, nets
        self.inputs = list(map(text_of, proto.input))
        self.outputs = list(map(text_of, proto.output))
        self._proto = proto
        self.reads = {name: (self, at) for at, name in enumerate(self.inputs)}
        """The blobs that it takes from earlier operators, each with a reader and a position."""
        self.writes = self.always_writes = set(self.outputs)
        if nets:  # They use the blobs around them by name, whatever the operator lists.
            self.inputs = self.inputs[:1]
            self.reads = {name: reader for net in nets for name, reader in net.reads.items()}
            self.reads |= dict.fromkeys(self.inputs, (self, 0))
            self.writes = {name for net in nets for name in net.writes}
            self.always_writes = set()
            if self.type == "If":
                self.always_writes = nets[0].always_writes & nets[1].always_writes

    def arguments(self) -> dict[str, Any]:
        return {text_of(each.name): _value(each) for each in self._proto.arg}

    def __str__(self) -> str:
        name = text_of(self._proto.name) or next(iter(self.outputs + self.inputs), "")
        return f"node {name!r} ({self.type})"


class Net:
    def __init__(self, operators: Iterable[Operator]) -> None:
        self.operators = list(operators)
        self.reads: dict[str, tuple[Operator, int]] = {}
        self.writes: set[str] = set()
        self.always_writes: set[str] = set()
        for operator in self.operators:
            for name, reader in operator.reads.items():
                if name not in self.always_writes:
                    self.reads.setdefault(name, reader)
            self.writes |= operator.writes
            self.always_writes |= operator.always_writes

    def steps(self, wanted: Collection[str]) -> list[tuple[Operator, frozenset[str]]]:
        """The operators that `wanted` depends on, each with the blobs still needed after it.

        Until a branch may be open, only its own outputs are listed, which keeps this linear.
        """
        live, steps = self.writes.intersection(wanted), []
        straight = next((at for at, x in enumerate(self.operators) if x.nets), len(self.operators))
        for at, operator in reversed(list(enumerate(self.operators))):
            if own := live & operator.writes:
                steps.append((operator, frozenset(own if at < straight else live)))
                live -= operator.always_writes
                live |= self.writes.intersection(operator.reads)
        return steps[::-1]

    def pruned(self, wanted: Collection[str]) -> Net:
        return Net(operator for operator, _ in self.steps(wanted))

    def walk(self) -> Iterator[Operator]:
        for operator in self.operators:
            yield operator
            for net in operator.nets:
                yield from net.walk()


@dataclass(frozen=True)
class NetFile:
    net: Net
    inputs: list[str]
    """Weights and true inputs alike, and sometimes blobs that nothing makes or reads."""
    outputs: list[str]


def read_net(source: SingleSource) -> NetFile:
    content, is_text = bytes(source.read(MAIN)), ".pbtxt" in PurePath(source.name).name
    try:
        if is_text:
            proto = NetDef()
            text_format.Parse(content.decode("utf-8-sig"), proto, allow_unknown_field=True)
        else:
            proto = NetDef.FromString(content)
        if not all(operator.type for operator in proto.op):
            raise ValueError("an operator has no type")
    except (DecodeError, text_format.ParseError, ValueError, RecursionError) as error:
        problem = explain(content, error, is_text=is_text)
        raise ModelError(f"{source.name} is not a Caffe2 net: {problem}") from None
    sides = (proto.external_input, proto.external_output)
    return NetFile(_net(proto, 0), *(list(dict.fromkeys(map(text_of, side))) for side in sides))


def is_net(source: SingleSource) -> bool:
    try:
        return bool(read_net(source).net.operators)
    except ModelError:
        return False


def _net(proto: Message, depth: int) -> Net:
    if depth > MAX_NESTING:
        raise ModelError(f"nets nest deeper than the limit of {MAX_NESTING}")
    if len(proto.op) > MAX_NODES:
        raise ModelError(f"a net has more than {MAX_NODES} operators")
    operators: list[Operator] = []
    for number, each in enumerate(proto.op):
        nets = []
        if each.type == "If":
            nets = [
                _subnet(each, "then_net", depth),
                _subnet(each, "else_net", depth, needed=False),
            ]
        elif each.type == "While":
            body = _subnet(each, "loop_net", depth).operators
            test = _subnet(each, "cond_net", depth, needed=False).operators
            operators += test  # The condition is also computed before the first iteration.
            nets = [Net(body + test)]
        operators.append(Operator(each, number, nets))
    return Net(operators)


def _subnet(operator: Message, name: str, depth: int, *, needed: bool = True) -> Net:
    found = [each.n for each in operator.arg if each.name == name]
    if needed and not (found and operator.input):
        raise ModelError(f"{operator.type} needs a condition as its input, and a {name!r}")
    return _net(found[0], depth + 1) if found else Net([])


def _value(argument: Message) -> Any:
    """An argument has no type of its own, so one with no values is an empty list."""
    kinds = {field.name: value for field, value in argument.ListFields() if field.name != "name"}
    value: Any
    kind, value = next(iter(kinds.items()), ("ints", []))
    if argument.name == "values":  # The elements of a fill, which may be many.
        if kind in ("s", "strings"):
            return np.frombuffer(value if kind == "s" else b"".join(value), UINT8)
        if kind in ("floats", "ints"):
            return np.array(value, FLOAT32 if kind == "floats" else INT64)
    if kind in ("floats", "ints", "strings"):
        return list(value)
    return text_of(value) if kind == "s" else value
