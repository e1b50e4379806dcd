"""Views whose operands may be negative, out of range, or known only at run time."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from castiron import ir
from castiron.base.artifact import Blame
from castiron.base.errors import OperandError
from castiron.base.limits import MAX_DIM
from castiron.ir import Dim, Value, dims
from castiron.ir.primitives.views import PadMode

_FAR = 2**62  # Any position beyond this is past the end of any axis.


def reshape(x: Value, sizes: Sequence[Dim], *, zero_copies: bool) -> Value:
    """-1 stands for what is left, and with `zero_copies`, 0 for the size that `x` has there."""
    x = ir.builder().refine(x)
    inferred = [dims.equal(size, -1) for size in sizes]
    ir.require(dims.at_most(dims.total(inferred), 1), "only one size in a shape may be -1")
    given = []
    for axis, (size, is_inferred) in enumerate(zip(sizes, inferred, strict=True)):
        size = ir.as_size(dims.select(is_inferred, 1, size))
        given.append(_or_copied(size, x.shape[axis]) if zero_copies and axis < x.rank else size)
    if set(inferred) <= {0}:
        return ir.reshape(x, given)
    # Axes that both sides have are left out, which also settles -1 when they are empty.
    left, divisor = list(x.shape), []
    for size in given:
        if size in left:
            left.remove(size)
        else:
            divisor.append(size)
    rest = dims.floordiv(dims.product(left), dims.product(divisor))
    return ir.reshape(x, map(dims.select, inferred, [rest] * len(given), given))


def _or_copied(size: Dim, own: Dim) -> Dim:
    if ir.builder().speculate and ir.is_derived_from_sizes(size) and size != own:
        # Exporters write the sizes that they mean, and a plain size keeps later shapes simple.
        plain = dims.any_of(dims.less(0, size), dims.is_zero(own))
        if ir.known(plain) != 0:
            ir.require(plain, "a size of 0 copies another", blame=Blame.SPECULATION)
            return size
    return dims.select(dims.is_zero(size), own, size) if size != own else size


def require_shape(x: Value, shape: Sequence[Dim], what: str) -> None:
    """`what` names the two things that must agree."""
    if x.rank != len(shape):
        raise OperandError(f"{what} have ranks {len(shape)} and {x.rank}")
    for axis, sizes in enumerate(zip(shape, x.shape, strict=True)):
        ir.require_equal(*sizes, f"on axis {axis}, {what} have sizes {{}} and {{}}")


def flatten_around(x: Value, axis: int) -> Value:
    """A matrix whose columns are `axis` and all later axes."""
    axis = axis if axis == x.rank else ir.resolve_axis(axis, x.rank)
    return ir.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


def slice_axes(x: Value, ranges: Mapping[int, tuple[Dim, Dim, Dim]]) -> Value:
    """(start, end, step) for some axes, as in Python."""
    x = ir.builder().refine(x)
    return ir.strided(x, {axis: _slice(x.shape[axis], *each) for axis, each in ranges.items()})


def _slice(size: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim, Dim]:
    ir.require(1 - dims.is_zero(step), "the step of a slice must not be 0")
    limit = _FAR if isinstance(step, int) else MAX_DIM
    step = dims.clamp(step, -limit, limit)
    backwards = dims.less(step, 0)

    def position(at: Dim, low: Dim, high: Dim) -> Dim:
        if isinstance(at, int) and abs(at) >= MAX_DIM - 1:  # int32's limits mean the same.
            return high if at > 0 else dims.minimum(low, high)
        negative = dims.less(at, 0)
        counted_back = dims.clamp(size + dims.clamp(at, -_FAR, -1), low, high)
        return dims.select(negative, counted_back, dims.minimum(dims.maximum(at, 0), high))

    first = position(start, 0, size - backwards)
    last = position(end, -backwards, size - backwards)
    if backwards == 0 and isinstance(start, int) and 0 <= start < MAX_DIM:
        first = start  # If that is past the end, nothing is read anyway.
    distance = dims.maximum(dims.select(backwards, first - last, last - first), 0)
    return first, step, dims.ceildiv(distance, dims.maximum(dims.maximum(step, -step), 1))


def pad(x: Value, pads: Mapping[int, tuple[Dim, Dim]], fill: ir.Operand, mode: PadMode) -> Value:
    def checked(amount: Dim) -> Dim:
        if ir.is_derived_from_sizes(amount):
            return amount
        return ir.bounded(amount, -MAX_DIM, MAX_DIM, "a pad of {} is out of range")

    return ir.pad(x, {axis: (checked(a), checked(b)) for axis, (a, b) in pads.items()}, fill, mode)


def split(x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    axis = ir.resolve_axis(axis, x.rank)
    lengths = [ir.as_size(length, "the length of a part") for length in lengths]
    problem = "the parts add up to {}, but the axis has {} elements"
    ir.require_equal(dims.total(lengths), x.shape[axis], problem)
    starts = accumulate(lengths, initial=0)
    return [ir.narrow(x, axis, start, n) for start, n in zip(starts, lengths, strict=False)]


def split_evenly(x: Value, axis: int, count: int) -> list[Value]:
    """The last part is the short one."""
    size = size_along(x, axis)
    length = dims.ceildiv(size, count)
    return split(x, axis, [*[length] * (count - 1), size - length * (count - 1)])


def stack(parts: Sequence[Value], axis: int) -> Value:
    return ir.concat([ir.unsqueeze(part, axis) for part in parts], axis)


def tile(x: Value, repeats: Sequence[Dim]) -> Value:
    if len(repeats) != x.rank:
        raise OperandError(f"{len(repeats)} repeats do not suit rank {x.rank}")
    counts = [ir.as_size(count, "a repeat") for count in repeats]
    # Only an axis that repeats gets another before it, so that a high rank stays within the limit.
    spread, stretched = list[Dim](), list[Dim]()
    for count, size in zip(counts, x.shape, strict=True):
        spread += [size] if count == 1 else [1, size]
        stretched += [size] if count == 1 else [count, size]
    copies = ir.broadcast(ir.reshape(x, spread), stretched)
    return ir.reshape(copies, [count * size for count, size in zip(counts, x.shape, strict=True)])


def tile_axis(x: Value, axis: int, count: Dim) -> Value:
    return tile(x, ir.replaced([1] * x.rank, ir.resolve_axis(axis, x.rank), count))


def repeat(x: Value, axis: int, count: Dim) -> Value:
    """Each element `count` times in a row."""
    axis, size = axis % x.rank, x.shape[axis]
    stretched = ir.broadcast(ir.unsqueeze(x, axis + 1), ir.replaced(x.shape, axis, size, count))
    return ir.reshape(stretched, ir.replaced(x.shape, axis, size * count))


def unflatten(x: Value, axis: int, *sizes: Dim) -> Value:
    """Split one axis into several, of which one may be -1."""
    axis = ir.resolve_axis(axis, x.rank)
    rest = dims.floordiv(x.shape[axis], dims.product(size for size in sizes if size != -1))
    settled = (rest if size == -1 else size for size in sizes)
    return ir.reshape(x, ir.replaced(x.shape, axis, *settled))


def merge_axes(x: Value, first: int, last: int) -> Value:
    start, end = first % x.rank, last % x.rank + 1
    return ir.reshape(x, [*x.shape[:start], dims.product(x.shape[start:end]), *x.shape[end:]])


def size_along(x: Value, axis: int) -> Dim:
    """For an axis that `x` may turn out to lack."""
    return x.shape[ir.resolve_axis(axis, x.rank)]


def per_channel(parameter: Value, x: Value) -> Value:
    """One element for each channel of [batch, channels, ...], ready to broadcast."""
    ir.require_equal(parameter.size, size_along(x, 1), "there are {} parameters for {} channels")
    return ir.along(parameter, 1, x.rank)


def positions(size: Dim, axis: int, rank: int) -> Value:
    """0, 1, 2 and so on along one axis, ready to broadcast."""
    return ir.along(ir.iota(size), axis, rank)
