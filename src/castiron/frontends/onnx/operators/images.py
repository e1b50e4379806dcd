"""Resizing, sampling and detection."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64, INT64, UINT8, DType, is_integer, value_range
from castiron.base.errors import ModelError, OperandError
from castiron.frontends.lowering import Floats, Ints, Number, Size
from castiron.frontends.onnx.registry import Site, lowers, moves
from castiron.ir import Value, dims
from castiron.ops import ordering, resize, sampling, shapes
from castiron.ops.casting import convert
from castiron.ops.resize import Alignment, Axis, Filter, Method, Rounding


def _entries(vector: Value, count: int, what: str) -> list[Value]:
    ir.require_equal(vector.size, count, f"there are {{}} {what}, but there should be {{}}")
    return [ir.pick(ir.reshape(vector, [count]), 0, position) for position in range(count)]


def _by_scales(x: Value, axes: Sequence[int], scales: Value) -> list[Axis]:
    factors = _entries(convert(scales, FLOAT32), len(axes), "scales")
    return [
        Axis(resize.scaled_size(x.shape[axis], each), each)
        for axis, each in zip(axes, factors, strict=True)
    ]


def _by_sizes(x: Value, axes: Sequence[int], sizes: Value, policy: str) -> list[Axis]:
    wanted = [ir.as_size(ir.to_dim(size)) for size in _entries(sizes, len(axes), "sizes")]
    if policy == "stretch":
        return list(map(Axis, wanted))
    ratios = (
        ir.scalar(size, FLOAT64) / x.shape[axis] for axis, size in zip(axes, wanted, strict=True)
    )
    scale = reduce(ir.minimum if policy == "not_larger" else ir.maximum, ratios)
    rounded = (ir.as_size(ir.to_dim(ir.cast(scale * x.shape[axis] + 0.5, INT64))) for axis in axes)
    return [Axis(size, ir.cast(scale, FLOAT32)) for size in rounded]


def _nearest_held(number: float, dtype: DType) -> float:
    """`number`, rounded towards zero and moved into the range of an integer dtype."""
    low, high = value_range(dtype)
    return 0 if math.isnan(number) else int(min(max(number, low), high))


@lowers("Resize", since=11)
def resize_axes(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: Filter = "nearest",
    coordinate_transformation_mode: Alignment = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    axes: Ints = (),
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Value:
    axes = ir.resolve_axes(axes or range(x.rank), x.rank)
    if sizes is not None and sizes.size != 0:
        targets = _by_sizes(x, axes, sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        targets = _by_scales(x, axes, scales)
    else:
        raise ModelError("it has neither scales nor sizes")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None:
            raise ModelError("'tf_crop_and_resize' needs a region")
        edges = _entries(roi, 2 * len(axes), "edges of the region")
        crops = zip(edges, edges[len(axes) :], strict=False)
        targets = [
            Axis(each.size, each.scale, crop) for each, crop in zip(targets, crops, strict=True)
        ]
    if is_integer(x.dtype) and mode == "nearest":  # Then nothing is computed in floats.
        extrapolation_value = _nearest_held(extrapolation_value, x.dtype)
    method = Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        antialias,
        exclude_outside,
        extrapolation_value,
    )
    return resize.resize(x, dict(zip(axes, targets, strict=True)), method)


OldFilter = Literal["nearest", "linear", "bilinear"]


@lowers("Resize", until=10)
@lowers("Upsample", since=7)
def upsample(x: Value, scales: Floats, *, mode: OldFilter = "nearest") -> Value:
    targets = dict(enumerate(_by_scales(x, range(x.rank), scales)))
    return resize.resize(
        x, targets, Method("nearest" if mode == "nearest" else "linear", rounding="by_scale")
    )


@lowers("Upsample", until=6)
def upsample_image(
    x: Value, *, height_scale: float, width_scale: float, mode: OldFilter = "nearest"
) -> Value:
    return upsample(x, ir.constant([1, 1, height_scale, width_scale], FLOAT32), mode=mode)


@lowers("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: sampling.Border = "zeros",
    align_corners: bool = False,
) -> Value:
    if x.rank < 3:
        raise OperandError(f"the input has no spatial axis, at rank {x.rank}")
    filter: Filter = "nearest" if mode == "nearest" else "linear" if "linear" in mode else "cubic"
    return sampling.grid_sample(x, grid, filter, padding_mode, align_corners=align_corners)


def _check_regions(x: Value, regions: Value, columns: int, bins: Sequence[int]) -> tuple[int, int]:
    ir.require_rank(x, 4, "the input")
    ir.require_rank(regions, 2, "the regions")
    ir.require_equal(regions.shape[1], columns, "a region has {} numbers, but should have {}")
    if len(bins) != 2 or min(bins) < 1:
        raise ModelError(f"the pooled shape cannot be {list(bins)}")
    return bins[0], bins[1]


@lowers("RoiAlign")
def roi_align(
    x: Value,
    regions: Value,
    batch: Value,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    site: Site,
) -> Value:
    bins = _check_regions(x, regions, 4, (output_height, output_width))
    usual = "half_pixel" if site.opset >= 16 else "output_half_pixel"
    centred = (coordinate_transformation_mode or usual) == "half_pixel"
    boxes = regions * spatial_scale - 0.5 * centred
    return sampling.align_regions(
        x,
        boxes,
        ir.flatten(batch),
        bins,
        max(sampling_ratio, 0),
        least_size=None if centred else 1,
        average=mode == "avg",
    )


@lowers("MaxRoiPool")
def max_roi_pool(
    x: Value, regions: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Value:
    bins = _check_regions(x, regions, 5, pooled_shape)
    batch = ir.cast(ir.pick(regions, 1, 0), INT64)
    return sampling.max_pool_regions(x, ir.narrow(regions, 1, 1, 4) * spatial_scale, batch, bins)


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Size = 0,
    overlap: Number = 0.0,
    least_score: Number | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    ir.require_kind(scores, "f")
    ir.require_rank(boxes, 3, "the boxes")
    ir.require_rank(scores, 3, "the scores")
    ir.require_equal(boxes.shape[2], 4, "a box has {} numbers, but should have {}")
    if center_point_box:
        centres, sizes = shapes.split_evenly(boxes, 2, 2)
        boxes = ir.concat([centres - sizes * 0.5, centres + sizes * 0.5], 2)
    threshold = None if least_score is None else ir.scalar(least_score, scores.dtype)
    limit = ir.cast(ir.scalar(overlap, FLOAT32), FLOAT32)
    return ordering.suppress(boxes, scores, dims.clamp(most, 0, scores.shape[2]), limit, threshold)


@moves("ImageDecoder")
def image_decoder(
    encoded: Value, *, pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"
) -> Value:
    grey = pixel_format == "Grayscale"
    shape = (None, None, 1 if grey else 3)
    (image,) = ir.host("decode_image", [encoded], [(UINT8, shape)], mode="L" if grey else "RGB")
    return ir.flip(image, 2) if pixel_format == "BGR" else image
