"""Matrix products, normalisation layers and dropout."""

from typing import Literal

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32, FLOAT64
from castiron.frontends.lowering import Count, Number, Size
from castiron.frontends.onnx.operators.generators import seed_of
from castiron.frontends.onnx.registry import Site, Type, lowers, moves
from castiron.ir import Value
from castiron.ir.patterns import plain
from castiron.ir.primitives import Reshape
from castiron.ops import arithmetic, dequantised, linear, random, reduction, shapes
from castiron.ops.casting import convert, widen
from castiron.ops.shapes import per_channel


@lowers("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return dequantised.matmul(a, b)


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else ir.cast(arithmetic.in_floats(x) * factor, x.dtype)


@lowers("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    broadcast: bool = False,
) -> Value:
    ir.require_rank(b, 2, "the right matrix")
    product = dequantised.matmul(linear.transposed_if(trans_a, a), b, transpose_b=trans_b)
    product = scaled(product, alpha)
    if c is None or beta == 0:
        return product
    return product + ir.broadcast(scaled(c, beta), product.shape)


@lowers("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return linear.einsum(equation, operands)


@lowers("Det")
def determinant(x: Value) -> Value:
    return linear.determinant(x)


def _from_channels_on(parameter: Value, x: Value) -> Value:
    """Without `spatial`, old models have parameters for the later axes too."""
    if parameter.rank < 2:
        return per_channel(parameter, x)
    spread = ir.reshape(parameter, parameter.shape + (1,) * (x.rank - 1 - parameter.rank))
    ir.require_equal(spread.shape[0], x.shape[1], "there are {} parameters for {} channels")
    return spread


@moves("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
    spatial: bool = True,
    is_test: bool = False,
    site: Site,
) -> list[Value]:
    wide = widen(x if x.rank > 1 else ir.unsqueeze(x, 1))
    gain, shift, *stored = (
        _from_channels_on(convert(p, wide.dtype), wide) for p in (scale, bias, mean, variance)
    )
    training = training_mode or (site.opset < 14 and site.outputs > 1)
    axes = [0, *range(2, wide.rank)] if spatial else [0]
    used = list(reduction.moments(wide, axes)) if training else stored
    normal = reduction.normalise_with(wide, used[0], used[1], gain, shift, epsilon)
    result = ir.reshape(convert(normal, x.dtype), x.shape)
    running = [old * momentum + new * (1 - momentum) for old, new in zip(stored, used, strict=True)]
    statistics = [ir.reshape(convert(each, mean.dtype), mean.shape) for each in running + used]
    return [result, *statistics] if training else [result]


def _before_grouping(x: Value) -> Value | None:
    """The image that was reshaped to `x`, if that made each group of its channels one."""
    if not plain(x).made_by(Reshape):
        return None
    image, groups = plain(plain(x).operands[0]), x.shape[1]
    if image.rank <= x.rank or ir.known(image.shape[0]) != x.shape[0]:
        return None
    return image if isinstance(groups, int) and groups and image.shape[1] % groups == 0 else None


@lowers("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    scale, bias = per_channel(scale, x), per_channel(bias, x)
    if (image := _before_grouping(x)) is None:
        standard = reduction.standardise(x, range(2, x.rank), epsilon)
        return reduction.scale_and_shift(standard, scale, bias)
    # PyTorch's group normalisation. Undoing its reshape keeps the channels apart.
    groups = x.shape[1]
    scale, bias = (_for_members(each, image, groups) for each in (scale, bias))
    standard = reduction.standardise_groups(image, groups, epsilon)
    return ir.reshape(reduction.scale_and_shift(standard, scale, bias), x.shape)


def _for_members(parameter: Value, x: Value, groups: ir.Dim) -> Value:
    """`per_channel`, for a parameter that has one element for each group of channels."""
    return per_channel(shapes.repeat(ir.flatten(parameter), 0, x.shape[1] // groups), x)


@lowers("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: Count,
    epsilon: float = 1e-5,
    stash_type: Type = None,
    site: Site,
) -> Value:
    standard = reduction.standardise_groups(_stashed(x, stash_type), num_groups, epsilon)
    if site.opset < 21 and scale.size == num_groups:  # Then each group had one scale.
        scale, bias = _for_members(scale, x, num_groups), _for_members(bias, x, num_groups)
    else:
        scale, bias = per_channel(scale, x), per_channel(bias, x)
    return reduction.scale_and_shift(ir.cast(standard, x.dtype), scale, bias)


def _stashed(x: Value, stash_type: Type) -> Value:
    return convert(x, FLOAT64) if stash_type is not None and stash_type == FLOAT64 else widen(x)


@moves("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Type = FLOAT32,
) -> list[Value]:
    wide = _stashed(x, stash_type)
    mean, variance = reduction.moments(wide, range(ir.resolve_axis(axis, x.rank), x.rank))
    inverse = reduction.inverse_deviation(variance, epsilon)
    result = reduction.scale_and_shift((wide - mean) * inverse, widen(scale), bias and widen(bias))
    statistics = (
        convert(each, FLOAT32 if stash_type is None else stash_type) for each in (mean, inverse)
    )
    return [convert(result, x.dtype), *statistics]


@moves("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Type = FLOAT32
) -> Value:
    """ONNX Runtime's optimiser writes the second name, in ONNX's own domain."""
    axes = range(ir.resolve_axis(axis, x.rank), x.rank)
    unit = reduction.scale_by_rms(_stashed(x, stash_type), axes, epsilon)
    return convert(reduction.scale_and_shift(unit, widen(scale), None), scale.dtype)


@lowers("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    norm = reduction.norm(x, [axis], p)
    return ir.where(ir.equal(norm, 0), 0, x / norm)


@lowers("LRN")
def local_response_normalization(
    x: Value, *, size: Count, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return reduction.local_response_norm(x, size, alpha, beta, bias)


@lowers("Dropout")
def dropout(
    x: Value,
    ratio: Number = 0.5,
    training_mode: Size = 0,
    *,
    seed: int | None = None,
    is_test: bool = True,
    site: Site,
) -> list[Value]:
    training = training_mode if is_test else 1
    if training == 0:
        kept, result = ir.full(x.shape, True, BOOL), x
    else:
        share = ir.where(training, convert(ir.scalar(ratio, FLOAT32), FLOAT32), 0)
        kept = random.uniform(x.shape, FLOAT32, seed_of(seed)) >= share
        result = x * ir.where(kept, ir.cast(1 / (1 - share), x.dtype), 0)
    return [result, kept if site.opset >= 10 else ir.cast(kept, x.dtype)]
