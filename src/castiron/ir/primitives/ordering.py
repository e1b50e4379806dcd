"""Primitives that walk their operand in order."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from castiron.base.dtypes import BOOL, FLOAT32, INT64, Array
from castiron.ir.dims import Dim, Symbol
from castiron.ir.graph import Primitive, TensorType
from castiron.ir.primitives.indexing import COMBINERS, Combiner


@dataclass(frozen=True)
class Cumulative(Primitive):
    """The running combination along an axis, each element included."""

    combiner: Combiner
    axis: int

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return (operands[0],)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return COMBINERS[self.combiner].accumulate(x, self.axis, x.dtype)


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The first `count` positions along the last axis, by value. Stable; NaN counts as largest."""

    count: Dim
    descending: bool

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(INT64, (*operands[0].shape[:-1], self.count)),)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        assert isinstance(self.count, int)
        if not self.descending:
            return np.argsort(x, kind="stable")[..., : self.count]
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        return np.asarray(order[..., : self.count])


@dataclass(frozen=True)
class NonZero(Primitive):
    """The positions of the true elements of a vector."""

    count: Symbol

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        assert operands[0].dtype == BOOL and len(operands[0].shape) == 1
        return (TensorType(INT64, (self.count,)),)

    def defines(self) -> tuple[Symbol, ...]:
        return (self.count,)


@dataclass(frozen=True)
class SuppressBoxes(Primitive):
    """Greedy non-maximum suppression: which boxes stay, up to `most` in each list.

    Operands: boxes [lists, n, 4] as (low, low, high, high), best first; which of them may be
    picked, [lists, n]; the overlap (intersection over union) above which a box is dropped.
    """

    most: Dim

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        boxes, eligible, overlap = operands
        assert boxes == TensorType(FLOAT32, (*eligible.shape, 4)) and not overlap.shape
        return (eligible,)


@dataclass(frozen=True)
class Forest(Primitive):
    """Walks each row down each decision tree, and combines the leaves that it reaches.

    Operands: rows [n, features] of unsigned keys; `Node`s [nodes, 4] of that dtype; each tree's
    (root, first target); the weights [leaves, width] that a leaf has for consecutive targets.
    The first nodes are the leaves, and lead to themselves.
    """

    class Node(IntEnum):
        FEATURE = 0
        THRESHOLD = 1
        AT_MOST = 2  # The next node, as every node is named: by the offset of its first element.
        ABOVE = 3

    combiner: Combiner
    targets: int

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        rows, nodes, _, weights = operands
        assert rows.dtype == nodes.dtype and rows.dtype.itemsize == weights.dtype.itemsize
        return (TensorType(weights.dtype, (rows.shape[0], self.targets)),)
