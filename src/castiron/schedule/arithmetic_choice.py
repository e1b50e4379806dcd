"""A cost model that picks the arithmetic of a product with constant float32 weights."""

from castiron.base.dtypes import FLOAT32, INT32
from castiron.codegen import Target
from castiron.codegen.dot import Dot
from castiron.ir import Dim, dims
from castiron.kernels.tile import Tile, choose_tile
from castiron.kernels.tuned import cheapest

# Measured on Zen 5, for balancing one row: finding it, and each vector copied in or scaled back.
_CYCLES_PER_ROW, _CYCLES_PER_INPUT, _CYCLES_PER_OUTPUT = 40, 8, 4
# A paired tile is narrow, and short pieces of rows that are a page apart are not prefetched.
_CYCLES_PER_FAR_OUTPUT, _PAGE = 16, 4096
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
    target: Target, rows: Dim, depth: int, columns: int, *, may_round: bool = True
) -> tuple[Tile, float]:
    """The best tile, and the cycles that it takes. Any but a plain one needs balanced sides."""
    plain = choose_tile(target, FLOAT32, rows, columns)
    # A guess at sizes that were divided by strides, as with audio, can come out far too small.
    tiles, count = [plain], min(max(dims.estimate(rows), dims.TYPICAL_SIZE), dims.upper_bound(rows))
    if may_pair(target, rows, depth, columns):
        tiles.append(choose_tile(target, FLOAT32, rows, columns, paired=True))
    if may_round and takes_shorts(target, depth):
        tiles.append(choose_tile(target, INT32, rows, columns, Dot.WORDS))

    def cycles(tile: Tile) -> float:
        far = tile.paired and columns * FLOAT32.itemsize >= _PAGE
        per_output = _CYCLES_PER_FAR_OUTPUT if far else _CYCLES_PER_OUTPUT
        vectors = (_CYCLES_PER_INPUT * depth + per_output * columns) / tile.lanes
        balancing = 0 if tile is plain else count * (_CYCLES_PER_ROW + vectors)
        return tile.cycles(count, columns) * depth / tile.elements_per_step + balancing

    best = cheapest({tile: cycles(tile) for tile in tiles})
    return best, cycles(best)
