"""Sequences and optionals."""

import onnx

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32
from castiron.base.errors import OperandError
from castiron.frontends.lowering import Size
from castiron.frontends.onnx.registry import Type, moves
from castiron.ir import Value, dims
from castiron.ops import sequences, shapes
from castiron.ops.containers import Item, Maybe
from castiron.ops.sequences import Listed, TensorList


@moves("SequenceEmpty")
def sequence_empty(*, dtype: Type = None) -> TensorList:
    return Listed(FLOAT32 if dtype is None else dtype, ())


@moves("SequenceConstruct")
def sequence_construct(first: Value, *others: Value) -> TensorList:
    ir.require_one_dtype(first, *others)
    return Listed(first.dtype, (first, *others))


@moves("SequenceLength")
def sequence_length(sequence: TensorList) -> Value:
    return ir.scalar(sequence.length)


@moves("SequenceAt")
def sequence_at(sequence: TensorList, position: Size) -> Value:
    return sequences.element_at(sequence, position)


@moves("SequenceInsert")
def sequence_insert(
    sequence: TensorList, element: Value, position: Size | None = None
) -> TensorList:
    return sequences.insert(sequence, element, position)


@moves("SequenceErase")
def sequence_erase(sequence: TensorList, position: Size = -1) -> TensorList:
    return sequences.erase(sequence, position)


@moves("ConcatFromSequence")
def concat_from_sequence(sequence: TensorList, *, axis: int, new_axis: bool = False) -> Value:
    return sequences.concatenate(sequence, axis, new_axis=new_axis)


@moves("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: bool = True
) -> TensorList:
    if split is not None and split.rank:
        return sequences.split(x, axis, ir.flatten(split))
    size, chunk = shapes.size_along(x, axis), 1 if split is None else ir.to_dim(split)
    chunk = ir.bounded(chunk, 1, dims.INT64_MAX // 2, "the parts cannot have length {}")
    lengths = ir.minimum(size - ir.iota(dims.ceildiv(size, chunk)) * chunk, chunk)
    return sequences.split(x, axis, lengths, keep_axis=keepdims or split is not None)


@moves("Optional")
def optional(content: Item | None = None, *, type: onnx.TypeProto | None = None) -> Maybe:
    return Maybe(int(content is not None), content)


@moves("OptionalHasElement")
def optional_has_element(item: Item | None = None) -> Value:
    return ir.scalar(item.present if isinstance(item, Maybe) else item is not None, BOOL)


@moves("OptionalGetElement")
def optional_get_element(item: Item) -> Item:
    if not isinstance(item, Maybe):
        return item
    if item.content is None:
        raise OperandError("the optional is empty")
    ir.require(item.present, "the optional is empty")
    return item.content
