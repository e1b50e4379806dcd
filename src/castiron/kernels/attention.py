"""Attention, a few rows at a time, so that the scores never leave the core's own cache."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from castiron.base.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8
from castiron.codegen import Pointer, Val
from castiron.codegen.vector_math import OPERATIONS, rough_exp
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape
from castiron.ir.graph import TensorType, Value
from castiron.ir.primitives.views import delinearize
from castiron.kernels import balanced
from castiron.kernels.blocks import run_blocks
from castiron.kernels.evaluation import Evaluator
from castiron.kernels.kernel import Kernel, Launch
from castiron.kernels.nest import Axis
from castiron.kernels.tile import Tile, TileWork, multiply
from castiron.kernels.transpose import store_transposed
from castiron.kernels.tuned import POINTERS_PER_VECTOR, Epilogue, Tuned, start_of_row

_ROWS = 24  # A multiple of every tile's height.
_NEGLIGIBLE = -80.0  # Smaller weights would make subnormal products, which are slow.


@dataclass(frozen=True)
class Step:
    """An elementwise operation on the scores, which are its operand at `position`."""

    operation: str
    position: int
    others: int


@dataclass(frozen=True)
class Attention(Tuned):
    """Operands: queries [batch..., rows..., d], keys [batch..., n, d], values [batch..., n, e], and
    then the steps' other operands, each [batch..., rows..., n] with any layout."""

    steps: tuple[Step, ...]
    zeroes_nan: bool
    score_tile: Tile
    value_tile: Tile

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(FLOAT32, (*operands[0].shape[:-1], operands[2].shape[-1])),)

    def operations(self, *operands: Value) -> Dim:
        queries, keys, values = operands[:3]
        rows = dims.product(queries.shape[:-1])
        return 2 * rows * keys.shape[-2] * (keys.shape[-1] + values.shape[-1])

    def emit(self, k: Kernel, operands: Sequence[Value], epilogue: Epilogue) -> Launch:
        kind = _RoundingKernel if self.score_tile.dot else _AttentionKernel
        return kind(k, self, operands, epilogue).launch(self.operations(*operands))


class _AttentionKernel:
    """A thread packs one head's keys and values, and takes blocks of rows through both products."""

    def __init__(self, k: Kernel, op: Attention, operands: Sequence[Value], epilogue: Epilogue):
        self.k, self.op, self.epilogue, self.lanes = k, op, epilogue, k.target.lanes()
        self.queries, self.keys, self.values, *self.extras = operands
        *batch, self.count, self.depth = self.keys.shape
        self.batch, self.row_shape = tuple(batch), self.queries.shape[len(batch) : -1]
        self.rows = dims.product(self.row_shape)
        self.columns = epilogue.columns(k, self.values.shape[-1], self.lanes, op.value_tile.vectors)
        self.key_panels = dims.ceildiv(self.count, op.score_tile.width)
        self.value_panels = dims.ceildiv(self.columns.extent, op.value_tile.width)
        padded = self.key_panels * op.score_tile.width
        at_once = k.target.vector_registers // 8 if k.target.has_fma else 1
        self.wide = self.lanes * math.gcd(op.score_tile.vectors, at_once)
        self.stride = padded + self.lanes  # Rows a power of two apart would share cache sets.
        self.steps = dims.ceildiv(self.depth, op.score_tile.elements_per_step)
        self.packed_keys = k.scratch(padded * self.steps, FLOAT32)
        self.packed_values = k.scratch(
            self.value_panels * self.count * op.value_tile.width, FLOAT32
        )
        self.scores = k.scratch(_ROWS * self.stride, FLOAT32)
        self.sums = k.stack(op.value_tile.rows * op.value_tile.width, FLOAT32)
        self.table = k.stack(_ROWS + POINTERS_PER_VECTOR, INT64)
        self.peaks, self.factors = (k.stack(_ROWS, FLOAT32) for _ in range(2))

    def launch(self, operations: Dim) -> Launch:
        blocks = dims.ceildiv(self.rows, _ROWS)
        tasks = run_blocks(self.k, dims.product(self.batch), blocks, self._pack, self._attend)
        return self.k.finish("attention", tasks=tasks, cycles=operations // (2 * self.lanes))

    def _pack(self, head: Dim) -> None:
        k = self.k
        lanes = self.lanes
        read = self.epilogue.read
        batch = delinearize(head, self.batch)
        width = self.op.score_tile.width
        square = k.stack(lanes**2, FLOAT32)
        depth = Axis(k, self.steps, lanes)
        with k.over(self.key_panels * self.op.score_tile.vectors) as group:
            with k.over(lanes) as i:  # The last key is repeated to fill its panel.
                key = dims.minimum(group * lanes + i, self.count - 1)
                self.table[i] = start_of_row(k, read, self.keys, (*batch, key)).address()
            self._prepare_keys(group * lanes)

            def turn(mask: Val | None) -> None:
                first = depth.counter * lanes
                with k.over(lanes) as i:
                    row = self.table[i].as_pointer(FLOAT32)
                    (square + i * lanes).store((row + first).load(lanes, mask))
                panel, column = delinearize(group * lanes, (self.key_panels, width))
                corner = self.packed_keys + ((panel * self.steps + first) * width + column)
                store_transposed(k, square, corner, width, self.steps - first, lanes)

            depth.run(turn)
        tile = self.op.value_tile
        with k.over(self.count) as key, k.over(self.value_panels) as panel:
            row = start_of_row(k, read, self.values, (*batch, key)) + panel * tile.width
            for at in range(0, tile.width, lanes):
                left = dims.maximum(self.columns.extent - panel * tile.width - at, 0)
                mask = None if self.columns.extent % tile.width == 0 else k.first_lanes(left, lanes)
                place = self.packed_values + ((panel * self.count + key) * tile.width + at)
                place.store((row + at).load(lanes, mask))

    def _prepare_keys(self, first: Dim) -> None:
        """`table` has the addresses of a vector of keys, and may be given others."""

    def _prepare_queries(self, rows: Dim) -> None:
        """The same, for a block of queries."""

    def _score_reader(self, row: Dim, index: Shape) -> Callable[[Val, Dim], Val]:
        """What turns the tile's sums for a row, from some key on, into scores."""
        return lambda sums, first: sums

    def _multiply(
        self,
        tile: Tile,
        rows: Dim,
        table: Pointer,
        depth: Dim,
        panel: Pointer,
        sums: Pointer,
        stride: Dim,
    ) -> None:
        height = dims.minimum(rows, tile.rows)
        work = TileWork(height, table, depth, panel, sums, stride, upcoming=panel.of(UINT8))
        multiply(self.k, tile, work)

    def _attend(self, head: Dim, block: Dim) -> None:
        k, op = self.k, self.op
        rows = dims.minimum(self.rows - block * _ROWS, _ROWS)

        def index_of(row: Dim) -> Shape:
            whole = k.indices.name(k.number(block * _ROWS + row), self.rows)
            return (*delinearize(head, self.batch), *delinearize(whole, self.row_shape))

        with k.over(rows) as row:
            self.table[row] = start_of_row(
                k, self.epilogue.read, self.queries, index_of(row)
            ).address()
        self._prepare_queries(rows)
        tile = op.score_tile
        with k.over(self.key_panels) as panel, k.over(dims.ceildiv(rows, tile.rows)) as number:
            top, keys = number * tile.rows, self.packed_keys + panel * self.steps * tile.width
            scores = self.scores + (top * self.stride + panel * tile.width)
            self._multiply(
                tile, rows - top, self.table + top, self.steps, keys, scores, self.stride
            )

        # Each pass is a loop of its own, so that the long waits of neighbouring rows overlap.
        with k.over(rows) as row:
            self._adjust(row, index_of(row))
        with k.over(rows) as row:
            self._exponentiate(row)
            self.table[row] = (self.scores + row * self.stride).address()

        tile = op.value_tile
        with k.over(self.value_panels) as panel, k.over(dims.ceildiv(rows, tile.rows)) as number:
            top, values = number * tile.rows, self.packed_values + panel * self.count * tile.width
            self._multiply(
                tile, rows - top, self.table + top, self.count, values, self.sums, tile.width
            )
            with k.over(dims.minimum(rows - top, tile.rows)) as i:
                sums, factor = self.sums + i * tile.width, self.factors[top + i]
                blank = factor.is_nan() & op.zeroes_nan
                for at in range(0, tile.width, self.lanes):
                    (sums + at).store(blank.select(0, (sums + at).load(self.lanes) * factor))
                self.epilogue.write_row(
                    k, index_of(top + i), self.columns, panel * tile.width, tile.width, sums
                )

    def _adjust(self, row: Dim, index: Shape) -> None:
        """Apply the steps, and find the maximum."""
        k, keys = self.k, Axis(self.k, self.count, self.wide)
        peak = k.variable(k.constant(-math.inf, FLOAT32, keys.lanes))

        scores_of = self._score_reader(row, index)

        def adjust(mask: Val | None) -> None:
            place = self.scores + (row * self.stride + keys.counter * keys.lanes)
            score = scores_of(place.load(keys.lanes), keys.counter * keys.lanes)
            evaluate = Evaluator(k, mask)
            extras = (evaluate(self.epilogue.read(x, (*index, keys.index))) for x in self.extras)
            for step in self.op.steps:
                arguments = [next(extras) for _ in range(step.others)]
                arguments.insert(step.position, score)
                score = OPERATIONS[step.operation](*arguments)
            score = score if mask is None else mask.select(score, -math.inf)
            place.store(score)
            peak.set(peak.get().max(score))

        keys.run(adjust)
        self.peaks[row] = peak.get().fold(Val.max)

    def _exponentiate(self, row: Dim) -> None:
        k, peak, lanes = self.k, self.peaks[row], self.wide
        total = k.variable(k.constant(0, FLOAT32, lanes))
        with k.loop(self.count, step=lanes) as at:
            place = self.scores + row * self.stride + at
            place.store(weight := rough_exp(place.load(lanes) - peak, _NEGLIGIBLE))
            total.add(weight)
        self.factors[row] = 1.0 / total.get().fold(Val.__add__).max(1.0)


class _RoundingKernel(_AttentionKernel):
    """The scores come from queries and keys in 16 bits. Weights span too wide a range for that."""

    def __init__(self, k: Kernel, op: Attention, operands: Sequence[Value], epilogue: Epilogue):
        super().__init__(k, op, operands, epilogue)
        self.pitch = self.depth + balanced.margin(op.score_tile)
        self.copies = k.scratch(_ROWS * self.pitch, FLOAT32)
        self.ones = k.scratch(self.pitch, FLOAT32)
        self.key_sizes, self.query_sizes = k.scratch(self.stride, FLOAT32), k.stack(_ROWS, FLOAT32)
        self.has_odd_key = k.scratch(1, BOOL)

    def _pack(self, head: Dim) -> None:
        with self.k.loop(self.pitch, step=self.lanes) as at:
            (self.ones + at).store(self.k.constant(1, FLOAT32, self.lanes))
        self.has_odd_key[0] = 0
        super()._pack(head)

    def _round(self, rows: Dim, sizes: Pointer) -> None:
        """Point `table` to rounded copies of its rows."""
        k, some = self.k, POINTERS_PER_VECTOR
        copies, terms = k.stack(some, INT64), k.stack(balanced.TERMS_PER_TILE, FLOAT32)
        with k.over(dims.ceildiv(rows, some)) as number:
            offsets = (k.vector(range(some)) + number * some) * (self.pitch * FLOAT32.itemsize)
            copies.store(offsets + self.copies.address())
            table = self.table + number * some
            shape = (dims.minimum(rows - number * some, some), 1, self.depth)
            balanced.scale_rows(k, self.op.score_tile, table, shape, self.ones, copies, terms)
            table.store(copies.load(some))
            (sizes + number * some).store(terms.load(some))

    def _prepare_keys(self, first: Dim) -> None:
        self._round(self.lanes, sizes := self.key_sizes + first)
        self.has_odd_key[0] |= sizes.load(self.lanes).is_nan().any()

    def _prepare_queries(self, rows: Dim) -> None:
        self._round(rows, self.query_sizes)

    def _score_reader(self, row: Dim, index: Shape) -> Callable[[Val, Dim], Val]:
        k, size, read = self.k, self.query_sizes[row], self.epilogue.read
        plain = size.is_nan() | self.has_odd_key[0]
        with k.when(plain, rare=True), k.over(self.count) as key:
            query = start_of_row(k, read, self.queries, index)
            other = start_of_row(k, read, self.keys, (*index[: len(self.batch)], key))
            total = k.variable(k.constant(0, FLOAT32))
            with k.loop(self.depth) as at:
                total.set(query[at].fma(other[at], total.get()))
            self.scores[row * self.stride + key] = total.get()

        def scores_of(sums: Val, first: Dim) -> Val:
            sizes = (self.key_sizes + first).load(sums.lanes) * size
            return plain.select(sums, sums.bitcast(INT32).cast(FLOAT32) * sizes)

        return scores_of
