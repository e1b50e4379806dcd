"""How many cycles a tuned kernel takes, for choosing between algorithms, tiles and splits.

The constants were fitted to some 2,500 timings of 256 random layers on two Zen 5 cores.
`python -m benchmarks.search` checks the choices on others.
"""

import math
from dataclasses import dataclass

from castiron.base.dtypes import FLOAT32
from castiron.codegen import Target
from castiron.ir import dims
from castiron.kernels.blocks import RowSplit
from castiron.kernels.product import split_rows
from castiron.kernels.tile import Tile
from castiron.kernels.winograd import Winograd

# One compiled model serves any number of threads, so its times on two numbers are weighed together.
_WEIGHT_BY_THREADS = {2: 1.0, 8: 0.2}
_PER_CALL = 36  # Of the tile.
_PER_TAP = 30  # For finding the addresses of a tile's rows.
# For storing results: each piece of a row, and each vector. Pieces far apart are not prefetched.
_PER_PIECE, _PER_FAR_PIECE, _PER_RESULT, _FAR_BYTES = 6, 18, 9, 1024
# For balancing: each row and each of its vectors, then each piece and each vector scaled back.
_PER_BALANCED_ROW, _PER_BALANCED_INPUT = 20, 9
_PER_UNSCALED_PIECE, _PER_UNSCALED_RESULT = 14, 4
# For a vector at one point of Winograd's transforms. The input's cost grows with its axes.
_PER_INPUT_POINT, _PER_FURTHER_AXIS, _PER_OUTPUT_POINT = 4.4, 2.2, 4.2
# For a byte of weights: from the shared cache, the same for a later block, and from memory.
_PER_SHARED_BYTE, _PER_BYTE_AGAIN, _PER_MEMORY_BYTE = 0.03, 0.01, 0.18
_SHARED_CACHE_BYTES = 2**25  # A model's weights start to fall out of it at half of this.


@dataclass(frozen=True)
class Layer:
    """[rows, taps * channels] times [taps * channels, columns], `batch` times."""

    rows: int
    channels: int
    columns: int
    taps: int = 1
    batch: int = 1
    is_guess: bool = False
    """Whether `rows` stands for a dynamic size, so that how it divides says nothing."""
    model_bytes: int = 0
    """Of all the weights, which decides where this layer's come from."""

    def panels(self, tile: Tile) -> int:
        return -(-self.columns // tile.width)


def product_cycles(target: Target, layer: Layer, tile: Tile, *, balanced: bool) -> float:
    depth = -(-layer.taps * layer.channels // tile.elements_per_step)
    row_words = depth if balanced else layer.channels * min(layer.taps, 2)
    split = split_rows(target, tile, layer.rows, row_words, layer.batch * layer.panels(tile))
    weight_bytes = depth * layer.panels(tile) * tile.width * tile.dtype.itemsize
    stay = weight_bytes <= target.private_cache_bytes // 2
    working = _fed(layer, _multiplying(layer, tile, split, depth), split, weight_bytes, stay=stay)
    preparing: float = dims.estimate(split.tiles) * layer.taps * _PER_TAP
    if balanced:
        inputs = layer.taps * -(-layer.channels // tile.lanes)
        preparing += layer.rows * (_PER_BALANCED_ROW + inputs * _PER_BALANCED_INPUT)
        unscaling = _PER_UNSCALED_PIECE + tile.vectors * _PER_UNSCALED_RESULT
        working += layer.rows * layer.panels(tile) * unscaling
    return _shared(layer, tile, split, preparing, working + _storing(layer, tile))


def winograd_cycles(target: Target, layer: Layer, op: Winograd, patches: int) -> float:
    tile, sizes = op.tile, (layer.channels, layer.columns)
    split = op.split(target, patches, *sizes)
    multiplying = op.points * _multiplying(layer, tile, split, op.segments * layer.channels)
    stay = op.weights_stay(target, *sizes)
    working = _fed(layer, multiplying, split, op.weight_bytes(*sizes), stay=stay)
    working += patches * op.points * layer.panels(tile) * tile.vectors * _PER_OUTPUT_POINT
    further_axes = sum(transform.size > 1 for transform in op.transforms) - 1
    inputs = patches * op.points * op.segments * -(-layer.channels // tile.lanes)
    preparing = inputs * (_PER_INPUT_POINT + further_axes * _PER_FURTHER_AXIS)
    return _shared(layer, tile, split, preparing, working + _storing(layer, tile))


def _multiplying(layer: Layer, tile: Tile, split: RowSplit, depth: int) -> float:
    calls = dims.estimate(split.tiles) * layer.panels(tile)
    return tile.cycles(dims.estimate(split.rows), layer.columns) * depth + calls * _PER_CALL


def _fed(
    layer: Layer, multiplying: float, split: RowSplit, weight_bytes: int, *, stay: bool
) -> float:
    """With the time to fetch weights, which may `stay` in a core's cache from block to block."""
    again = 0 if stay else dims.estimate(split.blocks) - 1
    cached = multiplying + weight_bytes * (_PER_SHARED_BYTE + again * _PER_BYTE_AGAIN)
    # What suits this layer will suit others, so the whole model grows as its weights do.
    growth = weight_bytes / (layer.taps * layer.channels * layer.columns * FLOAT32.itemsize)
    from_memory = min(max(2 * layer.model_bytes * growth / _SHARED_CACHE_BYTES - 1, 0), 1)
    return max(cached, weight_bytes * from_memory * _PER_MEMORY_BYTE)


def _storing(layer: Layer, tile: Tile) -> float:
    per_piece = _PER_FAR_PIECE if layer.columns * FLOAT32.itemsize >= _FAR_BYTES else _PER_PIECE
    vectors = -(-layer.columns // tile.lanes)
    return layer.rows * (layer.panels(tile) * per_piece + vectors * _PER_RESULT)


def _shared(layer: Layer, tile: Tile, split: RowSplit, preparing: float, working: float) -> float:
    """Until the busiest thread is done. Each thread prepares every block that it works on."""
    blocks, tiles = (layer.batch * dims.estimate(count) for count in (split.blocks, split.tiles))
    panels = layer.panels(tile)

    def busiest(parts: int, threads: int) -> float:
        return 1 / threads if layer.is_guess else math.ceil(parts / threads) / parts

    def cycles(threads: int) -> float:
        share = max(busiest(blocks * panels, threads), busiest(tiles * panels, threads))
        return preparing * busiest(blocks, threads) + working * share

    return sum(weight * cycles(threads) for threads, weight in _WEIGHT_BY_THREADS.items())
