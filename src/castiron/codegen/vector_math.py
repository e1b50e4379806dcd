"""The elementwise operations as vector code.

The float32 functions are within 6 ULP, and right for huge arguments, infinities and NaN. The
coefficients are minimax fits of relative error. Float64 goes to the C library.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from castiron.base.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, is_float
from castiron.codegen.values import Val

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 0.693359375  # Nine bits, so that its product with any exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_LOW = 1.2246467991473532e-16  # What math.pi lacks.
_PI_HIGH = math.floor(math.pi * 2**28) / 2**28
_SHIFTER = 1.5 * 2**23  # Adding it leaves an integer in the low bits.
_LARGEST_REDUCED_ANGLE = 2.0**22

_EXP = (1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368736, 0.0013814558)
_EXP2 = (1.0, 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264726)
_TANH_ABOVE = (1.0, 0.1337972, 0.003494036, 2.0583502e-05, 1.3319098e-08)
_TANH_BELOW = (1.0, 0.46713033, 0.025871078, 0.0003283095, 7.762031e-07)
_ERF_ABOVE = (1.1283791, 0.19040707, 0.052748807, 0.0037656443, 0.00028488354, 2.0500852e-06)
_ERF_BELOW = (1.0, 0.5020766, 0.11410937, 0.014969271, 0.0011625425, 3.8091737e-05)
_LOG_SCALED_ERFC = (  # (log(erfc(x)) + x * x) / x
    *(-1.1283838, 0.36345538, -0.103173845, 0.020120235, -0.001092655),
    *(-0.00075318274, 0.00025632294, -3.5809026e-05, 1.9604138e-06),
)


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    result = x.fn.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _library(name: str, *operands: Val) -> Val:
    """A function of the C library, called for each lane."""
    fn = operands[0].fn
    dtype, lanes = operands[0].dtype, max(operand.lanes for operand in operands)
    buffers = [fn.stack(lanes, dtype) for _ in operands]
    for buffer, operand in zip(buffers, operands, strict=True):
        buffer.store(operand.splat(lanes))
    with fn.loop(lanes) as i:
        arguments = (buffer[i] for buffer in buffers)
        buffers[0][i] = fn.call(name + "f" * (dtype == FLOAT32), dtype, *arguments)
    return buffers[0].load(lanes)


def _nearest(x: Val) -> Val:
    """The nearest integer to a small number."""
    return x.intrinsic("rint") if x.fn.target.has_rounding else x + _SHIFTER - _SHIFTER


def _exp(x: Val) -> Val:
    x = x.max(-104.0).min(89.0)  # Past both, the result is 0 or infinite anyway.
    n = _nearest(x * _LOG2_E)
    return _times_power_of_two(_polynomial(n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x)), _EXP), n)


def rough_exp(x: Val, lowest: float) -> Val:
    """For x up to 0, and 0 below `lowest`. Its error is 2e-7 plus that of rounding x."""
    scaled = x * _LOG2_E
    return (x < lowest).select(0, _exp2(scaled.max(lowest * _LOG2_E)))


def _exp2(x: Val) -> Val:
    n = _nearest(x)
    return _times_power_of_two(_polynomial(x - n, _EXP2), n)


def _times_power_of_two(x: Val, n: Val) -> Val:
    fn = x.fn
    if x.lanes >= 16 and "avx512f" in fn.target.features:
        options = fn.constant(-1, np.dtype(np.int16)), fn.constant(4, INT32)  # All lanes; as set.
        name = "llvm.x86.avx512.mask.scalef.ps.512"
        return x.by_pieces(16, lambda a, b: fn.call_pure(name, FLOAT32, 16, a, b, a, *options), n)
    exponent = (n + _SHIFTER).bitcast(INT32) - int(np.float32(_SHIFTER).view(np.int32))
    half = (
        exponent >> 1
    )  # In two steps, since 2^n alone may be out of range where the result is not.
    first, second = (((part + 127) << 23).bitcast(FLOAT32) for part in (half, exponent - half))
    return x * first * second


def _log(x: Val) -> Val:
    tiny = x < 2.0**-126
    bits = tiny.select(x * 2.0**23, x).bitcast(INT32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    f = (bits - (exponent << 23)).bitcast(FLOAT32) - 1.0
    n = tiny.select(exponent - 23, exponent).cast(FLOAT32)
    s = f / (f + 2.0)  # log(1 + f) is 2 atanh(s), and 2s is f - sf.
    z = s * s
    series = s.fma(z.fma(_polynomial(z, (2 / 3, 2 / 5, 2 / 7, 2 / 9)), -f), f)
    result = n.fma(_LN2_HIGH, n.fma(_LN2_LOW, series))
    special = x.eq(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def _power(x: Val, y: Val) -> Val:
    if x.dtype != FLOAT32:
        return _library("pow", x, y)
    x, y = x.fn.unify(x, y)

    def usual() -> Val:
        # The logarithm's error is multiplied by up to 128, so it is taken in float64.
        bits = x.cast(FLOAT64).bitcast(INT64)
        exponent = (bits - int(np.float64(math.sqrt(0.5)).view(np.int64))) >> 52
        mantissa = (bits - (exponent << 52)).bitcast(FLOAT64)
        s = (mantissa - 1.0) / (mantissa + 1.0)
        series = _polynomial(s * s, [2 * _LOG2_E / n for n in range(1, 14, 2)])
        logarithm = s.fma(series, exponent.cast(INT32).cast(FLOAT64))
        scaled = (logarithm * y.cast(FLOAT64)).max(-151.0).min(129.0)
        n = scaled.intrinsic("rint")
        rest = ((scaled - n) * math.log(2)).cast(FLOAT32)
        result = _times_power_of_two(_polynomial(rest, _EXP), n.cast(FLOAT32))
        return x.eq(0.0).select((y > 0.0).select(0.0, y.eq(0.0).select(1.0, x + math.inf)), result)

    ordinary = (x.bitcast(INT32) >= 0) & (x < math.inf) & (y.intrinsic("fabs") < math.inf)
    return x.fn.choose((~ordinary).any(), lambda: _library("pow", x, y), usual)


def _saturating(x: Val, limit: float, above: Sequence[float], below: Sequence[float]) -> Val:
    """An odd rational function that has reached 1 at `limit`."""
    x = x.max(-limit).min(limit)
    z = x * x
    return (x * _polynomial(z, above) / _polynomial(z, below)).max(-1.0).min(1.0)


def _erfc(x: Val) -> Val:
    size = x.intrinsic("fabs")
    near = size.min(4.2)
    slope = size.fma(-_LOG2_E, _polynomial(near, [each * _LOG2_E for each in _LOG_SCALED_ERFC]))
    tail = _exp2((size * slope).max(-200.0))
    return (x < 0.0).select(2.0 - tail, tail)


def _sine(x: Val, name: str) -> Val:
    def reduced() -> Val:
        # Float64 keeps the remainder exact enough even next to a zero of the function.
        angle, phase = x.cast(FLOAT64), 0.5 * (name == "cos")
        shifted = angle.fma(1 / math.pi, phase) + 1.5 * 2**52
        turns = shifted - 1.5 * 2**52 - phase
        rest = turns.fma(_PI_HIGH - math.pi - _PI_LOW, turns.fma(-_PI_HIGH, angle))
        taylor = [(-1) ** i / math.factorial(2 * i + 1) for i in range(7)]
        value = rest * _polynomial(rest * rest, taylor)
        return (
            (value.bitcast(INT64) ^ (shifted.bitcast(INT64) << 63)).bitcast(FLOAT64).cast(FLOAT32)
        )

    huge = x.intrinsic("fabs") > _LARGEST_REDUCED_ANGLE
    return x.fn.choose(huge.any(), lambda: _library(name, x), reduced)


def _arctangent(x: Val) -> Val:
    size = x.intrinsic("fabs")
    middle, far = size > math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    t = far.select(-1.0, middle.select(size - 1.0, size)) / far.select(
        size, middle.select(size + 1.0, 1.0)
    )
    start = far.select(math.pi / 2, middle.select(x.fn.constant(math.pi / 4, FLOAT32), 0.0))
    taylor = [(-1) ** i / (2 * i + 1) for i in range(9)]
    return t.fma(_polynomial(t * t, taylor), start).intrinsic("copysign", x)


def _transcendental(name: str, float32: Callable[[Val], Val]) -> Callable[[Val], Val]:
    return lambda x: float32(x) if x.dtype == FLOAT32 else _library(name, x)


def _divide(a: Val, b: Val) -> Val:
    if is_float(a.dtype) or (b.literal is not None and b.literal > 0):
        return a / b
    # A zero divisor was refused earlier, but masked lanes hold one; and INT_MIN / -1 would trap.
    if a.dtype.kind == "u":
        return _quotient(a, b.max(1))
    return b.eq(-1).select(-a, _quotient(a, (b.eq(0) | b.eq(-1)).select(1, b)))


def _quotient(a: Val, b: Val) -> Val:
    """CPUs divide integers one at a time, but floats by the vector, and exactly enough."""
    if max(a.lanes, b.lanes) == 1:
        return a / b
    wide = FLOAT32 if a.dtype.itemsize < 4 else FLOAT64
    dividend, whole = a.cast(wide), INT32 if a.dtype.itemsize < 4 else a.dtype
    quotient = dividend / b.cast(wide)
    if a.dtype.itemsize < 8:
        return quotient.truncated(whole).cast(a.dtype)
    huge = dividend.intrinsic("fabs") >= 2.0**52
    return a.fn.choose(huge.any(), lambda: a / b, lambda: quotient.truncated(whole))


def _remainder(a: Val, b: Val) -> Val:
    return _library("fmod", a, b) if is_float(a.dtype) else a - _divide(a, b) * b


def _keeping_nan(pick: Callable[[Val, Val], Val]) -> Callable[[Val, Val], Val]:
    def apply(a: Val, b: Val) -> Val:
        if a.literal is not None or (b.literal is None and a.lanes < b.lanes):
            a, b = b, a
        if not is_float(a.dtype) or (b.literal is not None and not math.isnan(b.literal)):
            return pick(a, b)
        if b.lanes < a.lanes:  # Choosing by a scalar would become a branch.
            return pick(a, b) + b.is_nan().select(b, -0.0)
        return b.is_nan().select(b, pick(a, b))

    return apply


def _shift(shift: Callable[[Val, Val], Val]) -> Callable[[Val, Val], Val]:
    def apply(a: Val, count: Val) -> Val:
        bits = 8 * a.dtype.itemsize
        if count.literal is not None and 0 <= count.literal < bits:
            return shift(a, count)
        everything = shift(shift(a, a.fn.constant(bits - 1, a.dtype)), a.fn.constant(1, a.dtype))
        return (count.cast(UINT64) < bits).select(shift(a, count), everything)

    return apply


def _absolute(x: Val) -> Val:
    return x.intrinsic("fabs") if is_float(x.dtype) else x.max(-x) if x.dtype.kind == "i" else x


OPERATIONS: dict[str, Callable[..., Val]] = {
    "add": Val.__add__,
    "sub": Val.__sub__,
    "mul": Val.__mul__,
    "div": _divide,
    "rem": _remainder,
    "min": _keeping_nan(Val.min),
    "max": _keeping_nan(Val.max),
    "neg": Val.__neg__,
    "abs": _absolute,
    "equal": Val.eq,
    "less": Val.__lt__,
    "at_most": Val.__le__,
    "where": Val.select,
    "and": Val.__and__,
    "or": lambda a, b: a | b,
    "xor": Val.__xor__,
    "not": Val.__invert__,
    "shift_left": _shift(Val.__lshift__),
    "shift_right": _shift(Val.__rshift__),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": _transcendental("exp", _exp),
    "log": _transcendental("log", _log),
    "pow": _power,
    "tanh": _transcendental("tanh", lambda x: _saturating(x, 9.02, _TANH_ABOVE, _TANH_BELOW)),
    "erf": _transcendental("erf", lambda x: _saturating(x, 3.92, _ERF_ABOVE, _ERF_BELOW)),
    "erfc": _transcendental("erfc", _erfc),
    "sin": _transcendental("sin", lambda x: _sine(x, "sin")),
    "cos": _transcendental("cos", lambda x: _sine(x, "cos")),
    "atan": _transcendental("atan", _arctangent),
}
