"""What the compiler is asked for and what it hands to the runtime."""

from dataclasses import dataclass, field
from enum import StrEnum

from castiron.base.dtypes import Array, DType


@dataclass(frozen=True)
class Placeholder:
    """An input or output of a model: a name and a type, without data."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """Each dim is a size, the file's name for it, or None. None as a whole for an unknown rank."""


@dataclass(frozen=True)
class Variant:
    """What a compiled program is specialised for, beyond the model itself."""

    shapes: tuple[tuple[str, tuple[int | None, ...]], ...] = ()
    """Pinned inputs. None leaves a dim dynamic, so an entry may give just the rank."""
    outputs: tuple[str, ...] | None = None
    fed_initializers: tuple[str, ...] = ()
    speculate: bool = True
    """Whether the compiler may assume what nearly always holds, and check it as it runs."""


class Blame(StrEnum):
    """Whose fault a failed check is."""

    INPUT = "input"
    RUN = "run"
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
    """Inputs that have a default, and are constants until someone feeds them."""
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    """All that the runtime needs to know about a model object."""

    signature: Signature
    failures: tuple[Failure, ...]
    context_words: int
    slot_count: int
    external_files: tuple[str, ...] = ()
    """The model's external data, relative to its folder."""


@dataclass(frozen=True)
class Artifact:
    manifest: Manifest
    code: bytes
    support_code: bytes
    weights: Array
    """One aligned block of bytes."""
