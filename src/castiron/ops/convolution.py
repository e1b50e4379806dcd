"""Convolutions on [batch, channels, space...]."""

import math
from collections.abc import Sequence

from castiron import ir
from castiron.base.errors import OperandError
from castiron.ir import Dim, Shape, Value, dims
from castiron.ops.shapes import merge_axes, unflatten
from castiron.ops.windows import Pads, Windows, halves


def add_bias(x: Value, bias: Value | None) -> Value:
    if bias is None:
        return x
    ir.require_equal(bias.size, x.shape[1], "the bias has {} elements, but there are {} filters")
    return x + ir.along(bias, 1, x.rank)


def check_ranks(x: Value, weights: Value) -> None:
    if x.rank != weights.rank or x.rank < 3:
        raise OperandError(
            f"the input has rank {x.rank} and the weights {weights.rank}; both need one above 2"
        )


def convolve(x: Value, weights: Value, windows: Windows, groups: int) -> Value:
    padded = ir.pad(x, dict(enumerate(windows.pads(x.shape[2:]), 2)))
    return ir.conv(padded, weights, windows.strides, windows.dilations, groups)


def _dilate(x: Value, axis: int, gap: int) -> Value:
    """Put `gap - 1` zeros between neighbours."""
    if gap == 1:
        return x
    padded = merge_axes(ir.pad(ir.unsqueeze(x, axis + 1), {axis + 1: (0, gap - 1)}), axis, axis + 1)
    return ir.pad(padded, {axis: (0, 1 - gap)})


def transposed_crops(
    sizes: Shape, windows: Windows, extra: Sequence[int], wanted: Shape | None
) -> Pads:
    """What a transposed convolution cuts off its full result. `extra` is added at the end."""
    padding = windows.padding
    if wanted is None and not isinstance(padding, str):
        return tuple((a, b - more) for (a, b), more in zip(padding, extra, strict=True))
    crops = []
    side = padding if isinstance(padding, str) else "more_before"
    for axis, (size, step) in enumerate(zip(sizes, windows.strides, strict=True)):
        full = (size - 1) * step + windows.spans[axis] + extra[axis]
        excess = full - (wanted[axis] if wanted else size * step)
        before, _ = halves(dims.maximum(excess, 0), side)
        crops.append((before, excess - before - extra[axis]))
    return tuple(crops)


def convolve_transposed(
    x: Value, weights: Value, bias: Value | None, windows: Windows, crops: Pads, groups: int
) -> Value:
    """Each phase of the stride is a plain convolution, so no multiply is spent on inserted zeros.

    `weights` are [channels, filters / groups, taps...].
    """
    count, strides = x.rank - 2, windows.strides
    problem = "the input has {} channels, but the weights expect {}"
    ir.require_equal(x.shape[1], weights.shape[0], problem)
    dilations = [
        gap if step == 1 else 1 for gap, step in zip(windows.dilations, strides, strict=True)
    ]
    for axis in reversed(range(2, x.rank)):
        step = strides[axis - 2]
        weights = _dilate(weights, axis, windows.dilations[axis - 2] // dilations[axis - 2])
        weights = ir.pad(weights, {axis: (0, -weights.shape[axis] % step)})
        weights = unflatten(weights, axis, -1, step)
    # Now [groups, depth, filters, (taps, phases)...]. The phases become filters.
    weights = unflatten(weights, 0, groups, -1)
    tap_axes, phase_axes = range(3, weights.rank, 2), range(4, weights.rank, 2)
    filters = weights.shape[2]
    weights = ir.transpose(ir.flip(weights, *tap_axes), [0, *phase_axes, 2, 1, *tap_axes])
    weights = merge_axes(weights, 0, count + 1)

    reaches = [(taps - 1) * gap for taps, gap in zip(weights.shape[2:], dilations, strict=True)]
    # Whole positions that would be cropped are not computed.
    skipped = [
        tuple(max(cut, 0) // step if isinstance(cut, int) else 0 for cut in pair)
        for pair, step in zip(crops, strides, strict=True)
    ]
    pads = {
        axis: (n - a, n - b)
        for axis, (n, (a, b)) in enumerate(zip(reaches, skipped, strict=True), 2)
    }
    phases = ir.conv(ir.pad(x, pads), weights, [1] * count, dilations, groups)
    phases = unflatten(phases, 1, groups, *strides, filters)
    interleaved = [axis for i in range(count) for axis in (count + 3 + i, 2 + i)]
    phases = ir.transpose(phases, [0, 1, count + 2, *interleaved])
    lengths = [phases.shape[3 + 2 * i] * step for i, step in enumerate(strides)]
    full = ir.reshape(phases, [x.shape[0], groups * filters, *lengths])

    trims: dict[int, tuple[Dim, Dim]] = {}
    for i, (before, after) in enumerate(crops):
        size = (x.shape[2 + i] - 1) * strides[i] + windows.spans[i] - before - after
        start = before - skipped[i][0] * strides[i]
        trims[2 + i] = (-start, start + size - lengths[i])
    if all(dims.upper_bound(amount) <= 0 for pair in trims.values() for amount in pair):
        return ir.pad(add_bias(full, bias), trims)  # This way the bias is part of the convolution.
    return add_bias(ir.pad(full, trims), bias)


def fold_columns(columns: Value, sizes: Shape, windows: Windows) -> Value:
    """Add each window of [batch, channels * taps, positions] back into its place in an image."""
    taps, pads = math.prod(windows.taps), windows.pads(sizes)
    padded = [size + before + after for size, (before, after) in zip(sizes, pads, strict=True)]
    places = ir.reshape(ir.iota(dims.product(padded)), padded)
    places = ir.window(places, range(len(sizes)), windows.taps, windows.strides, windows.dilations)
    count = dims.product(places.shape[: len(sizes)])
    places = ir.move_axis(ir.reshape(places, [count, taps]), 0, 1)
    ir.require_equal(columns.shape[2], places.shape[1], "there are {} columns, but {} windows")
    updates = unflatten(columns, 1, -1, taps)
    zeros = ir.full([*updates.shape[:2], dims.product(padded)], 0, columns.dtype)
    image = unflatten(ir.scatter(zeros, updates, (0, 1, None), places, combiner="add"), 2, *padded)
    return ir.pad(image, {axis: (-before, -after) for axis, (before, after) in enumerate(pads, 2)})
