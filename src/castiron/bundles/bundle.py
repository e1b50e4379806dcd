"""What a bundle holds, and where things are in the memory that its caller provides."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod

import xxhash
from onnx import helper

from castiron.base.abi import ALIGNMENT, WORD, aligned
from castiron.base.artifact import Interface, Port
from castiron.base.dtypes import Array
from castiron.codegen import Module
from castiron.schedule import Scheduled

_MAGIC = b"castiron weights"
STAMP_BYTES = ALIGNMENT


def dtype_number(port: Port) -> int:
    return int(helper.np_dtype_to_tensor_dtype(port.dtype))


def byte_count(port: Port) -> int:
    """Of a static tensor."""
    return prod(size or 0 for size in port.shape) * port.dtype.itemsize


def offsets_of(sizes: Iterable[int]) -> tuple[int, ...]:
    """Where each of some aligned blocks starts, and last where they end."""
    return (0, *itertools.accumulate(map(aligned, sizes)))


@dataclass(frozen=True)
class Regions:
    """The memory of the static entry point, as `offsets_of` gives it."""

    mutable: tuple[int, ...]
    """The inputs, then the outputs."""
    activations: tuple[int, ...]
    """The context, then the slots that are not outputs."""


@dataclass(frozen=True)
class Bundle:
    name: str
    interface: Interface
    programs: tuple[Scheduled, ...]
    """If the first speculates, a second runs the feeds for which it is wrong."""
    fixed: Mapping[str, Array]
    """Inputs whose values are compiled in."""

    @property
    def module(self) -> Module:
        return self.programs[0].module

    @cached_property
    def stamp(self) -> bytes:
        """Ties the object to its weights. At both ends of their file, it also shows a cut."""
        digest = xxhash.xxh3_128_digest(self.programs[-1].weights.data)
        return (_MAGIC + digest).ljust(STAMP_BYTES, b"\0")

    @property
    def weights_file(self) -> tuple[bytes | memoryview, ...]:
        return self.stamp, self.programs[-1].weights.data, self.stamp

    @property
    def weights_bytes(self) -> int:
        return sum(map(len, self.weights_file))

    @cached_property
    def regions(self) -> Regions | None:
        """None unless the model can run in memory of a fixed size."""
        program, *others = self.programs
        inputs, outputs = self.interface.inputs, self.interface.outputs
        if others or not program.capacities or any(None in port.shape for port in outputs):
            return None
        # The first slots are the outputs'.
        pairs = zip(outputs, program.capacities, strict=False)
        room = (max(byte_count(port), capacity) for port, capacity in pairs)
        context_bytes = program.manifest.context_words * WORD
        return Regions(
            mutable=offsets_of([*map(byte_count, inputs), *room]),
            activations=offsets_of([context_bytes, *program.capacities[len(outputs) :]]),
        )
