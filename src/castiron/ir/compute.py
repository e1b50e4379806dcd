"""Builds the primitives that compute, each checked against its operands."""

import math
from collections.abc import Hashable, Iterable, Sequence

from castiron.base.artifact import HostCall, Port
from castiron.base.dtypes import INT64, DType, kind_of, name_of
from castiron.base.errors import Cause, OperandError
from castiron.ir import dims, folding
from castiron.ir import primitives as p
from castiron.ir.building import builder
from castiron.ir.dims import Dim, Symbol
from castiron.ir.graph import Operand, TensorType, Value
from castiron.ir.primitives.contraction import identity_of
from castiron.ir.primitives.indexing import Addressing, Combiner
from castiron.ir.scalars import known, require_equal
from castiron.ir.views import (
    broadcast,
    broadcast_together,
    full,
    replaced,
    resolve_axes,
    resolve_axis,
    squeeze,
    window_count,
)


def elementwise(operation: str, *operands: Operand) -> Value:
    return builder().elementwise(operation, *operands)


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Value:
    return elementwise("where", condition, if_true, if_false)


def equal(a: Operand, b: Operand) -> Value:
    return elementwise("equal", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return elementwise("min", a, b)


def maximum(a: Operand, b: Operand) -> Value:
    return elementwise("max", a, b)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def absolute(x: Value) -> Value:
    return elementwise("abs", x)


def floor(x: Value) -> Value:
    return elementwise("floor", x)


def sqrt(x: Value) -> Value:
    return elementwise("sqrt", x)


def exp(x: Value) -> Value:
    return elementwise("exp", x)


def log(x: Value) -> Value:
    return elementwise("log", x)


def log1p(x: Value) -> Value:
    # The ratio makes up for what rounding 1 + x has lost.
    rounded = x + 1
    corrected = log(rounded) * (x / (rounded - 1))
    return where(equal(rounded, 1) | equal(x, math.inf), x, corrected)


def tanh(x: Value) -> Value:
    return elementwise("tanh", x)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    require_kind(x, "fiub")
    return builder().emit(p.Cast(dtype), x)


def bitcast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else builder().emit(p.Bitcast(dtype), x)


def require_one_dtype(*values: Value) -> None:
    dtypes = dict.fromkeys(name_of(value.dtype) for value in values)
    if len(dtypes) > 1:
        raise OperandError(
            f"the operands must have one dtype, not {' and '.join(dtypes)}",
            cause=Cause.MISMATCHED_DTYPES,
        )


def require_dtype(x: Value, dtype: DType, what: str) -> None:
    if x.dtype != dtype:
        raise OperandError(f"{what} must be {name_of(dtype)}, not {name_of(x.dtype)}")


def require_kind(x: Value, kinds: str) -> None:
    """`kinds` are NumPy's letters, such as "fiu" for numbers."""
    if kind_of(x.dtype) not in kinds:
        raise OperandError(
            f"the operator is not defined for {name_of(x.dtype)}", cause=Cause.UNSUPPORTED_DTYPE
        )


def concat(parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    axis = resolve_axis(axis, first.rank)
    require_one_dtype(*parts)
    for part in parts[1:]:
        if part.rank != first.rank:
            raise OperandError(f"cannot join tensors of ranks {first.rank} and {part.rank}")
        for other in set(range(first.rank)) - {axis}:
            problem = f"cannot join tensors whose sizes on axis {other} are {{}} and {{}}"
            require_equal(first.shape[other], part.shape[other], problem)
    parts = [part for part in parts if known(part.shape[axis]) != 0] or [first]
    b = builder()
    parts = [b.retype(part, replaced(first.shape, axis, part.shape[axis])) for part in parts]
    return b.emit(p.Concat(axis), *parts) if parts[1:] else parts[0]


def gather(data: Value, addressing: Addressing, *indices: Value) -> Value:
    """See `primitives.Gather`. The indices broadcast, and the caller keeps them in range."""
    wide = broadcast_together(*(cast(index, INT64) for index in indices))
    return builder().emit(p.Gather(addressing), data, *wide)


def scatter(
    data: Value,
    updates: Value,
    addressing: Addressing,
    *indices: Value,
    combiner: Combiner | None = None,
) -> Value:
    """See `primitives.Scatter`. The indices broadcast to the updates, and must be in range."""
    require_one_dtype(data, updates)
    require_kind(data, "fiub" if combiner else "fiubV")
    wide = [broadcast(cast(index, INT64), updates.shape) for index in indices]
    return builder().emit(p.Scatter(addressing, combiner), data, updates, *wide)


def reduce(combiner: Combiner, x: Value, axes: Iterable[int], *, keepdims: bool = True) -> Value:
    axes = resolve_axes(axes, x.rank)
    require_kind(x, "fiu" if combiner in ("add", "mul") else "fiub")
    if any(x.shape[axis] == 0 for axis in axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        x = full(shape, identity_of(combiner, x.dtype), x.dtype)
    elif long_axes := tuple(axis for axis in sorted(axes) if known(x.shape[axis]) != 1):
        x = builder().emit(p.Reduce(combiner, long_axes), x)
    return x if keepdims else squeeze(x, *axes)


def cumulative(combiner: Combiner, x: Value, axis: int) -> Value:
    require_kind(x, "fiu")
    return builder().emit(p.Cumulative(combiner, resolve_axis(axis, x.rank)), x)


def matmul(lhs: Value, rhs: Value) -> Value:
    """See `primitives.MatMul`. The batch dims already agree."""
    require_one_dtype(lhs, rhs)
    require_kind(lhs, "fiu")
    problem = "the left matrix has {} columns, but the right one has {} rows"
    require_equal(lhs.shape[-1], rhs.shape[-2], problem)
    b, batch = builder(), rhs.shape[:-2]
    lhs = b.retype(lhs, (*batch, *lhs.shape[len(batch) : -1], rhs.shape[-2]))
    return b.emit(p.MatMul(), lhs, rhs)


def conv(
    x: Value, weights: Value, strides: Sequence[int], dilations: Sequence[int], groups: int
) -> Value:
    """See `primitives.Conv`. The taps of `weights` are static."""
    require_one_dtype(x, weights)
    require_kind(x, "fiu")
    channels, taps = weights.shape[1] * groups, dims.static(weights.shape[2:])
    assert taps is not None
    require_equal(x.shape[1], channels, "the input has {} channels, but the weights expect {}")
    require_equal(weights.shape[0] % groups, 0, "the groups leave {} filters over; expected {}")
    positions = tuple(map(window_count, x.shape[2:], taps, strides, dilations))
    x = builder().retype(x, replaced(x.shape, 1, channels))
    return builder().emit(p.Conv(positions, tuple(strides), tuple(dilations), groups), x, weights)


def argsort(x: Value, count: Dim, *, descending: bool) -> Value:
    require_kind(x, "fiub")
    return builder().emit(p.ArgSort(count, descending), x)


def nonzero(flags: Value) -> Value:
    """The positions of the true elements of a vector."""
    b = builder()
    flags = b.refine(flags)
    if (data := folding.known_data(flags)) is not None:
        return b.constant(data.nonzero()[0], INT64)
    count = Symbol("found", 0, dims.upper_bound(flags.size))
    return b.once((p.NonZero, flags), lambda: b.append(p.NonZero(count), flags).outputs[0])


def suppress_boxes(boxes: Value, eligible: Value, overlap: Value, most: Dim) -> Value:
    boxes = builder().retype(boxes, (*eligible.shape, 4))
    return builder().emit(p.SuppressBoxes(most), boxes, eligible, overlap)


def host(
    function: str,
    operands: Sequence[Value],
    results: Sequence[tuple[DType, Sequence[Dim | None]]],
    **attributes: Hashable,
) -> tuple[Value, ...]:
    """Call a function of `runtime.host`. None is a dim of a result that only the call can tell."""
    b = builder()
    symbols: list[Symbol] = []

    def found() -> Symbol:
        symbols.append(Symbol("returned"))
        return symbols[-1]

    types = [
        TensorType(t, tuple(found() if n is None else n for n in shape)) for t, shape in results
    ]
    taken = tuple(Port("", x.dtype, (None,) * x.rank) for x in operands)
    given = tuple(
        Port("", t, tuple(None if n is None else 0 for n in shape)) for t, shape in results
    )
    call = HostCall(function, tuple(attributes.items()), taken, given, b.source)
    return b.append(p.Host(call, tuple(types), tuple(symbols)), *operands).outputs
