"""How large each slot can become, so that a program with static inputs can run without allocating.

Every symbol has bounds, but those of a dim that a loop carries are only the limits of any dim.
Following the assignments gives better ones.
"""

from collections.abc import Sequence

from castiron.base.limits import MAX_DIM
from castiron.ir import Dim, Symbol, dims
from castiron.schedule.memory import MemoryPlan
from castiron.schedule.program import Allocate, Assign, Branch, Call, Program, Repeat, Step, Swap


def slot_capacities(program: Program, memory: MemoryPlan) -> tuple[int, ...] | None:
    """In bytes, for one thread. None if a size has no bound but the limit on dims."""
    if any(dims.static(type.shape) is None for type in program.inputs):
        return None
    bounds = _Bounds(memory)
    bounds.follow(program.steps)
    sizes = bounds.sizes
    # A loop swaps two slots' memory, so each needs room for what either can hold.
    while uneven := [pair for pair in bounds.swapped if sizes[pair[0]] != sizes[pair[1]]]:
        for first, second in uneven:
            sizes[first] = sizes[second] = max(sizes[first], sizes[second])
    return tuple(sizes) if bounds.bounded else None


class _Bounds:
    def __init__(self, memory: MemoryPlan) -> None:
        self._memory = memory
        self._highest: dict[Symbol, int] = {}
        self.sizes = [0] * memory.slot_count
        self.sizes[memory.arena_slot] = memory.arena_bytes
        self.swapped: list[tuple[int, int]] = []
        self.bounded = True

    def follow(self, steps: Sequence[Step]) -> None:
        slots = self._memory.slots
        for step in steps:
            match step:
                case Allocate(buffer, count, itemsize) if buffer in slots:
                    self._need(slots[buffer], count * itemsize)
                case Call(launch):
                    self._need(self._memory.scratch_slot, launch.scratch_bytes)
                case Swap(first, second):
                    self.swapped.append((slots[first], slots[second]))
                case Assign(values):
                    self._allow({symbol: self._most(dim) for symbol, dim in values.items()})
                case Branch(_, arms):
                    for arm in arms:
                        self.follow(arm)
                case Repeat(_, body):
                    self._repeat(body)

    def _repeat(self, body: Sequence[Step]) -> None:
        """A carried dim reaches at most its first value, plus the most that each trip can add."""
        *_, update = (step for step in body if isinstance(step, Assign))
        counters = (symbol for symbol, dim in update.values.items() if _counts_trips(symbol, dim))
        trips = min((counter.high + 1 for counter in counters), default=dims.INT64_MAX)
        first = {symbol: self._highest.pop(symbol, symbol.high) for symbol in update.values}
        later = {
            symbol: min(self._most(dim), first[symbol] + trips * max(self._most(dim - symbol), 0))
            for symbol, dim in update.values.items()
        }
        self._allow(first)
        self._allow(later)
        self.follow([step for step in body if step is not update])

    def _allow(self, values: dict[Symbol, int]) -> None:
        for symbol, value in values.items():
            self._highest[symbol] = min(
                max(value, self._highest.get(symbol, symbol.low)), symbol.high
            )

    def _most(self, dim: Dim) -> int:
        known = dims.symbols_of([dim]) & self._highest.keys()
        tighter = dims.substitute(dim, {x: Symbol(x.name, x.low, self._highest[x]) for x in known})
        return min(dims.upper_bound(dim), dims.upper_bound(tighter))

    def _need(self, slot: int, size: Dim) -> None:
        most = self._most(size)
        self.bounded &= isinstance(size, int) or most < MAX_DIM
        self.sizes[slot] = max(self.sizes[slot], most)


def _counts_trips(symbol: Symbol, update: Dim) -> bool:
    return symbol.limit is not None and update == symbol + 1
