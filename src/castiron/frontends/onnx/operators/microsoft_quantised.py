"""The operators that ONNX Runtime's quantiser writes."""

from collections.abc import Callable
from typing import Any, Literal

from castiron import ir
from castiron.base.dtypes import FLOAT32, INT64, UINT8
from castiron.base.errors import ModelError
from castiron.frontends.lowering import Count, Ints, with_attributes
from castiron.frontends.onnx.operators import conversion, recurrent, windows
from castiron.frontends.onnx.registry import MICROSOFT, lowers
from castiron.ir import Value, dims
from castiron.ops import activations, indexing, linear, quantisation, reduction, shapes
from castiron.ops.casting import convert
from castiron.ops.quantisation import dequantise, quantise

lowers("QuantizeLinear", domain=MICROSOFT, widens=False)(conversion.quantize_linear)
lowers("DequantizeLinear", domain=MICROSOFT, widens=False)(conversion.dequantize_linear)


@lowers("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    product = quantisation.real_matmul(a, a_scale, a_zero, b, b_scale, b_zero)
    return product + bias if bias else product


@lowers("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, a_scale, a_zero = quantisation.quantise_dynamically(a)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@lowers("QGemm", domain=MICROSOFT)
def quantised_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    a, b = linear.transposed_if(trans_a, a), linear.transposed_if(trans_b, b)
    sums, factor = quantisation.integer_matmul(a, a_zero, b, b_zero), a_scale * alpha * b_scale
    sums = sums + ir.broadcast(c, sums.shape) if c else sums
    if scale is None:
        return ir.cast(sums, FLOAT32) * factor
    return quantisation.requantise(sums, factor / scale, zero or ir.scalar(0, a.dtype))


@lowers("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    input_forget: bool = False,
    **attributes: Any,
) -> list[Value]:
    """Its weights are the other way round from those of LSTM."""

    def projection(weights: Value, scale: Value, zero: Value) -> recurrent.Weights:
        def project(direction: int, x: Value) -> Value:
            return dynamic_quantize_matmul(
                x, *(ir.pick(each, 0, direction) for each in (weights, scale, zero))
            )

        return recurrent.Weights(linear.transposed(weights), project)

    both = projection(w, w_scale, w_zero), projection(r, r_scale, r_zero)
    return recurrent.run_lstm(
        x, *both, b, lengths, [initial_h, initial_c], peepholes, attributes, coupled=input_forget
    )


def _in_reals(name: str) -> Callable[[Callable[..., Value]], None]:
    """Register a function of one real tensor as the operator on its quantised form."""

    def register(function: Callable[..., Value]) -> None:
        @lowers(name, domain=MICROSOFT)
        def lowering(
            x: Value,
            x_scale: Value,
            x_zero: Value | None,
            scale: Value,
            zero: Value | None = None,
            *,
            channels_last: bool = False,
            **attributes: Any,
        ) -> Value:
            real = dequantise(ir.move_axis(x, -1, 1) if channels_last else x, x_scale, x_zero)
            result = quantise(with_attributes(function, attributes, real), scale, zero, x.dtype)
            return ir.move_axis(result, 1, -1) if channels_last else result

    return register


_in_reals("QLinearSigmoid")(activations.sigmoid)
_in_reals("QLinearAveragePool")(windows.average_pool)
_in_reals("QLinearGlobalAveragePool")(windows.global_average_pool)


@_in_reals("QLinearLeakyRelu")
def _leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(x, alpha)


@_in_reals("QLinearSoftmax")
def _softmax(x: Value, *, opset: int, axis: int = -1) -> Value:
    first = ir.resolve_axis(axis, x.rank)
    return reduction.softmax(x, range(first, x.rank if opset < 13 else first + 1))


@_in_reals("QLinearReduceMean")
def _mean(x: Value, *, axes: Ints, keepdims: bool) -> Value:
    return reduction.over(reduction.mean, x, axes, keepdims=keepdims)


def _register_binary(name: str, operation: str) -> None:
    @lowers(name, domain=MICROSOFT)
    def binary(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        real = ir.elementwise(
            operation, dequantise(a, a_scale, a_zero), dequantise(b, b_scale, b_zero)
        )
        return quantise(real, scale, zero, a.dtype)


_register_binary("QLinearAdd", "add")
_register_binary("QLinearMul", "mul")


@lowers("QLinearConcat", domain=MICROSOFT)
def quantised_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    if not triples or len(triples) % 3:
        raise ModelError("each part needs a scale and a zero point")
    parts = (dequantise(*triples[i : i + 3]) for i in range(0, len(triples), 3))
    return ir.concat([quantise(part, scale, zero) for part in parts], axis)


@lowers("QLinearWhere", domain=MICROSOFT)
def quantised_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    real = ir.where(condition, dequantise(a, a_scale, a_zero), dequantise(b, b_scale, b_zero))
    return quantise(real, scale, zero)


@lowers("QLinearConv", domain=MICROSOFT)
def quantised_conv(
    x: Value, *others: Value | None, channels_last: bool = False, **attributes: Any
) -> Value:
    x = ir.move_axis(x, -1, 1) if channels_last else x
    result = with_attributes(conversion.quantised_conv, attributes, x, *others)
    return ir.move_axis(result, 1, -1) if channels_last else result


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_in_few_bits(
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    k: Count,
    n: Count,
    block_size: Count,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """`accuracy_level` is the least that the model asks for, and float32 is the most."""
    if block_size * bits % 8:
        raise ModelError(f"a block of {block_size} codes of {bits} bits must fill whole bytes")
    blocks = dims.ceildiv(k, block_size)
    codes = quantisation.unpack(ir.reshape(packed, [n, blocks, block_size * bits // 8]), bits)
    if zeros is None:
        zeros = ir.full([n, blocks], 2 ** (bits - 1), a.dtype)
    elif zeros.dtype == UINT8:
        rows = ir.reshape(zeros, [n, dims.ceildiv(blocks * bits, 8)])
        zeros = ir.narrow(quantisation.unpack(rows, bits), 1, 0, blocks)
    scales, zeros = (ir.cast(ir.reshape(each, [n, blocks]), a.dtype) for each in (scales, zeros))
    if groups is not None:  # Then each row of the weights names its block.
        codes = ir.unsqueeze(ir.narrow(shapes.merge_axes(codes, 1, 2), 1, 0, k), 2)
        scales, zeros = (
            indexing.take(each, 1, ir.narrow(groups, 0, 0, dims.minimum(k, groups.size)))
            for each in (scales, zeros)
        )
    product = linear.matmul_in_blocks(a, codes, scales, zeros, k, bits)
    return product + bias if bias else product


@lowers("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: Count = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    gathered, blocked = (ir.resolve_axis(axis, data.rank) for axis in (gather_axis, quantize_axis))
    if data.dtype == UINT8:
        data = quantisation.unpack(data, bits)
        zeros = zeros and ir.narrow(quantisation.unpack(zeros, bits), -1, 0, scales.shape[-1])
        zeros = zeros or ir.full(scales.shape, 2 ** (bits - 1), UINT8)
    size, indices = data.shape[gathered], ir.cast(indices, INT64)
    inside = (indices >= -size) & (indices < size)  # The others give zeros.
    places = ir.where(inside, indices, 0)

    def picked(parameter: Value) -> Value:
        spread = quantisation.per_axis(parameter, data, blocked, block_size)
        return indexing.take(spread, gathered, places)

    codes = indexing.take(data, gathered, places)
    real = convert(dequantise(codes, picked(scales), zeros and picked(zeros)), scales.dtype)
    return ir.where(ir.reshape(inside, [*inside.shape, *[1] * (data.rank - 1 - gathered)]), real, 0)
