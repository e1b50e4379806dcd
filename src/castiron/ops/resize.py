"""Resampling along the axes of a tensor, one axis at a time."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64, INT64, is_float, value_range
from castiron.ir import Dim, Value, dims
from castiron.ops import arithmetic, shapes
from castiron.ops.indexing import take_unchecked

Filter: TypeAlias = Literal["nearest", "linear", "cubic"]
Alignment: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
RADII = {"linear": 1, "cubic": 2}


@dataclass(frozen=True)
class Method:
    filter: Filter = "nearest"
    alignment: Alignment = "asymmetric"
    rounding: Rounding | Literal["by_scale"] = "floor"
    """With "by_scale" it rounds down where it enlarges, and up where it shrinks."""
    cubic_slope: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    outside_value: float = 0.0


@dataclass(frozen=True)
class Axis:
    size: Dim
    """Of the result."""
    scale: Value | None = None
    """A float32 scalar, unless the ratio of the sizes is meant."""
    crop: tuple[Value, Value] | None = None


def scaled_size(size: Dim, scale: Value) -> Dim:
    number = ir.uniform_value(scale)
    if number is not None and number > 0 and (ratio := number.as_integer_ratio())[1] <= 256:
        return size * ratio[0] // ratio[1]
    arithmetic.require_all(scale > 0, "a scale must be positive")
    return ir.as_size(ir.to_dim(ir.cast(scale * size, INT64)))


def resize(x: Value, axes: dict[int, Axis], method: Method) -> Value:
    dtype = x.dtype
    if method.filter != "nearest" and not is_float(dtype):
        x = ir.cast(x, FLOAT32 if dtype.itemsize < 4 else FLOAT64)
    inside = []
    # Inner axes are the costlier to index, so they go first, while an enlarged tensor is small.
    for axis, target in sorted(axes.items(), reverse=True):
        size = ir.known(x.shape[axis])
        exact = target.scale is None or _is_exact(target, size)
        if (
            exact
            and target.size == size
            and not target.crop
            and method.alignment != "tf_half_pixel_for_nn"
        ):
            continue
        ir.require(
            dims.any_of(dims.less(0, size), dims.is_zero(target.size)),
            "cannot enlarge an empty axis",
        )
        factor = dims.floordiv(target.size, size)
        if exact and isinstance(factor, int) and factor * size == target.size and _repeats(method):
            x = shapes.repeat(x, axis, factor)
            continue
        places = _source_places(size, target, method.alignment)
        x = _resample(x, axis, places, target, method)
        if target.crop:
            inside.append(ir.along((places >= 0) & (places <= size - 1), axis, x.rank))
    for flags in inside:
        x = ir.where(flags, x, method.outside_value)
    return (
        x
        if x.dtype == dtype
        else ir.cast(ir.clamp(arithmetic.nearest_even(x), *value_range(dtype)), dtype)
    )


def _is_exact(target: Axis, size: Dim) -> bool:
    number = ir.uniform_value(target.scale) if target.scale else None
    return number is not None and number % 1 == 0 and size * int(number) == target.size


def _repeats(method: Method) -> bool:
    """Whether enlarging by a whole factor just repeats each element."""
    centred = "half_pixel" in method.alignment and not method.alignment.startswith("tf")
    to_nearest = method.rounding.startswith("round")
    from_corner = method.alignment in (
        "asymmetric",
        "tf_half_pixel_for_nn",
    ) and method.rounding in ("floor", "by_scale")
    return method.filter == "nearest" and (from_corner or (centred and to_nearest))


def _source_places(size: Dim, target: Axis, alignment: Alignment) -> Value:
    """Where in the operand each element of the result lies."""
    at = ir.cast(ir.iota(target.size), FLOAT64)

    def shrunk(place: Value) -> Value:
        if target.scale is None:
            return place * size / target.size  # Whole numbers come out exact.
        # A scale such as 0.6 is only as exact as float32, and so must the quotient be.
        return ir.cast(ir.cast(place, FLOAT32) / target.scale, FLOAT64)

    centred = shrunk(at + 0.5) - 0.5
    match alignment:
        case "asymmetric":
            return shrunk(at)
        case "half_pixel":
            return centred
        case "tf_half_pixel_for_nn":
            return shrunk(at + 0.5)
        case "half_pixel_symmetric":
            return centred + (size - shrunk(ir.scalar(target.size, FLOAT64))) * 0.5
        case "pytorch_half_pixel":
            return ir.where(dims.less(1, target.size), centred, 0)
        case "align_corners":
            return at * (size - 1) / dims.maximum(target.size - 1, 1)
    assert target.crop is not None
    start, end = (ir.cast(edge, FLOAT64) * (size - 1) for edge in target.crop)
    spaced = start + at * (end - start) / (target.size - 1)
    return ir.where(dims.less(1, target.size), spaced, (start + end) * 0.5)


def _resample(x: Value, axis: int, places: Value, target: Axis, method: Method) -> Value:
    size = x.shape[axis]
    if method.filter == "nearest":
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(method.rounding, 0)
        upwards = method.rounding in ("ceil", "round_prefer_floor")
        nearest = ir.cast(ir.elementwise("ceil" if upwards else "floor", places + shift), INT64)
        if method.rounding == "by_scale":
            nearest = nearest + ir.cast(
                (ir.floor(places) < places) & dims.less(target.size, size), INT64
            )
        return take_unchecked(x, axis, ir.clamp(nearest, 0, size - 1))

    radius: Dim = RADII[method.filter]
    squeeze = ir.scalar(1, FLOAT64)
    if method.antialias:  # The filter widens as much as the image shrinks.
        scale = (
            ir.cast(target.scale, FLOAT64)
            if target.scale
            else ir.scalar(target.size, FLOAT64) / size
        )
        squeeze = ir.where(scale > 0, ir.minimum(scale, 1), 1)
        radius = ir.as_size(ir.to_dim(ir.cast(ir.elementwise("ceil", radius / squeeze), INT64)))
    neighbours, distances = neighbours_of(places, radius)
    weights = filter_weights(distances * squeeze, method.filter, method.cubic_slope)
    if method.exclude_outside:
        weights = ir.where((neighbours >= 0) & (neighbours < size), weights, 0)
    if method.exclude_outside or method.antialias:
        weights = weights / ir.reduce("add", weights, [1])
    taps = take_unchecked(x, axis, ir.clamp(neighbours, 0, size - 1))
    weights = ir.reshape(ir.cast(weights, x.dtype), [*weights.shape, *[1] * (x.rank - 1 - axis)])
    return ir.reduce("add", taps * weights, [axis + 1], keepdims=False)


def neighbours_of(places: Value, radius: Dim) -> tuple[Value, Value]:
    """The nearest whole positions on either side, along a new last axis, and how far they are."""
    places = ir.unsqueeze(places, -1)
    below, steps = ir.floor(places), ir.iota(2 * radius) + (1 - radius)
    whole = ir.cast(ir.clamp(below, -(2.0**40), 2.0**40), INT64)
    return whole + steps, ir.absolute(places - below - ir.cast(steps, places.dtype))


def filter_weights(distance: Value, filter: Filter, slope: float = -0.75) -> Value:
    if filter == "linear":
        return ir.maximum(1 - distance, 0)
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return ir.where(distance <= 1, near, ir.where(distance < 2, far, 0))
