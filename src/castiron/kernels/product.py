"""Matrix products with a packed right side. A convolution is one whose left side is a window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from castiron import ir
from castiron.base.dtypes import FLOAT32, INT64, UINT8
from castiron.codegen import Pointer, Target, Val
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape, Symbol
from castiron.ir.graph import TensorType, Value
from castiron.ir.primitives.views import delinearize
from castiron.kernels import balanced
from castiron.kernels.blocks import RowSplit, run_blocks
from castiron.kernels.codings import PLAIN, Coding, Shorts
from castiron.kernels.kernel import Kernel, Launch
from castiron.kernels.terms import Reader, any_index
from castiron.kernels.tile import (
    PAIRED_STEPS,
    Tile,
    TileWork,
    expand,
    most_rows,
    multiply,
    prefetch_step,
)
from castiron.kernels.tuned import (
    POINTERS_PER_VECTOR,
    Epilogue,
    PaddedRows,
    Tuned,
    find_row,
    start_of_row,
)

_PANEL_BYTES = 2**17  # Of a panel, at a time: with the next one, it leaves the cache to the rows.
_FEWEST_ROWS, _MOST_ROWS = 64, 256  # In a full block.
_TILES_THAT_REPAY_A_PANEL = 8
_WANTED_TASKS = 32


def pack(matrix: Value, tile: Tile) -> Value:
    """[..., k, n] as [..., panels, k, width], filled up with zeros."""
    *outer, columns = matrix.shape
    panels = dims.ceildiv(columns, tile.width)
    padded = ir.pad(matrix, {matrix.rank - 1: (0, panels * tile.width - columns)})
    return ir.move_axis(ir.reshape(padded, [*outer, panels, tile.width]), -2, -3)


def split_rows(target: Target, tile: Tile, rows: Dim, row_words: int, panels: Dim) -> RowSplit:
    fitting = target.private_cache_bytes // 3 // (row_words * tile.dtype.itemsize)
    most_tiles = min(max(fitting, _FEWEST_ROWS), _MOST_ROWS) // tile.rows
    for_balance = dims.ceildiv(_WANTED_TASKS, dims.maximum(panels, 1))
    repaying = dims.ceildiv(rows, tile.rows) // _TILES_THAT_REPAY_A_PANEL
    return RowSplit(rows, tile.rows, most_tiles, dims.minimum(for_balance, repaying))


@dataclass(frozen=True)
class Product(Tuned):
    """[batch..., rows..., taps..., depth] times [batch..., panels, taps * depth, width], dense."""

    tap_rank: int
    columns: Dim
    tile: Tile
    coding: Coding = PLAIN
    """Any other is for products without taps."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        lhs = operands[0]
        return (TensorType(self.tile.dtype, (*lhs.shape[: -1 - self.tap_rank], self.columns)),)

    def operations(self, *operands: Value) -> Dim:
        return (
            2 * self._result_size(operands) * dims.product(operands[0].shape[-1 - self.tap_rank :])
        )

    def emit(self, k: Kernel, operands: Sequence[Value], epilogue: Epilogue) -> Launch:
        return _ProductKernel(k, self, operands, epilogue).launch()


@dataclass(frozen=True)
class BalancedProduct(Product):
    """Two more operands: [batch..., `ByDepth`, depth + margin] and [batch..., panels, `ByColumn`,
    width], both dense. With a 16-bit tile, the left side is still float32."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(FLOAT32, super().infer(*operands)[0].shape),)

    def emit(self, k: Kernel, operands: Sequence[Value], epilogue: Epilogue) -> Launch:
        return _BalancedKernel(k, self, operands, epilogue).launch()


class _ProductKernel:
    """A task multiplies a block of rows, which stays in the cache, by one panel."""

    name = "product"

    def __init__(self, k: Kernel, op: Product, operands: Sequence[Value], epilogue: Epilogue):
        lhs, self.packed, *self.others = operands
        self.k, self.tile, self.coding, self.epilogue = k, op.tile, op.coding, epilogue
        *batch, self.panels, _, _ = self.packed.shape
        first_tap = lhs.rank - 1 - op.tap_rank
        self.batch, self.row_shape = tuple(batch), lhs.shape[len(batch) : first_tap]
        self.tap_shape, self.run = _merge_taps(epilogue.read, lhs, first_tap)
        self.rows, (self.taps, self.depth) = dims.product(self.row_shape), self._steps()
        self.columns = epilogue.columns(k, op.columns, op.tile.lanes, op.tile.vectors)
        self.inputs = PaddedRows(k, epilogue.read, lhs, self.run)

        # Neighbouring windows overlap, so further taps add little to a block's footprint.
        row_words = dims.estimate(self.depth * dims.minimum(self.taps, 2))
        panels = dims.product(batch) * self.panels
        self.split = split_rows(k.target, op.tile, self.rows, row_words, panels)
        self.blocks, self.most_tiles = self.split.blocks, self.split.most_tiles
        self.table = k.scratch(self.most_tiles * self.taps * POINTERS_PER_VECTOR, INT64)
        self.sums = k.scratch(self.most_tiles * op.tile.rows * op.tile.width, op.tile.dtype)

    def _steps(self) -> tuple[Dim, Dim]:
        """The taps and the depth, as the tile sees them."""
        return dims.product(self.tap_shape), self.run // self.tile.elements_per_step

    def launch(self) -> Launch:
        batches = dims.product(self.batch)
        tasks = run_blocks(self.k, batches * self.blocks, self.panels, self._prepare, self._compute)
        # A few rows are bound by reading the weights.
        steps = batches * (self.rows + 4) * self.panels * (self.taps * self.depth + 4)
        return self.k.finish(self.name, tasks=tasks, cycles=steps * self.tile.vectors // 2)

    def _locate(self, block: Dim) -> tuple[Shape, Dim, Dim]:
        """The block's batch index, its first row and its number of row tiles."""
        *batch, number = delinearize(block, (*self.batch, self.blocks))
        first, rows = self.split.span(self.k, number)
        return tuple(batch), first, dims.ceildiv(rows, self.tile.rows)

    def _prepare(self, block: Dim) -> None:
        batch, first, tiles = self._locate(block)
        with self.k.over(tiles) as number:
            table = self.table + number * self.taps * POINTERS_PER_VECTOR
            self._find_rows(batch, first + number * self.tile.rows, table)

    def _find_rows(self, batch: Shape, top: Dim, table: Pointer) -> None:
        k, lane = self.k, self.k.indices.lanes(range(POINTERS_PER_VECTOR))
        with k.over(dims.product(self.tap_shape)) as tap:
            index = (*self._index(batch, top + lane), *delinearize(tap, self.tap_shape))
            (table + tap * POINTERS_PER_VECTOR).store(self.inputs.addresses(index))

    def _compute(self, block: Dim, panel: Dim) -> None:
        k, tile, coding, (batch, first, tiles) = self.k, self.tile, self.coding, self._locate(block)
        weights = start_of_row(k, self.epilogue.read, self.packed, (*batch, panel))
        most_steps = _PANEL_BYTES // (tile.width * tile.dtype.itemsize)
        depth_passes = dims.maximum(dims.ceildiv(self.depth, most_steps), 1)
        whole = math.lcm(coding.steps, PAIRED_STEPS if tile.paired else 1)
        depth_step = dims.ceildiv(self.depth, depth_passes * whole) * whole
        tap_step = dims.clamp(most_steps // dims.maximum(self.depth, 1), 1, self.taps)
        if whole != 1:
            depth_passes = dims.ceildiv(self.depth, depth_step)
        grid = (dims.ceildiv(self.taps, tap_step), depth_passes)
        passes = dims.product(grid)
        ahead = prefetch_step(tile, tiles * coding.steps // coding.rows)
        with k.over(passes) as turn:
            tap, start = (
                at * step
                for at, step in zip(delinearize(turn, grid), (tap_step, depth_step), strict=True)
            )
            taps = dims.minimum(tap_step, self.taps - tap)
            depth = dims.minimum(depth_step, self.depth - start)
            stored = weights + coding.offset(tap * self.depth + start, tile.width)
            following, part = (stored + coding.offset(taps * depth, tile.width)).of(UINT8), stored
            decodes_in_tile = self._decodes_in_tile()
            if coding != PLAIN and decodes_in_tile != 1:
                part = k.scratch(depth_step * tile.width, tile.dtype)
                with k.when(~k.holds(decodes_in_tile)):
                    expand(k, tile, coding, stored, depth, part)
            with k.over(tiles) as number:
                top = first + number * tile.rows
                rows = dims.minimum(self.rows - top, tile.rows)
                sums = self.sums + (number * tile.rows * tile.width if passes != 1 else 0)
                work = TileWork(
                    rows=rows,
                    table=self.table + (number * self.taps + tap) * POINTERS_PER_VECTOR,
                    depth=depth,
                    panel=part,
                    sums=sums,
                    sums_stride=tile.width,
                    upcoming=following + number * taps * depth * ahead,
                    upcoming_step=ahead,
                    taps=taps,
                    start=start,
                    accumulate=turn,
                    pairs=self._pairs(number),
                )
                unpaired = replace(tile, paired=False)
                decoding = partial(multiply, k, unpaired, replace(work, panel=stored), coding)
                k.either(decodes_in_tile, decoding, partial(multiply, k, tile, work))
                with k.when(k.holds(dims.equal(turn, passes - 1))):
                    self._finish(
                        batch, top, rows, panel, self._results(sums, batch, number, rows, panel)
                    )

    def _decodes_in_tile(self) -> Dim:
        few = dims.at_most(self.rows, most_rows(self.k.target, self.tile, self.coding))
        return 0 if self.coding == PLAIN else few

    def _pairs(self, number: Dim) -> Val:
        """Whether the block's tile with this `number` has its steps paired."""
        return self.k.constant(0)

    def _results(self, sums: Pointer, batch: Shape, number: Dim, rows: Dim, panel: Dim) -> Pointer:
        """What the epilogue gets, given that tile's sums."""
        return sums

    def _index(self, batch: Shape, row: Dim) -> Shape:
        named = self.k.indices.name(self.k.number(row), self.rows)
        return (*batch, *delinearize(named, self.row_shape))

    def _finish(self, batch: Shape, top: Dim, rows: Dim, panel: Dim, sums: Pointer) -> None:
        k, width = self.k, self.tile.width
        with k.over(rows) as i:
            index = self._index(batch, top + i)
            self.epilogue.write_row(k, index, self.columns, panel * width, width, sums + i * width)


class _BalancedKernel(_ProductKernel):
    """The tile reads scaled copies of the rows, in which the taps follow each other."""

    name = "balanced_product"

    def __init__(self, k: Kernel, op: Product, operands: Sequence[Value], epilogue: Epilogue):
        super().__init__(k, op, operands, epilogue)
        self.by_depth, self.by_column = self.others
        self.elements = dims.product(self.tap_shape) * self.run
        assert isinstance(self.elements, int)
        # An odd number of vectors spreads the rows over all the sets of the cache.
        lanes = op.tile.lanes
        self.stride = (-(-(self.elements + balanced.margin(op.tile)) // lanes) | 1) * lanes
        self.copies = k.scratch(self.most_tiles * op.tile.rows * self.stride, FLOAT32)
        self.terms = k.scratch(self.most_tiles * balanced.TERMS_PER_TILE, FLOAT32)
        self.sources = k.scratch(dims.product(self.tap_shape) * POINTERS_PER_VECTOR, INT64)

    def _steps(self) -> tuple[Dim, Dim]:
        return 1, dims.ceildiv(dims.product(self.tap_shape) * self.run, self.tile.elements_per_step)

    def _prepare(self, block: Dim) -> None:
        k, tile, (batch, first, tiles) = self.k, self.tile, self._locate(block)
        with k.over(tiles) as number:
            top, table = first + number * tile.rows, self.table + number * POINTERS_PER_VECTOR
            self._find_rows(batch, top, self.sources)
            copies = self.copies + number * tile.rows * self.stride
            offsets = k.vector(range(POINTERS_PER_VECTOR)) * (self.stride * FLOAT32.itemsize)
            table.store(offsets + copies.address())
            shape = dims.minimum(self.rows - top, tile.rows), dims.product(self.tap_shape), self.run
            by_depth = start_of_row(k, self.epilogue.read, self.by_depth, batch)
            terms = self.terms + number * balanced.TERMS_PER_TILE
            balanced.scale_rows(k, tile, self.sources, shape, by_depth, table, terms)

    def _pairs(self, number: Dim) -> Val:
        may_pair = self.terms[number * balanced.TERMS_PER_TILE + balanced.ByRow.MAY_PAIR]
        return may_pair.truncated(INT64) * (1 - self._decodes_in_tile())

    def _results(self, sums: Pointer, batch: Shape, number: Dim, rows: Dim, panel: Dim) -> Pointer:
        by_column, weights = (
            start_of_row(self.k, self.epilogue.read, x, (*batch, panel))
            for x in (self.by_column, self.packed)
        )
        balanced.unscale_sums(
            self.k,
            self.tile,
            Shorts() if self.tile.dot else self.coding,
            sums,
            rows,
            terms=self.terms + number * balanced.TERMS_PER_TILE,
            by_column=by_column,
            has_surplus=self._pairs(number),
            copies=self.table + number * POINTERS_PER_VECTOR,
            panel=weights,
            depth=self.elements,
        )
        return sums.of(FLOAT32)


def _merge_taps(read: Reader, lhs: Value, first_tap: int) -> tuple[Shape, Dim]:
    """The taps' shape and the depth, once taps that follow each other in memory count as depth."""
    index = any_index(lhs.shape)
    found = find_row(read, lhs, index)
    load, conditions = found.load, found.conditions
    taps, depth = list(lhs.shape[first_tap:-1]), lhs.shape[-1]
    while taps:
        tap = index[first_tap + len(taps) - 1]
        if isinstance(tap, Symbol) and (
            dims.coefficient(load.offset, tap) != depth or tap in dims.symbols_of(conditions)
        ):
            break
        depth *= taps.pop()
    return tuple(taps), depth
