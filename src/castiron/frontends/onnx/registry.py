"""Maps operators to the functions that build them. `frontends.lowering` calls them."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol, TypeAlias, TypeVar

import onnx

from castiron.base.dtypes import DType
from castiron.frontends.lowering import Lowering, expect
from castiron.frontends.onnx.files import dtype_of
from castiron.ir import Dim
from castiron.ops.containers import Item

ML, MICROSOFT, TRAINING = "ai.onnx.ml", "com.microsoft", "ai.onnx.preview.training"
NEWEST_OPSETS = {"": 29, ML: 5, MICROSOFT: 1, TRAINING: 1, "ai.onnx.preview": 1}
"""The newest versions that the lowerings were checked against."""

_HINTS = ("consumed_inputs",)  # About memory, in the first opset.

Type: TypeAlias = Annotated[DType | None, lambda x: dtype_of(x) if expect(x, int) else None]


@typing.runtime_checkable
class Body(Protocol):
    """A graph attribute. Calling it builds it in place."""

    input_types: Sequence[onnx.TypeProto]
    output_types: Sequence[onnx.TypeProto]

    def __call__(self, *arguments: Item) -> list[Item]: ...


@dataclass(frozen=True)
class Choice:
    """What a lowering returns to have one of two graphs give its results."""

    condition: Dim
    if_true: Body
    if_false: Body


@dataclass(frozen=True)
class Site:
    """A parameter named `site` receives this."""

    opset: int
    outputs: int


Results: TypeAlias = Item | Sequence[Item | None] | Choice
F = TypeVar("F", bound=Callable[..., Results])
LOWERINGS: dict[tuple[str, str], list[tuple[range, Lowering]]] = {}


def lowers(
    *operators: str, domain: str = "", since: int = 1, until: int | None = None, widens: bool = True
) -> Callable[[F], F]:
    """`until` is the last opset that the function serves."""

    def register(function: F) -> F:
        opsets = range(since, (until or NEWEST_OPSETS[domain]) + 1)
        for operator in operators:
            lowering = Lowering(function, widens, _HINTS)
            LOWERINGS.setdefault((domain, operator), []).append((opsets, lowering))
        return function

    return register


def moves(*operators: str, since: int = 1, until: int | None = None) -> Callable[[F], F]:
    """`lowers`, for an operator that only rearranges elements of any dtype."""
    return lowers(*operators, since=since, until=until, widens=False)


def find_lowering(domain: str, operator: str, opset: int) -> Lowering | None:
    versions = LOWERINGS.get((domain, operator), ())
    return next((lowering for opsets, lowering in versions if opset in opsets), None)
