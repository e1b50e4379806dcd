"""Constants, ranges and random numbers."""

import struct

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64, INT32, INT64, OBJECT, is_float
from castiron.base.errors import ModelError
from castiron.frontends.lowering import Sizes, Tensor
from castiron.frontends.onnx.registry import Type, lowers, moves
from castiron.ir import Value, dims
from castiron.ops import arithmetic, random, reduction, shapes
from castiron.ops.casting import convert, widen


@moves("Constant")
def constant(
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Value:
    options = (
        (None, (value, sparse_value)),
        (FLOAT32, (value_float, value_floats)),
        (INT64, (value_int, value_ints)),
        (OBJECT, (value_string, value_strings)),
    )
    given = [np.asarray(x, dtype) for dtype, pair in options for x in pair if x is not None]
    if len(given) != 1:
        raise ModelError(f"it must have one value, not {len(given)}")
    return ir.constant(given[0])


@moves("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Tensor | None = None) -> Value:
    fill = ir.scalar(0, FLOAT32) if value is None else ir.reshape(ir.constant(value), [])
    return ir.broadcast(fill, map(ir.as_size, shape))


@moves("EyeLike")
def eye_like(x: Value, *, dtype: Type = None, k: int = 0) -> Value:
    ir.require_rank(x, 2, "the input")
    diagonal = ir.equal(ir.iota(x.shape[1]) - shapes.positions(x.shape[0], 0, 2), k)
    return convert(diagonal, x.dtype if dtype is None else dtype)


@lowers("Range")
def arithmetic_range(start: Value, limit: Value, delta: Value, *, stash_type: Type = None) -> Value:
    ir.require_one_dtype(start, limit, delta)
    start, limit, delta = (ir.reshape(each, []) for each in (start, limit, delta))
    if is_float(start.dtype):
        arithmetic.require_all(~ir.equal(delta, 0), "the step of a range must not be 0")
        steps = ir.cast(limit - start, FLOAT64) / ir.cast(delta, FLOAT64)
        count = ir.to_dim(ir.cast(ir.elementwise("ceil", steps), INT64))
    else:
        first, last, step = map(ir.to_dim, (start, limit, delta))
        ir.require(1 - dims.is_zero(step), "the step of a range must not be 0")
        if isinstance(step, int) and step > 0:
            count = dims.ceildiv(last - first, step)
        else:  # This rounds up for a step of either sign, but simplifies less well.
            count = -dims.floordiv(first - last, step)
    return ir.cast(ir.iota(ir.as_size(dims.maximum(count, 0))), start.dtype) * delta + start


def seed_of(seed: float | None) -> int | None:
    return None if seed is None else int(struct.unpack("q", struct.pack("d", seed))[0])


@moves("RandomUniform")
def random_uniform(
    *,
    shape: Sizes,
    dtype: Type = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    like = ir.full(map(ir.as_size, shape), 0, FLOAT32)
    return random_uniform_like(like, dtype=dtype, low=low, high=high, seed=seed)


@moves("RandomUniformLike")
def random_uniform_like(
    x: Value, *, dtype: Type = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    dtype = x.dtype if dtype is None else dtype
    return convert(random.uniform(x.shape, dtype, seed_of(seed)) * (high - low) + low, dtype)


@moves("RandomNormal")
def random_normal(
    *,
    shape: Sizes,
    dtype: Type = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    like = ir.full(map(ir.as_size, shape), 0, FLOAT32)
    return random_normal_like(like, dtype=dtype, mean=mean, scale=scale, seed=seed)


@moves("RandomNormalLike")
def random_normal_like(
    x: Value,
    *,
    dtype: Type = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    dtype = x.dtype if dtype is None else dtype
    if scale == 0:
        return convert(ir.full(x.shape, mean, FLOAT64), dtype)
    return convert(random.normal(x.shape, dtype, seed_of(seed)) * scale + mean, dtype)


@moves("Bernoulli")
def bernoulli(x: Value, *, dtype: Type = None, seed: float | None = None) -> Value:
    chances = widen(x)
    hits = random.uniform(x.shape, chances.dtype, seed_of(seed)) < chances
    return convert(hits, x.dtype if dtype is None else dtype)


@moves("Multinomial")
def multinomial(
    logits: Value, *, dtype: Type = None, sample_size: int = 1, seed: float | None = None
) -> Value:
    ir.require_rank(logits, 2, "the input")
    bounds = ir.cumulative("add", reduction.softmax(convert(logits, FLOAT64), [1]), 1)
    draws = random.uniform((logits.shape[0], ir.as_size(sample_size), 1), FLOAT64, seed_of(seed))
    total = ir.unsqueeze(ir.reduce("max", bounds, [1]), 1)
    passed = ir.cast(ir.unsqueeze(bounds, 1) <= draws * total, INT64)
    return convert(ir.reduce("add", passed, [2], keepdims=False), INT32 if dtype is None else dtype)
