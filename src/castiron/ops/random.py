"""Random numbers as a hash of their position, so that any thread can compute any of them."""

import math

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from castiron.ir import Shape, Value, dims
from castiron.ops import arithmetic


def _mix(bits: Value) -> Value:
    """SplitMix64's finaliser."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def uniform(shape: Shape, dtype: DType, seed: int | None) -> Value:
    """At least 0 and below 1, in float64 if `dtype` is that and otherwise in float32."""
    key = _mix(ir.cast(ir.scalar(ir.draw(seed)), UINT64))
    position = ir.cast(ir.reshape(ir.iota(dims.product(shape)), shape), UINT64)
    bits = _mix(position * 0x9E3779B97F4A7C15 + key)
    if dtype == FLOAT64:
        return ir.cast(ir.cast(bits >> 11, INT64), FLOAT64) * 2.0**-53
    return ir.cast(ir.cast(bits >> 40, INT32), FLOAT32) * 2.0**-24


def normal(shape: Shape, dtype: DType, seed: int | None) -> Value:
    """By Box and Muller."""
    radius = ir.sqrt(-2 * ir.log(1 - uniform(shape, dtype, seed)))
    return radius * arithmetic.cos(uniform(shape, dtype, seed) * (2 * math.pi))
