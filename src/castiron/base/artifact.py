"""What the compiler is asked for and what it hands to the runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, TypeAlias

from castiron.base.dtypes import Array, DType

Container: TypeAlias = Literal["optional", "sequence", "map"]
Precision: TypeAlias = Literal["full", "fast"]


@dataclass(frozen=True)
class Placeholder:
    """An input or output of a model: a name and a type, without data."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """Each dim is a size, the file's name for it, or None. None as a whole for an unknown rank."""
    containers: tuple[Container, ...] = ()
    """What holds the tensors that `dtype` and `shape` describe, outermost first."""
    key_dtype: DType | None = None
    """The dtype of a map's keys."""


@dataclass(frozen=True)
class Unknown:
    """Something about an input that the compiler must know, and only a feed can tell."""

    name: str
    aspect: Literal["presence", "dtype", "rank", "size", "value"]
    axis: int = 0

    def __str__(self) -> str:
        what = f"size of axis {self.axis}" if self.aspect == "size" else self.aspect
        return f"the {what} of the input {self.name!r}"


@dataclass(frozen=True)
class Variant:
    """What a compiled program is specialised for, beyond the model itself."""

    shapes: tuple[tuple[str, tuple[int | None, ...]], ...] = ()
    """Pinned inputs. None leaves a dim dynamic, so an entry may give just the rank."""
    outputs: tuple[str, ...] | None = None
    fed_initializers: tuple[str, ...] = ()
    answers: tuple[tuple[Unknown, Any], ...] = ()
    """A bool for presence, a dtype, an int for a rank or size, and (shape, bytes) for a value."""
    speculate: bool = True
    """Whether the compiler may assume what nearly always holds, and check it as it runs."""
    profile: bool = False
    """Whether each kernel is timed."""
    precision: Precision = "full"
    dtypes: tuple[tuple[str, DType], ...] = ()
    """Of inputs whose file does not say."""
    quantised: tuple[tuple[str, float, int], ...] = ()
    """The scale and zero point of inputs that are fed as codes."""

    def answering(self, answers: Mapping[Unknown, Any]) -> "Variant":
        return replace(self, answers=(*self.answers, *answers.items()))


class Blame(StrEnum):
    """Whose fault a failed check is."""

    RUN = "run"  # The model's or the feed's.
    SPECULATION = "speculation"  # Ours: the run is repeated on a variant without speculation.


@dataclass(frozen=True)
class Failure:
    """The message of a run-time check."""

    blame: Blame
    place: str
    problem: str
    """A `str.format` template for the reported values."""


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Placeholder, ...]
    outputs: tuple[Placeholder, ...]
    initializers: tuple[Placeholder, ...] = ()
    """Inputs that have a default, and are constants until someone feeds them.

    One that is also among `inputs` is likely to be fed, but need not be.
    """
    metadata: dict[str, str] = field(default_factory=dict)
    host_ops: tuple[str, ...] = ()
    untyped: frozenset[str] = frozenset()
    """Inputs whose dtype is only the likely one. An array of another compiles a new variant."""
    hint: str = ""
    """Follows the names of missing inputs in a message."""


@dataclass(frozen=True)
class Port:
    """A tensor that crosses the calling convention. A container takes several: see `abi`."""

    name: str
    dtype: DType
    shape: tuple[int | None, ...]


@dataclass(frozen=True)
class HostCall:
    """A function of `runtime.host` that the model calls, and the types that it passes."""

    function: str
    attributes: tuple[tuple[str, Any], ...]
    operands: tuple[Port, ...]
    results: tuple[Port, ...]
    place: str


@dataclass(frozen=True)
class Interface:
    """A compiled model as its caller sees it."""

    signature: Signature
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    strings: tuple[str, ...]
    """The first entries of each run's `StringTable`."""


@dataclass(frozen=True)
class Probe:
    """A timed kernel. The context has its `abi.Counter`s, from `word` on."""

    kernel: str
    sources: tuple[str, ...]
    result: str
    word: int


@dataclass(frozen=True)
class Manifest:
    """What the runtime needs to know about the inside of a model object."""

    failures: tuple[Failure, ...]
    host_calls: tuple[HostCall, ...]
    probes: tuple[Probe, ...]
    context_words: int
    slot_count: int

    @property
    def speculates(self) -> bool:
        return any(failure.blame is Blame.SPECULATION for failure in self.failures)


@dataclass(frozen=True)
class Artifact:
    interface: Interface
    manifest: Manifest
    code: bytes
    support_code: bytes
    weights: Array
    """One aligned block of bytes."""


@dataclass(frozen=True)
class Question:
    """The compiler's reply when a variant leaves too much open."""

    signature: Signature
    unknowns: tuple[Unknown, ...]
