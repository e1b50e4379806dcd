"""Primitives that move elements between several tensors, or to places that data chooses."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from castiron.base.dtypes import INT64, Array
from castiron.ir import dims
from castiron.ir.graph import Primitive, TensorType

Addressing: TypeAlias = tuple[int | None, ...]
"""For each axis of the data: the axis of the indices that it follows, or None if the next index
operand gives its coordinate. The index operands have one shape, and are known to be in range."""

Combiner: TypeAlias = Literal["add", "mul", "min", "max"]
COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def _check_indices(addressing: Addressing, data: TensorType, *indices: TensorType) -> None:
    assert len(addressing) == len(data.shape) and addressing.count(None) == len(indices)
    assert all(index == TensorType(INT64, indices[0].shape) for index in indices)


def _numpy_index(addressing: Addressing, *indices: Array) -> tuple[Array, ...]:
    grid, given = np.indices(indices[0].shape, sparse=True), iter(indices)
    return tuple(next(given) if axis is None else grid[axis] for axis in addressing)


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int
    moves_only = True

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        length = dims.total(operand.shape[self.axis] for operand in operands)
        (joined,) = {
            TensorType(x.dtype, (*x.shape[: self.axis], length, *x.shape[self.axis + 1 :]))
            for x in operands
        }
        return (joined,)

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)


@dataclass(frozen=True)
class Gather(Primitive):
    """Operands: data, indices. The result has the shape of the indices."""

    addressing: Addressing

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        _check_indices(self.addressing, *operands)
        return (TensorType(operands[0].dtype, operands[1].shape),)

    def evaluate(self, *operands: Array) -> Array:
        data, *indices = operands
        return np.asarray(data[_numpy_index(self.addressing, *indices)], data.dtype)


@dataclass(frozen=True)
class Scatter(Primitive):
    """Operands: data, updates, indices. Updates apply in row-major order."""

    addressing: Addressing
    combiner: Combiner | None

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        data, updates, *indices = operands
        _check_indices(self.addressing, data, *indices)
        assert updates == TensorType(data.dtype, indices[0].shape)
        return (data,)

    def evaluate(self, *operands: Array) -> Array:
        data, updates, *indices = operands
        result, index = data.copy(), _numpy_index(self.addressing, *indices)
        if self.combiner:
            COMBINERS[self.combiner].at(result, index, updates)
        else:
            result[index] = updates
        return result
