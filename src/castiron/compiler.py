"""The whole way from a model file to object code."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from castiron.base.artifact import Artifact, Interface, Question, Variant
from castiron.base.cpu import Cpu
from castiron.base.errors import Cause, ModelError
from castiron.base.source import Source
from castiron.codegen import Target
from castiron.codegen.support import support_code
from castiron.frontends.formats import read_model
from castiron.passes import optimise
from castiron.schedule import Scheduled, schedule

Watcher = Callable[[tuple[str, ...]], None]
"""Hears the locations of a model's external data."""

_LARGE_FILE = 2**22
_RECURSION_LIMIT = 5000  # A fused kernel is a tree of up to a few hundred terms.


def compile_variant(
    source: Source, variant: Variant, cpu: Cpu, *, before_reading: Watcher | None = None
) -> tuple[Artifact | Question, tuple[str, ...]]:
    """The result, and the locations of the model's external data."""
    with compiling():
        built, locations = schedule_variant(source, variant, cpu, before_reading=before_reading)
        if isinstance(built, Question):
            return built, locations
        interface, scheduled = built
        code, support = scheduled.module.object_code(), support_code(Target(cpu))
    return Artifact(interface, scheduled.manifest, code, support, scheduled.weights), locations


def schedule_variant(
    source: Source,
    variant: Variant,
    cpu: Cpu,
    beside: Scheduled | None = None,
    *,
    before_reading: Watcher | None = None,
    find_capacities: bool = False,
) -> tuple[tuple[Interface, Scheduled] | Question, tuple[str, ...]]:
    """All of `compile_variant` that comes before LLVM. Call it while `compiling`."""
    model = read_model(source, variant)
    locations = model.external_locations
    if before_reading:
        before_reading(locations)
    imported = model.build()
    # Nodes and values refer to each other, so only a collection frees the weights in them.
    large = bool(locations) or model.file_bytes > _LARGE_FILE
    del model
    if large:
        gc.collect()
    if isinstance(imported, Question):
        return imported, locations
    graph, interface = imported
    optimise(graph)
    target = Target(cpu, variant.precision)
    scheduled = schedule(
        graph, target, profile=variant.profile, beside=beside, find_capacities=find_capacities
    )
    del imported, graph
    if large:
        gc.collect()
    return (interface, scheduled), locations


@contextmanager
def compiling() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    except MemoryError:
        raise ModelError(
            "there is not enough memory to compile the model", cause=Cause.OUT_OF_MEMORY
        ) from None
    finally:
        sys.setrecursionlimit(limit)
