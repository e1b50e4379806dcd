"""Products of dequantised tensors, computed on the integers that they came from."""

from dataclasses import dataclass

import ml_dtypes

from castiron import ir
from castiron.base.dtypes import FLOAT32, INT8, UINT8
from castiron.ir import Value, dims
from castiron.ops import convolution, linear, quantisation, shapes
from castiron.ops.casting import convert, is_floating
from castiron.ops.windows import Windows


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
        ir.builder().once((Quantised, result), lambda: self)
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
    found: Quantised | None = ir.builder().scope.built.get((Quantised, x))
    return found if found and found.codes.rank and found.scale.dtype == FLOAT32 else None


def matmul(a: Value, b: Value, *, transpose_b: bool = False) -> Value:
    left, right = origin(a), origin(b) if b.rank > 1 else None
    if right and transpose_b:
        right = right.transposed()
    if left and right and left.is_bytes() and right.is_bytes(-1):
        sums = linear.matmul(left.centred(), right.centred())
        return ir.cast(sums, FLOAT32) * (ir.reshape(left.scale, []) * right.scale)
    if right and (product := _weights_only(a, right)):
        return product
    return linear.matmul(a, linear.transposed(b) if transpose_b else b)


def _weights_only(a: Value, weights: Quantised) -> Value | None:
    codes, block = weights.codes, weights.block or 128
    usual = (
        weights.axis % 2 == 0 if weights.block else weights.scale.size == 1 or weights.axis % 2 == 1
    )
    if (
        codes.rank != 2
        or codes.data is None
        or codes.dtype.itemsize > 1
        or is_floating(codes.dtype)
        or not usual
    ):
        return None
    info, (depth, columns) = ml_dtypes.iinfo(codes.dtype), codes.shape
    blocks = dims.ceildiv(depth, block)
    unsigned = ir.cast(quantisation.centred(codes, None) - info.min, UINT8)
    unsigned = shapes.unflatten(
        linear.transposed(ir.pad(unsigned, {0: (0, blocks * block - depth)})), 1, blocks, block
    )
    zero = convert(weights.zero or ir.scalar(0), FLOAT32) - info.min
    scales, zeros = (
        linear.transposed(ir.broadcast(x, [blocks, columns])) for x in (weights.scale, zero)
    )
    return linear.matmul_in_blocks(a, unsigned, scales, zeros, depth, info.bits)


def convolve(x: Value, weights: Value, windows: Windows, groups: int) -> Value:
    left, right = origin(x), origin(weights)
    if not (left and right and left.is_bytes() and right.is_bytes(0)):
        return convolution.convolve(x, weights, windows, groups)
    sums = convolution.convolve(left.centred(), right.centred(), windows, groups)
    return ir.cast(sums, FLOAT32) * ir.along(ir.reshape(left.scale, []) * right.scale, 1, x.rank)
