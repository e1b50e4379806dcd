"""Sequences of tensors: a Python tuple while the length is known, and two tensors otherwise."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeAlias

from castiron import ir
from castiron.base.abi import ELEMENT_WORDS, MAX_ELEMENT_RANK, Element
from castiron.base.dtypes import INT64, DType
from castiron.base.errors import ModelError, OperandError
from castiron.ir import Dim, Value, dims
from castiron.ops import arithmetic, indexing, shapes
from castiron.ops.segments import Runs

ElementShape: TypeAlias = tuple[int | None, ...]
ElementShapes: TypeAlias = tuple[ElementShape, ...]
"""For each rank that an element may have, the sizes that all of that rank share."""


def join_shapes(found: Iterable[Sequence[Dim | None]]) -> ElementShapes:
    by_rank: dict[int, ElementShape] = {}
    for shape in found:
        sizes = zip(shape, by_rank.get(len(shape), shape), strict=True)
        by_rank[len(shape)] = tuple(a if isinstance(a, int) and a == b else None for a, b in sizes)
    return tuple(shape for _, shape in sorted(by_rank.items()))


@dataclass(frozen=True)
class Listed:
    dtype: DType
    elements: tuple[Value, ...]

    @property
    def length(self) -> Dim:
        return len(self.elements)

    @property
    def shapes(self) -> ElementShapes:
        return join_shapes(element.shape for element in self.elements)

    def packed(self) -> Packed:
        starts = accumulate((element.size for element in self.elements), initial=0)
        rows = [ir.full([0, ELEMENT_WORDS], 0, INT64), *map(_row, starts, self.elements)]
        data = ir.concat([ir.full([0], 0, self.dtype), *map(ir.flatten, self.elements)], 0)
        return Packed(data, ir.concat(rows, 0), self.shapes)


@dataclass(frozen=True)
class Packed:
    """See `base.abi` for the layout."""

    data: Value
    table: Value
    shapes: ElementShapes

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def length(self) -> Dim:
        return self.table.shape[0]

    def packed(self) -> Packed:
        return self

    def start_of(self, position: Dim) -> Dim:
        """`position` may be the length."""
        starts = ir.pad(ir.pick(self.table, 1, Element.START), {0: (0, 1)}, self.data.size)
        return ir.as_size(ir.to_dim(ir.narrow(starts, 0, position, 1)))

    def shape_at(self, position: Dim) -> list[Dim]:
        if not self.shapes:
            raise OperandError("the sequence is empty")
        row = ir.to_dims(ir.pick(self.table, 0, position))
        *others, last = self.shapes
        rank = row[Element.RANK]
        shape = next((each for each in others if ir.decide(dims.equal(rank, len(each)))), last)
        ir.require_equal(rank, len(shape), "an element of the sequence has rank {}, not {}")
        for size, wanted in zip(row[Element.SIZES :], shape, strict=False):
            if wanted is not None:
                ir.require_equal(size, wanted, "an element of the sequence has size {}, not {}")
        return [ir.as_size(ir.known(size)) for size in row[Element.SIZES :][: len(shape)]]


TensorList: TypeAlias = Listed | Packed


def _row(start: Dim, element: Value) -> Value:
    if element.rank > MAX_ELEMENT_RANK:
        raise ModelError(
            f"a tensor in a sequence has rank {element.rank}; the limit is {MAX_ELEMENT_RANK}"
        )
    ones = [1] * (MAX_ELEMENT_RANK - element.rank)
    return ir.unsqueeze(ir.from_dims([start, element.rank, *element.shape, *ones]), 0)


def element_at(sequence: TensorList, position: Dim) -> Value:
    position = indexing.checked_position(position, sequence.length)
    if isinstance(sequence, Listed) and isinstance(position, int):
        return sequence.elements[position]
    packed = sequence.packed()
    shape = packed.shape_at(position)
    start = ir.to_dims(ir.pick(packed.table, 0, position))[Element.START]
    return ir.reshape(ir.narrow(packed.data, 0, ir.as_size(start), dims.product(shape)), shape)


def insert(sequence: TensorList, element: Value, position: Dim | None) -> TensorList:
    # An empty one may have been declared carelessly.
    if not (sequence.elements if isinstance(sequence, Listed) else sequence.shapes):
        sequence = Listed(element.dtype, ())
    ir.require_dtype(element, sequence.dtype, "the new element")
    if position is not None:
        length, problem = sequence.length, "cannot insert at {} in a sequence of {}"
        ir.require(dims.within(position, -length, length), problem, position, length)
        position += length * dims.less(position, 0)
    return _splice(sequence, sequence.length if position is None else position, 0, element)


def erase(sequence: TensorList, position: Dim) -> TensorList:
    return _splice(sequence, indexing.checked_position(position, sequence.length), 1, None)


def _splice(sequence: TensorList, position: Dim, removed: int, new: Value | None) -> TensorList:
    added = [] if new is None else [new]
    if isinstance(sequence, Listed) and isinstance(position, int):
        elements = sequence.elements
        return Listed(
            sequence.dtype, (*elements[:position], *added, *elements[position + removed :])
        )
    old = sequence.packed()
    position = ir.known(position)
    at_end = position == ir.known(old.length)
    if not at_end:
        position = dims.clamp(position, 0, old.length)
    start, end = (old.data.size if at_end else old.start_of(position + n) for n in (0, removed))
    after = dims.maximum(old.length - position - removed, 0)
    growth = dims.total(x.size for x in added) - (end - start)
    later = ir.narrow(old.table, 0, position + removed, after)
    moved = later + ir.where(_is_column(Element.START), growth, 0)
    rows = [ir.narrow(old.table, 0, 0, position), *(_row(start, x) for x in added), moved]
    rest = ir.narrow(old.data, 0, end, dims.maximum(old.data.size - end, 0))
    data = ir.concat([ir.narrow(old.data, 0, 0, start), *map(ir.flatten, added), rest], 0)
    return Packed(data, ir.concat(rows, 0), join_shapes([*old.shapes, *(x.shape for x in added)]))


def _is_column(word: int) -> Value:
    return ir.equal(ir.iota(ELEMENT_WORDS), word)


def _places(lengths: Value, outer: Dim, total: Dim, inner: Dim) -> Value:
    """Where each element of [outer, total, inner] is, cut into `lengths` and laid end to end."""
    runs = Runs(lengths, total)
    owners = runs.owners()
    start = ir.along(indexing.take_unchecked(runs.starts(), 0, owners), 1, 3)
    length = ir.along(indexing.take_unchecked(lengths, 0, owners), 1, 3)
    within = shapes.positions(total, 1, 3) - start
    line = start * outer + shapes.positions(outer, 0, 3) * length + within
    return line * inner + shapes.positions(inner, 2, 3)


def concatenate(sequence: TensorList, axis: int, *, new_axis: bool) -> Value:
    ir.require(dims.less(0, sequence.length), "cannot join an empty sequence")
    if isinstance(sequence, Listed):
        return (shapes.stack if new_axis else ir.concat)(sequence.elements, axis)
    first = sequence.shape_at(0)
    axis = ir.resolve_axis(axis, len(first) + new_axis)
    free = _is_column(Element.START)
    if not new_axis:
        free = free | _is_column(Element.SIZES + axis)
    alike = ir.equal(sequence.table, ir.narrow(sequence.table, 0, 0, 1))
    arithmetic.require_all(free | alike, "cannot join tensors of different shapes")
    if new_axis:
        return ir.move_axis(ir.reshape(sequence.data, [sequence.length, *first]), 0, axis)
    lengths = ir.pick(sequence.table, 1, Element.SIZES + axis)
    total = ir.as_size(ir.to_dim(ir.reduce("add", lengths, [0])))
    outer, data = dims.product(first[:axis]), sequence.data
    if outer != 1:
        inner = dims.product(first[axis + 1 :])
        data = ir.gather(data, (None,), _places(lengths, outer, total, inner))
    return ir.reshape(data, ir.replaced(first, axis, total))


def split(x: Value, axis: int, lengths: Value, *, keep_axis: bool = True) -> TensorList:
    axis = ir.resolve_axis(axis, x.rank)
    if (listed := ir.known_dims(lengths)) is not None:
        parts = shapes.split(x, axis, list(listed))
        return Listed(
            x.dtype, tuple(part if keep_axis else ir.squeeze(part, axis) for part in parts)
        )
    total, lengths = x.shape[axis], ir.cast(lengths, INT64)
    within = ir.reduce("min", (lengths >= 0) & (lengths <= total), [0])
    ir.require(
        ir.to_dim(within & ir.equal(ir.reduce("add", lengths, [0]), total)),
        "the parts do not add up to the axis",
    )
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    data = ir.flatten(x)
    if outer != 1:
        blocks = ir.reshape(x, [outer, total, inner])
        data = ir.scatter(data, blocks, (None,), _places(lengths, outer, total, inner))
    shape = ir.replaced(x.shape, axis, 0) if keep_axis else ir.replaced(x.shape, axis)
    starts = Runs(lengths, total).starts() * (outer * inner)
    shared = _row(0, ir.full(shape, 0, INT64))
    table = ir.where(_is_column(Element.START), ir.unsqueeze(starts, 1), shared)
    if not keep_axis:
        return Packed(data, table, join_shapes([shape]))
    table = ir.where(_is_column(Element.SIZES + axis), ir.unsqueeze(lengths, 1), table)
    return Packed(data, table, join_shapes([[*shape[:axis], None, *shape[axis + 1 :]]]))
