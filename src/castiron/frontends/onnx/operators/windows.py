"""Convolution and pooling."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from castiron import ir
from castiron.base.errors import ModelError, OperandError
from castiron.base.limits import MAX_DIM
from castiron.frontends.lowering import Count, Ints, Sizes, with_attributes
from castiron.frontends.onnx.registry import Site, lowers
from castiron.ir import Value, dims
from castiron.ops import convolution, dequantised, indexing, pooling, reduction, sampling
from castiron.ops.windows import Windows

AutoPad = Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _geometry(
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
) -> Windows:
    count = len(kernel_shape)

    def checked(
        name: str, numbers: Sequence[int] | None, length: int, least: int
    ) -> tuple[int, ...]:
        numbers = numbers or [max(least, 0)] * length
        if not length or len(numbers) != length or not all(least <= n <= MAX_DIM for n in numbers):
            wanted = f"{length} numbers" + (f" of at least {least}" if least > 0 else "")
            raise ModelError(
                f"{name!r} cannot be {numbers}: a kernel of rank {count} needs {wanted}"
            )
        return tuple(numbers)

    edges = checked("pads", None if auto_pad == "VALID" else pads, 2 * count, -MAX_DIM)
    windows = Windows(
        checked("kernel_shape", kernel_shape, count, 1),
        checked("strides", strides, count, 1),
        checked("dilations", dilations, count, 1),
        tuple(zip(edges[:count], edges[count:], strict=True)),
    )
    if auto_pad.startswith("SAME"):
        return replace(windows, padding="more_after" if auto_pad == "SAME_UPPER" else "more_before")
    return windows


def _filter_geometry(weights: Value, *, kernel_shape: Ints = (), **attributes: Any) -> Windows:
    for size, stated in zip(weights.shape[2:], kernel_shape, strict=False):
        ir.require_equal(size, stated, "the weights have {} taps, but 'kernel_shape' says {}")
    taps = ir.static(weights.shape[2:], "the size of a filter")
    return with_attributes(_geometry, {**attributes, "kernel_shape": list(taps)})


def _pooling_geometry(*, ceil_mode: bool = False, **attributes: Any) -> Windows:
    windows = with_attributes(_geometry, attributes)
    return replace(windows, overhang=ceil_mode and attributes.get("auto_pad") != "VALID")


def convolution_windows(x: Value, weights: Value, attributes: Mapping[str, Any]) -> Windows:
    convolution.check_ranks(x, weights)
    return with_attributes(_filter_geometry, attributes, weights)


def pooling_windows(x: Value, attributes: Mapping[str, Any]) -> Windows:
    """The batch axis may be missing, as in some of PyTorch's exports."""
    ir.require_kind(x, "fiub")
    windows = with_attributes(_pooling_geometry, attributes)
    if x.rank - len(windows.taps) not in (1, 2):
        raise OperandError(
            f"a window of rank {len(windows.taps)} does not suit an input of rank {x.rank}"
        )
    return windows


@lowers("Conv")
def conv(
    x: Value, weights: Value, bias: Value | None = None, *, group: Count = 1, **geometry: Any
) -> Value:
    windows = convolution_windows(x, weights, geometry)
    return convolution.add_bias(dequantised.convolve(x, weights, windows, group), bias)


@lowers("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: Count = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    **geometry: Any,
) -> Value:
    windows, count = convolution_windows(x, weights, geometry), x.rank - 2
    if len(output_padding) not in (0, count) or len(output_shape) not in (0, count, x.rank):
        raise ModelError(f"'output_padding' and 'output_shape' must have {count} entries")
    wanted = output_shape[-count:] or None
    crops = convolution.transposed_crops(
        x.shape[2:], windows, output_padding or [0] * count, wanted
    )
    return convolution.convolve_transposed(x, weights, bias, windows, crops, group)


@lowers("DeformConv")
def deform_conv(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: Count = 1,
    offset_group: Count = 1,
    **geometry: Any,
) -> Value:
    windows = convolution_windows(x, weights, geometry)
    return convolution.add_bias(
        sampling.convolve_deformed(x, weights, offsets, mask, windows, group, offset_group), bias
    )


@lowers("Col2Im")
def columns_to_image(
    columns: Value, image_shape: Sizes, block_shape: Ints, **geometry: Any
) -> Value:
    ir.require_rank(columns, 3, "the input")
    ir.require_equal(len(image_shape), len(block_shape), "the image has rank {}, but the blocks {}")
    windows = with_attributes(_geometry, {**geometry, "kernel_shape": list(block_shape)})
    return convolution.fold_columns(columns, tuple(map(ir.as_size, image_shape)), windows)


@lowers("MaxPool")
def max_pool(
    x: Value, *, storage_order: Literal[0, 1] = 0, site: Site, **geometry: Any
) -> list[Value]:
    windows = pooling_windows(x, geometry)
    if site.outputs < 2:
        return [pooling.max_pool(x, windows)]
    order = list(range(x.rank))
    if storage_order:  # Column-major within each image.
        order[-len(windows.taps) :] = reversed(order[-len(windows.taps) :])
    numbers = ir.transpose(ir.reshape(ir.iota(x.size), [x.shape[axis] for axis in order]), order)
    return [pooling.max_pool(x, windows), pooling.max_positions(x, windows, numbers)]


@lowers("MaxUnpool")
def max_unpool(
    x: Value, indices: Value, output_shape: Sizes | None = None, **geometry: Any
) -> Value:
    windows = pooling_windows(x, geometry)
    outer, sizes = x.shape[: -len(windows.taps)], x.shape[-len(windows.taps) :]
    parts = zip(sizes, windows.strides, windows.taps, windows.pads(sizes), strict=True)
    shape = [
        *outer,
        *(ir.as_size((n - 1) * step + taps - a - b) for n, step, taps, (a, b) in parts),
    ]
    shape = shape if output_shape is None else list(map(ir.as_size, output_shape))
    zeros = ir.full([dims.product(shape)], 0, x.dtype)
    return ir.reshape(
        indexing.put_elements(zeros, 0, ir.flatten(indices), ir.flatten(x), "none"), shape
    )


@lowers("AveragePool")
def average_pool(x: Value, *, count_include_pad: bool = False, **geometry: Any) -> Value:
    return pooling.average_pool(x, pooling_windows(x, geometry), count_padding=count_include_pad)


def _check_order(p: float) -> None:
    if not p > 0:
        raise ModelError(f"the attribute 'p' must be positive, not {p}")


@lowers("LpPool")
def lp_pool(x: Value, *, p: float = 2, **geometry: Any) -> Value:
    _check_order(p)
    sums = pooling.sum_pool(ir.elementwise("pow", ir.absolute(x), p), pooling_windows(x, geometry))
    return ir.elementwise("pow", sums, 1 / ir.scalar(p, x.dtype))


@lowers("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return reduction.mean(x, range(2, x.rank))


@lowers("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ir.reduce("max", x, range(2, x.rank))


@lowers("GlobalLpPool")
def global_lp_pool(x: Value, *, p: float = 2) -> Value:
    _check_order(p)
    return reduction.norm(x, range(2, x.rank), p)
