"""Matrix products, normalisation layers and dropout."""

from typing import Literal

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32, FLOAT64
from castiron.base.errors import ModelError
from castiron.frontends.lowering import Number, Size
from castiron.frontends.onnx.operators.generators import seed_of
from castiron.frontends.onnx.registry import Site, Type, lowers, moves
from castiron.ir import Value
from castiron.ir.patterns import plain
from castiron.ir.primitives import Reshape
from castiron.ops import arithmetic, dequantised, linear, random, reduction, shapes
from castiron.ops.casting import convert, widen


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
    a = linear.transposed(a) if trans_a and a.rank > 1 else a
    product = dequantised.matmul(a, b, transpose_b=trans_b)
    product = scaled(product, alpha)
    return (
        product
        if c is None or beta == 0
        else product + ir.broadcast(scaled(c, beta), product.shape)
    )


@lowers("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return linear.einsum(equation, operands)


@lowers("Det")
def determinant(x: Value) -> Value:
    return linear.determinant(x)


def _per_channel(parameter: Value, x: Value) -> Value:
    """Without `spatial`, old models have parameters for the later axes too."""
    ir.require_equal(
        parameter.shape[0] if parameter.rank else 1,
        x.shape[1],
        "there are {} parameters for {} channels",
    )
    return ir.reshape(parameter, parameter.shape + (1,) * (x.rank - 1 - parameter.rank))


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
        _per_channel(convert(p, wide.dtype), wide) for p in (scale, bias, mean, variance)
    )
    training = training_mode or (site.opset < 14 and site.outputs > 1)
    axes = [0, *range(2, wide.rank)] if spatial else [0]
    used = list(reduction.moments(wide, axes)) if training else stored
    normal = reduction.normalise_with(wide, used[0], used[1], gain, shift, epsilon)
    result = ir.reshape(convert(normal, x.dtype), x.shape)
    running = [old * momentum + new * (1 - momentum) for old, new in zip(stored, used, strict=True)]
    statistics = [ir.reshape(convert(each, mean.dtype), mean.shape) for each in running + used]
    return [result, *statistics] if training else [result]


@lowers("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    ir.resolve_axis(1, x.rank)
    image = plain(plain(x).operands[0]) if plain(x).made_by(Reshape) else x
    channels, groups = image.shape[1:2], x.shape[1]
    if (
        image.rank > x.rank
        and ir.known(image.shape[0]) == x.shape[0]
        and isinstance(groups, int)
        and groups
        and channels[0] % groups == 0
    ):
        # PyTorch's group normalisation. Undoing its reshape keeps the channels apart.
        gain, shift = (
            shapes.repeat(ir.broadcast(each, [groups]), 0, channels[0] // groups)
            for each in (scale, bias)
        )
        standard = reduction.standardise_groups(image, groups, epsilon)
        return ir.reshape(
            reduction.scale_and_shift(
                standard, _per_channel(gain, image), _per_channel(shift, image)
            ),
            x.shape,
        )
    standard = reduction.standardise(x, range(2, x.rank), epsilon)
    return reduction.scale_and_shift(standard, _per_channel(scale, x), _per_channel(bias, x))


@lowers("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Type = None,
    site: Site,
) -> Value:
    ir.resolve_axis(1, x.rank)
    if num_groups < 1:
        raise ModelError(f"there cannot be {num_groups} groups")
    standard = reduction.standardise_groups(x, num_groups, epsilon)
    if site.opset < 21 and scale.size == num_groups:  # Then each group had one scale.
        scale, bias = (shapes.repeat(each, 0, x.shape[1] // num_groups) for each in (scale, bias))
    return reduction.scale_and_shift(standard, _per_channel(scale, x), _per_channel(bias, x))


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
    unit = reduction.scale_by_rms(
        _stashed(x, stash_type), range(ir.resolve_axis(axis, x.rank), x.rank), epsilon
    )
    return convert(reduction.scale_and_shift(unit, widen(scale), None), scale.dtype)


@lowers("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    norm = reduction.norm(x, [axis], p)
    return ir.where(ir.equal(norm, 0), 0, x / norm)


@lowers("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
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
