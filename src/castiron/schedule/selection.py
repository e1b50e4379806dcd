"""Replaces each matrix product and convolution with the kernel that suits its shape and the target.

Packing is written as ordinary views. On constants they fold now; otherwise they become a kernel.
"""

import itertools
import math

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT32
from castiron.codegen import Target
from castiron.ir import Region, Value, dims
from castiron.ir.primitives import Broadcast, Conv, MatMul
from castiron.ir.rewriting import Uses, rewrite
from castiron.kernels import depthwise, winograd
from castiron.kernels.product import Product, pack
from castiron.kernels.tile import Tile, choose_tile
from castiron.kernels.winograd_transforms import SIZES, Transform
from castiron.schedule.layout import contiguous

_ROWS_THAT_REPAY_PACKING = 3
_FEW_CHANNELS = 8
# Measured on Zen 5: a core streams weights from memory at about this rate while it computes, and
# takes about this long to put one vector through one point of a Winograd transform.
_BYTES_PER_CYCLE = 6
_CYCLES_PER_POINT = 3.5


def select_kernels(graph: Region, target: Target) -> None:
    def select(value: Value, _uses: Uses) -> Value | None:
        conv = value.made_by(Conv)
        if not (conv or value.made_by(MatMul)):
            return None
        lhs, rhs = value.operands
        if 0 in (*lhs.shape, *rhs.shape):
            return ir.full(value.shape, 0, value.dtype)
        return _convolution(conv, lhs, rhs, target) if conv else _matmul(lhs, rhs, target)

    rewrite(graph, select)


def _matmul(lhs: Value, rhs: Value, target: Target) -> Value:
    batch_rank = rhs.rank - 2
    rows = dims.product(lhs.shape[batch_rank:-1])
    packs_now = ir.known_data(rhs) is not None
    if rhs.shape[-1] == 1 or (dims.upper_bound(rows) < _ROWS_THAT_REPAY_PACKING and not packs_now):
        spread = ir.unsqueeze(rhs, *range(batch_rank, lhs.rank - 1))
        return ir.reduce("add", ir.unsqueeze(lhs, -1) * spread, [-2], keepdims=False)
    return _product(contiguous(lhs, may_pad=True), rhs, 0, target)


def _product(lhs: Value, rhs: Value, tap_rank: int, target: Target) -> Value:
    batch, matrix = rhs.shape[:-2], rhs.shape[-2:]
    rows = dims.product(lhs.shape[len(batch) : -1 - tap_rank])
    tile = choose_tile(target, lhs.dtype, rows, matrix[1])
    if rhs.made_by(Broadcast):  # Pack each distinct matrix once.
        (source,) = rhs.operands
        rhs = ir.builder().stretch(source, (*source.shape[:-2], *matrix))
    packed = contiguous(pack(rhs, tile), axes=2)
    packed = ir.builder().stretch(packed, (*batch, *packed.shape[-3:]))
    return ir.builder().emit(Product(tap_rank, matrix[1], tile), lhs, packed)


def _convolution(op: Conv, x: Value, weights: Value, target: Target) -> Value:
    filters, depth, *symbolic_taps = weights.shape
    taps, space = dims.static(symbolic_taps), range(1, x.rank - 1)
    assert taps is not None
    # With few channels, storing the padding lets a whole row of taps be read as one run.
    x = contiguous(ir.move_axis(x, 1, -1), may_pad=dims.estimate(x.shape[1]) >= _FEW_CHANNELS)
    weights = ir.transpose(weights, [*range(2, x.rank), 1, 0])
    emit = ir.builder().emit

    if depth == 1 and filters == op.groups != 1 and taps[-1] <= depthwise.MOST_TAPS_IN_A_ROW:
        kernel = depthwise.Depthwise(op.positions, op.strides, op.dilations)
        return ir.move_axis(emit(kernel, x, contiguous(ir.squeeze(weights, -2))), -1, 1)

    if choice := _choose_winograd(op, x, weights, target):
        assert weights.data is not None
        transformed = ir.constant(winograd.transform_weights(weights.data, choice.transforms))
        return ir.move_axis(emit(choice, x, pack(transformed, choice.tile), weights), -1, 1)

    grouped = ir.reshape(x, [*x.shape[:-1], op.groups, depth])
    windows = ir.window(grouped, space, taps, op.strides, op.dilations)
    windows = ir.move_axis(ir.move_axis(windows, x.rank, -1), x.rank - 1, 0)
    matrices = ir.reshape(weights, [math.prod(taps) * depth, op.groups, filters // op.groups])
    result = _product(windows, ir.move_axis(matrices, 1, 0), len(taps), target)
    result = ir.reshape(ir.move_axis(result, 0, -2), [x.shape[0], *op.positions, filters])
    return ir.move_axis(result, -1, 1)


def _choose_winograd(
    op: Conv, x: Value, weights: Value, target: Target
) -> winograd.Winograd | None:
    """The cheapest Winograd kernel, if one applies and beats the plain product."""
    if weights.data is None or x.dtype != FLOAT32 or op.groups != 1 or set(op.strides) != {1}:
        return None
    *taps, depth, filters = weights.data.shape
    batch = x.shape[0] if isinstance(x.shape[0], int) else 1

    def cycles(tile: Tile, rows: int, points: int) -> float:
        streaming = points * depth * filters * FLOAT32.itemsize / _BYTES_PER_CYCLE
        return float(max(tile.cycles(rows, filters) * points * depth, streaming))

    pixels = batch * dims.estimate(dims.product(op.positions))
    best_cycles = 0.9 * cycles(
        choose_tile(target, FLOAT32, pixels, filters), pixels, math.prod(taps)
    )
    best = None
    # Errors multiply across axes, so the largest transform is for one axis alone.
    sizes = SIZES if sum(count > 1 for count in taps) == 1 else SIZES[:-1]
    options = [
        [Transform(size - count + 1, count) for size in sizes if size > count > 1]
        or [Transform(1, 1)]
        for count in taps
    ]
    for transforms in itertools.product(*options):
        if [each.taps for each in transforms] != taps:
            continue
        grid = winograd.patch_grid(op.positions, transforms, op.dilations)
        patches = batch * dims.estimate(dims.product(grid))
        points = math.prod(each.size for each in transforms)
        tile = choose_tile(target, FLOAT32, patches, filters)
        vectors = -(-depth // tile.lanes) + -(-filters // tile.lanes)
        total = cycles(tile, patches, points) + patches * points * vectors * _CYCLES_PER_POINT
        if total < best_cycles:
            best_cycles, best = (
                total,
                winograd.Winograd(op.positions, transforms, op.dilations, tile),
            )
    return best if best and np.isfinite(weights.data).all() else None
