"""Casts and quantisation."""

from typing import Annotated, Any

import onnx

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32, INT32, STRING, UINT8, DType, name_of
from castiron.base.errors import ModelError, OperandError
from castiron.frontends.lowering import Count, Sizes
from castiron.frontends.onnx.files import dtype_of
from castiron.frontends.onnx.operators.windows import convolution_windows
from castiron.frontends.onnx.registry import Type, lowers, moves
from castiron.ir import Value
from castiron.ops import convolution, gguf, quantisation
from castiron.ops.casting import Rounding, convert, widen
from castiron.ops.dequantised import Quantised


def _named_type(given: object) -> DType:
    """The first opset gives the type's name."""
    number = dict(onnx.TensorProto.DataType.items()).get(given) if isinstance(given, str) else given
    if not isinstance(number, int):
        raise TypeError("must be an element type")
    return dtype_of(number)


@moves("Cast")
def cast(
    x: Value,
    *,
    to: Annotated[DType, _named_type],
    saturate: bool = True,
    round_mode: Rounding = "up",
) -> Value:
    return convert(x, to, saturate=saturate, rounding=round_mode)


@moves("CastLike")
def cast_like(
    x: Value, like: Value, *, saturate: bool = True, round_mode: Rounding = "up"
) -> Value:
    return convert(x, like.dtype, saturate=saturate, rounding=round_mode)


@moves("BitCast")
def bit_cast(x: Value, *, to: Annotated[DType, _named_type]) -> Value:
    if STRING in (x.dtype, to) or x.dtype.itemsize != to.itemsize:
        raise OperandError(f"cannot read the bits of {name_of(x.dtype)} as {name_of(to)}")
    bits = ir.cast(x, UINT8) if x.dtype == BOOL else x
    return ir.cast(ir.bitcast(bits, UINT8), BOOL) if to == BOOL else ir.bitcast(bits, to)


@moves("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    saturate: bool = True,
    output_dtype: Type = None,
    precision: Type = None,
) -> Value:
    dtype = zero.dtype if zero else UINT8 if output_dtype is None else output_dtype
    if output_dtype is not None and output_dtype != dtype:
        raise ModelError(f"'output_dtype' is {output_dtype}, but the zero point is {dtype}")
    if precision is None:
        precision = scale.dtype if scale.dtype.itemsize > 1 and scale.dtype != INT32 else FLOAT32
    scale = quantisation.per_axis(scale, x, axis, block_size)
    zero = zero and quantisation.per_axis(zero, x, axis, block_size)

    def rounded(number: Value) -> Value:
        return widen(convert(number, precision))

    steps = rounded(rounded(x) / rounded(scale))
    return quantisation.round_to(steps, zero, dtype, saturate=saturate)


@moves("DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Type = None,
) -> Value:
    real = Quantised(x, scale, zero, axis, block_size).real()
    return convert(real, scale.dtype if output_dtype is None else output_dtype)


@moves("DequantizePacked")
def dequantize_packed(x: Value, *, format: str, shape: Sizes, output_dtype: Type = None) -> Value:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in gguf.FORMATS:
        raise ModelError(f"the format {format!r} is not supported")
    ir.require_dtype(x, UINT8, "the payload")
    ir.require_rank(x, 1, "the payload")
    real = ir.reshape(gguf.decode(x, name), map(ir.as_size, shape))
    return convert(real, FLOAT32 if output_dtype is None else output_dtype)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    return quantisation.quantise_dynamically(x)


@lowers("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return quantisation.integer_matmul(a, a_zero, b, b_zero)


@lowers("QLinearMatMul")
def quantised_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    sums = quantisation.integer_matmul(a, a_zero, b, b_zero)
    return quantisation.requantise(sums, quantisation.per_row(a_scale) * b_scale / scale, zero)


@lowers("ConvInteger")
def conv_integer(
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    *,
    group: Count = 1,
    **geometry: Any,
) -> Value:
    windows = convolution_windows(x, weights, geometry)
    x = quantisation.centred(x, x_zero and ir.reshape(x_zero, []))
    weights = quantisation.centred(
        weights, weights_zero and quantisation.per_axis(weights_zero, weights, 0)
    )
    return convolution.convolve(x, weights, windows, group)


@lowers("QLinearConv")
def quantised_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weights_scale: Value,
    weights_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    group: Count = 1,
    **geometry: Any,
) -> Value:
    sums = conv_integer(x, weights, x_zero, weights_zero, group=group, **geometry)
    sums = convolution.add_bias(sums, bias)
    factor = quantisation.per_axis(x_scale * weights_scale / scale, sums, 1)
    return quantisation.requantise(sums, factor, zero)
