"""Products of bytes less their zero points, computed on the bytes themselves.

With unsigned a and its zero point z: sum((a - z) w) = sum(a w) - z sum(w), and padding holds z.
"""

from dataclasses import dataclass

import numpy as np

from castiron import ir
from castiron.base.dtypes import INT8, INT32, UINT8, Array
from castiron.codegen import Target
from castiron.codegen.dot import INT16, Dot
from castiron.ir import Value
from castiron.ir import primitives as p
from castiron.ir.patterns import operands, unstretched


@dataclass(frozen=True)
class Bytes:
    codes: Value
    """In uint8."""
    zero: Value
    """An int32 scalar."""

    def centred(self) -> Value:
        return ir.cast(self.codes, INT16) - ir.cast(self.zero, INT16)


def as_bytes(x: Value) -> Bytes | None:
    """`x`, if it is int32 made of bytes less one zero point, through views and padding."""
    builder, view = ir.builder(), x.made_by(p.View)
    if x.dtype != INT32:
        return None
    if view and all(ir.uniform_value(fill) == 0 for fill in x.operands[1:]):
        inner = as_bytes(x.operands[0])
        fills = [ir.cast(inner.zero, UINT8) for _ in x.operands[1:]] if inner else []
        return inner and Bytes(builder.emit(view, inner.codes, *fills), inner.zero)
    wide, zero = operands(x, "sub") or (x, ir.scalar(0, INT32))
    codes, zero = _widened(wide), unstretched(zero)
    number = ir.uniform_value(zero)
    if codes is None or zero.size != 1:
        return None
    low = -128 if codes.dtype == INT8 else 0
    own = _widened(zero)
    if not (own.dtype == codes.dtype if own else number is not None and low <= number < low + 256):
        return None
    unsigned = ir.bitcast(codes, UINT8) ^ 0x80 if low else codes
    return Bytes(builder.retype(unsigned, x.shape), ir.reshape(zero, []) - low)


def _widened(x: Value) -> Value | None:
    while x.size == 1 and x.made_by(p.View):
        x = x.operands[0]
    return x.operands[0] if x.made_by(p.Cast) and x.operands[0].dtype in (INT8, UINT8) else None


def dot_of_any_bytes(target: Target) -> Dot | None:
    return next((dot for dot in (Dot.BYTES, Dot.SIGNED_BYTES) if dot.is_available(target)), None)


def choose_dot(weights: Array, target: Target) -> Dot | None:
    """For weights with depth along the last axis but one."""
    low, high = int(weights.min()), int(weights.max())
    if low >= -128 and high < 128:
        if dot := dot_of_any_bytes(target):
            return dot
        if max(-low, high) <= 64 and Dot.SMALL_BYTES.is_available(target):
            return Dot.SMALL_BYTES
    return Dot.WORDS if max(-low, high) < 2**15 and Dot.WORDS.is_available(target) else None


def narrowed(x: Bytes, weights: Value, dot: Dot) -> tuple[Value, Value]:
    """Both as `dot` takes them, with the depth (x's last axis) filled up to whole words."""
    extra = -x.codes.shape[-1] % dot.group
    lhs, dtype = (x.centred(), INT16) if dot is Dot.WORDS else (x.codes, INT8)
    if dot is Dot.SIGNED_BYTES:
        lhs = ir.bitcast(lhs ^ 0x80, INT8)
    return ir.pad(lhs, {lhs.rank - 1: (0, extra)}), ir.pad(
        ir.cast(weights, dtype), {weights.rank - 2: (0, extra)}
    )


def excess(x: Bytes, weights: Array, axes: tuple[int, ...], dot: Dot | None = None) -> Value:
    """What the zero point adds to each column of the product."""
    zero = x.zero - 128 if dot is Dot.SIGNED_BYTES else x.zero
    return zero * ir.constant(np.sum(weights, axes, INT32))
