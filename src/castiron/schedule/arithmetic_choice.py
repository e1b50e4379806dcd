"""Picks the arithmetic and the tile of a product with constant float32 weights."""

from castiron.base.dtypes import FLOAT32, INT32
from castiron.codegen import Target
from castiron.codegen.dot import Dot
from castiron.ir import Dim, dims
from castiron.kernels.tile import Tile, possible_tiles
from castiron.kernels.tuned import cheapest
from castiron.schedule.costs import Layer, product_cycles

_FEWEST_PAIRED_ROWS, _SHALLOWEST_PAIRED = 8, 96
_DEEPEST_IN_SHORTS = 2**14  # The error grows with the root of the depth, to 6e-4 at this one.


def may_pair(target: Target, rows: Dim, depth: int, columns: int) -> bool:
    # With 16 registers, the tile is too small: it gained only 15% where 32 gain 45%.
    suits_cpu = target.has_spare_adders and target.vector_registers > 16
    # A lone dynamic batch is often 1. Pairing then only costs, unless memory is the limit anyway.
    often_few = not isinstance(rows, int) and dims.estimate(rows) <= dims.TYPICAL_SIZE
    cached = depth * columns * FLOAT32.itemsize <= target.private_cache_bytes // 2
    large = dims.upper_bound(rows) >= _FEWEST_PAIRED_ROWS and depth >= _SHALLOWEST_PAIRED
    return suits_cpu and large and not (often_few and cached)


def takes_shorts(target: Target, depth: Dim) -> bool:
    shallow = dims.upper_bound(depth) <= _DEEPEST_IN_SHORTS
    return target.precision == "fast" and shallow and Dot.WORDS.is_available(target)


def choose_arithmetic(
    target: Target,
    rows: Dim,
    channels: int,
    columns: int,
    *,
    taps: int = 1,
    batch: int = 1,
    may_round: bool = True,
) -> Tile:
    """Any but a plain tile needs balanced sides."""
    # A guess at sizes that were divided by strides, as with audio, can come out far too small.
    count = min(max(dims.estimate(rows), dims.TYPICAL_SIZE), max(dims.upper_bound(rows), 1))
    layer = Layer(count, channels, columns, taps, batch, is_guess=not isinstance(rows, int))
    return cheapest(cycles_by_tile(target, rows, layer, may_round=may_round))


def cycles_by_tile(
    target: Target, rows: Dim, layer: Layer, *, may_round: bool = True
) -> dict[Tile, float]:
    tiles, depth = possible_tiles(target, FLOAT32), layer.taps * layer.channels
    if may_pair(target, rows, depth, layer.columns):
        tiles += possible_tiles(target, FLOAT32, paired=True)
    if may_round and takes_shorts(target, depth):
        tiles += possible_tiles(target, INT32, Dot.WORDS)
    return {
        tile: product_cycles(target, layer, tile, balanced=bool(tile.paired or tile.dot))
        for tile in tiles
    }
