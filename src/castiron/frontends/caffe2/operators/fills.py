"""Operators that make a tensor. All weights come from these."""

import math
from typing import Any

import numpy as np

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from castiron.base.errors import ModelError
from castiron.base.limits import MAX_DIM
from castiron.frontends.caffe2.registry import Site, Type, moves
from castiron.frontends.lowering import Ints, Number, Tensor, with_attributes
from castiron.ir import Shape, Value, dims
from castiron.ops import random
from castiron.ops.casting import convert


def _shape(
    like: Value | None, *, shape: Ints = (), extra_shape: Ints = (), input_as_shape: bool = False
) -> Shape:
    unusable = bool(shape) if like else bool(extra_shape or input_as_shape)
    if unusable:
        raise ModelError("it takes either 'shape', or an input and 'extra_shape'")
    if like is None:
        return tuple(map(ir.as_size, shape))
    sizes = map(ir.as_size, ir.to_dims(like)) if input_as_shape else like.shape
    return (*sizes, *map(ir.as_size, extra_shape))


def given(values: Tensor, dtype: DType, like: Value | None, arguments: dict[str, Any]) -> Value:
    shape = ir.static(with_attributes(_shape, arguments, like), "the shape of given values")
    if values.size != math.prod(shape):
        raise ModelError(f"it has {values.size} values for the shape {list(shape)}")
    with np.errstate(all="ignore"):
        return ir.constant(values.astype(dtype, copy=False).reshape(shape))


def _register_given(name: str, usual: DType) -> None:
    @moves(f"GivenTensor{name}Fill")
    def fill(
        like: Value | None = None, *, values: Tensor, dtype: Type | None = None, **shape: Any
    ) -> Value:
        return given(values, usual if dtype is None else dtype, like, shape)


for _name, _dtype in {
    "": FLOAT32,
    "Double": FLOAT64,
    "Fp16": FLOAT16,
    "Bool": BOOL,
    "Int": INT32,
    "Int64": INT64,
    "ByteStringToUInt8": UINT8,
}.items():
    _register_given(_name, _dtype)


@moves("ConstantFill")
def constant_fill(
    like: Value | None = None,
    value: Value | float | int = 0.0,
    *,
    dtype: Type | None = None,
    **shape: Any,
) -> Value:
    fill = ir.reshape(ir.scalar(value, INT64 if isinstance(value, int) else FLOAT32), [])
    fill = fill if dtype is None else convert(fill, dtype)
    return ir.broadcast(fill, with_attributes(_shape, shape, like))


def _draws(shape: Shape, site: Site, *, normal: bool) -> Value:
    """Fresh on each run. In the init net they are constants, and the same for each compile."""
    if site.once is None:
        return (random.normal if normal else random.uniform)(shape, FLOAT32, None)
    generator, sizes = np.random.default_rng(site.once), ir.static(shape, "the shape of weights")
    if math.prod(sizes) > MAX_DIM:
        raise ModelError(f"it would make more than {MAX_DIM} numbers")
    draw = generator.standard_normal if normal else generator.random
    return ir.constant(draw(sizes, np.float32))


@moves("UniformFill")
def uniform_fill(
    like: Value | None = None, min: Number = 0.0, max: Number = 1.0, *, site: Site, **shape: Any
) -> Value:
    draws = _draws(with_attributes(_shape, shape, like), site, normal=False)
    low, high = ir.scalar(min, FLOAT32), ir.scalar(max, FLOAT32)
    return draws * (high - low) + low


@moves("GaussianFill")
def gaussian_fill(
    like: Value | None = None, *, mean: float = 0.0, std: float = 1.0, site: Site, **shape: Any
) -> Value:
    return _draws(with_attributes(_shape, shape, like), site, normal=True) * std + mean


@moves("XavierFill")
def xavier_fill(like: Value | None = None, *, site: Site, **shape: Any) -> Value:
    draws = _draws(with_attributes(_shape, shape, like), site, normal=False)
    return (draws * 2 - 1) * ir.sqrt(3 / ir.scalar(dims.product(draws.shape[1:]), FLOAT32))


@moves("MSRAFill")
def msra_fill(like: Value | None = None, *, site: Site, **shape: Any) -> Value:
    draws = _draws(with_attributes(_shape, shape, like), site, normal=True)
    return draws * ir.sqrt(2 / ir.scalar(dims.product(ir.replaced(draws.shape, 1)), FLOAT32))
