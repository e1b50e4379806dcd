"""What the classifiers and regressors of `ai.onnx.ml` share."""

import math
from typing import Literal, TypeAlias

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64, INT64, OBJECT, DType
from castiron.base.errors import ModelError, OperandError
from castiron.ir import Value
from castiron.ops import activations, arithmetic, indexing, reduction, shapes
from castiron.ops.casting import convert

Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def feature_rows(x: Value, dtype: DType | None = FLOAT32) -> Value:
    """[rows, features]. Without a dtype, float64 stays and the rest becomes float32."""
    if x.rank not in (1, 2):
        raise OperandError(f"the features must have rank 1 or 2, not {x.rank}")
    if dtype is None:
        dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    return convert(shapes.flatten_around(x, -1), dtype)


def labels_of(integers: list[int] | None, strings: list[str] | None) -> Value:
    if not (integers or strings):
        raise ModelError("it has no labels")
    return ir.constant(strings, OBJECT) if strings else ir.constant(integers or [], INT64)


def transformed(scores: Value, transform: Transform) -> Value:
    match transform:
        case "SOFTMAX":
            return reduction.softmax(scores, [-1])
        case "LOGISTIC":
            return activations.sigmoid(scores)
        case "SOFTMAX_ZERO":  # Scores of zero stay zero.
            weights = ir.exp(scores - ir.reduce("max", scores, [-1]))
            weights = ir.where(ir.absolute(scores) > 1e-7, weights, weights * scores)
            return weights / reduction.total(weights, [-1])
        case "PROBIT":
            return _inverse_erf(2 * scores - 1) * math.sqrt(2)
    return scores


def _inverse_erf(x: Value) -> Value:
    """Winitzki's approximation, good to 2e-3. It is what ONNX Runtime and ONNX's reference give."""
    logarithm = ir.log((1 - x) * (1 + x))
    middle = logarithm * 0.5 + 2 / (math.pi * 0.147)
    return arithmetic.copy_sign(ir.sqrt(ir.sqrt(middle * middle - logarithm / 0.147) - middle), x)


def best_labels(labels: Value, scores: Value) -> Value:
    ir.require_equal(labels.size, scores.shape[1], "there are {} labels for {} classes")
    return indexing.take_unchecked(
        labels, 0, ir.squeeze(reduction.position_of("max", scores, 1), 1)
    )


def classified(
    labels: Value, scores: Value, transform: Transform, *, chances: bool = False
) -> list[Value]:
    """The labels and the scores. One column is the margin or chance of the second of two."""
    if scores.shape[1] == 1:
        scores = ir.concat([1 - scores if chances else -scores, scores], 1)
    return [best_labels(labels, scores), ir.cast(transformed(scores, transform), FLOAT32)]
