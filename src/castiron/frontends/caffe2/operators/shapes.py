"""Operators that read shapes or rearrange tensors."""

from castiron import ir
from castiron.base.dtypes import BOOL, INT32, INT64
from castiron.base.errors import ModelError, OperandError
from castiron.frontends.caffe2.registry import Order, Site, channels_first, in_order, moves
from castiron.frontends.lowering import Count, Int, Ints, Size, Sizes, expect
from castiron.ir import Value, dims
from castiron.ops import shapes
from castiron.ops.containers import Item


@moves("Copy", "Alias", "Identity", "StopGradient", "EnsureCPUOutput", "EnsureDense")
@moves("CopyCPUToMKL", "CopyMKLToCPU", "CopyCPUToGPU", "CopyGPUToCPU", "CopyFromCPUInput")
def identity(x: Item) -> Item:
    return x


@moves("Free")
def free(*blobs: Item) -> list[Item]:
    return list(blobs)


@moves("ScaleGradient")
def scale_gradient(x: Value, *, scale: float = 1.0) -> Value:
    return x


@moves("Dropout")
def dropout(x: Value, *, ratio: float = 0.5) -> list[Value]:
    return [x, ir.full([0], False, BOOL)]


@moves("Shape")
def shape_of(x: Value, *, axes: Ints = ()) -> Value:
    return ir.from_dims([shapes.size_along(x, axis) for axis in axes] or x.shape)


@moves("Reshape")
def reshape(x: Value, shape: Value | list) -> list[Value]:  # type: ignore[type-arg]
    old = ir.cast(ir.from_dims(x.shape), shape.dtype if isinstance(shape, Value) else INT64)
    return [shapes.reshape(x, expect(shape, Sizes), zero_copies=True), old]


@moves("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return shapes.flatten_around(x, axis)


@moves("FlattenToVec")
def flatten_to_vector(x: Value) -> Value:
    return ir.flatten(x)


@moves("Squeeze")
def squeeze(x: Value, *, dims: Ints) -> Value:
    return ir.squeeze(x, *set(dims))


@moves("ExpandDims")
def expand_dims(x: Value, *, dims: Ints) -> Value:
    return ir.unsqueeze(x, *set(dims))


@moves("Transpose")
def transpose(x: Value, *, axes: Ints = ()) -> Value:
    return ir.transpose(x, axes or reversed(range(x.rank)))


@moves("NCHW2NHWC")
def to_channels_last(x: Value) -> Value:
    return in_order(x, "NHWC")


@moves("NHWC2NCHW")
def to_channels_first(x: Value) -> Value:
    return channels_first(x, "NHWC")


@moves("ChannelShuffle")
def channel_shuffle(x: Value, *, group: Count = 1, order: Order = "NCHW", kernel: int = 1) -> Value:
    groups = shapes.unflatten(channels_first(x, order), 1, group, -1)
    return in_order(shapes.merge_axes(ir.move_axis(groups, 1, 2), 1, 2), order)


def _joint_axis(axis: int | None, order: Order, rank: int) -> int:
    return ir.resolve_axis(order.index("C") if axis is None else axis, rank)


@moves("Concat", "DepthConcat")
def concat(
    first: Value,
    *others: Value,
    axis: int | None = None,
    add_axis: bool = False,
    order: Order = "NCHW",
) -> list[Value]:
    axis = _joint_axis(axis, order, first.rank + add_axis)
    parts = [ir.unsqueeze(part, axis) if add_axis else part for part in (first, *others)]
    joined = ir.concat(parts, axis)
    return [joined, ir.from_dims([part.shape[axis] for part in parts], INT32)]


@moves("Split", "DepthSplit")
def split(
    x: Value,
    split: Sizes = (),
    *,
    axis: int | None = None,
    add_axis: bool = False,
    order: Order = "NCHW",
    site: Site,
) -> list[Value]:
    axis = _joint_axis(axis, order, x.rank)
    if split and len(split) != site.outputs:
        raise ModelError(f"it makes {len(split)} parts, but has {site.outputs} outputs")
    parts = shapes.split(x, axis, split or [x.shape[axis] // site.outputs] * site.outputs)
    return [ir.squeeze(part, axis) for part in parts] if add_axis else parts


@moves("Slice")
def slice_axes(x: Value, starts: Sizes, ends: Sizes) -> Value:
    if not len(starts) == len(ends) <= x.rank:
        raise OperandError(f"{len(starts)} starts and {len(ends)} ends do not suit rank {x.rank}")
    ranges = {}
    for axis, (size, *edges) in enumerate(zip(x.shape, starts, ends, strict=False)):
        # -1 is the end itself, not the last element.
        start, end = (
            dims.select(dims.less(at, 0), size + 1 + dims.minimum(at, -1), dims.minimum(at, size))
            for at in edges
        )
        fits = dims.any_of(dims.within(start, 0, end), dims.is_zero(size))
        ir.require(fits, "cannot slice from {} to {} of {} elements", *edges, size)
        ranges[axis] = (start, 1, dims.clamp(end - start, 0, size))
    return ir.strided(x, ranges)


@moves("Tile")
def tile(x: Value, tiles: Size, axis: Int) -> Value:
    return shapes.tile_axis(x, axis, tiles)
