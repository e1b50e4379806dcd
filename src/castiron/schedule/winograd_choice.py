"""Picks Winograd's algorithm, with its transforms, tile and split, where that wins."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from castiron.base.dtypes import FLOAT32
from castiron.codegen import Target
from castiron.ir import Value, dims
from castiron.ir import primitives as p
from castiron.kernels.tile import possible_tiles
from castiron.kernels.tuned import cheapest
from castiron.kernels.winograd import Winograd, patch_grid
from castiron.kernels.winograd_transforms import SIZES, Transform
from castiron.schedule.arithmetic_choice import cycles_by_tile
from castiron.schedule.costs import Layer, winograd_cycles

_MOST_SEGMENTS = 8
_BLOCK_COUNTS = (1, 2, 4, 8)
_FEWEST_TASKS = 4  # Where the size is only a guess.
_LEAST_GAIN = 1.05  # It also costs memory, compile time and a little accuracy.


def choose_winograd(
    op: p.Conv, x: Value, weights: Value, target: Target, model_bytes: int
) -> Winograd | None:
    """The cheapest Winograd kernel, if one applies and beats the plain product."""
    if weights.data is None or x.dtype != FLOAT32 or op.groups != 1 or set(op.strides) != {1}:
        return None
    *taps, channels, filters = weights.data.shape
    batch = x.shape[0] if isinstance(x.shape[0], int) else 1
    layer = Layer(
        rows=batch * dims.estimate(dims.product(op.positions)),
        channels=channels,
        columns=filters,
        taps=math.prod(taps),
        is_guess=dims.static(op.positions) is None,
        model_bytes=model_bytes,
    )
    if layer.taps == 1:
        return None
    costs: dict[Winograd | None, float] = {
        None: min(cycles_by_tile(target, layer.rows, layer).values()) / _LEAST_GAIN
    }
    for transforms, segments in _options(taps):
        grid = patch_grid(op.positions, transforms, op.dilations)
        patches = batch * dims.estimate(dims.product(grid))
        for tile in possible_tiles(target, FLOAT32):
            for blocks in _block_counts(layer, layer.panels(tile)):
                kernel = Winograd(op.positions, transforms, op.dilations, tile, segments, blocks)
                costs[kernel] = winograd_cycles(target, layer, kernel, patches)
    best = cheapest(dict(sorted(costs.items(), key=lambda item: item[1])))
    return best if best and np.isfinite(weights.data).all() else None


def _block_counts(layer: Layer, panels: int) -> tuple[int, ...]:
    return (-(-_FEWEST_TASKS // panels),) if layer.is_guess else _BLOCK_COUNTS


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
