"""Matrix products as `Product` kernels.

Packing is written as ordinary views. On constants they fold now; otherwise they become a kernel.
"""

import math
from dataclasses import replace

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT16, FLOAT32, INT32, UINT8, UINT32, Array
from castiron.codegen import Target
from castiron.codegen.dot import Dot
from castiron.ir import Value, dims
from castiron.ir.primitives import BlockMatMul, Broadcast
from castiron.kernels.codings import Blocks, Halves
from castiron.kernels.product import BalancedProduct, Product, pack
from castiron.kernels.tile import choose_tile
from castiron.schedule.arithmetic_choice import choose_arithmetic
from castiron.schedule.balancing import balance
from castiron.schedule.layout import contiguous

_ROWS_THAT_REPAY_PACKING = 3
_FEWEST_WORTH_A_BRANCH = 2**16  # Elements on the right. A branch leaves a product no epilogue.
_ROWS_THAT_HIDE_MEMORY = 32
_FEWEST_NARROWED = 2**16


def by_rows(lhs: Value, rhs: Value) -> Value:
    """The product as plain loops, which read the right side in place, once for each row."""
    spread = ir.unsqueeze(rhs, *range(rhs.rank - 2, lhs.rank - 1))
    return ir.reduce("add", ir.unsqueeze(lhs, -1) * spread, [-2], keepdims=False)


def matmul(lhs: Value, rhs: Value, target: Target) -> Value:
    rows = dims.product(lhs.shape[rhs.rank - 2 : -1])
    in_place = 0 if ir.known_data(rhs) is not None else dims.less(rows, _ROWS_THAT_REPAY_PACKING)
    if in_place != 1 and dims.estimate(dims.product(rhs.shape[-2:])) < _FEWEST_WORTH_A_BRANCH:
        in_place = 0
    (result,) = ir.either(
        1 if rhs.shape[-1] == 1 else in_place,
        lambda: [by_rows(lhs, rhs)],
        lambda: [product(contiguous(lhs, may_pad=True), rhs, 0, target)],
    )
    return result


def product(lhs: Value, rhs: Value, tap_rank: int, target: Target, dot: Dot | None = None) -> Value:
    """With `dot`, both sides have the small integers that it takes."""
    batch, matrix = rhs.shape[:-2], rhs.shape[-2:]
    rows = dims.product(lhs.shape[len(batch) : -1 - tap_rank])
    op = Product(
        tap_rank, matrix[1], choose_tile(target, INT32 if dot else rhs.dtype, rows, matrix[1], dot)
    )
    terms: tuple[Value, ...] = ()
    if rhs.data is not None and rhs.dtype == FLOAT32:
        *groups, depth, columns = rhs.data.shape
        taps = dims.estimate(dims.product(lhs.shape[-1 - tap_rank : -1]))
        tile = choose_arithmetic(
            target, rows, depth // taps, columns, taps=taps, batch=math.prod(groups)
        )
        if not (tile.paired or tile.dot):
            op = replace(op, tile=tile)
        elif found := balance(rhs.data):
            found = found.in_shorts() if tile.dot else found
            op = BalancedProduct(tap_rank, matrix[1], tile)
            rhs, terms = ir.constant(found.matrix), found.operands(tile)
    if op.tile.dot:
        rhs = _in_words(rhs, op.tile.dot)
    elif rhs.made_by(Broadcast):  # Pack each distinct matrix once.
        (source,) = rhs.operands
        rhs = ir.builder().stretch(source, (*source.shape[:-2], *matrix))
    packed = pack(rhs, op.tile)
    streams = not tap_rank and dims.lower_bound(rows) < _ROWS_THAT_HIDE_MEMORY
    if streams and packed.data is not None and (halves := _lossless_halves(packed.data, target)):
        packed = ir.constant(halves.encode(packed.data, op.tile.lanes))
        op = replace(op, coding=halves)
    packed = ir.builder().stretch(contiguous(packed, axes=2), (*batch, *packed.shape[-3:]))
    return ir.builder().emit(op, lhs, packed, *terms)


def _in_words(weights: Value, dot: Dot) -> Value:
    """Each group of steps of depth in one int32, the first in its low bits."""
    *outer, depth, columns = weights.shape
    groups = ir.reshape(weights, [*outer, depth // dot.group, dot.group, columns])
    if (data := ir.known_data(groups)) is not None:  # Far quicker than folding what follows.
        return ir.constant(np.ascontiguousarray(data.swapaxes(-1, -2)).view(INT32)[..., 0])
    assert dot is Dot.WORDS
    low, high = (ir.cast(ir.pick(groups, -2, i), INT32) for i in range(2))
    return low & 0xFFFF | high << 16


def _lossless_halves(panels: Array, target: Target) -> Halves | None:
    """Weights that were trained in 16 bits need no more, whatever the file keeps them in."""
    if (
        panels.dtype != FLOAT32
        or panels.ndim != 3
        or panels.size < _FEWEST_NARROWED
        or panels.shape[1] % 2
    ):
        return None
    if not any((panel.view(UINT32) & 0xFFFF).any() for panel in panels):
        return Halves(brain=True)
    with np.errstate(over="ignore"):
        exact = target.widens_float16 and all(
            (panel.astype(FLOAT16) == panel).all() for panel in panels
        )
    return Halves(brain=False) if exact else None


def block_matmul(op: BlockMatMul, operands: tuple[Value, ...], target: Target) -> Value:
    lhs, (codes, scales, zeros) = operands[0], (np.asarray(x.data) for x in operands[1:])
    blocks = Blocks(op.bits, codes.shape[2], has_offsets=bool((zeros != 2 ** (op.bits - 1)).any()))
    rows, columns, depth = dims.product(lhs.shape[:-1]), len(codes), codes[0].size
    kernel = Product(0, columns, choose_tile(target, FLOAT32, rows, columns), blocks)
    terms: tuple[Value, ...] = ()
    tile = choose_arithmetic(target, rows, depth, columns, may_round=False)
    if tile.paired:
        weights = ((codes - zeros[..., None]) * scales[..., None]).reshape(columns, depth).T
        if found := balance(weights, scales_rows=False):
            kernel, terms = BalancedProduct(0, columns, tile, blocks), found.operands(tile)
            scales = scales / np.where(found.by_column, found.by_column, np.inf)[:, None]
    words = ir.constant(blocks.encode(codes.astype(UINT8, copy=False), scales, zeros))
    packed = contiguous(pack(words, kernel.tile), axes=2)
    return ir.builder().emit(kernel, contiguous(lhs), packed, *terms)
