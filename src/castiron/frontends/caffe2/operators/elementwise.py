"""Arithmetic, comparisons, activations and casts."""

import functools
import math
import operator
from typing import Any

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT16, FLOAT32, INT32, INT64
from castiron.base.errors import ModelError, OperandError
from castiron.frontends.caffe2.registry import Order, Type, lowers, moves
from castiron.frontends.elementwise import BINARY, UNARY, VARIADIC, Binary, Unary, unary
from castiron.frontends.lowering import with_attributes
from castiron.ir import Value
from castiron.ops import activations, arithmetic, casting, shapes

_UNARY: dict[str, Unary] = {
    **UNARY,
    "Negative": operator.neg,
    "Sqr": lambda x: x * x,
    "Swish": lambda x: x * activations.sigmoid(x),
}
_BINARY: dict[str, Binary] = {
    **BINARY,
    "EQ": ir.equal,
    "GE": operator.ge,
    "GT": operator.gt,
    "LE": operator.le,
    "LT": operator.lt,
    "NE": lambda a, b: ~ir.equal(a, b),
}


def _lined_up(
    a: Value,
    b: Value,
    *,
    broadcast: bool = False,
    axis: int = -1,
    axis_str: str = "",
    order: Order = "NCHW",
) -> Value:
    """`b`, ready for NumPy's rules. With `broadcast`, `axis` says where in `a` its axes begin."""
    if not broadcast:
        if axis != -1 or axis_str:
            raise ModelError("an axis means nothing unless 'broadcast' is set")
        return b
    if b.size == 1 or b.rank > a.rank:
        return ir.reshape(b, [])
    if axis_str:
        if axis_str not in list(order):
            raise ModelError(f"the order {order} has no axis {axis_str!r}")
        axis = order.index(axis_str)
    if axis != -1:
        if not 0 <= axis <= a.rank - b.rank:
            raise OperandError(f"rank {b.rank} does not fit in rank {a.rank} from axis {axis}")
        b = ir.reshape(b, b.shape + (1,) * (a.rank - axis - b.rank))
    return ir.broadcast(b, a.shape)


def combine(function: Binary, first: Value, *others: Value) -> Value:
    """Operands of one shape."""
    for other in others:
        shapes.require_shape(other, first.shape, "the operands")
    return functools.reduce(function, others, first)


def _register_binary(name: str, function: Binary) -> None:
    @lowers(name)
    def binary(a: Value, b: Value, *, order: Order = "NCHW", **legacy: Any) -> Value:
        return function(a, with_attributes(_lined_up, legacy | {"order": order}, a, b))


def _register_variadic(name: str, function: Binary) -> None:
    @lowers(name)
    def variadic(first: Value, *others: Value) -> Value:
        return combine(function, first, *others)


for _name, _unary in _UNARY.items():
    lowers(_name)(unary(_unary))
for _name, _binary in _BINARY.items():
    _register_binary(_name, _binary)
for _name, _binary in VARIADIC.items():
    _register_variadic(_name, _binary)


@lowers("Mean")
def mean(first: Value, *others: Value) -> Value:
    return combine(operator.add, first, *others) / (1 + len(others))


@lowers("Pow")
def power(
    x: Value, exponent: Value | float | int, *, order: Order = "NCHW", **legacy: Any
) -> Value:
    exponent = ir.scalar(exponent, FLOAT32)
    return arithmetic.power(x, with_attributes(_lined_up, legacy | {"order": order}, x, exponent))


@lowers("Mod")
def mod(x: Value, *, divisor: int, sign_follow_divisor: bool = False) -> Value:
    ir.require_kind(x, "iu")
    function = arithmetic.modulo if sign_follow_divisor else arithmetic.remainder
    return ir.cast(function(ir.cast(x, INT64), ir.scalar(divisor)), x.dtype)


@lowers("Clip")
def clip(x: Value, *, min: float = -math.inf, max: float = math.inf) -> Value:
    ir.require_kind(x, "f")
    return ir.clamp(x, min, max)


@lowers("Scale")
def scale(x: Value, *, scale: float = 1.0) -> Value:
    ir.require_kind(x, "f")
    return x * scale


@lowers("ReplaceNaN")
def replace_nan(x: Value, *, value: float = 0.0) -> Value:
    return ir.where(casting.is_nan(x), value, x)


@lowers("Logit")
def logit(x: Value, *, eps: float = 1e-6) -> Value:
    ir.require_kind(x, "f")
    clipped = ir.clamp(x, eps, 1 - eps)
    return ir.log(clipped / (1 - clipped))


@lowers("Gelu")
def gelu(x: Value, *, fast_gelu: bool = False) -> Value:
    return activations.gelu_by_tanh(x) if fast_gelu else activations.gelu(x)


@lowers("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(x, alpha)


@lowers("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(x, alpha)


@lowers("PRelu")
def parametric_relu(x: Value, slope: Value, *, order: Order = "NCHW") -> Value:
    if slope.size == 1:
        slope = ir.reshape(slope, [])
    else:
        slope = ir.along(slope, ir.resolve_axis(1 if order == "NCHW" else -1, x.rank), x.rank)
    return activations.leaky_relu(x, ir.broadcast(slope, x.shape))


@lowers("BatchBoxCox")
def box_cox(x: Value, powers: Value, shifts: Value, *, min_block_size: int = 0) -> Value:
    rows = shapes.flatten_around(x, 1)
    powers, shifts = (ir.reshape(each, rows.shape[1:]) for each in (powers, shifts))
    base = ir.maximum(rows + shifts, 1e-6)
    curve = (arithmetic.power(base, powers) - 1) / powers
    return ir.reshape(ir.where(ir.equal(powers, 0), ir.log(base), curve), x.shape)


@lowers("Bucketize")
def bucketize(x: Value, *, boundaries: list[float]) -> Value:
    if boundaries != sorted(boundaries):
        raise ModelError("the boundaries must be in ascending order")
    ir.require_kind(x, "f")
    above = ir.unsqueeze(x, -1) > ir.constant(boundaries, x.dtype)
    return ir.reduce("add", ir.cast(above, INT32), [-1], keepdims=False)


@moves("Cast")
def cast(x: Value, *, to: Type = FLOAT32, from_type: Type = FLOAT32) -> Value:
    return casting.convert(x, to)


@moves("HalfToFloat")
def half_to_float(x: Value) -> Value:
    return casting.convert(x, FLOAT32)


@moves("FloatToHalf")
def float_to_half(x: Value, *, clip: bool = False) -> Value:
    largest = float(np.finfo(FLOAT16).max)
    return casting.convert(ir.clamp(x, -largest, largest) if clip else x, FLOAT16)
