"""Instructions that older x86 CPUs lack.

Left alone, LLVM would call a function for each lane, and the C library has none for float16.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from castiron.base.dtypes import FLOAT16, FLOAT32, INT32, bits_of

if TYPE_CHECKING:
    from castiron.codegen.values import Val

ROUNDINGS = ("rint", "roundeven", "floor", "ceil")

_EXTRA_BITS = 13  # Of float32's mantissa.
_EXTRA_BIAS = (127 - 15) << 23
_SIGN, _INFINITY, _QUIET, _SMALLEST_NORMAL = 0x8000, 0x7C00, 0x200, 0x400  # In float16.


def rounded(x: Val, rounding: str) -> Val:
    size, whole = x.intrinsic("fabs"), 2.0 ** np.finfo(x.dtype).nmant
    result = (size + whole - whole).intrinsic("copysign", x)
    if rounding == "floor":
        result = (result > x).select(result - 1.0, result)
    elif rounding == "ceil":
        result = (result < x).select(result + 1.0, result).intrinsic("copysign", x)
    return (size < whole).select(result, x)


def from_float16(x: Val) -> Val:
    bits = x.bitcast(bits_of(FLOAT16)).cast(INT32)
    size = bits & ~_SIGN
    finite = (size << _EXTRA_BITS) + _EXTRA_BIAS
    normal = (size < _INFINITY).select(finite, finite + _EXTRA_BIAS)
    tiny = (size.cast(FLOAT32) * 2.0**-24).bitcast(INT32)
    return ((size < _SMALLEST_NORMAL).select(tiny, normal) | (bits & _SIGN) << 16).bitcast(FLOAT32)


def to_float16(x: Val) -> Val:
    """To the nearest, and on a tie to the even one."""
    size = x.intrinsic("fabs")
    bits = size.bitcast(INT32)
    to_nearest = 2 ** (_EXTRA_BITS - 1) - 1 + (bits >> _EXTRA_BITS & 1)
    normal = (bits - _EXTRA_BIAS + to_nearest >> _EXTRA_BITS).min(_INFINITY)
    tiny = (size + 0.5).bitcast(INT32) & 0xFFFF  # There, float32 has the spacing of subnormals.
    code = x.is_nan().select(_INFINITY | _QUIET, (size < 2.0**-14).select(tiny, normal))
    return (code | x.bitcast(INT32) >> 16 & _SIGN).cast(bits_of(FLOAT16)).bitcast(FLOAT16)
