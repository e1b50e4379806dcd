"""A cost model that picks Winograd's algorithm, and its transforms, where that wins."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from castiron.base.dtypes import FLOAT32
from castiron.codegen import Target
from castiron.ir import Value, dims
from castiron.ir import primitives as p
from castiron.kernels import winograd
from castiron.kernels.tile import choose_tile
from castiron.kernels.tuned import cheapest
from castiron.kernels.winograd_transforms import SIZES, Transform
from castiron.schedule.arithmetic_choice import choose_arithmetic

# Measured on Zen 5: a core streams weights from memory at about this rate while it computes, and
# takes about this long to put one vector through one point of a Winograd transform.
_BYTES_PER_CYCLE = 6
_CYCLES_PER_POINT = 3.5
_CYCLES_PER_ROW, _CYCLES_PER_PATCH = 4, 40  # For calling the tile, and for finding a patch.
_CYCLES_PER_PIXEL = 8  # For finding and finishing a row of the plain product.
_MOST_SEGMENTS = 8


def choose_winograd(
    op: p.Conv, x: Value, weights: Value, target: Target
) -> winograd.Winograd | None:
    """The cheapest Winograd kernel, if one applies and beats the plain product."""
    if weights.data is None or x.dtype != FLOAT32 or op.groups != 1 or set(op.strides) != {1}:
        return None
    *taps, depth, filters = weights.data.shape
    batch = x.shape[0] if isinstance(x.shape[0], int) else 1

    def streaming(points: float) -> float:
        return float(points * depth * filters * FLOAT32.itemsize / _BYTES_PER_CYCLE)

    pixels = batch * dims.estimate(dims.product(op.positions))
    tile, direct = choose_arithmetic(target, pixels, math.prod(taps) * depth, filters)
    direct += pixels * _CYCLES_PER_PIXEL
    costs: dict[winograd.Winograd | None, float] = {
        None: 0.93 * max(direct, streaming(math.prod(taps) / tile.elements_per_step))
    }
    for transforms, segments in _options(taps):
        grid = winograd.patch_grid(op.positions, transforms, op.dilations)
        patches = batch * dims.estimate(dims.product(grid))
        points = math.prod(each.size for each in transforms)
        tile = choose_tile(target, FLOAT32, patches, filters)
        vectors = segments * -(-depth // tile.lanes) + -(-filters // tile.width) * tile.vectors
        overhead = points * (vectors * _CYCLES_PER_POINT + _CYCLES_PER_ROW) + _CYCLES_PER_PATCH
        products = tile.cycles(patches, filters) * points * segments * depth
        total = max(products, streaming(points * segments)) + patches * overhead
        if points > 1:
            costs[
                winograd.Winograd(
                    op.positions,
                    transforms,
                    op.dilations,
                    tile,
                    segments,
                    -(-4 // -(-filters // tile.width)),
                )
            ] = total
    best = cheapest(dict(sorted(costs.items(), key=lambda item: item[1])))
    return best if best and np.isfinite(weights.data).all() else None


def _options(taps: list[int]) -> Iterator[tuple[tuple[Transform, ...], int]]:
    # Errors multiply across axes, so the largest transform is for one axis alone.
    sizes = SIZES if sum(count > 1 for count in taps) == 1 else SIZES[:-1]
    for segments in range(1, max(taps[-1] // 3, 1) + 1):
        lengths = [*taps[:-1], -(-taps[-1] // segments)]
        choices = [
            [Transform(size - n + 1, n) for size in sizes if size > n]
            if n > 1
            else [Transform(1, 1)]
            for n in lengths
        ]
        yield from (
            (transforms, segments)
            for transforms in itertools.product(*choices)
            if segments <= _MOST_SEGMENTS
        )
