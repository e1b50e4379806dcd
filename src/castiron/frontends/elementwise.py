"""The elementwise operators without attributes that both formats have, under the same names."""

import operator
from collections.abc import Callable
from functools import partial

from castiron import ir
from castiron.ir import Value
from castiron.ops import activations, arithmetic

Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]

UNARY: dict[str, Unary] = {
    "Abs": ir.absolute,
    "Ceil": partial(ir.elementwise, "ceil"),
    "Cos": arithmetic.cos,
    "Exp": ir.exp,
    "Floor": ir.floor,
    "Log": ir.log,
    "Log1p": ir.log1p,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Reciprocal": lambda x: 1 / x,
    "Relu": activations.relu,
    "Sigmoid": activations.sigmoid,
    "Sign": arithmetic.sign,
    "Sin": arithmetic.sin,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Sqrt": ir.sqrt,
    "Tanh": ir.tanh,
}
BINARY: dict[str, Binary] = {
    "Add": operator.add,
    "And": operator.and_,
    "Div": arithmetic.divide,
    "Less": operator.lt,
    "Mul": operator.mul,
    "Or": operator.or_,
    "Sub": operator.sub,
    "Xor": operator.xor,
}
VARIADIC: dict[str, Binary] = {"Max": ir.maximum, "Min": ir.minimum, "Sum": operator.add}


def unary(function: Unary) -> Unary:
    """`function` with the signature of a lowering."""

    def lowering(x: Value) -> Value:
        return function(x)

    return lowering
