"""Operators that read shapes or rearrange tensors."""

from collections.abc import Sequence
from typing import Literal

from castiron import ir
from castiron.base.errors import ModelError, OperandError
from castiron.frontends.lowering import Count, Int, Ints, Number, Size, Sizes
from castiron.frontends.onnx.registry import Site, moves
from castiron.ir import Value, dims
from castiron.ir.primitives.views import PadMode
from castiron.ops import shapes
from castiron.ops.containers import Item


@moves("Identity")
def identity(x: Item) -> Item:
    return x


@moves("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ir.from_dims(x.shape[start:end])


@moves("Size")
def size_of(x: Value) -> Value:
    return ir.scalar(x.size)


@moves("Reshape")
def reshape(x: Value, shape: Sizes, *, allowzero: bool = False) -> Value:
    return shapes.reshape(x, shape, zero_copies=not allowzero)


@moves("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return shapes.flatten_around(x, axis)


@moves("Squeeze")
def squeeze(x: Value, axes: Ints = ()) -> Value:
    ones = axes or [axis for axis, size in enumerate(x.shape) if ir.decide(dims.equal(size, 1))]
    return ir.squeeze(x, *sorted({ir.resolve_axis(axis, x.rank) for axis in ones}))


@moves("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    return ir.unsqueeze(x, *axes)


@moves("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return ir.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@moves("Expand")
def expand(x: Value, shape: Sizes) -> Value:
    return ir.builder().stretch(x, ir.broadcast_shape(x.shape, list(map(ir.as_size, shape))))


@moves("Concat")
def concat(first: Value, *others: Value, axis: int | None = None, site: Site) -> Value:
    if axis is None and site.opset >= 4:
        raise ModelError("the attribute 'axis' is missing")
    # PyTorch lets an empty vector join anything, and exports it so.
    parts = [part for part in (first, *others) if part.shape != (0,)]
    return ir.concat(parts or [first], 1 if axis is None else axis)


@moves("Split")
def split(
    x: Value, split: Sizes = (), *, axis: int = 0, num_outputs: int | None = None, site: Site
) -> list[Value]:
    if (count := len(split) or num_outputs or site.outputs) != site.outputs:
        raise ModelError(f"it makes {count} parts, but has {site.outputs} outputs")
    return shapes.split(x, axis, split) if split else shapes.split_evenly(x, axis, count)


def _for_axes(
    x: Value, axes: Sequence[int] | None, count: int, *lists: Sequence[ir.Dim]
) -> dict[int, tuple[ir.Dim, ...]]:
    resolved = ir.resolve_axes(range(count) if axes is None else axes, x.rank)
    if any(len(each) != len(resolved) for each in lists):
        raise OperandError(f"expected one entry for each of {len(resolved)} axes")
    return dict(zip(resolved, zip(*lists, strict=True), strict=True))


@moves("Slice")
def slice_axes(
    x: Value, starts: Sizes, ends: Sizes, axes: Ints | None = None, steps: Sizes | None = None
) -> Value:
    ranges = _for_axes(x, axes, len(starts), starts, ends, steps or [1] * len(starts))
    return shapes.slice_axes(
        x, {axis: (start, end, step) for axis, (start, end, step) in ranges.items()}
    )


@moves("Pad", since=2)
def pad(
    x: Value,
    pads: Sizes,
    value: Number = 0,
    axes: Ints | None = None,
    *,
    mode: PadMode = "constant",
) -> Value:
    ir.require_one_dtype(x, ir.scalar(value, x.dtype))
    pairs = _for_axes(x, axes, x.rank, pads[: len(pads) // 2], pads[len(pads) // 2 :])
    return shapes.pad(
        x, {axis: (before, after) for axis, (before, after) in pairs.items()}, value, mode
    )


@moves("Pad", until=1)
def first_pad(x: Value, *, paddings: Sizes, value: float = 0, mode: PadMode = "constant") -> Value:
    return pad(x, paddings, value, mode=mode)


@moves("CenterCropPad")
def center_crop_pad(x: Value, shape: Sizes, *, axes: Ints | None = None) -> Value:
    pads = {}
    for axis, (size,) in _for_axes(x, axes, x.rank, shape).items():
        growth = ir.as_size(size) - x.shape[axis]
        before = dims.truncdiv(growth, 2)
        pads[axis] = before, growth - before
    return ir.pad(x, pads)


@moves("Tile", since=6)
def tile(x: Value, repeats: Sizes) -> Value:
    return shapes.tile(x, repeats)


@moves("Tile", until=5)
def tile_one_axis(x: Value, tiles: Size, axis: Int) -> Value:
    return shapes.tile_axis(x, axis, tiles)


@moves("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: Count, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    ir.require_rank(x, 4, "the input")
    if mode == "DCR":
        blocks = ir.transpose(shapes.unflatten(x, 1, blocksize, blocksize, -1), [0, 3, 4, 1, 5, 2])
    else:
        blocks = ir.transpose(shapes.unflatten(x, 1, -1, blocksize, blocksize), [0, 1, 4, 2, 5, 3])
    return ir.reshape(blocks, [*blocks.shape[:2], *(size * blocksize for size in x.shape[2:])])


@moves("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: Count, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    ir.require_rank(x, 4, "the input")
    blocks = shapes.unflatten(shapes.unflatten(x, 3, -1, blocksize), 2, -1, blocksize)
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return shapes.merge_axes(ir.transpose(blocks, order), 1, 3)


@moves("Trilu")
def triangle(x: Value, k: Size = 0, *, upper: bool = True) -> Value:
    if x.rank < 2:
        raise OperandError(f"expected matrices, not rank {x.rank}")
    diagonal = ir.iota(x.shape[-1]) - shapes.positions(x.shape[-2], 0, 2)
    return ir.where(diagonal >= k if upper else diagonal <= k, x, 0)
