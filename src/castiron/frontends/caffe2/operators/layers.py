"""Matrix products and normalisation layers."""

from typing import Literal

from castiron import ir
from castiron.base.errors import ModelError
from castiron.frontends.caffe2.operators.elementwise import float_to_half
from castiron.frontends.caffe2.registry import Order, Site, channels_first, in_order, lowers, moves
from castiron.frontends.lowering import Count
from castiron.ir import Value
from castiron.ops import convolution, dequantised, linear, reduction, shapes
from castiron.ops.shapes import per_channel


def connect(rows: Value, weights: Value, bias: Value, *, transposed: bool = False) -> Value:
    """Both are matrices. The weights have one row for each result, unless `transposed`."""
    return convolution.add_bias(dequantised.matmul(rows, weights, transpose_b=not transposed), bias)


def _register_fully_connected(*names: str, transposed: bool) -> None:
    @lowers(*names)
    def layer(x: Value, weights: Value, bias: Value, *, axis: int = 1, axis_w: int = 1) -> Value:
        axis = ir.resolve_axis(axis, x.rank)
        rows, weights = shapes.flatten_around(x, axis), shapes.flatten_around(weights, axis_w)
        result = connect(rows, weights, bias, transposed=transposed)
        return ir.reshape(result, [*x.shape[:axis], result.shape[1]])


_register_fully_connected("FC", "FbFCPacked", transposed=False)
_register_fully_connected("FCTransposed", transposed=True)


@moves("FbGemmPack")
def pack_weights(weights: Value, *, axis_w: int = 1, no_packing: bool = False) -> Value:
    return float_to_half(shapes.flatten_around(weights, axis_w), clip=True)


@lowers("MatMul")
def matmul(
    a: Value,
    b: Value,
    *,
    axis_a: int = 1,
    axis_b: int = 1,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    a, b = shapes.flatten_around(a, axis_a), shapes.flatten_around(b, axis_b)
    return linear.matmul(linear.transposed_if(trans_a, a), linear.transposed_if(trans_b, b))


@lowers("BatchMatMul")
def batch_matmul(
    a: Value, b: Value, *, trans_a: bool = False, trans_b: bool = False, broadcast: bool = False
) -> Value:
    if not broadcast and a.rank == b.rank:
        for sizes in zip(a.shape[:-2], b.shape, strict=False):
            ir.require_equal(*sizes, "the batches are {} and {}, and 'broadcast' is not set")
    product = linear.matmul(linear.transposed_if(trans_a, a), linear.transposed_if(trans_b, b))
    return product if product.rank else ir.unsqueeze(product, 0)


@lowers("DotProduct")
def dot_product(a: Value, b: Value) -> Value:
    shapes.require_shape(b, a.shape, "the operands")
    return ir.reduce("add", shapes.flatten_around(a * b, min(a.rank, 1)), [1], keepdims=False)


def _over(parameter: Value, x: Value, axis: int) -> Value:
    """A parameter with one element for each place from `axis` on."""
    return ir.reshape(parameter, x.shape[axis:])


@lowers("ElementwiseLinear")
def elementwise_linear(x: Value, weights: Value, bias: Value, *, axis: int = 1) -> Value:
    axis = ir.resolve_axis(axis, x.rank)
    return x * _over(weights, x, axis) + _over(bias, x, axis)


@lowers("SpatialBN")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    order: Order = "NCHW",
    epsilon: float = 1e-5,
    is_test: bool = False,
    momentum: float = 0.9,
    num_batches: int = 1,
    spatial: Literal[1] = 1,
    site: Site,
) -> Value:
    if not is_test and site.outputs > 1:
        raise ModelError("it is set up for training; export the model with is_test=1")
    x = channels_first(x, order)
    mean, variance, scale, bias = (per_channel(p, x) for p in (mean, variance, scale, bias))
    return in_order(reduction.normalise_with(x, mean, variance, scale, bias, epsilon), order)


@lowers("InstanceNorm")
def instance_norm(
    x: Value, scale: Value, bias: Value, *, order: Order = "NCHW", epsilon: float = 1e-5
) -> Value:
    x = channels_first(x, order)
    standard = reduction.standardise(x, range(2, x.rank), epsilon)
    return in_order(standard * per_channel(scale, x) + per_channel(bias, x), order)


@lowers("LRN")
def local_response_norm(
    x: Value, *, size: Count, alpha: float, beta: float, bias: float = 1.0, order: Order = "NCHW"
) -> Value:
    normal = reduction.local_response_norm(channels_first(x, order), size, alpha, beta, bias)
    return in_order(normal, order)


@lowers("LayerNorm")
def layer_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
) -> list[Value]:
    axis = ir.resolve_axis(axis, x.rank)
    mean, variance = reduction.moments(x, range(axis, x.rank))
    result = (x - mean) * reduction.inverse_deviation(variance, epsilon)
    if scale:
        bias = bias and _over(bias, x, axis)
        result = reduction.scale_and_shift(result, _over(scale, x, axis), bias)
    statistics = (mean, ir.sqrt(variance + epsilon))
    return [result, *(ir.reshape(each, [*x.shape[:axis], 1]) for each in statistics)]


@lowers("RMSNorm")
def rms_norm(
    x: Value, scale: Value, bias: Value, *, axis: int = 1, eps: float = 0.0
) -> list[Value]:
    axis = ir.resolve_axis(axis, x.rank)
    inverse = reduction.inverse_deviation(reduction.mean(x * x, range(axis, x.rank)), eps)
    result = elementwise_linear(x * inverse, scale, bias, axis=axis)
    return [result, ir.reshape(inverse, x.shape[:axis])]


@lowers("Softmax")
def softmax(x: Value, *, axis: int = 1) -> Value:
    first = axis if axis == x.rank else ir.resolve_axis(axis, x.rank)
    return reduction.softmax(x, range(first, x.rank))
