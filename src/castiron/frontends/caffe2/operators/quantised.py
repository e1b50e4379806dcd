"""The Int8 operators. A blob's scale and zero point travel with its codes."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeAlias

from castiron import ir
from castiron.base.dtypes import FLOAT32, INT32, UINT8, DType, value_range
from castiron.base.errors import ModelError
from castiron.frontends.caffe2.operators import elementwise, fills, layers, windows
from castiron.frontends.caffe2.registry import Order, channels_first, in_order, moves
from castiron.frontends.lowering import Count, Tensor, with_attributes
from castiron.ir import Value
from castiron.ops import activations, quantisation, shapes
from castiron.ops.casting import widen
from castiron.ops.dequantised import Quantised


def _quantised(given: object) -> Quantised:
    if not isinstance(given, Quantised):
        raise TypeError("must be quantised, by an Int8 operator or as a declared input")
    return given


Codes: TypeAlias = Annotated[Quantised, _quantised]


def _parameters(scale: float, zero: int, dtype: DType) -> tuple[Value, Value]:
    low, high = value_range(dtype)
    if not (0 < scale < math.inf and low <= zero <= high):
        raise ModelError(f"the scale {scale} and the zero point {zero} do not suit {dtype}")
    return ir.scalar(scale, FLOAT32), ir.scalar(zero, dtype)


def with_scale(codes: Value, scale: float, zero: int) -> Quantised:
    return Quantised(codes, *_parameters(scale, zero, codes.dtype))


@moves("Int8GivenTensorFill")
def given_bytes(
    *, values: Tensor, y_scale: float = 1.0, y_zero_point: int = 0, **shape: Any
) -> Quantised:
    return with_scale(fills.given(values, UINT8, None, shape), y_scale, y_zero_point)


@moves("Int8GivenIntTensorFill")
def given_integers(
    *, values: Tensor, y_scale: float = 1.0, y_zero_point: int = 0, **shape: Any
) -> Quantised:
    return with_scale(fills.given(values, INT32, None, shape), y_scale, y_zero_point)


@moves("Int8Quantize")
def quantise(x: Value, *, y_scale: float = 1.0, y_zero_point: int = 0) -> Quantised:
    ir.require_kind(x, "f")
    scale, zero = _parameters(y_scale, y_zero_point, UINT8)
    return Quantised(quantisation.quantise(widen(x), scale, zero), scale, zero)


@moves("Int8Dequantize")
def dequantise(x: Codes) -> Value:
    return x.real()


def _viewed(x: Quantised, view: Callable[..., Value], *arguments: Any) -> Value:
    """Views come before the scale, so that a product still finds the codes."""
    return replace(x, codes=view(x.codes, *arguments)).real()


def _conv(
    x: Codes, weights: Codes, bias: Codes | None = None, *, group: Count = 1, **rest: Any
) -> Value:
    image, filters = (_viewed(each, channels_first, "NHWC") for each in (x, weights))
    return in_order(
        windows.convolve(image, filters, bias.real() if bias else None, group, rest), "NHWC"
    )


def _fully_connected(
    x: Codes, weights: Codes, bias: Codes, *, axis: int = 1, axis_w: int = 1
) -> Value:
    axis = ir.resolve_axis(axis, x.codes.rank)
    rows = _viewed(x, shapes.flatten_around, axis)
    result = layers.connect(rows, _viewed(weights, shapes.flatten_around, axis_w), bias.real())
    return ir.reshape(result, [*x.codes.shape[:axis], result.shape[1]])


def _sum(first: Codes, *others: Codes) -> Value:
    return elementwise.combine(Value.__add__, first.real(), *(each.real() for each in others))


def _max_pool(x: Codes, **geometry: Any) -> Value:
    """The largest code stands for the largest number."""
    return _viewed(x, partial(with_attributes, windows.max_pool, geometry | {"order": "NHWC"}))


def _average_pool(x: Codes, **geometry: Any) -> Value:
    """Unlike the float operator, it counts padding."""
    arguments = {"count_include_pad": True} | geometry | {"order": "NHWC"}
    return with_attributes(windows.average_pool, arguments, x.real())


def _softmax(x: Codes) -> Value:
    return layers.softmax(x.real())


def _register(name: str, function: Callable[..., Value], *, images: bool = False) -> None:
    """`function` gives the real numbers that the operator quantises."""

    @moves(name)
    def lowering(
        *inputs: Codes,
        y_scale: float = 1.0,
        y_zero_point: int = 0,
        order: Order = "NHWC",
        **arguments: Any,
    ) -> Quantised:
        if images and order != "NHWC":
            raise ModelError("Int8 operators take images only in the order NHWC")
        real = with_attributes(function, arguments, *inputs)
        real = activations.relu(real) if name.endswith("Relu") else real
        return quantise(real, y_scale=y_scale, y_zero_point=y_zero_point)


for _suffix in ("", "Relu"):
    _register(f"Int8Conv{_suffix}", _conv, images=True)
    _register(f"Int8MaxPool{_suffix}", _max_pool, images=True)
    _register(f"Int8AveragePool{_suffix}", _average_pool, images=True)
    _register(f"Int8Sum{_suffix}", _sum)
    _register(f"Int8Add{_suffix}", _sum)
_register("Int8FC", _fully_connected)
_register("Int8Relu", dequantise)
_register("Int8Softmax", _softmax)
