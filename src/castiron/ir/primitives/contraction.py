"""Primitives that combine many elements into one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from castiron.base.dtypes import Array, DType, value_range
from castiron.ir.dims import Shape
from castiron.ir.graph import Primitive, TensorType
from castiron.ir.primitives.indexing import COMBINERS, Combiner


def identity_of(combiner: Combiner, dtype: DType) -> float:
    low, high = value_range(dtype)
    return {"add": 0, "mul": 1, "min": high, "max": low}[combiner]


@dataclass(frozen=True)
class Reduce(Primitive):
    """The reduced axes stay, with size 1."""

    combiner: Combiner
    axes: tuple[int, ...]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        (x,) = operands
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return (TensorType(x.dtype, shape),)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        initial: Any = identity_of(self.combiner, x.dtype)
        combine = COMBINERS[self.combiner]
        return np.asarray(combine.reduce(x, self.axes, x.dtype, keepdims=True, initial=initial))


@dataclass(frozen=True)
class MatMul(Primitive):
    """[batch..., rows..., k] times [batch..., k, n]. The right side sets the batch's rank."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        lhs, rhs = operands
        *batch, depth, columns = rhs.shape
        assert lhs.dtype == rhs.dtype and len(lhs.shape) > len(batch)
        assert lhs.shape[: len(batch)] == tuple(batch) and lhs.shape[-1] == depth
        return (TensorType(lhs.dtype, (*lhs.shape[:-1], columns)),)

    def evaluate(self, *operands: Array) -> Array:
        lhs, rhs = operands
        batch, rows = rhs.shape[:-2], np.prod(lhs.shape[rhs.ndim - 2 : -1], dtype=int)
        result = lhs.reshape(*batch, rows, lhs.shape[-1]) @ rhs
        return np.asarray(result).reshape(*lhs.shape[:-1], rhs.shape[-1])


@dataclass(frozen=True)
class Conv(Primitive):
    """[batch, channels, space...] with [filters, channels / groups, taps...], without padding."""

    positions: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        x, weights = operands
        assert x.dtype == weights.dtype and x.shape[1] == weights.shape[1] * self.groups
        assert len(x.shape) == len(weights.shape) == len(self.positions) + 2
        return (TensorType(x.dtype, (x.shape[0], weights.shape[0], *self.positions)),)


@dataclass(frozen=True)
class BlockMatMul(Primitive):
    """[rows..., k] in float32 times constant weights that stay quantised: (codes - zeros) * scales.

    The codes are [n, blocks, block] unsigned numbers of `bits`; the other two are [n, blocks].
    """

    bits: int

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        lhs, codes, _, _ = operands
        assert lhs.shape[-1] == codes.shape[1] * codes.shape[2]
        return (TensorType(lhs.dtype, (*lhs.shape[:-1], codes.shape[0])),)
