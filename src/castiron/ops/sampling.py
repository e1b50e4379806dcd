"""Reads images at places that come from data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

from castiron import ir
from castiron.base.dtypes import BOOL, INT64, is_float
from castiron.ir import Dim, Value, dims
from castiron.ops import arithmetic, indexing, linear
from castiron.ops.resize import RADII, Filter, filter_weights, neighbours_of
from castiron.ops.shapes import merge_axes, positions, unflatten
from castiron.ops.windows import Windows

Border: TypeAlias = Literal["zeros", "border", "reflection"]


@dataclass(frozen=True)
class Taps:
    """Along the last axis: the elements of one spatial axis that make up a sample."""

    indices: Value
    weights: Value
    inside: Value


def taps_at(places: Value, size: Dim, filter: Filter = "linear", *, zeros: bool = True) -> Taps:
    if filter == "nearest":
        indices = ir.unsqueeze(ir.cast(arithmetic.nearest_even(places), INT64), -1)
        weights = ir.full(indices.shape, 1, places.dtype)
    else:
        indices, distances = neighbours_of(places, RADII[filter])
        weights = filter_weights(distances, filter)
    inside = (indices >= 0) & (indices < size) if zeros else ir.full(indices.shape, True, BOOL)
    return Taps(indices, weights, inside)


def weighted_taps(image: Value, batch: Value, axes: Sequence[Taps]) -> Value:
    """[samples..., taps..., channels] of a [batch, space..., channels] image.

    `batch` and the taps broadcast to [samples...].
    """
    count = len(axes)
    for size in image.shape[1:-1]:
        ir.require(dims.less(0, size), "cannot sample an empty image")

    def spread(values: Value, axis: int) -> Value:
        *samples, width = values.shape
        return ir.reshape(values, [*samples, *ir.replaced([1] * (count + 1), axis, width)])

    indices = [spread(ir.unsqueeze(batch, -1), 0)]
    weight, inside = ir.scalar(1, image.dtype), ir.scalar(True, BOOL)
    for axis, taps in enumerate(axes):
        indices.append(spread(ir.clamp(taps.indices, 0, image.shape[1 + axis] - 1), axis))
        weight = weight * spread(ir.cast(taps.weights, image.dtype), axis)
        inside = inside & spread(taps.inside, axis)
    shape = ir.broadcast_shape(*(index.shape for index in indices), image.shape[-1:])
    addressing = (*[None] * len(indices), len(shape) - 1)
    pixels = ir.gather(image, addressing, *(ir.broadcast(index, shape) for index in indices))
    return ir.where(inside, pixels * weight, 0)


def sample(image: Value, batch: Value, axes: Sequence[Taps]) -> Value:
    """[samples..., channels]."""
    tap_axes = range(-1 - len(axes), -1)
    return ir.reduce("add", weighted_taps(image, batch, axes), tap_axes, keepdims=False)


def _confine(at: Value, size: Dim, border: Border, *, align_corners: bool) -> Value:
    """Move places that are outside an axis to where the border takes its values from."""
    if border == "reflection":
        margin = 0 if align_corners else 0.5
        length = ir.maximum(ir.scalar(size, at.dtype) + (2 * margin - 1), 1)
        turns = (at + margin) / (2 * length)
        at = ir.absolute(at + margin - arithmetic.nearest_even(turns) * 2 * length) - margin
    return at if border == "zeros" else ir.clamp(at, 0, size - 1)


def grid_sample(
    x: Value, grid: Value, filter: Filter, border: Border, *, align_corners: bool
) -> Value:
    """`grid` is [batch, samples..., axes], from -1 to 1, with the last spatial axis first."""
    ir.require_rank(grid, x.rank, "the grid")
    ir.require_equal(
        grid.shape[-1], x.rank - 2, "the grid has {} coordinates, but the input {} spatial axes"
    )
    ir.require_equal(
        grid.shape[0], x.shape[0], "the grid has a batch of {}, but the input one of {}"
    )
    axes = []
    for axis, size in enumerate(x.shape[2:]):
        unit = (ir.pick(grid, -1, x.rank - 3 - axis) + 1) * 0.5
        places = unit * (size - 1) if align_corners else unit * size - 0.5
        confine = partial(_confine, size=size, border=border, align_corners=align_corners)
        if filter == "cubic":  # Each of its taps is confined on its own.
            taps = taps_at(places, size, filter, zeros=border == "zeros")
            indices = ir.cast(confine(ir.cast(taps.indices, grid.dtype)), INT64)
            axes.append(replace(taps, indices=indices))
        else:
            axes.append(taps_at(confine(places), size, filter, zeros=border == "zeros"))
    image = ir.cast(ir.move_axis(x, 1, -1), x.dtype if is_float(x.dtype) else grid.dtype)
    values = sample(image, positions(x.shape[0], 0, x.rank - 1), axes)
    return ir.cast(ir.move_axis(values, -1, 1), x.dtype)


def align_regions(
    x: Value,
    boxes: Value,
    batch: Value,
    bins: tuple[int, int],
    samples: int,
    *,
    least_size: float | None,
    average: bool,
) -> Value:
    """Pool each box (x1, y1, x2, y2) into bins. With 0 `samples`, it takes one a pixel."""
    image, batch = ir.move_axis(x, 1, -1), indexing.checked(batch, x.shape[0])
    ir.require_equal(batch.size, boxes.shape[0], "there are {} batch indices for {} boxes")
    starts = [ir.pick(boxes, 1, side) for side in (1, 0)]
    lengths = [
        ir.pick(boxes, 1, side + 2) - start for side, start in zip((1, 0), starts, strict=True)
    ]
    steps = [
        (n if least_size is None else ir.maximum(n, least_size)) / count
        for n, count in zip(lengths, bins, strict=True)
    ]

    def pool(first: Dim, count: Dim, grid: Sequence[Dim]) -> Value:
        def some(values: Value) -> Value:
            return ir.along(ir.narrow(values, 0, first, count), 0, 5)

        axes = []  # Samples are [boxes, bin row, bin column, row, column].
        for axis, size in enumerate(x.shape[2:]):
            within = (ir.cast(positions(grid[axis], 3 + axis, 5), x.dtype) + 0.5) / grid[axis]
            cell = ir.cast(positions(bins[axis], 1 + axis, 5), x.dtype)
            places = some(starts[axis]) + (cell + within) * some(steps[axis])
            taps = taps_at(ir.clamp(places, 0, size - 1), size, zeros=False)
            near = (places >= -1) & (places <= size)
            axes.append(replace(taps, inside=ir.unsqueeze(near, -1)))
        values = weighted_taps(image, some(batch), axes)
        pooled = ir.reduce("add" if average else "max", values, range(3, 7), keepdims=False)
        area = grid[0] * grid[1]
        return ir.where(dims.is_zero(area), 0, pooled / area if average else pooled)

    def pool_one(number: Dim, _: list[Value]) -> ir.Step:
        counts = (
            ir.cast(ir.elementwise("ceil", ir.pick(step, 0, number)), INT64) for step in steps
        )
        grid = [ir.as_size(ir.to_dim(ir.maximum(count, 0))) for count in counts]
        return ir.Step([], [ir.squeeze(pool(number, 1, grid), 0)])

    count = boxes.shape[0]
    if samples or count == 0:
        pooled = pool(0, count, [samples or 1] * 2)
    else:  # Each box has a grid of its own.
        _, (pooled,) = ir.loop(count, [], pool_one)
    return ir.move_axis(pooled, -1, 1)


def max_pool_regions(x: Value, boxes: Value, batch: Value, bins: tuple[int, int]) -> Value:
    """The maximum in each bin of each box (x1, y1, x2, y2), whose edges are rounded to pixels."""
    edges = arithmetic.copy_sign(ir.floor(ir.absolute(boxes) + 0.5), boxes)
    places, inside = [], []  # These are [boxes, bin row, bin column, row, column, 1].
    for axis, size in enumerate(x.shape[2:]):
        start, end = (ir.along(ir.pick(edges, 1, side - axis), 0, 6) for side in (1, 3))
        step = ir.maximum(end - start + 1, 1) / bins[axis]
        cell = ir.cast(positions(bins[axis], 1 + axis, 6), x.dtype)
        bounds = ir.floor(cell * step), ir.elementwise("ceil", (cell + 1) * step)
        low, high = (ir.clamp(ir.cast(start + edge, INT64), 0, size) for edge in bounds)
        widest = ir.to_dim(ir.maximum(ir.reduce("max", high - low, range(6)), 0))
        at = low + positions(ir.as_size(widest), 3 + axis, 6)
        places.append(ir.minimum(at, size - 1))
        inside.append(at < high)
    indices = [ir.along(indexing.checked(batch, x.shape[0]), 0, 6), *places]
    shape = ir.broadcast_shape(*(index.shape for index in indices), x.shape[1:2])
    pixels = ir.gather(x, (None, 5, None, None), *(ir.broadcast(index, shape) for index in indices))
    used = inside[0] & inside[1]
    peaks = ir.reduce("max", ir.where(used, pixels, -float("inf")), [3, 4], keepdims=False)
    return ir.move_axis(ir.where(ir.reduce("max", used, [3, 4], keepdims=False), peaks, 0), -1, 1)


def convolve_deformed(
    x: Value,
    weights: Value,
    offsets: Value,
    mask: Value | None,
    windows: Windows,
    groups: int,
    offset_groups: int,
) -> Value:
    """`offsets` are [batch, offset groups * taps * axes, positions...], and move each tap."""
    count, batch, pads = x.rank - 2, x.shape[0], windows.pads(x.shape[2:])
    taps = dims.product(windows.taps)
    padded = (
        size + before + after for size, (before, after) in zip(x.shape[2:], pads, strict=True)
    )
    sizes = list(map(ir.window_count, padded, windows.taps, windows.strides, windows.dilations))
    # Each offset group is an image of its own. Samples are [images, taps, positions...].
    images = ir.move_axis(merge_axes(unflatten(x, 1, offset_groups, -1), 0, 1), 1, -1)
    offsets = ir.reshape(offsets, [batch * offset_groups, taps, count, *sizes])
    axes = []
    for axis, tap in enumerate(indexing.coordinates(positions(taps, 1, x.rank), windows.taps)):
        start = positions(sizes[axis], 2 + axis, x.rank) * windows.strides[axis] - pads[axis][0]
        regular = ir.cast(start + tap * windows.dilations[axis], x.dtype)
        axes.append(taps_at(regular + ir.pick(offsets, 2, axis), x.shape[2 + axis]))
    values = sample(images, positions(batch * offset_groups, 0, x.rank), axes)
    if mask is not None:
        values = values * ir.reshape(mask, [*values.shape[:-1], 1])
    depth = weights.shape[1] * taps
    columns = ir.reshape(ir.move_axis(values, -1, 1), [batch, groups, depth, dims.product(sizes)])
    filters = unflatten(merge_axes(weights, 1, -1), 0, groups, -1)
    return ir.reshape(linear.matmul(filters, columns), [batch, weights.shape[0], *sizes])
