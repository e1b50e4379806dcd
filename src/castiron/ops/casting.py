"""Conversion between all dtypes. Those that the CPU lacks are built from their bits."""

from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from castiron import ir
from castiron.base.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    STRING,
    UINT8,
    UINT32,
    DType,
    bits_of,
    is_float,
    kind_of,
    name_of,
)
from castiron.base.errors import OperandError
from castiron.ir import Value
from castiron.ir.primitives import View

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
_EXPONENT_ONLY: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
_FLOAT32_MANTISSA, _FLOAT32_BIAS = 23, 127

Rounding: TypeAlias = Literal["up", "down", "nearest"]


def is_half(dtype: DType) -> bool:
    return dtype in (FLOAT16, BFLOAT16)


def is_floating(dtype: DType) -> bool:
    """Unlike `is_float`, also true of those that the CPU cannot compute with."""
    return "float" in dtype.name


def widen(x: Value) -> Value:
    """`x` exactly, in a dtype that the CPU computes with."""
    if x.dtype == FLOAT16:
        return ir.cast(x, FLOAT32)
    if kind_of(x.dtype) != "V" or x.dtype == STRING:
        return x
    if x.dtype.kind == "c":
        raise OperandError("complex numbers can be moved, but not converted")
    bits = ir.bitcast(x, bits_of(x.dtype))
    if x.dtype == BFLOAT16:
        return ir.bitcast(ir.cast(bits, UINT32) << 16, FLOAT32)
    if is_floating(x.dtype):
        table = np.arange(256, dtype=UINT8).view(x.dtype).astype(FLOAT32)
        return ir.gather(ir.constant(table), (None,), bits)
    info = ml_dtypes.iinfo(x.dtype)
    spare = 8 - info.bits  # Shifting there and back extends the sign.
    return ir.bitcast(bits, INT8 if info.min else UINT8) << spare >> spare


def round_result(x: Value, dtype: DType) -> Value:
    """The float32 result of an operator on 16-bit floats. `widen_operand` can undo the rounding."""
    rounded = convert(x, dtype)
    if rounded.data is None:
        ir.builder().remember((round_result, rounded), x)
    return rounded


def widen_operand(x: Value) -> Value:
    """Between two operators that both compute in float32, rounding would only cost accuracy."""
    builder, views, source = ir.builder(), [], x
    while (view := source.made_by(View)) and len(source.operands) == 1:
        views.append(view)
        (source,) = source.operands
    unrounded: Value | None = builder.recall((round_result, source))
    if unrounded is None:
        return widen(x)
    for view in reversed(views):
        unrounded = builder.emit(view, unrounded)
    return builder.retype(unrounded, x.shape)


def convert(x: Value, dtype: DType, *, saturate: bool = True, rounding: Rounding = "up") -> Value:
    """`saturate` is for 8-bit floats, and `rounding` for the one that has no mantissa."""
    if x.dtype == dtype:
        return x
    x = widen(x)
    if dtype == STRING:
        return ir.host("format_numbers", [x], [(STRING, x.shape)])[0]
    if x.dtype == STRING:
        parsed = FLOAT64 if is_floating(dtype) or dtype == BOOL else INT64
        (x,) = ir.host("parse_numbers", [x], [(parsed, x.shape)], whole=parsed == INT64)
    if dtype.kind == "c":
        raise OperandError(f"cannot convert to {name_of(dtype)}")
    if kind_of(dtype) != "V" and dtype != FLOAT16:
        return ir.cast(x, dtype)
    if not is_floating(dtype):
        info = ml_dtypes.iinfo(dtype)
        if is_float(x.dtype):  # Integers wrap, but a float out of range gives 0, as in ml_dtypes.
            x = ir.where((x > info.min - 1) & (x < info.max + 1), x, 0)
        return ir.bitcast(ir.cast(x, UINT8) & (2**info.bits - 1), dtype)
    x = _to_float32(x)
    if dtype == FLOAT16:
        return ir.cast(x, dtype)
    if dtype == BFLOAT16:
        bits = ir.bitcast(x, UINT32)
        code = ir.where(is_nan(x), (bits >> 16) | 0x40, _shift_to_even(bits, 16))
    elif dtype == _EXPONENT_ONLY:
        code = _encode_exponent(x, rounding, saturate=saturate)
    else:
        code = _encode_small_float(x, dtype, saturate=saturate)
    return ir.bitcast(ir.cast(code, bits_of(dtype)), dtype)


def is_nan(x: Value) -> Value:
    return ~ir.equal(x, x) if is_float(x.dtype) else ir.full(x.shape, False, BOOL)


def _to_float32(x: Value) -> Value:
    """An inexact result is made odd, so that rounding it again gives what one rounding would."""
    rounded = ir.cast(x, FLOAT32)
    if x.dtype != FLOAT64:
        return rounded
    back, bits = ir.cast(rounded, FLOAT64), ir.bitcast(rounded, INT32)
    truncated = bits - ir.cast(ir.absolute(back) > ir.absolute(x), INT32)
    return ir.bitcast(ir.where(ir.equal(back, x), bits, truncated | 1), FLOAT32)


def _shift_to_even(bits: Value, count: int) -> Value:
    """`bits / 2**count`, rounded to the nearest, with ties going to the even."""
    under_half = (1 << (count - 1)) - 1
    return (bits + under_half + ((bits >> count) & 1)) >> count


def _code(number: float, dtype: DType) -> int:
    return int(np.array(number, FLOAT32).astype(dtype).view(UINT8))


def _encode_small_float(x: Value, dtype: DType, *, saturate: bool) -> Value:
    info, size = ml_dtypes.finfo(dtype), ir.absolute(x)
    normal = _shift_to_even(ir.bitcast(size, UINT32), _FLOAT32_MANTISSA - info.nmant)
    normal = normal - ((_FLOAT32_BIAS - 1 + info.minexp) << info.nmant)
    subnormal = ir.cast(ir.elementwise("round", size * 2.0 ** (info.nmant - info.minexp)), UINT32)
    code = ir.where(size < 2.0**info.minexp, subnormal, normal)
    largest, sign_bit = _code(float(info.max), dtype), 2 ** (info.bits - 1)
    code = ir.where(code > largest, largest if saturate else _code(np.inf, dtype), code)
    sign: Value = (ir.bitcast(x, UINT32) >> 31) * sign_bit
    if not _code(-0.0, dtype):  # Then what would be -0 is the NaN.
        sign = ir.where(ir.equal(code, 0), 0, sign)
    if info.bits < 8:  # These have no NaN.
        return ir.where(is_nan(x), _code(np.nan, dtype), code | sign)
    return ir.where(is_nan(x), _code(np.nan, dtype), code) | sign


def _encode_exponent(x: Value, rounding: Rounding, *, saturate: bool) -> Value:
    unit, nan = 2**_FLOAT32_MANTISSA, 255
    size = ir.absolute(x)
    nudge = {"up": unit - 1, "nearest": unit // 2, "down": 0}[rounding]
    code = (ir.bitcast(size, UINT32) + nudge) >> _FLOAT32_MANTISSA
    smallest = 2.0**-_FLOAT32_BIAS
    code = ir.where(size < smallest * (1.5 if rounding == "nearest" else 1.0000002), 0, code)
    if saturate:
        return ir.where(is_nan(x), nan, ir.minimum(code, nan - 1))
    return ir.where(size >= smallest, ir.minimum(code, nan), nan)
