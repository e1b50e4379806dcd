"""Primitives that decide what runs. Their conditions and counts are dims, not tensors."""

from dataclasses import dataclass

from castiron.base.artifact import Blame, HostCall
from castiron.base.dtypes import INT64
from castiron.ir.dims import Dim, Shape, Symbol
from castiron.ir.graph import Primitive, TensorType


@dataclass(frozen=True)
class ToDims(Primitive):
    """Reads a small integer tensor into symbols."""

    symbols: tuple[Symbol, ...]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        assert operands == (TensorType(INT64, (len(self.symbols),)),)
        return ()

    def defines(self) -> tuple[Symbol, ...]:
        return self.symbols


@dataclass(frozen=True)
class Check(Primitive):
    """Stops the run unless the condition holds. `values` fill the `{}` in `problem`."""

    condition: Dim
    problem: str
    values: Shape
    blame: Blame
    pure = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return ()


@dataclass(frozen=True)
class Draw(Primitive):
    """Defines a key that differs at each execution. A seed makes the series of keys repeatable."""

    key: Symbol
    seed: int | None
    pure = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return ()

    def defines(self) -> tuple[Symbol, ...]:
        return (self.key,)


@dataclass(frozen=True)
class Host(Primitive):
    """Calls Python, for work on text and image files. `symbols` are the results' unknown dims."""

    call: HostCall
    types: tuple[TensorType, ...]
    symbols: tuple[Symbol, ...]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.types

    def defines(self) -> tuple[Symbol, ...]:
        return self.symbols


@dataclass(frozen=True)
class If(Primitive):
    """Runs the first of two regions if the condition holds, and otherwise the second.

    Each of `symbols` is a dim of the results, and takes its value from the region that ran.
    """

    condition: Dim
    types: tuple[TensorType, ...]
    symbols: tuple[Symbol, ...]
    pure = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.types

    def defines(self) -> tuple[Symbol, ...]:
        return self.symbols


@dataclass(frozen=True)
class Loop(Primitive):
    """Runs its region on the operands, then on the region's own results, and so on.

    It starts if `enter` holds, and goes on while `proceed` (a dim of the region) does, at most
    `limit` times. The region's first symbol counts iterations; the others are those dims of its
    parameters that change. `trips` and `symbols` are their values when the loop ends.
    """

    limit: Dim
    enter: Dim
    proceed: Dim
    types: tuple[TensorType, ...]
    trips: Symbol
    symbols: tuple[Symbol, ...]
    pure = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        assert [x.dtype for x in operands] == [x.dtype for x in self.types]
        return self.types

    def defines(self) -> tuple[Symbol, ...]:
        return (self.trips, *self.symbols)
