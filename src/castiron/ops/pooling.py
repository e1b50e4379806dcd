"""Pooling over the last axes of a tensor, however many come before them."""

import math

from castiron import ir
from castiron.base.dtypes import value_range
from castiron.ir import Value, dims
from castiron.ir.primitives.indexing import Combiner
from castiron.ops.casting import is_nan
from castiron.ops.windows import Windows

_MOST_TAPS_AT_ONCE = 9


def _windows_of(x: Value, windows: Windows, fill: float, axes: range) -> Value:
    """`axes` counts from the first pooled axis."""
    first = x.rank - len(windows.taps)
    pads = windows.pads_with_overhang(x.shape[first:])
    padded = ir.pad(x, {first + i: pads[i] for i in axes}, fill)
    some = slice(axes.start, axes.stop)
    pooled = [first + i for i in axes]
    return ir.window(
        padded, pooled, windows.taps[some], windows.strides[some], windows.dilations[some]
    )


def _pool(combiner: Combiner, x: Value, windows: Windows, fill: float) -> Value:
    count = len(windows.taps)
    # Large windows that overlap cost less one axis at a time.
    separate = math.prod(windows.taps) > max(_MOST_TAPS_AT_ONCE, 2 * math.prod(windows.strides))
    for axes in [range(i, i + 1) for i in range(count)] if separate else [range(count)]:
        taps = _windows_of(x, windows, fill, axes)
        x = ir.reduce(combiner, taps, range(x.rank, taps.rank), keepdims=False)
    return x


def max_pool(x: Value, windows: Windows) -> Value:
    return _pool("max", x, windows, value_range(x.dtype)[0])


def max_positions(x: Value, windows: Windows, numbers: Value) -> Value:
    """For each window, the element of `numbers` at the first place where it has its maximum."""
    axes = range(len(windows.taps))
    taps = _windows_of(x, windows, value_range(x.dtype)[0], axes)
    order = _windows_of(ir.reshape(ir.iota(x.size), x.shape), windows, dims.INT64_MAX, axes)
    inner = range(x.rank, taps.rank)
    found = ir.equal(taps, ir.reduce("max", taps, inner)) | is_nan(taps)
    first = ir.reduce("min", ir.where(found, order, dims.INT64_MAX), inner, keepdims=False)
    return ir.gather(ir.flatten(numbers), (None,), ir.minimum(first, x.size - 1))


def sum_pool(x: Value, windows: Windows) -> Value:
    return _pool("add", x, windows, 0)


def average_pool(x: Value, windows: Windows, *, count_padding: bool) -> Value:
    sizes = x.shape[x.rank - len(windows.taps) :]
    counts = ir.scalar(1, x.dtype)
    for i, (padding, reach) in enumerate(
        zip(windows.pads(sizes), windows.pads_with_overhang(sizes), strict=True)
    ):
        before, after = padding if count_padding else (0, 0)
        uncounted = (reach[0] - before, reach[1] - after)
        if all(dims.upper_bound(amount) <= 0 for amount in uncounted):
            counts = counts * windows.taps[i]
        else:
            one_axis = Windows(
                (windows.taps[i],), (windows.strides[i],), (windows.dilations[i],), (uncounted,)
            )
            ones = ir.full([before + sizes[i] + after], 1, x.dtype)
            counts = counts * ir.along(sum_pool(ones, one_axis), i, len(sizes))
    return sum_pool(x, windows) / counts
