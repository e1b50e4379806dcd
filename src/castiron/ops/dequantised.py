"""Products of dequantised tensors, computed on the integers that they came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from castiron import ir
from castiron.base.artifact import Blame
from castiron.base.dtypes import FLOAT32, INT8, INT64, UINT8
from castiron.ir import Value, dims
from castiron.ops import convolution, linear, quantisation, shapes
from castiron.ops.casting import convert, is_floating
from castiron.ops.windows import Windows

_LARGEST_SUM, _LARGEST_CENTRED = 2**31 - 1, 255
_BLOCK = 128  # For weights that come in no blocks of their own.


@dataclass(frozen=True)
class Quantised:
    """`scale` and `zero` are one for all, for each index along `axis`, or for each block."""

    codes: Value
    scale: Value
    zero: Value | None
    axis: int = 0
    block: int = 0

    def spread(self, parameter: Value) -> Value:
        return quantisation.per_axis(parameter, self.codes, self.axis, self.block)

    def centred(self) -> Value:
        return quantisation.centred(self.codes, self.zero and self.spread(self.zero))

    def real(self) -> Value:
        """In float32. `origin` can find this again."""
        result = ir.cast(self.centred(), FLOAT32) * convert(self.spread(self.scale), FLOAT32)
        ir.builder().remember((Quantised, result), self)
        return result

    def transposed(self) -> "Quantised":
        def turn(x: Value) -> Value:
            return linear.transposed(x) if x.rank == 2 else x

        return Quantised(
            turn(self.codes),
            turn(self.scale),
            self.zero and turn(self.zero),
            1 - self.axis % 2,
            self.block,
        )

    def is_bytes(self, axis: int | None = None) -> bool:
        """Whether the codes are bytes, with parameters that vary along `axis` at most."""
        varies_there = axis is not None and self.axis % self.codes.rank == axis % self.codes.rank
        return (
            self.codes.dtype in (INT8, UINT8)
            and not self.block
            and (self.scale.size == 1 or varies_there)
        )


def origin(x: Value) -> Quantised | None:
    """What `x` was dequantised from, if it was."""
    found: Quantised | None = ir.builder().recall((Quantised, x))
    return found if found and found.codes.rank and found.scale.dtype == FLOAT32 else None


def _sums_fit(weights: Quantised, summed: Sequence[int]) -> bool:
    """Whether sums of products with any bytes stay within int32. The model asked for floats."""
    terms = dims.product(weights.codes.shape[axis] for axis in summed)
    few = ir.known(dims.at_most(terms, _LARGEST_SUM // _LARGEST_CENTRED**2))
    if few == 1:
        return True
    if (data := ir.known_data(weights.centred())) is not None:
        heaviest = np.abs(data).sum(tuple(summed), INT64).max(initial=0)
        return int(heaviest) * _LARGEST_CENTRED <= _LARGEST_SUM
    if few == 0 or not ir.builder().speculate:
        return False
    ir.require(few, "sums of bytes could overflow", blame=Blame.SPECULATION)
    return True


def matmul(a: Value, b: Value, *, transpose_b: bool = False) -> Value:
    left, right = origin(a), origin(b) if b.rank > 1 else None
    if right and transpose_b:
        right = right.transposed()
    if left and right and left.is_bytes() and right.is_bytes(-1) and _sums_fit(right, [-2]):
        sums = linear.matmul(left.centred(), right.centred())
        return ir.cast(sums, FLOAT32) * (ir.reshape(left.scale, []) * right.scale)
    if right and (product := _weights_only(a, right)):
        return product
    return linear.matmul(a, linear.transposed(b) if transpose_b else b)


def _weights_only(a: Value, weights: Quantised) -> Value | None:
    """The product with weights that stay in few bits, if their scales lie as its kernel needs."""
    codes, block = weights.codes, weights.block or _BLOCK
    if codes.rank != 2 or codes.data is None:
        return None
    if codes.dtype.itemsize > 1 or is_floating(codes.dtype):
        return None
    by_column = weights.scale.size == 1 or weights.axis % 2 == 1
    if not (weights.axis % 2 == 0 if weights.block else by_column):
        return None
    info, (depth, columns) = ml_dtypes.iinfo(codes.dtype), codes.shape
    blocks = dims.ceildiv(depth, block)
    unsigned = ir.cast(quantisation.centred(codes, None) - info.min, UINT8)
    padded = ir.pad(unsigned, {0: (0, blocks * block - depth)})
    unsigned = shapes.unflatten(linear.transposed(padded), 1, blocks, block)
    zero = convert(weights.zero or ir.scalar(0), FLOAT32) - info.min
    scales, zeros = (
        linear.transposed(ir.broadcast(x, [blocks, columns])) for x in (weights.scale, zero)
    )
    return linear.matmul_in_blocks(a, unsigned, scales, zeros, depth, info.bits)


def convolve(x: Value, weights: Value, windows: Windows, groups: int) -> Value:
    left, right = origin(x), origin(weights)
    summed = range(1, weights.rank)
    if not (left and right and left.is_bytes() and right.is_bytes(0) and _sums_fit(right, summed)):
        return convolution.convolve(x, weights, windows, groups)
    sums = convolution.convolve(left.centred(), right.centred(), windows, groups)
    return ir.cast(sums, FLOAT32) * ir.along(ir.reshape(left.scale, []) * right.scale, 1, x.rank)
