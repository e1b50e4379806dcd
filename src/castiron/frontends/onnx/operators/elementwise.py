"""Arithmetic, comparisons and activations."""

import functools
import math
import operator
from typing import Literal

from castiron import ir
from castiron.base.dtypes import INT64, STRING
from castiron.base.errors import ModelError
from castiron.frontends.elementwise import BINARY, UNARY, VARIADIC, Binary, Unary, unary
from castiron.frontends.lowering import Number
from castiron.frontends.onnx.registry import Site, lowers, moves
from castiron.ir import Value
from castiron.ops import activations, arithmetic, casting


def _equal(a: Value, b: Value) -> Value:
    if a.dtype == b.dtype == STRING:
        a, b = ir.bitcast(a, INT64), ir.bitcast(b, INT64)
    return ir.equal(a, b)


_UNARY: dict[str, Unary] = {
    **UNARY,
    "Acos": arithmetic.acos,
    "Acosh": arithmetic.acosh,
    "Asin": arithmetic.asin,
    "Asinh": arithmetic.asinh,
    "Atan": arithmetic.atan,
    "Atanh": arithmetic.atanh,
    "BitwiseNot": operator.invert,
    "Cosh": arithmetic.cosh,
    "Erf": lambda x: ir.cast(ir.elementwise("erf", arithmetic.in_floats(x)), x.dtype),
    "Expm1": arithmetic.expm1,
    "HardSwish": lambda x: x * activations.hard_sigmoid(x, 1 / 6),
    "IsNaN": lambda x: casting.is_nan(casting.widen(x)),
    "Mish": lambda x: x * ir.tanh(activations.softplus(x)),
    "Round": arithmetic.nearest_even,
    "Sinh": arithmetic.sinh,
    "Tan": arithmetic.tan,
}
_BINARY: dict[str, Binary] = {
    **BINARY,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Equal": _equal,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "LessOrEqual": operator.le,
    "Pow": arithmetic.power,
}


def _register_binary(name: str, function: Binary) -> None:
    @lowers(name)
    def binary(a: Value, b: Value, *, broadcast: bool = False, axis: int | None = None) -> Value:
        """Before opset 7, `axis` says where in `a` the axes of `b` begin."""
        if broadcast and axis is not None and b.rank:
            b = ir.reshape(b, b.shape + (1,) * (a.rank - ir.resolve_axis(axis, a.rank) - b.rank))
        return function(a, b)


def _register_variadic(name: str, function: Binary) -> None:
    @lowers(name)
    def variadic(first: Value, *others: Value) -> Value:
        return functools.reduce(function, others, first)


for _name, _unary in _UNARY.items():
    lowers(_name)(unary(_unary))
for _name, _binary in _BINARY.items():
    _register_binary(_name, _binary)
for _name, _binary in VARIADIC.items():
    _register_variadic(_name, _binary)


@lowers("Mean")
def mean(first: Value, *others: Value) -> Value:
    return sum(others, first) / (1 + len(others))


@lowers("Mod")
def mod(a: Value, b: Value, *, fmod: bool = False) -> Value:
    return arithmetic.remainder(a, b) if fmod else arithmetic.modulo(a, b)


@lowers("BitShift")
def bit_shift(x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return x << count if direction == "LEFT" else x >> count


@lowers("IsInf")
def is_inf(x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    x = casting.widen(x)
    ir.require_kind(x, "f")
    return (ir.equal(x, math.inf) & detect_positive) | (ir.equal(x, -math.inf) & detect_negative)


@moves("Where")
def where(condition: Value, if_true: Value, if_false: Value) -> Value:
    return ir.where(condition, if_true, if_false)


@lowers("Clip")
def clip(x: Value, min: Number | None = None, max: Number | None = None) -> Value:
    x = x if min is None else ir.maximum(x, min)
    return x if max is None else ir.minimum(x, max)


@lowers("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(x, alpha)


@lowers("PRelu")
def parametric_relu(x: Value, slope: Value, *, site: Site) -> Value:
    if site.opset < 7 and slope.rank == 1 and x.rank > 1:  # Then it had one slope for each channel.
        slope = ir.along(slope, 1, x.rank)
    return activations.leaky_relu(*ir.broadcast_together(x, slope))


@lowers("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return activations.thresholded_relu(x, alpha)


@lowers("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(x, alpha)


@lowers("Selu")
def selu(
    x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return activations.elu(x, alpha) * gamma


@lowers("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 0:
        raise ModelError("'alpha' must not be 0")
    return ir.where(x < 0, arithmetic.expm1(x / alpha) * alpha, x)


@lowers("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(x, alpha, beta)


@lowers("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return activations.gelu(x) if approximate == "none" else activations.gelu_by_tanh(x)


@lowers("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = arithmetic.in_floats(x)
    shrunk = ir.where(real < -lambd, real + bias, ir.where(real > lambd, real - bias, 0))
    return ir.cast(shrunk, x.dtype)
