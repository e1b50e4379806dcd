"""The micro-kernel behind every matrix product and dense convolution: one tile, in registers.

It reads rows of the left matrix in place, through a table of addresses, and a packed panel of the
right one. Its sums go to a small buffer that stays in the first cache, so one copy of it serves a
whole model, whatever the epilogues are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from castiron.base.dtypes import INT64, UINT8, DType
from castiron.codegen import Function, Module, Pointer, Target, Val, Variable
from castiron.codegen.dot import Dot
from castiron.ir import dims
from castiron.ir.dims import Dim
from castiron.kernels.codings import PLAIN, Blocks, Coding
from castiron.kernels.tuned import CACHE_LINE, POINTERS_PER_VECTOR, cheapest

PAIRED_STEPS = 3
_SUMS_IN_FLIGHT = 8  # Two multipliers, each four cycles deep.


@dataclass(frozen=True)
class Tile:
    dtype: DType
    rows: int
    vectors: int
    lanes: int
    dot: Dot | None = None
    """If set, each element of either side is a 32-bit word of small integers."""
    paired: bool = False
    """Whether the first two of every three steps of depth share one multiply:

        a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1      (Winograd, 1968)

    With adders beside the multipliers, three steps take the time of two. The last two products are
    left in the sums, for `kernels.balanced` to take out.
    """

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def elements_per_step(self) -> int:
        return self.dot.group if self.dot else 1

    def cycles(self, rows: int, columns: int) -> float:
        """For one step of depth over a whole result, at two multiplies and two loads a cycle."""
        multiplies, loads = (0.78, 1.1) if self.paired else (1, 1.15)

        def one(height: int) -> float:
            sums = max(height * self.vectors, _SUMS_IN_FLIGHT)
            return max(multiplies * sums, loads * (height + self.vectors)) / 2 if height else 0

        whole, rest = divmod(rows, self.rows)
        return -(-columns // self.width) * (whole * one(self.rows) + one(rest))


def possible_tiles(
    target: Target, dtype: DType, dot: Dot | None = None, *, paired: bool = False
) -> list[Tile]:
    """The tallest of each width that fits the registers, in order of preference."""
    # Without an instruction that also adds, products need registers of their own.
    spare = dot.spare_registers(target) if dot else 2 if paired else int(not target.has_fma)
    lanes, registers = target.lanes(dtype), target.vector_registers - spare
    steps = PAIRED_STEPS if paired else 1
    widths = (2,) if paired else (4, 3, 5, 2, 1) if registers > 16 else (2, 3, 1)
    # One register for each sum, and for each step's vectors of the panel and its broadcast.
    heights = (min((registers - steps) // n - steps, POINTERS_PER_VECTOR) for n in widths)
    return [Tile(dtype, *size, lanes, dot, paired) for size in zip(heights, widths, strict=True)]


def choose_tile(
    target: Target, dtype: DType, rows: Dim, columns: Dim, dot: Dot | None = None
) -> Tile:
    """By the multiplying alone. `schedule.costs` weighs more, where the weights are known."""
    tiles = possible_tiles(target, dtype, dot)
    if not isinstance(columns, int):  # A narrow panel wastes little on whatever width comes.
        return next(tile for tile in tiles if tile.vectors == 2)
    return cheapest({tile: tile.cycles(dims.estimate(rows), columns) for tile in tiles})


@dataclass(frozen=True)
class TileWork:
    """The operands of one call."""

    rows: Val | Dim
    table: Pointer
    """The addresses of the rows: a vector of them for each tap."""
    depth: Val | Dim
    panel: Pointer
    sums: Pointer
    sums_stride: Val | Dim
    upcoming: Pointer
    """Weights that are needed next. Fetching them as the sums run hides the memory's delay."""
    upcoming_step: Val | Dim = 0
    taps: Val | Dim = 1
    start: Val | Dim = 0
    """Where along the rows to begin."""
    accumulate: Val | Dim = 0
    pairs: Val | Dim = 0
    """Whether a paired tile is to pair this time."""


def multiply(fn: Function, tile: Tile, work: TileWork, coding: Coding = PLAIN) -> None:
    assert coding == PLAIN or not tile.paired
    name = fn.module.shared((tile, coding), lambda: _define(fn.module, tile, coding))
    fn.call_void(name, *vars(work).values())


def most_rows(target: Target, tile: Tile, coding: Coding) -> int:
    """Decoding takes registers, and does not repay being repeated for many rows."""
    few = 1 if isinstance(coding, Blocks) else 4 if target.has_fma else 3
    return tile.rows if coding == PLAIN else min(tile.rows, few)


def expand(
    fn: Function, tile: Tile, coding: Coding, panel: Pointer, depth: Dim, plain: Pointer
) -> None:
    def define() -> str:
        own = Function(fn.module)
        source = own.pointer_parameter(tile.dtype)
        steps = own.integer_parameter()
        destination = own.pointer_parameter(tile.dtype)

        def store(step: Val, vectors: Sequence[Val]) -> None:
            for j, vector in enumerate(vectors):
                (destination + step * tile.width + j * tile.lanes).store(vector)

        coding.run(own, source, steps, tile.vectors, tile.lanes, store)
        return fn.module.define(own, "expand")

    fn.call_void(fn.module.shared((expand, tile, coding), define), panel, depth, plain)


def prefetch_step(tile: Tile, row_tiles: Dim) -> Dim:
    """How far to prefetch at each step, for all the row tiles together to cover the next panel."""
    return dims.minimum(dims.ceildiv(tile.width * tile.dtype.itemsize, row_tiles), CACHE_LINE)


def _define(module: Module, tile: Tile, coding: Coding) -> str:
    fn = Function(module)
    number, pointer = fn.integer_parameter, fn.pointer_parameter
    work = TileWork(
        rows=number(),
        table=pointer(INT64),
        depth=number(),
        panel=pointer(tile.dtype),
        sums=pointer(tile.dtype),
        sums_stride=number(),
        upcoming=pointer(UINT8),
        upcoming_step=number(),
        taps=number(),
        start=number(),
        accumulate=number(),
        pairs=number(),
    )
    for rows in range(most_rows(fn.target, tile, coding), 0, -1):
        with fn.when(fn.number(work.rows).eq(rows)):
            _emit_rows(fn, tile, coding, rows, work)
            fn.ret()
    return module.define(fn, f"tile_{tile.rows}x{tile.width}")


def _emit_rows(fn: Function, tile: Tile, coding: Coding, rows: int, work: TileWork) -> None:
    lanes, zero = tile.lanes, fn.constant(0, tile.dtype, tile.lanes)
    sums = {(i, j): fn.variable(zero) for i in range(rows) for j in range(tile.vectors)}

    def place(row: int, vector: int) -> Pointer:
        return work.sums + fn.number(work.sums_stride) * row + vector * lanes

    with fn.when(fn.number(work.accumulate).ne(0)):
        for at, total in sums.items():
            total.set(place(*at).load(lanes))
    ahead = fn.variable(work.upcoming.address())
    with fn.loop(work.taps) as tap:
        addresses = work.table + tap * POINTERS_PER_VECTOR
        inputs = [addresses[i].as_pointer(tile.dtype) + work.start for i in range(rows)]

        def fetch_ahead() -> None:
            if rows > 2:  # Fewer already read as fast as the memory can go.
                ahead.get().as_pointer(UINT8).prefetch(level=2)
            ahead.add(work.upcoming_step)

        def step(depth: Val, vectors: Sequence[Val]) -> None:
            fetch_ahead()
            for i, row in enumerate(inputs):
                activation = row[depth].splat(lanes)
                for j, weights in enumerate(vectors):
                    total = sums[i, j].get()
                    sums[i, j].set(
                        tile.dot.accumulate(total, activation, weights)
                        if tile.dot
                        else activation.fma(weights, total)
                    )
                    if coding != PLAIN:  # Or all its steps would be decoded at once.
                        sums[i, j].set(sums[i, j].get().pinned())

        panel, done = work.panel + tap * work.depth * tile.width, fn.constant(0)
        if tile.paired:
            done = fn.number(work.depth) / PAIRED_STEPS * PAIRED_STEPS * work.pairs
            _emit_pairs(fn, tile, inputs, panel, done, sums, fetch_ahead)
            inputs = [row + done for row in inputs]
        rest = fn.number(work.depth) - done
        coding.run(fn, panel + done * tile.width, rest, tile.vectors, lanes, step)
    for at, total in sums.items():
        place(*at).store(total.get())


def _emit_pairs(
    fn: Function,
    tile: Tile,
    inputs: Sequence[Pointer],
    panel: Pointer,
    depth: Val,
    sums: Mapping[tuple[int, int], Variable],
    fetch_ahead: Callable[[], None],
) -> None:
    lanes, steps = tile.lanes, range(PAIRED_STEPS)
    # Few sums would wait on each other, so then the third step has its own.
    few = len(sums) <= _SUMS_IN_FLIGHT
    thirds = {at: fn.variable(fn.constant(0, tile.dtype, lanes)) for at in sums} if few else sums
    with fn.loop(depth, step=PAIRED_STEPS) as first:
        here = panel + first * tile.width
        b0, b1, b2 = (
            [(here + (n * tile.width + j * lanes)).load(lanes) for j in range(tile.vectors)]
            for n in steps
        )
        for _ in steps:
            fetch_ahead()
        for i, row in enumerate(inputs):
            a0, a1, a2 = ((row + first)[n].splat(lanes) for n in steps)
            for j in range(tile.vectors):
                thirds[i, j].set(a2.fma(b2[j], thirds[i, j].get()))
                sums[i, j].set((a0 + b1[j]).fma(a1 + b0[j], sums[i, j].get()))
    for at in sums if few else ():
        sums[at].add(thirds[at].get())
