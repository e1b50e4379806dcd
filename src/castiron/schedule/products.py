"""Matrix products as `Product` kernels.

Packing is written as ordinary views. On constants they fold now; otherwise they become a kernel.
"""

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT16, FLOAT32, INT32, UINT8, UINT32, Array
from castiron.codegen import Target
from castiron.codegen.dot import Dot
from castiron.ir import Value, dims
from castiron.ir.primitives import BlockMatMul, Broadcast
from castiron.kernels.codings import PLAIN, Blocks, Halves
from castiron.kernels.product import Product, pack
from castiron.kernels.tile import choose_tile
from castiron.schedule.layout import contiguous

_ROWS_THAT_REPAY_PACKING = 3
_ROWS_THAT_HIDE_MEMORY = 32
_FEWEST_NARROWED = 2**16


def by_rows(lhs: Value, rhs: Value) -> Value:
    """The product as plain loops, which read the right side in place, once for each row."""
    spread = ir.unsqueeze(rhs, *range(rhs.rank - 2, lhs.rank - 1))
    return ir.reduce("add", ir.unsqueeze(lhs, -1) * spread, [-2], keepdims=False)


def matmul(lhs: Value, rhs: Value, target: Target) -> Value:
    rows = dims.product(lhs.shape[rhs.rank - 2 : -1])
    packs_now = ir.known_data(rhs) is not None
    if rhs.shape[-1] == 1 or (dims.upper_bound(rows) < _ROWS_THAT_REPAY_PACKING and not packs_now):
        return by_rows(lhs, rhs)
    return product(contiguous(lhs, may_pad=True), rhs, 0, target)


def product(lhs: Value, rhs: Value, tap_rank: int, target: Target, dot: Dot | None = None) -> Value:
    """With `dot`, `rhs` is constant and both sides have the small integers that it takes."""
    if dot:
        assert rhs.data is not None
        *outer, depth, columns = rhs.data.shape
        groups = rhs.data.reshape(*outer, depth // dot.group, dot.group, columns).swapaxes(-1, -2)
        rhs = ir.constant(np.ascontiguousarray(groups).view(INT32)[..., 0])
    batch, matrix = rhs.shape[:-2], rhs.shape[-2:]
    rows = dims.product(lhs.shape[len(batch) : -1 - tap_rank])
    tile = choose_tile(target, rhs.dtype, rows, matrix[1], dot)
    if rhs.made_by(Broadcast):  # Pack each distinct matrix once.
        (source,) = rhs.operands
        rhs = ir.builder().stretch(source, (*source.shape[:-2], *matrix))
    packed, coding = pack(rhs, tile), PLAIN
    streams = not tap_rank and dims.lower_bound(rows) < _ROWS_THAT_HIDE_MEMORY
    if streams and packed.data is not None and (halves := _lossless_halves(packed.data, target)):
        packed, coding = ir.constant(halves.encode(packed.data, tile.lanes)), halves
    packed = ir.builder().stretch(contiguous(packed, axes=2), (*batch, *packed.shape[-3:]))
    return ir.builder().emit(Product(tap_rank, matrix[1], tile, coding), lhs, packed)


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
        exact = "f16c" in target.features and all(
            (panel.astype(FLOAT16) == panel).all() for panel in panels
        )
    return Halves(brain=False) if exact else None


def block_matmul(op: BlockMatMul, operands: tuple[Value, ...], target: Target) -> Value:
    lhs, (codes, scales, zeros) = operands[0], (np.asarray(x.data) for x in operands[1:])
    blocks = Blocks(op.bits, codes.shape[2], has_offsets=bool((zeros != 2 ** (op.bits - 1)).any()))
    tile = choose_tile(target, FLOAT32, dims.product(lhs.shape[:-1]), len(codes))
    packed = pack(ir.constant(blocks.encode(codes.astype(UINT8, copy=False), scales, zeros)), tile)
    return ir.builder().emit(
        Product(0, len(codes), tile, blocks), contiguous(lhs), contiguous(packed, axes=2)
    )
