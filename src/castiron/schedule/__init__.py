"""Graph to machine code: choose kernels and layouts, fuse, plan memory, and write the driver."""

from dataclasses import dataclass

from castiron.base.artifact import Manifest
from castiron.base.dtypes import Array
from castiron.codegen import Module, Target
from castiron.ir import Region
from castiron.schedule.attention import select_attention
from castiron.schedule.driver import Driver
from castiron.schedule.fusion import fuse
from castiron.schedule.layout import choose_layouts
from castiron.schedule.lowering import lower
from castiron.schedule.memory import plan_memory
from castiron.schedule.selection import select_kernels


@dataclass(frozen=True)
class Scheduled:
    module: Module
    weights: Array
    manifest: Manifest


def schedule(graph: Region, target: Target, *, profile: bool = False) -> Scheduled:
    module = Module(target)
    select_attention(graph, target)
    select_kernels(graph, target)
    layouts = choose_layouts(graph)
    program = lower(graph, layouts, fuse(graph, layouts), module)
    memory = plan_memory(program)
    driver = Driver(module, memory, profile=profile)
    driver.define_entry(program)
    tables = tuple(driver.failures), tuple(driver.host_calls), tuple(driver.probes)
    manifest = Manifest(*tables, driver.context_words, memory.slot_count)
    return Scheduled(module, memory.weights, manifest)
