"""Elementwise mathematics beyond the primitives."""

import math

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT64, INT64, DType, bits_of, is_float, is_integer, value_range
from castiron.ir import Value, dims

_BITS_OF_EXPONENT = 6  # Any base but 0 and ±1 overflows 64 bits beyond that.


def in_floats(x: Value) -> Value:
    return x if is_float(x.dtype) else ir.cast(x, FLOAT64)


def require_all(flags: Value, problem: str) -> None:
    holds = ir.reduce("min", flags, range(flags.rank), keepdims=False)
    ir.require(ir.to_dim(holds), problem)


def _check_divisor(dividend: Value, divisor: Value) -> None:
    if is_integer(divisor.dtype):
        fine = ir.reduce("min", ~ir.equal(divisor, 0), range(divisor.rank), keepdims=False)
        harmless = dims.any_of(ir.to_dim(fine), dims.is_zero(dividend.size))
        ir.require(harmless, "integer division by zero")


def divide(a: Value, b: Value) -> Value:
    """Integers round towards zero."""
    _check_divisor(a, b)
    return a / b


def remainder(a: Value, b: Value) -> Value:
    """It has the sign of `a`."""
    _check_divisor(a, b)
    return ir.elementwise("rem", a, b)


def modulo(a: Value, b: Value) -> Value:
    """It has the sign of `b`."""
    rest = remainder(a, b)
    moved = ir.where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)
    return copy_sign(moved, b) if is_float(a.dtype) else moved


def copy_sign(size: Value, sign: Value) -> Value:
    bits = bits_of(size.dtype)
    top = ir.bitcast(sign, bits) & 2 ** (8 * bits.itemsize - 1)
    return ir.bitcast(ir.bitcast(ir.absolute(size), bits) | top, size.dtype)


def _is_exact_in(integers: Value, dtype: DType) -> bool:
    data = ir.known_data(integers)
    if data is None:
        low, high = value_range(integers.dtype)
    else:
        low, high = int(data.min(initial=0)), int(data.max(initial=0))
    return max(-low, high) <= 2 << np.finfo(dtype).nmant


def power(base: Value, exponent: Value) -> Value:
    """The result has the dtype of `base`."""
    if is_float(base.dtype):
        result = ir.elementwise("pow", base, ir.cast(exponent, base.dtype))
        if not is_integer(exponent.dtype) or _is_exact_in(exponent, base.dtype):
            return result
        # Rounding makes a large odd exponent even, which loses the sign of a negative base.
        return ir.where(ir.equal(exponent & 1, 0), result, copy_sign(result, base))
    if is_float(exponent.dtype):
        return ir.cast(power(ir.cast(base, FLOAT64), exponent), base.dtype)
    # By repeated squaring. Past the most steps, and below 0, only the exponent's parity matters.
    count = ir.cast(exponent, INT64)
    most = 2**_BITS_OF_EXPONENT - 2
    steps = ir.where((count < 0) | (count > most), most + (count & 1), count)
    result, square = ir.scalar(1, base.dtype), base
    for bit in range(_BITS_OF_EXPONENT):
        result = result * ir.where(ir.equal(steps & 2**bit, 0), 1, square)
        square = square * square
    return ir.where((count < 0) & (ir.absolute(base) > 1), 0, result)


def sign(x: Value) -> Value:
    positive = ir.where(x > 0, 1, x)
    return positive if x.dtype.kind == "u" else ir.where(x < 0, -1, positive)


def nearest_even(x: Value) -> Value:
    return ir.elementwise("round", x)


def expm1(x: Value) -> Value:
    half = ir.tanh(x * 0.5)  # Near 0, exp(x) - 1 would cancel nearly all its digits.
    return ir.where(ir.absolute(x) < 0.5, 2 * half / (1 - half), ir.exp(x) - 1)


def sin(x: Value) -> Value:
    return ir.elementwise("sin", x)


def cos(x: Value) -> Value:
    return ir.elementwise("cos", x)


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def atan(x: Value) -> Value:
    return ir.elementwise("atan", x)


def asin(x: Value) -> Value:
    return atan(x / ir.sqrt((1 - x) * (1 + x)))


def acos(x: Value) -> Value:
    return 2 * atan(ir.sqrt((1 - x) / (1 + x)))


def cosh(x: Value) -> Value:
    root = ir.exp(ir.absolute(x) * 0.5)  # exp(x) would overflow before the result does.
    return root * 0.5 * root + 0.5 / (root * root)


def sinh(x: Value) -> Value:
    return ir.tanh(x) * cosh(x)


_HUGE = 1e9  # Beside its square, 1 is lost even in float64.


def asinh(x: Value) -> Value:
    size = ir.absolute(x)
    square = size * size
    near = ir.log1p(size + square / (1 + ir.sqrt(1 + square)))
    return copy_sign(ir.where(size > _HUGE, ir.log(size) + math.log(2), near), x)


def acosh(x: Value) -> Value:
    near = ir.log1p(x - 1 + ir.sqrt(x - 1) * ir.sqrt(x + 1))
    return ir.where(x > _HUGE, ir.log(x) + math.log(2), near)


def atanh(x: Value) -> Value:
    size = ir.absolute(x)
    return copy_sign(0.5 * ir.log1p(2 * size / (1 - size)), x)
