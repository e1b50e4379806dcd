"""Gives each buffer a place, such that buffers that are never live together share memory.

Buffers of static size get offsets in one arena. The others get slots: blocks that grow at run time
to the largest size asked of them, so that nothing is allocated once shapes are steady. Constants
go into one block of weights, in the order of their use.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash

from castiron.base.abi import ALIGNMENT, aligned
from castiron.base.arrays import aligned_empty
from castiron.base.dtypes import UINT8, Array
from castiron.ir import Dim, dims
from castiron.kernels.kernel import Address, Argument
from castiron.schedule.program import (
    Allocate,
    Branch,
    Buffer,
    Call,
    CallHost,
    Program,
    Read,
    Repeat,
    Step,
    Swap,
)

_SIMILAR_SIZE = 8  # Sharing a slot across a wider ratio would make every slot a large one.


@dataclass(frozen=True)
class Weights:
    block: Array
    parts: tuple[slice, ...]
    """Where each constant is."""


@dataclass
class MemoryPlan:
    weights: Weights
    weight_offsets: dict[Buffer, int]
    arena_bytes: int
    arena_offsets: dict[Buffer, int]
    slot_count: int
    slots: dict[Buffer, int]
    arena_slot: int
    scratch_slot: int


@dataclass
class _Life:
    first: int = -1
    last: int = -1
    sizes: list[Dim] = field(default_factory=list)


def plan_memory(program: Program, earlier: Weights | None = None) -> MemoryPlan:
    """The weights start with `earlier`, another program's, and repeat none of its constants."""
    lives: dict[Buffer, _Life] = defaultdict(_Life)
    _trace(program.steps, lives, 0)
    static: dict[Buffer, _Life] = {}
    dynamic: dict[Buffer, _Life] = {}
    for buffer, life in lives.items():
        if buffer.data is None and buffer.input is None and buffer.output is None:
            (static if _fits_arena(buffer, life) else dynamic)[buffer] = life
    constants = {buffer: buffer.data for buffer in lives if buffer.data is not None}
    slots = {buffer: number for number, (buffer, _) in enumerate(program.outputs)}
    arena_slot, scratch_slot, first_shared = range(len(slots), len(slots) + 3)
    slots |= {buffer: first_shared + number for buffer, number in _share_slots(dynamic).items()}
    slot_count = max([scratch_slot, *slots.values()]) + 1
    packed, arena = _pack_weights(constants, earlier), _plan_arena(static)
    return MemoryPlan(*packed, *arena, slot_count, slots, arena_slot, scratch_slot)


def _fits_arena(buffer: Buffer, life: _Life) -> bool:
    return bool(dims.static(life.sizes)) and not buffer.carried


def _buffers(step: Step) -> Iterator[Buffer]:
    match step:
        case Allocate():
            yield step.buffer
        case Swap():
            yield from (step.first, step.second)
        case Call():
            yield from _addressed(step.launch.arguments)
        case CallHost():
            yield from _addressed(step.arguments)
        case Read():
            yield from _addressed([step.start])


def _addressed(arguments: Sequence[Argument]) -> Iterator[Buffer]:
    for argument in arguments:
        if isinstance(argument, Address) and isinstance(argument.buffer, Buffer):
            yield argument.buffer


def _trace(steps: Sequence[Step], lives: dict[Buffer, _Life], time: int) -> int:
    """Record when buffers are used, from `time` on, and return the time afterwards."""
    for step in steps:
        time += 1
        for buffer in _buffers(step):
            life = lives[buffer]
            life.first, life.last = time if life.first < 0 else life.first, time
        if isinstance(step, Allocate):
            lives[step.buffer].sizes.append(step.count * step.itemsize)
        elif isinstance(step, Branch):
            for arm in step.arms:
                time = _trace(arm, lives, time)
        elif isinstance(step, Repeat):
            start, time = time, _trace(step.body, lives, time)
            for life in lives.values():  # What the body reads from outside, it reads each time.
                if life.first < start < life.last:
                    life.last = time
    return time


def _digest(data: Array) -> bytes:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(data).reshape(-1).view(UINT8).data)


def _pack_weights(
    constants: dict[Buffer, Array], earlier: Weights | None
) -> tuple[Weights, dict[Buffer, int]]:
    earlier = earlier or Weights(np.empty(0, UINT8), ())
    known = {_digest(earlier.block[part]): part.start for part in earlier.parts}
    offsets, parts, size = {}, {}, earlier.block.size
    for buffer, data in constants.items():
        offsets[buffer] = known.get(_digest(data), size) if known else size
        if offsets[buffer] == size:
            parts[buffer], size = slice(size, size + data.nbytes), size + aligned(data.nbytes)
    block = aligned_empty((max(size, ALIGNMENT),))
    block[: earlier.block.size], block[size:] = earlier.block, 0
    for buffer, part in parts.items():
        data = constants[buffer]
        block[part].view(data.dtype).reshape(data.shape)[...] = data
        block[part.stop : aligned(part.stop)] = 0
    return Weights(block, (*earlier.parts, *parts.values())), offsets


def _plan_arena(lives: dict[Buffer, _Life]) -> tuple[int, dict[Buffer, int]]:
    """First fit, in order of time: low addresses are reused soonest, while still cached."""
    offsets, size = {}, 0
    live: list[tuple[int, int, int]] = []  # Start, end, last use.
    for buffer, life in lives.items():
        live = sorted(entry for entry in live if entry[2] >= life.first)
        needed, offset = aligned(max(map(dims.upper_bound, life.sizes))), 0
        for start, end, _ in live:
            if offset + needed <= start:
                break
            offset = max(offset, end)
        live.append((offset, offset + needed, life.last))
        offsets[buffer], size = offset, max(size, offset + needed)
    return size, offsets


def _share_slots(lives: dict[Buffer, _Life]) -> dict[Buffer, int]:
    slots: dict[Buffer, int] = {}
    tenants: list[tuple[int, int]] = []  # For each slot: its likely size, and its last use so far.
    for buffer, life in lives.items():
        likely = max(map(dims.estimate, life.sizes))
        ratios = {
            slot: max(size / likely, likely / size)
            for slot, (size, last) in enumerate(tenants)
            if last < life.first
        }
        slot = min(ratios, key=lambda slot: (ratios[slot], -tenants[slot][1]), default=-1)
        if slot < 0 or ratios[slot] > _SIMILAR_SIZE:
            slot = len(tenants)
            tenants.append((likely, 0))
        tenants[slot] = max(tenants[slot][0], likely), life.last
        slots[buffer] = slot
    return slots
