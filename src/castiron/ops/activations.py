"""Activation functions. Their parameters default to the usual values."""

import math

from castiron import ir
from castiron.ir import Operand, Value
from castiron.ops.arithmetic import expm1


def relu(x: Value) -> Value:
    return ir.maximum(x, 0)


def leaky_relu(x: Value, alpha: Operand = 0.01) -> Value:
    return ir.where(x < 0, x * alpha, x)


def thresholded_relu(x: Value, alpha: float = 1.0) -> Value:
    return ir.where(x > alpha, x, 0)


def elu(x: Value, alpha: float = 1.0) -> Value:
    return ir.where(x < 0, expm1(x) * alpha, x)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + ir.exp(-x))


def hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ir.clamp(x * alpha + beta, 0, 1)


def softplus(x: Value) -> Value:
    return relu(x) + ir.log1p(ir.exp(-ir.absolute(x)))


def softsign(x: Value) -> Value:
    return x / (1 + ir.absolute(x))


def affine(x: Value, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


def scaled_tanh(x: Value, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return ir.tanh(x * beta) * alpha


def gelu(x: Value) -> Value:
    return x * 0.5 * (1 + ir.elementwise("erf", x * math.sqrt(0.5)))


def gelu_by_tanh(x: Value) -> Value:
    return x * 0.5 * (1 + ir.tanh((x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi)))
