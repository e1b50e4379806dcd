"""The SSA graph: typed values, nodes that apply primitives to them, and nested regions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

from castiron.base.dtypes import Array, DType, name_of
from castiron.ir import dims
from castiron.ir.dims import Dim, Expr, Shape, Symbol


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"{name_of(self.dtype)}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Primitive:
    """An operation and its attributes. Each subclass holds a shape rule and a meaning."""

    pure: ClassVar[bool] = True
    """Whether it may be merged with an equal node, and dropped when unused."""
    moves_only: ClassVar[bool] = False
    """Whether it only rearranges elements, so that `evaluate` also works on arrays of dims."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        """The result types. It asserts what the builder functions have already checked."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Array | None:
        """The result in NumPy, for constant folding. None for what is never folded."""
        return None

    def defines(self) -> tuple[Symbol, ...]:
        """The symbols that get their values from this node."""
        return ()

    def map_dims(self, function: Callable[[Dim], Dim]) -> Self:
        """A copy with `function` applied to each symbolic attribute."""

        def visit(attribute: Any) -> Any:
            if isinstance(attribute, tuple):
                return tuple(map(visit, attribute))
            return function(attribute) if isinstance(attribute, Expr) else attribute

        changes = {name: new for name, old in vars(self).items() if (new := visit(old)) != old}
        return dataclasses.replace(self, **changes) if changes else self

    def dims(self) -> list[Dim]:
        """The symbolic attributes."""
        found: list[Dim] = []

        def collect(dim: Dim) -> Dim:
            found.append(dim)
            return dim

        self.map_dims(collect)
        return found


P = TypeVar("P", bound=Primitive)
Operand: TypeAlias = "Value | Dim | float"


class Arithmetic(Protocol):
    def elementwise(self, operation: str, *operands: Operand) -> Value: ...


active_builder: ContextVar[Arithmetic] = ContextVar("active_builder")
"""Where Python's operators on values put their nodes."""


def _operator(operation: str, *, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(value: Value, other: Operand) -> Value:
        operands = (other, value) if swapped else (value, other)
        return active_builder.get().elementwise(operation, *operands)

    return apply


class Value:
    """A tensor: the result of a node, the parameter of a region, or a constant.

    `==` compares identity. The other operators broadcast as NumPy's do; `/` truncates integers.
    """

    __slots__ = ("data", "node", "type")

    def __init__(self, type: TensorType, node: Node | None = None, data: Array | None = None):
        self.type, self.node, self.data = type, node, data

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.type.shape)

    def made_by(self, kind: type[P]) -> P | None:
        """The primitive that produced this value, if it is a `kind`."""
        return self.node.op if self.node and isinstance(self.node.op, kind) else None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.node.inputs if self.node else ()

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("at_most"), _operator("at_most", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")

    def __neg__(self) -> Value:
        return active_builder.get().elementwise("neg", self)

    def __invert__(self) -> Value:
        return active_builder.get().elementwise("not", self)

    def __repr__(self) -> str:
        return f"<{self.type}>"


class Node:
    __slots__ = ("inputs", "op", "outputs", "regions", "source")

    def __init__(
        self,
        op: Primitive,
        inputs: tuple[Value, ...],
        source: str,
        regions: tuple[Region, ...] = (),
    ) -> None:
        self.op, self.inputs, self.regions = op, inputs, regions
        self.source = source
        """The node of the model that this one came from, as messages name it."""
        self.outputs = tuple(Value(type, self) for type in op.infer(*(x.type for x in inputs)))


@dataclass(eq=False)
class Region:
    """Nodes in execution order. They may use the values and symbols of enclosing regions."""

    parameters: tuple[Value, ...] = ()
    symbols: tuple[Symbol, ...] = ()
    """Defined on entry, such as the dims of the parameters."""
    nodes: list[Node] = field(default_factory=list)
    results: tuple[Value, ...] = ()

    def walk(self) -> Iterator[Node]:
        """Every node, each before the nodes of its own regions."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()
