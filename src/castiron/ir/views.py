"""Builds views, each checked against its operand. A view that changes nothing is left out."""

from collections.abc import Iterable, Mapping, Sequence

from castiron.base.dtypes import DType
from castiron.base.errors import OperandError
from castiron.ir import dims
from castiron.ir.building import builder
from castiron.ir.dims import Dim, Shape
from castiron.ir.graph import Operand, Value
from castiron.ir.primitives import Iota, Pad, Reshape, Slice, Transpose, Window
from castiron.ir.primitives.views import PadMode
from castiron.ir.scalars import known, require, require_equal, scalar


def resolve_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise OperandError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def resolve_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    resolved = tuple(resolve_axis(axis, rank) for axis in axes)
    if len(set(resolved)) < len(resolved):
        raise OperandError(f"the axes {list(resolved)} name one axis twice")
    return resolved


def replaced(shape: Sequence[Dim], axis: int, *sizes: Dim) -> Shape:
    """`shape` with any number of sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(shape)
    require_equal(
        x.size, dims.product(shape), "cannot reshape {} elements to a shape that holds {}"
    )
    if x.made_by(Reshape):
        (x,) = x.operands
    x = builder().refine(x)
    return x if x.shape == tuple(map(known, shape)) else builder().emit(Reshape(shape), x)


def flatten(x: Value) -> Value:
    return reshape(x, [x.size])


def unsqueeze(x: Value, *axes: int) -> Value:
    """Insert axes of size 1. `axes` are positions in the result."""
    rank, sizes = x.rank + len(axes), iter(x.shape)
    axes = resolve_axes(axes, rank)
    return reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


def squeeze(x: Value, *axes: int) -> Value:
    axes = resolve_axes(axes, x.rank)
    for axis in axes:
        size = x.shape[axis]
        require(dims.equal(size, 1), f"cannot squeeze axis {axis}, whose size is {{}}", size)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def along(vector: Value, axis: int, rank: int) -> Value:
    """`vector` as a tensor of `rank` that is long only on `axis`, ready to broadcast."""
    return reshape(vector, replaced((1,) * rank, axis % rank, vector.size))


def transpose(x: Value, permutation: Iterable[int]) -> Value:
    order = resolve_axes(permutation, x.rank)
    if len(order) != x.rank:
        raise OperandError(f"the permutation {list(order)} does not suit rank {x.rank}")
    if inner := x.made_by(Transpose):
        (x,), order = x.operands, tuple(inner.permutation[axis] for axis in order)
    return x if order == tuple(range(x.rank)) else builder().emit(Transpose(order), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(resolve_axis(destination, x.rank), order.pop(resolve_axis(source, x.rank)))
    return transpose(x, order)


def broadcast(x: Value, shape: Iterable[Dim]) -> Value:
    """`x` stretched to exactly `shape`."""
    shape = tuple(shape)
    if x.rank > len(shape):
        raise OperandError(f"cannot broadcast rank {x.rank} to rank {len(shape)}")
    for size, wanted in zip(reversed(x.shape), reversed(shape), strict=False):
        fits = dims.any_of(dims.equal(size, wanted), dims.equal(size, 1))
        require(fits, "cannot broadcast the size {} to {}", size, wanted)
    return builder().stretch(x, shape)


def broadcast_shape(*shapes: Sequence[Dim]) -> Shape:
    return builder().broadcast_shape([tuple(shape) for shape in shapes])


def broadcast_together(*values: Value) -> list[Value]:
    shape = broadcast_shape(*(value.shape for value in values))
    return [builder().stretch(value, shape) for value in values]


def full(shape: Iterable[Dim], fill: Operand, dtype: DType) -> Value:
    return broadcast(scalar(fill, dtype), shape)


def iota(length: Dim) -> Value:
    return builder().emit(Iota(length))


def strided(x: Value, ranges: Mapping[int, tuple[Dim, Dim, Dim]]) -> Value:
    """A slice: (start, step, count) for some axes. The caller keeps it inside `x`."""
    x = builder().refine(x)
    parts = [ranges.get(axis, (0, 1, size)) for axis, size in enumerate(x.shape)]
    starts, steps, shape = (tuple(known(part[i]) for part in parts) for i in range(3))
    if shape == x.shape and set(starts) <= {0} and set(steps) <= {1}:
        return x
    return builder().emit(Slice(starts, steps, shape), x)


def narrow(x: Value, axis: int, start: Dim, count: Dim) -> Value:
    return strided(x, {axis % x.rank: (start, 1, count)})


def pick(x: Value, axis: int, position: Dim) -> Value:
    """The slice at one position, without its axis."""
    return squeeze(narrow(x, axis, position, 1), axis)


def flip(x: Value, *axes: int) -> Value:
    return strided(x, {axis % x.rank: (x.shape[axis] - 1, -1, x.shape[axis]) for axis in axes})


def pad(
    x: Value, pads: Mapping[int, tuple[Dim, Dim]], fill: Operand = 0, mode: PadMode = "constant"
) -> Value:
    """Add (before, after) elements on some axes. A negative number crops."""
    pairs = [tuple(map(known, pads.get(axis, (0, 0)))) for axis in range(x.rank)]
    if all(pair == (0, 0) for pair in pairs):
        return x
    for size, (low, high) in zip(x.shape, pairs, strict=True):
        problem = "pads of {} and {} remove more than the {} elements of their axis"
        require(dims.nonnegative(size + low + high), problem, low, high, size)
    before, after = zip(*pairs, strict=True)
    if mode == "constant":
        return builder().emit(Pad(before, after, mode), x, scalar(fill, x.dtype))
    # The other modes repeat what is left after cropping.
    kept = {}
    for axis, (size, (low, high)) in enumerate(zip(x.shape, pairs, strict=True)):
        count = size + dims.minimum(low, 0) + dims.minimum(high, 0)
        repeatable = dims.any_of(dims.less(0, count), dims.at_most(dims.maximum(low, high), 0))
        require(repeatable, f"'{mode}' padding needs an element to repeat on axis {axis}")
        kept[axis] = (dims.maximum(-low, 0), 1, count)
    before, after = (tuple(dims.maximum(size, 0) for size in side) for side in (before, after))
    return builder().emit(Pad(before, after, mode), strided(x, kept))


def window_count(size: Dim, taps: int, stride: int, dilation: int) -> Dim:
    """How many windows fit in `size` elements."""
    span = (taps - 1) * dilation + 1
    count = (size - span) // stride + 1
    problem = f"a window of {span} does not fit in {{}} elements, padding included"
    require(dims.nonnegative(count), problem, size)
    return count


def window(
    x: Value,
    axes: Sequence[int],
    taps: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """Every sliding window that fits. The taps become the last axes."""
    positions = map(window_count, [x.shape[axis] for axis in axes], taps, strides, dilations)
    op = Window(tuple(axes), tuple(positions), tuple(taps), tuple(strides), tuple(dilations))
    return builder().emit(op, x)
