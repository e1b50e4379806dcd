"""The operators of `ai.onnx.ml` that prepare features and present results."""

from typing import Literal

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT32, INT64, OBJECT, STRING, DType
from castiron.base.errors import ModelError
from castiron.frontends.lowering import Floats, Ints, Tensor
from castiron.frontends.onnx.operators.scores import labels_of
from castiron.frontends.onnx.registry import ML, lowers
from castiron.ir import Value
from castiron.ops import arithmetic, indexing, lookup, reduction, shapes
from castiron.ops.casting import convert, is_floating, is_nan
from castiron.ops.containers import Map


@lowers("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return indexing.take(ir.unsqueeze(x, 0) if x.rank == 1 else x, -1, ir.flatten(indices))


@lowers("Binarizer", domain=ML)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return ir.cast(arithmetic.in_floats(x) > threshold, x.dtype)


@lowers("Scaler", domain=ML)
def scaler(x: Value, *, offset: Floats | None = None, scale: Floats | None = None) -> Value:
    real = arithmetic.in_floats(x)
    real = real if offset is None else real - ir.broadcast(ir.cast(offset, real.dtype), x.shape)
    return ir.cast(real if scale is None else reduction.scale_and_shift(real, scale, None), FLOAT32)


@lowers("Normalizer", domain=ML)
def normalizer(x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Value:
    x = convert(x, FLOAT32)
    size = ir.reduce("max", x, [-1]) if norm == "MAX" else reduction.norm(x, [-1], int(norm[1]))
    return ir.where(ir.equal(size, 0), x, x / size)


@lowers("Imputer", domain=ML)
def imputer(
    x: Value,
    *,
    imputed_value_floats: list[float] | None = None,
    imputed_value_int64s: list[int] | None = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    ir.require_kind(x, "fiu")
    real = is_floating(x.dtype)
    imputed = imputed_value_floats if real else imputed_value_int64s
    replaced = replaced_value_float if real else replaced_value_int64
    if not imputed:
        raise ModelError(f"it has no values to impute in {x.dtype}")
    missing = is_nan(x) if np.isnan(replaced) else ir.equal(x, replaced)
    return ir.where(missing, ir.broadcast(ir.constant(imputed, x.dtype), x.shape), x)


@lowers("FeatureVectorizer", domain=ML)
def feature_vectorizer(*inputs: Value, inputdimensions: Ints) -> Value:
    if not inputs or len(inputs) != len(inputdimensions):
        raise ModelError(f"it has {len(inputs)} inputs, but {len(inputdimensions)} widths")
    rows = [shapes.flatten_around(convert(x, FLOAT32), min(max(x.rank - 1, 0), 1)) for x in inputs]
    return ir.concat(
        [ir.pad(x, {1: (0, n - x.shape[1])}) for x, n in zip(rows, inputdimensions, strict=True)], 1
    )


@lowers("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Value,
    *,
    cats_int64s: list[int] | None = None,
    cats_strings: list[str] | None = None,
    zeros: bool = True,
) -> Value:
    categories = labels_of(cats_int64s, cats_strings)
    found = lookup.find(categories, x if x.dtype == STRING else convert(x, INT64))
    if not zeros:
        arithmetic.require_all(found < categories.size, "the input has an unknown category")
    return ir.cast(indexing.one_hot(found, categories.size, -1), FLOAT32)


def _translate(x: Value, keys: Value, values: Value, default: Value) -> Value:
    ir.require_equal(keys.size, values.size, "there are {} keys, but {} values")
    return indexing.take_unchecked(
        ir.concat([values, ir.reshape(default, [1])], 0), 0, lookup.find(keys, x)
    )


@lowers("CategoryMapper", domain=ML)
def category_mapper(
    x: Value,
    *,
    cats_int64s: list[int],
    cats_strings: list[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    numbers, strings = ir.constant(cats_int64s, INT64), ir.constant(cats_strings, OBJECT)
    if x.dtype == STRING:
        return _translate(x, strings, numbers, ir.scalar(default_int64))
    return _translate(x, numbers, strings, ir.constant(default_string, OBJECT))


@lowers("LabelEncoder", domain=ML, until=1)
def label_positions(
    x: Value,
    *,
    classes_strings: list[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    numbers = list(range(len(classes_strings)))
    return category_mapper(
        x,
        cats_int64s=numbers,
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


def _given(
    what: str, tensor: Tensor | None, *lists: list[float] | list[int] | list[str] | None
) -> Value:
    dtypes: tuple[DType | None, ...] = (None, FLOAT32, INT64, OBJECT)
    found = [
        ir.constant(x, dtype)
        for x, dtype in zip((tensor, *lists), dtypes, strict=True)
        if x is not None
    ]
    if len(found) != 1:
        raise ModelError(f"it must have one list of {what}, not {len(found)}")
    return ir.flatten(found[0])


@lowers("LabelEncoder", domain=ML, since=2)
def label_encoder(
    x: Value,
    *,
    keys_tensor: Tensor | None = None,
    keys_floats: list[float] | None = None,
    keys_int64s: list[int] | None = None,
    keys_strings: list[str] | None = None,
    values_tensor: Tensor | None = None,
    values_floats: list[float] | None = None,
    values_int64s: list[int] | None = None,
    values_strings: list[str] | None = None,
    default_tensor: Tensor | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    keys = _given("keys", keys_tensor, keys_floats, keys_int64s, keys_strings)
    values = _given("values", values_tensor, values_floats, values_int64s, values_strings)
    if default_tensor is not None or values.dtype == STRING:
        default = ir.constant(default_string if default_tensor is None else default_tensor)
    else:
        default = ir.scalar(
            default_float if is_floating(values.dtype) else default_int64, values.dtype
        )
    return _translate(x, keys, values, default)


def _placed(values: Value, places: Value, width: ir.Dim, fill: Value) -> Value:
    """A row of `width`. Values whose place is `width` are dropped."""
    row = ir.scatter(ir.broadcast(fill, [width + 1]), values, (None,), places)
    return ir.unsqueeze(ir.narrow(row, 0, 0, width), 0)


@lowers("DictVectorizer", domain=ML)
def dict_vectorizer(
    x: Map, *, int64_vocabulary: list[int] | None = None, string_vocabulary: list[str] | None = None
) -> Value:
    vocabulary = labels_of(int64_vocabulary, string_vocabulary)
    ir.require_rank(x.values, 1, "the values of the map")
    return _placed(
        x.values, lookup.find(vocabulary, x.keys), vocabulary.size, ir.scalar(0, x.values.dtype)
    )


@lowers("CastMap", domain=ML)
def cast_map(
    x: Map,
    *,
    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT",
    map_form: Literal["DENSE", "SPARSE"] = "DENSE",
    max_map: int = 1,
) -> Value:
    ir.require_kind(x.keys, "iu")
    ir.require_rank(x.values, 1, "the values of the map")
    dtype = {"TO_FLOAT": FLOAT32, "TO_STRING": STRING, "TO_INT64": INT64}[cast_to]
    values = convert(x.values, dtype)
    if map_form == "DENSE":
        return ir.unsqueeze(
            indexing.take_unchecked(values, 0, ir.argsort(x.keys, x.keys.size, descending=False)), 0
        )
    arithmetic.require_all(x.keys >= 0, "a key is negative")
    zero = ir.constant("0", OBJECT) if dtype == STRING else ir.scalar(0, dtype)
    return _placed(values, ir.minimum(x.keys, max_map), ir.as_size(max_map), zero)


@lowers("ZipMap", domain=ML)
def zip_map(
    x: Value,
    *,
    classlabels_int64s: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
) -> Map:
    labels, rows = labels_of(classlabels_int64s, classlabels_strings), shapes.flatten_around(x, -1)
    ir.require_equal(labels.size, rows.shape[1], "there are {} labels for {} columns")
    return Map(labels, rows)
