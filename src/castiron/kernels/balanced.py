"""Products whose two sides are scaled to a known size, which faster arithmetic needs.

Paired tiles add weights to activations, and 16-bit tiles round both to integers. Either is accurate
only if every row on the left and every column on the right has the right norm. The columns are
scaled when compiling (`schedule.balancing`), and the rows here, as they are copied into the cache.
A row that cannot be scaled, such as one with an infinity, is multiplied apart in float64.
"""

import math
from collections.abc import Sequence
from enum import IntEnum

from castiron.base.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32
from castiron.codegen import Function, Module, Pointer, Val
from castiron.codegen.dot import INT16
from castiron.ir.dims import Dim
from castiron.kernels.codings import Coding
from castiron.kernels.tile import Tile
from castiron.kernels.tuned import POINTERS_PER_VECTOR

ROW_NORM = 32_000
"""Of a row of 16-bit integers. Rounding a very long one adds less than the margin to 2**15."""

SAFE_SQUARES = 1e-30, 1e30  # Within these, no square that matters has left float32's range.
MOST_SURPLUS = 16
"""Its square, for each step of depth. A large surplus would round away the sums beside it."""

_EXPONENT = 0x7F800000


class ByDepth(IntEnum):
    """The rows of a constant with a number for each step of depth."""

    FACTOR = 0
    ENDS_PAIR = 1  # 1 at the second step of each pair, and 0 elsewhere.


class ByColumn(IntEnum):
    """The rows of a constant with a number for each column of a panel."""

    FACTOR = 0
    SURPLUS = 1  # What a paired tile leaves in the sums.


class ByRow(IntEnum):
    """Offsets in the terms of a tile's rows."""

    FACTOR = 0  # NaN for a row that is not scaled.
    SURPLUS = POINTERS_PER_VECTOR
    MAY_PAIR = 2 * POINTERS_PER_VECTOR  # One for all: 1 unless some row's surplus is too large.


TERMS_PER_TILE = 3 * POINTERS_PER_VECTOR


def margin(tile: Tile) -> int:
    """How far past the end of a row, or of a row of `ByDepth`, memory is touched."""
    return 2 * tile.lanes


def scale_rows(
    fn: Function,
    tile: Tile,
    sources: Pointer,
    shape: tuple[Dim, Dim, Dim],
    by_depth: Pointer,
    copies: Pointer,
    terms: Pointer,
) -> None:
    """Copy a tile's [rows, taps, run] from `sources` to `copies`, which are tables of addresses."""
    name = fn.module.shared(
        (scale_rows, tile.lanes, tile.paired), lambda: _define_scaling(fn.module, tile)
    )
    fn.call_void(name, sources, *shape, by_depth, copies, terms)


def _define_scaling(module: Module, tile: Tile) -> str:
    fn, lanes = Function(module), margin(tile)
    sources = fn.pointer_parameter(INT64)
    rows, taps, run = (fn.integer_parameter() for _ in range(3))
    by_depth, copies, terms = map(fn.pointer_parameter, (FLOAT32, INT64, FLOAT32))
    depth, factors = taps * run, fn.stack(POINTERS_PER_VECTOR, FLOAT32)

    with fn.loop(rows) as i:
        squares, bits = (fn.variable(fn.constant(0, dtype, lanes)) for dtype in (FLOAT32, UINT32))
        with fn.loop(taps) as tap:
            source = sources[tap * POINTERS_PER_VECTOR + i].as_pointer(FLOAT32)
            copy, weights = copies[i].as_pointer(FLOAT32) + tap * run, by_depth + tap * run

            def weigh(at: Val, mask: Val | None) -> None:
                x = (source + at).load(lanes, mask) * (weights + at).load(lanes)
                (copy + at).store(x)
                squares.set(x.fma(x, squares.get()))
                bits.set(bits.get() | x.bitcast(UINT32))

            with fn.loop(whole := run & -lanes, step=lanes) as at:
                weigh(at, None)
            with fn.when(whole < run):
                weigh(whole, fn.first_lanes(run - whole, lanes))
        (copies[i].as_pointer(FLOAT32) + depth).store(fn.constant(0, FLOAT32, lanes))
        terms[i] = total = squares.get().fold(Val.__add__)
        with fn.when(~((total > SAFE_SQUARES[0]) & (total < SAFE_SQUARES[1])), rare=True):
            terms[i] = (bits.get() << 1).ne(0).any().select(fn.constant(math.nan, FLOAT32), 0)

    norms = terms.load(POINTERS_PER_VECTOR, fn.first_lanes(rows, POINTERS_PER_VECTOR))
    if tile.paired:  # The power of two that is nearest to the root mean square, so nothing rounds.
        exact = (norms * (2 / depth.cast(FLOAT32))).intrinsic("sqrt")
        sizes = norms.is_nan().select(norms, (exact.bitcast(UINT32) & _EXPONENT).bitcast(FLOAT32))
    else:
        sizes = norms.intrinsic("sqrt") * (1 / ROW_NORM)
    terms.store(sizes)
    factors.store(sizes.eq(0).select(0, 1 / sizes))

    terms[ByRow.MAY_PAIR], limit = 1, depth.cast(FLOAT32) * MOST_SURPLUS
    with fn.loop(rows) as i, fn.when(~factors[i].is_nan()):
        row, factor = copies[i].as_pointer(FLOAT32), factors[i]
        surplus, squares, before = (fn.variable(fn.constant(0, FLOAT32, lanes)) for _ in range(3))
        with fn.loop(depth, step=lanes) as at:
            x = (row + at).load(lanes) * factor
            if tile.paired:
                (row + at).store(x)
                previous = before.get().shuffle(range(lanes - 1, 2 * lanes - 1), x)
                ends_pair = (by_depth + (depth + lanes) * ByDepth.ENDS_PAIR + at).load(lanes)
                surplus.add(products := previous * ends_pair * x)
                squares.set(products.fma(products, squares.get()))
                before.set(x)
            else:
                (row.of(INT16) + at).store(x.intrinsic("roundeven").truncated(INT32).cast(INT16))
        terms[i + ByRow.SURPLUS] = total = surplus.get().fold(Val.__add__)
        # The squares show a pair of outliers, even if another cancels it further on.
        with fn.when((total * total > limit) | (squares.get() > limit / 2).any(), rare=True):
            terms[ByRow.MAY_PAIR] = 0
    return module.define(fn, "scale_rows")


def unscale_sums(
    fn: Function,
    tile: Tile,
    coding: Coding,
    sums: Pointer,
    rows: Dim,
    terms: Pointer,
    by_column: Pointer,
    has_surplus: Val,
    copies: Pointer,
    panel: Pointer,
    depth: Dim,
) -> None:
    """Turn a tile's sums into the true products, in float32. `coding` reads `panel` as floats."""
    name = fn.module.shared(
        (unscale_sums, tile, coding), lambda: _define_unscaling(fn.module, tile, coding)
    )
    fn.call_void(name, sums, rows, terms, by_column, has_surplus, copies, panel, depth)


def _define_unscaling(module: Module, tile: Tile, coding: Coding) -> str:
    fn, lanes = Function(module), tile.lanes
    number, pointer = fn.integer_parameter, fn.pointer_parameter
    sums, rows, terms, by_column = pointer(tile.dtype), number(), pointer(FLOAT32), pointer(FLOAT32)
    has_surplus, copies, panel, depth = number().ne(0), pointer(INT64), pointer(FLOAT32), number()
    columns = range(0, tile.width, lanes)
    factors, surpluses = (
        [(by_column + (term * tile.width + at)).load(lanes) for at in columns] for term in ByColumn
    )
    surpluses = [has_surplus.select(x, 0) for x in surpluses]
    with fn.loop(rows) as i:
        row, size = sums + i * tile.width, terms[i]
        surplus = has_surplus.select(terms[i + ByRow.SURPLUS], 0)
        for at, factor, other_surplus in zip(columns, factors, surpluses, strict=True):
            total = (row + at).load(lanes).cast(FLOAT32)
            total = total - other_surplus - surplus if tile.paired else total
            (row.of(FLOAT32) + at).store(total * size * factor)
        with fn.when(size.is_nan(), rare=True):
            wide = [fn.variable(fn.constant(0, FLOAT64, lanes)) for _ in columns]

            def step(at: Val, vectors: Sequence[Val]) -> None:
                x = copies[i].as_pointer(FLOAT32)[at].cast(FLOAT64)
                for total, weights in zip(wide, vectors, strict=True):
                    total.set(x.fma(weights.cast(FLOAT64), total.get()))

            coding.run(fn, panel, depth, tile.vectors, lanes, step)
            for at, factor, exact in zip(columns, factors, wide, strict=True):
                (row.of(FLOAT32) + at).store((exact.get() * factor.cast(FLOAT64)).cast(FLOAT32))
    return module.define(fn, "unscale_sums")
