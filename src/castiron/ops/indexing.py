"""Gathers and scatters whose indices come from a model, and so are checked first."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT64, INT64, is_float
from castiron.base.errors import OperandError
from castiron.ir import Dim, Value, dims
from castiron.ir.primitives import Broadcast
from castiron.ir.primitives.indexing import Addressing
from castiron.ops.arithmetic import require_all
from castiron.ops.shapes import positions, require_shape

Reduction: TypeAlias = Literal["none", "add", "mul", "min", "max", "mean"]
_OUT_OF_RANGE = "the index {} is out of range for an axis of size {}"


def checked_position(index: Dim, size: Dim) -> Dim:
    """A negative index counts from the end."""
    ir.require(dims.within(index, -size, size - 1), _OUT_OF_RANGE, index, size)
    return index + size * dims.less(index, 0)


def checked(indices: Value, size: Dim) -> Value:
    """`checked_position` for a tensor."""
    ir.require_kind(indices, "iu")
    if indices.made_by(Broadcast) and dims.lower_bound(indices.size) > 0:
        return ir.broadcast(checked(indices.operands[0], size), indices.shape)
    indices = ir.cast(indices, INT64)
    if (data := ir.known_data(indices)) is not None:
        for extreme in (data.min(), data.max()) if data.size else ():
            checked_position(int(extreme), size)
        if not (data < 0).any():
            return indices
    else:
        # One pass finds the index that reaches furthest, from either end. Its last bit says which.
        negative = indices < 0
        reach = ir.minimum(ir.where(negative, -1 - indices, indices), 2**62 - 1)
        worst = ir.to_dim(
            ir.reduce("max", reach * 2 + ir.cast(negative, INT64), range(indices.rank))
        )
        index = dims.select(worst % 2, -1 - worst // 2, worst // 2)
        ir.require(dims.less(worst // 2, size), _OUT_OF_RANGE, index, size)
    return ir.where(indices >= 0, indices, indices + size)  # Sharing `negative` would store it.


def bounded(numbers: Value, limit: Dim, problem: str = _OUT_OF_RANGE) -> Value:
    """In int64, once checked to be from 0 up to `limit`. `problem` gets the worst and the limit."""
    ir.require_kind(numbers, "iu")
    numbers, axes = ir.cast(numbers, INT64), range(numbers.rank)
    low = ir.to_dim(ir.reduce("min", numbers, axes))
    high = ir.to_dim(ir.reduce("max", numbers, axes))
    ir.require(dims.nonnegative(low), problem, low, limit)
    ir.require(dims.less(dims.maximum(high, -1), limit), problem, high, limit)
    return numbers


def take_unchecked(x: Value, axis: int, indices: Value) -> Value:
    """`indices` take the place of `axis`."""
    shape, after = ir.replaced(x.shape, axis, *indices.shape), x.rank - 1 - axis
    spread = ir.broadcast(ir.reshape(indices, [*indices.shape, *[1] * after]), shape)
    return ir.gather(x, (*range(axis), None, *range(len(shape) - after, len(shape))), spread)


def take(x: Value, axis: int, indices: Value) -> Value:
    axis = ir.resolve_axis(axis, x.rank)
    ir.require_kind(indices, "iu")
    if indices.size != 1:
        return take_unchecked(x, axis, checked(indices, x.shape[axis]))
    one = ir.narrow(x, axis, checked_position(ir.to_dim(indices), x.shape[axis]), 1)
    return ir.reshape(one, ir.replaced(x.shape, axis, *indices.shape))


def along_axis(rank: int, axis: int) -> Addressing:
    return tuple(None if other == axis % rank else other for other in range(rank))


def _check_elements(x: Value, axis: int, indices: Value) -> tuple[Addressing, Value]:
    axis = ir.resolve_axis(axis, x.rank)
    ir.require_rank(indices, x.rank, "the indices")
    for other in set(range(x.rank)) - {axis}:
        sizes = indices.shape[other], x.shape[other]
        ir.require(
            dims.at_most(*sizes),
            f"on axis {other} the indices have size {{}}, the data {{}}",
            *sizes,
        )
    return along_axis(x.rank, axis), checked(indices, x.shape[axis])


def take_elements(x: Value, axis: int, indices: Value) -> Value:
    return ir.gather(x, *_check_elements(x, axis, indices))


def put_elements(
    x: Value, axis: int, indices: Value, updates: Value, reduction: Reduction
) -> Value:
    addressing, indices = _check_elements(x, axis, indices)
    return _scatter(x, updates, addressing, [indices], reduction)


def _check_tuples(x: Value, tuples: Value, batch_rank: int) -> tuple[Addressing, list[Value]]:
    if not 0 <= batch_rank < min(tuples.rank, x.rank + 1):
        raise OperandError(f"{batch_rank} batch axes do not suit indices of rank {tuples.rank}")
    (length,) = ir.static(tuples.shape[-1:], "the length of an index")
    if batch_rank + length > x.rank:
        raise OperandError(f"an index of length {length} does not suit data of rank {x.rank}")
    for sizes in zip(tuples.shape[:batch_rank], x.shape, strict=False):
        ir.require_equal(*sizes, "the indices have a batch of {}, but the data one of {}")
    outer, inner = tuples.shape[:-1], x.shape[batch_rank + length :]
    columns = (checked(ir.pick(tuples, -1, i), x.shape[batch_rank + i]) for i in range(length))
    spread = [
        ir.broadcast(ir.reshape(c, outer + (1,) * len(inner)), outer + inner) for c in columns
    ]
    followed = range(len(outer), len(outer) + len(inner))
    return (*range(batch_rank), *[None] * length, *followed), spread


def take_tuples(x: Value, tuples: Value, batch_rank: int = 0) -> Value:
    """The last axis of `tuples` indexes the first axes of `x` after the batch."""
    addressing, indices = _check_tuples(x, tuples, batch_rank)
    if not indices:
        raise OperandError("an index must have at least one element")
    return ir.gather(x, addressing, *indices)


def put_tuples(x: Value, tuples: Value, updates: Value, reduction: Reduction) -> Value:
    if tuples.shape[-1:] == (0,):  # Each addresses the whole.
        whole = ir.full([*tuples.shape[:-1], 1], 0, INT64)
        return ir.squeeze(put_tuples(ir.unsqueeze(x, 0), whole, updates, reduction), 0)
    addressing, indices = _check_tuples(x, tuples, 0)
    return _scatter(x, updates, addressing, indices, reduction)


def _scatter(
    x: Value, updates: Value, addressing: Addressing, indices: Sequence[Value], reduction: Reduction
) -> Value:
    require_shape(updates, indices[0].shape, "the indexed places and the updates")
    if reduction != "mean":
        combiner = None if reduction == "none" else reduction
        if x.dtype == BOOL and combiner:
            combiner = "max" if combiner in ("add", "max") else "min"
        return ir.scatter(x, updates, addressing, *indices, combiner=combiner)
    wide = FLOAT64 if is_float(x.dtype) else INT64
    ones = ir.full(x.shape, 1, wide), ir.full(updates.shape, 1, wide)
    counts = _scatter(*ones, addressing, indices, "add")
    sums = _scatter(ir.cast(x, wide), ir.cast(updates, wide), addressing, indices, "add")
    mean = sums / counts
    return ir.cast(mean if wide == FLOAT64 else mean - ir.cast(mean * counts > sums, wide), x.dtype)


def coordinates(flat: Value, shape: Sequence[Dim]) -> list[Value]:
    """Row-major positions as an index for each axis."""
    found = []
    for size in reversed(shape[1:]):
        outer = flat / size
        found.append(flat - outer * size)
        flat = outer
    return [flat, *reversed(found)]


def one_hot(indices: Value, depth: Dim, axis: int) -> Value:
    """Bools. An index that is out of range turns none on."""
    axis = ir.resolve_axis(axis, indices.rank + 1)
    return ir.equal(ir.unsqueeze(indices, axis), positions(depth, axis, indices.rank + 1))


def checked_lengths(lengths: Value, batch: Dim, steps: Dim) -> Value:
    ir.require_equal(lengths.size, batch, "there are {} lengths for a batch of {}")
    lengths = ir.cast(ir.flatten(lengths), INT64)
    require_all(
        (lengths >= 0) & (lengths <= steps), "a length is negative or past the end of its sequence"
    )
    return lengths


def reverse_sequences(x: Value, lengths: Value, time_axis: int, batch_axis: int) -> Value:
    """Reverse the first `lengths` steps of each batch entry. The lengths are in range."""
    time = positions(x.shape[time_axis], time_axis, x.rank)
    ends = ir.along(lengths, batch_axis, x.rank)
    source = ir.broadcast(ir.where(time < ends, ends - 1 - time, time), x.shape)
    return ir.gather(x, along_axis(x.rank, time_axis), source)
