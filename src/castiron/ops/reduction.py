"""Reductions and normalisations."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from castiron import ir
from castiron.base.dtypes import INT64, is_float
from castiron.ir import Value, dims
from castiron.ops import arithmetic
from castiron.ops.casting import is_nan
from castiron.ops.shapes import merge_axes, positions, unflatten

Axes = Sequence[int]
Reducer = Callable[[Value, Axes], Value]


def total(x: Value, axes: Axes) -> Value:
    return ir.reduce("add", x, axes)


def mean(x: Value, axes: Axes) -> Value:
    count = dims.product(x.shape[axis] for axis in ir.resolve_axes(axes, x.rank))
    if is_float(x.dtype):
        return total(x, axes) / count
    return ir.cast(total(ir.cast(x, INT64), axes) / dims.maximum(count, 1), x.dtype)


def norm(x: Value, axes: Axes, order: float) -> Value:
    if order == 1:
        return total(ir.absolute(x), axes)
    real = arithmetic.in_floats(x)
    if order == 2:
        return ir.cast(ir.sqrt(total(real * real, axes)), x.dtype)
    summed = total(ir.elementwise("pow", ir.absolute(real), order), axes)
    return ir.cast(ir.elementwise("pow", summed, 1 / order), x.dtype)


def log_sum_exp(x: Value, axes: Axes) -> Value:
    real = arithmetic.in_floats(x)
    peak = ir.reduce("max", real, axes)
    shift = ir.where(ir.absolute(peak) < math.inf, peak, 0)
    return ir.cast(ir.log(total(ir.exp(real - shift), axes)) + shift, x.dtype)


def _log_sum(x: Value, axes: Axes) -> Value:
    return ir.cast(ir.log(total(arithmetic.in_floats(x), axes)), x.dtype)


REDUCERS: dict[str, Reducer] = {
    "Sum": total,
    "Mean": mean,
    "Prod": partial(ir.reduce, "mul"),
    "Min": partial(ir.reduce, "min"),
    "Max": partial(ir.reduce, "max"),
    "L1": partial(norm, order=1),
    "L2": partial(norm, order=2),
    "SumSquare": lambda x, axes: total(x * x, axes),
    "LogSum": _log_sum,
    "LogSumExp": log_sum_exp,
}


def over(reducer: Reducer, x: Value, axes: Axes, *, keepdims: bool) -> Value:
    """`axes` may be negative, and may repeat."""
    chosen = sorted({ir.resolve_axis(axis, x.rank) for axis in axes})
    result = reducer(x, chosen)
    return result if keepdims else ir.squeeze(result, *chosen)


def position_of(extreme: str, x: Value, axis: int, *, last: bool = False) -> Value:
    """Where along `axis` the "min" or "max" is, or else a NaN. The axis stays, with size 1."""
    size = x.shape[ir.resolve_axis(axis, x.rank)]
    empty = dims.is_zero(dims.product(ir.replaced(x.shape, axis % x.rank)))
    ir.require(dims.any_of(dims.less(0, size), empty), f"an empty axis has no {extreme}imum")
    found = ir.equal(x, ir.reduce("min" if extreme == "min" else "max", x, [axis])) | is_nan(x)
    candidates = ir.where(found, positions(size, axis, x.rank), 0 if last else size - 1)
    return ir.reduce("max" if last else "min", candidates, [axis])


def softmax(x: Value, axes: Axes) -> Value:
    # Subtracting the maximum keeps exp from overflowing, and cancels in the ratio.
    weights = ir.exp(x - ir.reduce("max", x, axes))
    return weights * (1 / total(weights, axes))


def log_softmax(x: Value, axes: Axes) -> Value:
    shifted = x - ir.reduce("max", x, axes)
    return shifted - ir.log(total(ir.exp(shifted), axes))


def moments(x: Value, axes: Axes) -> tuple[Value, Value]:
    """The mean and the variance. Two passes, since one loses the variance of a large mean."""
    centre = mean(x, axes)
    return centre, mean((x - centre) * (x - centre), axes)


def inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / ir.sqrt(variance + epsilon)


def standardise(x: Value, axes: Axes, epsilon: float) -> Value:
    centre, variance = moments(x, axes)
    return (x - centre) * inverse_deviation(variance, epsilon)


def standardise_groups(x: Value, groups: ir.Dim, epsilon: float) -> Value:
    """Each channel is summed on its own first, which suits any layout."""

    def group_means(values: Value) -> Value:
        grouped = unflatten(mean(values, range(2, x.rank)), 1, groups, -1)
        return merge_axes(ir.broadcast(mean(grouped, [2]), grouped.shape), 1, 2)

    centred = x - group_means(x)
    return centred * inverse_deviation(group_means(centred * centred), epsilon)


def scale_by_rms(x: Value, axes: Axes, epsilon: float) -> Value:
    return x * inverse_deviation(mean(x * x, axes), epsilon)


def scale_and_shift(x: Value, scale: Value, bias: Value | None) -> Value:
    """Both broadcast to `x`, and take its dtype."""
    scaled = x * ir.broadcast(ir.cast(scale, x.dtype), x.shape)
    return scaled if bias is None else scaled + ir.broadcast(ir.cast(bias, x.dtype), x.shape)


def normalise_with(
    x: Value, mean: Value, variance: Value, scale: Value, bias: Value, epsilon: float
) -> Value:
    """Batch normalisation, by statistics that are given."""
    return (x - mean) * (scale * inverse_deviation(variance, epsilon)) + bias


def local_response_norm(x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    ir.resolve_axis(1, x.rank)
    padded = ir.pad(x * x, {1: ((size - 1) // 2, size // 2)})
    sums = ir.reduce("add", ir.window(padded, [1], [size], [1], [1]), [-1], keepdims=False)
    return x * arithmetic.power(sums * (alpha / size) + bias, ir.scalar(-beta, x.dtype))
