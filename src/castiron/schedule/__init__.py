"""Graph to machine code: choose kernels and layouts, fuse, plan memory, and write the driver."""

from dataclasses import dataclass

from castiron.base.abi import ENTRY
from castiron.base.artifact import Manifest
from castiron.base.dtypes import Array
from castiron.codegen import Module, Target
from castiron.ir import Region
from castiron.schedule.attention import select_attention
from castiron.schedule.capacities import slot_capacities
from castiron.schedule.driver import Driver
from castiron.schedule.fusion import fuse
from castiron.schedule.layout import choose_layouts
from castiron.schedule.lowering import lower
from castiron.schedule.memory import Weights, plan_memory
from castiron.schedule.selection import select_kernels


@dataclass(frozen=True)
class Scheduled:
    module: Module
    entry: str
    packed: Weights
    manifest: Manifest
    capacities: tuple[int, ...] | None
    """The most bytes that each slot can need on one thread, if asked for and known now."""
    is_random: bool

    @property
    def weights(self) -> Array:
        return self.packed.block


def schedule(
    graph: Region,
    target: Target,
    *,
    profile: bool = False,
    beside: Scheduled | None = None,
    find_capacities: bool = False,
) -> Scheduled:
    """A program `beside` another joins its module, and shares its kernels and weights."""
    module, entry = (beside.module, f"{beside.entry}.again") if beside else (Module(target), ENTRY)
    select_attention(graph, target)
    select_kernels(graph, target)
    layouts = choose_layouts(graph)
    program = lower(graph, layouts, fuse(graph, layouts), module)
    memory = plan_memory(program, beside.packed if beside else None)
    driver = Driver(module, memory, profile=profile)
    driver.define_entry(program, entry)
    manifest = Manifest(
        failures=tuple(driver.failures),
        host_calls=tuple(driver.host_calls),
        probes=tuple(driver.probes),
        context_words=driver.context_words,
        slot_count=memory.slot_count,
    )
    # Now or never: keeping the program for later would keep a second copy of the weights.
    capacities = slot_capacities(program, memory) if find_capacities else None
    return Scheduled(module, entry, memory.weights, manifest, capacities, driver.is_random)
