"""Primitives that compute nothing: each element of the result is one element of the operand."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from castiron.base.dtypes import Array
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape
from castiron.ir.graph import Primitive, TensorType

PadMode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]


def _sizes(shape: Shape) -> tuple[int, ...]:
    sizes = dims.static(shape)
    assert sizes is not None
    return sizes


def linearize(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The position of `index` in row-major order."""
    position: Dim = 0
    for coordinate, size in zip(index, shape, strict=True):
        position = position * size + coordinate
    return position


def delinearize(position: Dim, shape: Sequence[Dim]) -> Shape:
    index = []
    for size in reversed(shape[1:]):
        index.append(dims.remainder(position, size))
        position = dims.floordiv(position, size)
    return (0 if shape[0] == 1 else position, *reversed(index)) if shape else ()


def reshape_groups(before: Shape, after: Shape) -> list[tuple[range, range]]:
    """The shortest runs of axes, on either side of a reshape, that hold the same elements."""
    groups, i, j = [], 0, 0
    while i < len(before) and j < len(after):
        ends = {dims.product(after[j:end]): end for end in range(len(after), j, -1)}
        counts = ((end, dims.product(before[i:end])) for end in range(i + 1, len(before) + 1))
        match = next(((end, ends[count]) for end, count in counts if count in ends), None)
        if match is None or 0 in before:
            break
        groups.append((range(i, match[0]), range(j, match[1])))
        i, j = match
    return [*groups, (range(i, len(before)), range(j, len(after)))]


@dataclass(frozen=True)
class View(Primitive):
    moves_only = True
    invertible: ClassVar[bool] = False
    """Whether each element of the operand appears exactly once."""

    def result_shape(self, operand: Shape) -> Shape:
        raise NotImplementedError

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        """Where in the operand the element at `index` comes from."""
        raise NotImplementedError

    def result_index(self, index: Shape, operand: Shape) -> Shape:
        """Where the operand's element at `index` goes, if the view is invertible."""
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(operands[0].dtype, self.result_shape(operands[0].shape)),)


@dataclass(frozen=True)
class Retype(View):
    """The same tensor, under a shape that a check has shown to be equal."""

    shape: Shape
    invertible = True

    def result_shape(self, operand: Shape) -> Shape:
        assert len(operand) == len(self.shape)
        return self.shape

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        return index

    result_index = source_index

    def evaluate(self, *operands: Array) -> Array:
        return operands[0]


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape
    invertible = True

    def result_shape(self, operand: Shape) -> Shape:
        return self.shape

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        return self._move(index, self.shape, operand)

    def result_index(self, index: Shape, operand: Shape) -> Shape:
        return self._move(index, operand, self.shape)

    @staticmethod
    def _move(index: Shape, before: Shape, after: Shape) -> Shape:
        moved: list[Dim] = []
        for old, new in reshape_groups(before, after):
            position = linearize([index[axis] for axis in old], [before[axis] for axis in old])
            long_axes = [axis for axis in new if after[axis] != 1]
            coordinates = iter(delinearize(position, [after[axis] for axis in long_axes]))
            moved += [next(coordinates) if axis in long_axes else 0 for axis in new]
        return tuple(moved)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(_sizes(self.shape))


@dataclass(frozen=True)
class Transpose(View):
    permutation: tuple[int, ...]
    invertible = True

    def result_shape(self, operand: Shape) -> Shape:
        assert sorted(self.permutation) == list(range(len(operand)))
        return tuple(operand[axis] for axis in self.permutation)

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        return tuple(index[self.permutation.index(axis)] for axis in range(len(index)))

    def result_index(self, index: Shape, operand: Shape) -> Shape:
        return self.result_shape(index)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].transpose(self.permutation)


@dataclass(frozen=True)
class Broadcast(View):
    """Stretches the axes that are 1, also those that turn out to be 1 at run time."""

    shape: Shape

    def result_shape(self, operand: Shape) -> Shape:
        assert len(operand) == len(self.shape)
        return self.shape

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        return tuple(
            coordinate if old == new else coordinate * (1 - dims.equal(old, 1))
            for coordinate, old, new in zip(index, operand, self.shape, strict=True)
        )

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], _sizes(self.shape))


@dataclass(frozen=True)
class Slice(View):
    """Every position that it reads is in range: clamping has happened before."""

    starts: Shape
    steps: Shape
    shape: Shape

    def result_shape(self, operand: Shape) -> Shape:
        assert len(operand) == len(self.starts) == len(self.steps) == len(self.shape)
        return self.shape

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        parts = zip(index, self.starts, self.steps, strict=True)
        return tuple(start + coordinate * step for coordinate, start, step in parts)

    def evaluate(self, *operands: Array) -> Array:
        parts = list(zip(_sizes(self.starts), _sizes(self.steps), _sizes(self.shape), strict=True))
        onwards: Any = (..., *(slice(start, None, step) for start, step, _ in parts))
        counted: Any = (..., *(slice(size) for _, _, size in parts))
        return np.asarray(operands[0][onwards][counted])


@dataclass(frozen=True)
class Pad(View):
    """In constant mode, the second operand fills the border and a negative pad crops."""

    before: Shape
    after: Shape
    mode: PadMode

    def result_shape(self, operand: Shape) -> Shape:
        parts = zip(operand, self.before, self.after, strict=True)
        return tuple(size + before + after for size, before, after in parts)

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        moved = []
        for at, size, before, after in zip(index, operand, self.before, self.after, strict=True):
            at = at - before
            if self.mode == "constant" or before == after == 0:
                moved.append(at)
            elif self.mode == "edge":
                moved.append(dims.clamp(at, 0, size - 1))
            elif self.mode == "wrap":
                moved.append(dims.remainder(at, size))
            else:
                at, period = dims.maximum(dims.maximum(at, -at), 0), dims.maximum(2 * size - 2, 1)
                moved.append(dims.minimum(at % period, period - at % period))
        return tuple(moved)

    def inside(self, index: Shape, operand: Shape) -> Shape:
        """The conditions under which `index` is not in the border."""
        conditions = []
        for at, size, before, after in zip(index, operand, self.before, self.after, strict=True):
            if dims.upper_bound(before) > 0:
                conditions.append(dims.at_most(before, at))
            if dims.upper_bound(after) > 0:
                conditions.append(dims.less(at, before + size))
        return tuple(condition for condition in conditions if condition != 1)

    def evaluate(self, *operands: Array) -> Array:
        pads = list(zip(_sizes(self.before), _sizes(self.after), strict=True))
        fill: dict[str, Any] = {"constant_values": operands[1][()]} if operands[1:] else {}
        grown = np.pad(operands[0], np.maximum(pads, 0), self.mode, **fill)
        kept = zip(pads, grown.shape, strict=True)
        return grown[tuple(slice(max(-lo, 0), size + min(hi, 0)) for (lo, hi), size in kept)]


@dataclass(frozen=True)
class Window(View):
    """Sliding windows. `axes` come to count positions, and each adds a last axis for its taps."""

    axes: tuple[int, ...]
    positions: Shape
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def result_shape(self, operand: Shape) -> Shape:
        counts = dict(zip(self.axes, self.positions, strict=True))
        return (*(counts.get(axis, size) for axis, size in enumerate(operand)), *self.taps)

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        moved, taps = list(index[: len(operand)]), index[len(operand) :]
        for axis, tap, stride, gap in zip(
            self.axes, taps, self.strides, self.dilations, strict=True
        ):
            moved[axis] = moved[axis] * stride + tap * gap
        return tuple(moved)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        grid: Any = np.indices(_sizes(self.result_shape(x.shape)), sparse=True)
        index: Any = self.source_index(grid, x.shape)
        return np.asarray(x[index])
