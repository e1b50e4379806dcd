"""Replaces each matrix product and convolution with the kernel that suits its shape and target."""

import math

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT32, INT32
from castiron.codegen import Target
from castiron.codegen.dot import Dot
from castiron.ir import Region, Value, dims
from castiron.ir.primitives import BlockMatMul, Conv, MatMul, Reduce
from castiron.ir.rewriting import Uses, rewrite
from castiron.kernels import depthwise, winograd
from castiron.kernels.product import pack
from castiron.schedule import integers, products
from castiron.schedule.layout import contiguous
from castiron.schedule.winograd_choice import choose_winograd
from castiron.schedule.winograd_pooling import pool_in_winograd

_FEW_CHANNELS = 8
_SHUFFLED_GROUPS = (1, 2, 4, 8)
_LARGEST_EXACT_FLOAT = 2**24


def select_kernels(graph: Region, target: Target) -> None:
    operands = {x for node in graph.walk() for x in node.inputs}
    model_bytes = sum(x.data.nbytes for x in operands if x.data is not None)

    def select(value: Value, uses: Uses) -> Value | None:
        op = value.node.op if value.node else None
        if isinstance(op, Reduce):
            return pool_in_winograd(value, uses)
        if not isinstance(op, Conv | MatMul | BlockMatMul):
            return None
        if any(0 in operand.shape for operand in value.operands):
            return ir.full(value.shape, 0, value.dtype)
        if isinstance(op, BlockMatMul):
            return products.block_matmul(op, value.operands, target)
        lhs, rhs = value.operands
        if isinstance(op, MatMul):
            return _matmul(lhs, rhs, target)
        weights = ir.transpose(rhs, [*range(2, rhs.rank), 1, 0])
        result = _convolution(op, ir.move_axis(lhs, 1, -1), weights, target, model_bytes)
        return ir.move_axis(result, -1, 1)

    rewrite(graph, select)


def _matmul(lhs: Value, rhs: Value, target: Target) -> Value:
    x = integers.as_bytes(lhs)
    if x and rhs.data is None and (y := integers.as_bytes(rhs)) and Dot.WORDS.is_available(target):
        narrow, other = integers.narrowed(x, y.centred(), Dot.WORDS)
        return products.product(contiguous(narrow), other, 0, target, Dot.WORDS)
    if x is None or rhs.data is None or rhs.rank != 2:
        return products.matmul(lhs, rhs, target)
    # Unsigned weights are moved into the signed range, and the rows' sums make up for it.
    shifts = np.maximum(rhs.data.max(0) - 127, 0) + np.minimum(rhs.data.min(0) + 128, 0)
    shifts = shifts * bool(integers.dot_of_any_bytes(target))
    weights = rhs.data - shifts
    if not (dot := integers.choose_dot(weights, target)):
        return products.matmul(lhs, rhs, target)
    narrow, rhs = integers.narrowed(x, ir.constant(weights), dot)
    sums = products.product(contiguous(narrow), rhs, 0, target, dot)
    if dot is not Dot.WORDS:
        sums = sums - integers.excess(x, weights, (0,), dot)
    if shifts.any():
        totals = ir.reduce("add", ir.cast(x.codes, INT32), [-1]) - x.zero * lhs.shape[-1]
        sums = sums + totals * ir.constant(shifts, INT32)
    return sums


def _convolution(op: Conv, x: Value, weights: Value, target: Target, model_bytes: int) -> Value:
    """[batch, space..., channels] with [taps..., channels / groups, filters]."""
    *taps, depth, filters = weights.shape
    data, summed = weights.data, tuple(range(x.rank - 1))
    small = integers.as_bytes(x) if data is not None else None
    if (
        depth in _SHUFFLED_GROUPS
        and depth <= target.lanes(weights.dtype) // 2
        and filters == op.groups * depth
        and op.groups != 1
        and dims.upper_bound(taps[-1]) <= depthwise.MOST_TAPS_IN_A_ROW
    ):
        if (
            small
            and data is not None
            and 255 * np.abs(data).sum(summed).max() < _LARGEST_EXACT_FLOAT
        ):
            sums = _depthwise(op, small.codes, ir.cast(weights, FLOAT32))
            return ir.cast(sums, INT32) - integers.excess(small, data, summed)
        return _depthwise(op, x, weights)
    dot = integers.choose_dot(data, target) if small and data is not None else None
    if small and data is not None and dot and (op.groups == 1 or depth % dot.group == 0):
        sums = _by_windows(op, *integers.narrowed(small, weights, dot), target, dot)
        return sums if dot is Dot.WORDS else sums - integers.excess(small, data, summed, dot)
    if data is not None and (choice := choose_winograd(op, x, weights, target, model_bytes)):
        transformed = ir.constant(winograd.transform_weights(data, choice))
        return ir.builder().emit(choice, _rows(x), pack(transformed, choice.tile), weights)
    return _by_windows(op, x, weights, target)


def _rows(x: Value) -> Value:
    """With few channels, a dense line with its padding lets a row of taps be read as one run."""
    many = dims.estimate(x.shape[-1]) >= _FEW_CHANNELS
    return contiguous(x, axes=1 if many else 2, may_pad=many)


def _depthwise(op: Conv, x: Value, weights: Value) -> Value:
    kernel = depthwise.Depthwise(op.positions, op.strides, op.dilations)
    return ir.builder().emit(kernel, _rows(x), contiguous(weights))


def _by_windows(
    op: Conv, x: Value, weights: Value, target: Target, dot: Dot | None = None
) -> Value:
    taps, (depth, filters) = ir.static(weights.shape[:-2], "the taps"), weights.shape[-2:]
    by_loops = filters == op.groups and not dot  # One filter would leave the tile's lanes idle.
    few = dims.estimate(depth) < _FEW_CHANNELS
    grouped = ir.reshape(x if by_loops and few else _rows(x), [*x.shape[:-1], op.groups, depth])
    windows = ir.window(grouped, range(1, x.rank - 1), taps, op.strides, op.dilations)
    windows = ir.move_axis(ir.move_axis(windows, x.rank, -1), x.rank - 1, 0)
    matrices = ir.reshape(weights, [math.prod(taps) * depth, op.groups, filters // op.groups])
    if by_loops:
        shape = [op.groups, *[1] * (x.rank - 1), *taps, depth]
        terms = windows * ir.reshape(ir.move_axis(matrices, 1, 0), shape)
        return ir.move_axis(
            ir.reduce("add", terms, range(x.rank, terms.rank), keepdims=False), 0, -1
        )
    result = products.product(windows, ir.move_axis(matrices, 1, 0), len(taps), target, dot)
    return ir.reshape(ir.move_axis(result, 0, -2), [x.shape[0], *op.positions, filters])
