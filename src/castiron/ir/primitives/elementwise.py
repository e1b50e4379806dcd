"""Primitives in which each element depends on its position and the operands there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from castiron.base.dtypes import (
    BOOL,
    INT64,
    Array,
    DType,
    is_float,
    is_integer,
    kind_of,
    value_range,
)
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape
from castiron.ir.graph import Primitive, TensorType


@dataclass(frozen=True)
class Operation:
    kinds: str
    """The NumPy dtype kinds that it accepts."""
    on_arrays: Callable[..., Any]
    on_dims: Callable[..., Dim | None] | None = None
    compares: bool = False


def _divide(a: Array, b: Array) -> Any:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _divide_dims(a: Dim, b: Dim) -> Dim | None:
    if dims.lower_bound(b) < 0:
        return None
    return dims.truncdiv(a, b)


def _remainder_dims(a: Dim, b: Dim) -> Dim | None:
    quotient = _divide_dims(a, b)
    return None if quotient is None else a - quotient * b


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))


def _erfc(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erfc, otypes=[x.dtype])(x))


OPERATIONS = {
    "add": Operation("fiu", np.add, lambda a, b: a + b),
    "sub": Operation("fiu", np.subtract, lambda a, b: a - b),
    "mul": Operation("fiu", np.multiply, lambda a, b: a * b),
    "div": Operation("fiu", _divide, _divide_dims),  # Integers round towards zero.
    "rem": Operation("fiu", np.fmod, _remainder_dims),  # It has the sign of the dividend.
    "min": Operation("fiub", np.minimum, dims.minimum),  # NaN wins, as in "max".
    "max": Operation("fiub", np.maximum, dims.maximum),
    "neg": Operation("fi", np.negative, lambda a: -a),
    "abs": Operation("fiu", np.abs, lambda a: dims.maximum(a, -a)),
    "equal": Operation("fiub", np.equal, dims.equal, compares=True),
    "less": Operation("fiu", np.less, dims.less, compares=True),
    "at_most": Operation("fiu", np.less_equal, dims.at_most, compares=True),
    "where": Operation("fiubV", np.where, dims.select),
    # On dims, these four are applied to booleans only.
    "and": Operation("iub", np.bitwise_and, dims.all_of),
    "or": Operation("iub", np.bitwise_or, dims.any_of),
    "xor": Operation("iub", np.bitwise_xor, lambda a, b: 1 - dims.equal(a, b)),
    "not": Operation("iub", np.invert, lambda a: 1 - a),
    "shift_left": Operation("iu", np.left_shift),
    "shift_right": Operation("iu", np.right_shift),
    "floor": Operation("f", np.floor),
    "ceil": Operation("f", np.ceil),
    "round": Operation("f", np.rint),
    "sqrt": Operation("f", np.sqrt),
    "exp": Operation("f", np.exp),
    "log": Operation("f", np.log),
    "pow": Operation("f", np.power),
    "tanh": Operation("f", np.tanh),
    "erf": Operation("f", _erf),
    "erfc": Operation("f", _erfc),  # Only as accurate as 1 - erf, whose place it takes.
    "sin": Operation("f", np.sin),
    "cos": Operation("f", np.cos),
    "atan": Operation("f", np.arctan),
}
_COSTLY = {"rem", "exp", "log", "pow", "tanh", "erf", "erfc", "sin", "cos", "atan"}


@dataclass(frozen=True)
class Elementwise(Primitive):
    """One of `OPERATIONS`, on operands of one shape: broadcasting is a primitive of its own."""

    operation: str

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        last, operation = operands[-1], OPERATIONS[self.operation]
        assert all(operand.shape == last.shape for operand in operands)
        assert all(operand == last for operand in operands[self.operation == "where" :])
        assert kind_of(last.dtype) in operation.kinds
        return (TensorType(BOOL if operation.compares else last.dtype, last.shape),)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(OPERATIONS[self.operation].on_arrays(*operands))


def is_costly(op: Primitive) -> bool:
    """Whether it is an operation of many instructions, better stored than computed twice."""
    return isinstance(op, Elementwise) and op.operation in _COSTLY


@dataclass(frozen=True)
class Cast(Primitive):
    """Integers wrap. Floats round towards zero to become integers, and saturate; NaN becomes 0."""

    dtype: DType

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(self.dtype, operands[0].shape),)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        if not (is_float(x.dtype) and is_integer(self.dtype)):
            return x.astype(self.dtype)
        # Narrow integers wrap around from int32, as compiled C does.
        wide = self.dtype if self.dtype.itemsize >= 4 else np.dtype(np.int32)
        low, high = (wide.type(bound) for bound in value_range(wide))
        x = x.astype(np.float64)
        inside = np.where((x > low) & (x < high), x, 0).astype(wide)
        return np.where(x <= low, low, np.where(x >= high, high, inside)).astype(self.dtype)


@dataclass(frozen=True)
class Bitcast(Primitive):
    """The same bits, read as another dtype of the same size."""

    dtype: DType

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        assert operands[0].dtype.itemsize == self.dtype.itemsize
        return (TensorType(self.dtype, operands[0].shape),)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].view(self.dtype)


@dataclass(frozen=True)
class Iota(Primitive):
    """The vector 0, 1, ..., length - 1."""

    length: Dim

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(INT64, (self.length,)),)

    def evaluate(self, *operands: Array) -> Array:
        assert isinstance(self.length, int)
        return np.arange(self.length, dtype=INT64)


@dataclass(frozen=True)
class FromDims(Primitive):
    """A small tensor of integers or booleans, spelled out in row-major order."""

    elements: Shape
    dtype: DType
    shape: tuple[int, ...]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        assert math.prod(self.shape) == len(self.elements)
        return (TensorType(self.dtype, self.shape),)

    def evaluate(self, *operands: Array) -> Array:
        return np.array(self.elements).astype(self.dtype).reshape(self.shape)
