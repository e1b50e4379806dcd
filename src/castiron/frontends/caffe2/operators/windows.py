"""Convolution, pooling and other operators on the space of an image."""

from collections.abc import Mapping
from typing import Any, Literal

from castiron import ir
from castiron.base.dtypes import FLOAT32
from castiron.base.errors import ModelError, OperandError
from castiron.base.limits import MAX_DIM
from castiron.frontends.caffe2.registry import Order, channels_first, in_order, lowers, moves
from castiron.frontends.lowering import Count, refuse_attributes, with_attributes
from castiron.ir import Dim, Value, dims
from castiron.ops import activations, convolution, dequantised, pooling, reduction, resize
from castiron.ops.windows import Pads, Windows

_VALID, _SAME, _CAFFE_POOLING = 1, 2, 3


class _Geometry:
    """Arguments that may each be one number, one for each side, or a list."""

    def __init__(self, x: Value, arguments: Mapping[str, Any]) -> None:
        if x.rank < 3:
            raise OperandError(f"an image needs a rank above 2, not {x.rank}")
        self._left, self._sizes = dict(arguments), x.shape[2:]
        self.legacy = self._left.pop("legacy_pad", 0)
        if self.legacy not in (0, _VALID, _SAME, _CAFFE_POOLING):
            raise ModelError(f"'legacy_pad' cannot be {self.legacy!r}")

    def take(self, name: str, default: int, sides: str = "hw") -> tuple[int, ...]:
        count = len(self._sizes) * len(sides) // 2
        one, several = self._left.pop(name, None), self._left.pop(f"{name}s", None)
        apart = [self._left.pop(f"{name}_{side}", None) for side in sides]
        if one is not None:
            several = [one] * count
        elif apart != [None] * len(sides):
            several = [default if each is None else each for each in apart]
        numbers = several or [default] * count
        if not (
            isinstance(numbers, list)
            and len(numbers) == count
            and all(isinstance(n, int) and default <= n <= MAX_DIM for n in numbers)
        ):
            raise ModelError(
                f"{name!r} cannot be {numbers}: an image of {len(self._sizes)} axes "
                f"needs {count} whole numbers of at least {default}"
            )
        return tuple(numbers)

    def pads(self) -> Pads:
        edges, count = self.take("pad", 0, "tlbr"), len(self._sizes)
        if any(edges) and self.legacy in (_VALID, _SAME):
            raise ModelError("'legacy_pad' cannot be VALID or SAME when there are pads")
        return tuple(zip(edges[:count], edges[count:], strict=True))

    def finish(self) -> None:
        refuse_attributes(self._left)

    def windows(self, filters: Value | None = None, *, transposed: bool = False) -> Windows:
        taps = self.take("kernel", 0)
        if filters:
            stated, taps = taps, ir.static(filters.shape[2:], "the size of a filter")
            if any(stated) and stated != taps:
                raise OperandError(f"the weights have {list(taps)} taps, not {list(stated)}")
        if not all(taps):
            raise ModelError("'kernel' is missing")
        strides, dilations, pads = self.take("stride", 1), self.take("dilation", 1), self.pads()
        self.finish()
        if max(dilations) > 1 and (transposed or self.legacy in (_SAME, _CAFFE_POOLING)):
            raise ModelError("a dilation does not go with this operator or its 'legacy_pad'")
        if self.legacy in (_SAME, _CAFFE_POOLING) and not transposed:
            rule = _same_pads if self.legacy == _SAME else _caffe_pads
            pads = tuple(map(rule, self._sizes, taps, strides, (before for before, _ in pads)))
        return Windows(taps, strides, dilations, pads)


def _same_pads(size: Dim, taps: int, stride: int, _: Dim) -> tuple[Dim, Dim]:
    """Unlike ONNX, Caffe2 crops evenly when windows are shorter than the stride."""
    total = (dims.ceildiv(size, stride) - 1) * stride + taps - size
    before = total // 2 if taps >= stride else dims.truncdiv(total, 2)
    return before, total - before


def _caffe_pads(size: Dim, taps: int, stride: int, before: Dim) -> tuple[Dim, Dim]:
    last = dims.ceildiv(size + 2 * before - taps, stride)
    if before != 0:
        last -= dims.at_most(size + before, last * stride)
    return before, last * stride + taps - size - before


def convolve(
    x: Value, weights: Value, bias: Value | None, group: int, arguments: Mapping[str, Any]
) -> Value:
    """With channels first."""
    convolution.check_ranks(x, weights)
    windows = _Geometry(x, arguments).windows(weights)
    return convolution.add_bias(dequantised.convolve(x, weights, windows, group), bias)


@lowers("Conv", "Conv1D", "Conv2D", "Conv3D")
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    order: Order = "NCHW",
    group: Count = 1,
    **geometry: Any,
) -> Value:
    x, weights = channels_first(x, order), channels_first(weights, order)
    return in_order(convolve(x, weights, bias, group, geometry), order)


@lowers("ConvRelu")
def conv_relu(
    x: Value, weights: Value, bias: Value | None = None, *, order: Order = "NCHW", **rest: Any
) -> Value:
    return activations.relu(with_attributes(conv, rest | {"order": order}, x, weights, bias))


@lowers("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    order: Order = "NCHW",
    group: Count = 1,
    **arguments: Any,
) -> Value:
    x, weights = channels_first(x, order), channels_first(weights, order)
    convolution.check_ranks(x, weights)
    geometry = _Geometry(x, arguments)
    extra = geometry.take("adj", 0)
    windows = geometry.windows(weights, transposed=True)
    crops = convolution.transposed_crops(x.shape[2:], windows, extra, None)
    return in_order(convolution.convolve_transposed(x, weights, bias, windows, crops, group), order)


@lowers("MaxPool", "MaxPool1D", "MaxPool2D", "MaxPool3D")
def max_pool(
    x: Value, *, order: Order = "NCHW", global_pooling: bool = False, **geometry: Any
) -> Value:
    x = channels_first(x, order)
    if global_pooling:
        return in_order(ir.reduce("max", x, range(2, x.rank)), order)
    return in_order(pooling.max_pool(x, _Geometry(x, geometry).windows()), order)


@lowers("AveragePool", "AveragePool1D", "AveragePool2D", "AveragePool3D")
def average_pool(
    x: Value,
    *,
    order: Order = "NCHW",
    global_pooling: bool = False,
    count_include_pad: bool = False,
    **geometry: Any,
) -> Value:
    x = channels_first(x, order)
    if global_pooling:
        return in_order(reduction.mean(x, range(2, x.rank)), order)
    windows = _Geometry(x, geometry).windows()
    return in_order(pooling.average_pool(x, windows, count_padding=count_include_pad), order)


@moves("PadImage")
def pad_image(
    x: Value,
    *,
    order: Order = "NCHW",
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: float = 0.0,
    legacy_pad: Literal[0] = 0,
    **arguments: Any,
) -> Value:
    x = channels_first(x, order)
    geometry = _Geometry(x, arguments)
    pads = geometry.pads()
    geometry.take("kernel", 0)  # It has no effect.
    geometry.finish()
    return in_order(ir.pad(x, dict(enumerate(pads, 2)), value, mode), order)


@moves("ResizeNearest")
def resize_nearest(
    x: Value,
    scales: Value | None = None,
    *,
    order: Order = "NCHW",
    height_scale: float = 1.0,
    width_scale: float = 1.0,
) -> Value:
    ir.require_rank(x, 4, "the input")
    x = channels_first(x, order)
    scales = ir.reshape(scales or ir.constant([height_scale, width_scale], FLOAT32), [2])
    factors = {axis: ir.cast(ir.pick(scales, 0, axis - 2), FLOAT32) for axis in (2, 3)}
    axes = {i: resize.Axis(resize.scaled_size(x.shape[i], k), k) for i, k in factors.items()}
    return in_order(resize.resize(x, axes, resize.Method()), order)
