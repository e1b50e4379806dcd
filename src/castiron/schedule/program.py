"""A model as a list of steps on buffers: what is left once kernels are chosen and generated."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from castiron.base.artifact import HostCall
from castiron.base.dtypes import Array
from castiron.ir import Dim, Shape, Symbol, TensorType
from castiron.ir import primitives as p
from castiron.kernels.kernel import Address, Argument, Launch


@dataclass(eq=False)
class Buffer:
    """Some memory. Without any of these fields set, the memory plan may put it anywhere."""

    data: Array | None = None
    input: int | None = None
    output: int | None = None
    carried: bool = False
    """Whether a loop swaps or grows it."""


@dataclass(frozen=True)
class Allocate:
    buffer: Buffer
    count: Dim
    itemsize: int
    keep_contents: bool
    source: str
    """The node to name if there is no memory for it."""


@dataclass(frozen=True)
class Call:
    launch: Launch
    sources: tuple[str, ...]
    result: TensorType
    flops: Dim
    """As the plain algorithm would count them."""
    bytes: Dim


@dataclass(frozen=True)
class CallHost:
    """Hands words to `runtime.host`, which may overwrite the first of them to define symbols."""

    call: HostCall | None
    """None fetches the results of the call before."""
    arguments: tuple[Argument, ...]
    symbols: tuple[Symbol, ...] = ()


@dataclass(frozen=True)
class Read:
    """Gives symbols the values of consecutive int64 elements."""

    symbols: tuple[Symbol, ...]
    start: Address


@dataclass(frozen=True)
class Assign:
    """Gives symbols new values, all at once."""

    values: dict[Symbol, Dim]


@dataclass(frozen=True)
class Swap:
    first: Buffer
    second: Buffer


@dataclass(frozen=True)
class Verify:
    check: p.Check
    source: str


@dataclass(frozen=True)
class Branch:
    condition: Dim
    arms: tuple[list[Step], ...]


@dataclass(frozen=True)
class Repeat:
    condition: Dim
    body: list[Step]


Step: TypeAlias = (
    Allocate | Call | CallHost | Read | Assign | Swap | Verify | p.Draw | Branch | Repeat
)


@dataclass
class Program:
    inputs: list[TensorType]
    outputs: list[tuple[Buffer, Shape]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
