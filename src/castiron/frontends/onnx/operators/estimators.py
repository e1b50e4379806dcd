"""Linear models and support vector machines."""

import itertools
from typing import Literal, TypeAlias

import numpy as np

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32, INT64, Array
from castiron.base.errors import ModelError
from castiron.frontends.lowering import Count, Floats, Ints
from castiron.frontends.onnx.operators import scores
from castiron.frontends.onnx.operators.scores import Transform
from castiron.frontends.onnx.registry import ML, lowers
from castiron.ir import Dim, Value
from castiron.ops import activations, indexing, linear, reduction, shapes

KernelType: TypeAlias = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]
_MOST_SWEEPS = 100


def _affine(x: Value, coefficients: Value, intercepts: Value | None, outputs: Dim) -> Value:
    if outputs == 0:
        raise ModelError("it has no outputs")
    rows = scores.feature_rows(x)
    totals = ir.matmul(rows, linear.transposed(shapes.unflatten(coefficients, 0, outputs, -1)))
    if intercepts is None or intercepts.size == 0:
        return totals
    return totals + ir.broadcast(intercepts, totals.shape)


@lowers("LinearRegressor", domain=ML)
def linear_regressor(
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats | None = None,
    targets: Count = 1,
    post_transform: Transform = "NONE",
) -> Value:
    return scores.transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@lowers("LinearClassifier", domain=ML)
def linear_classifier(
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats | None = None,
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    multi_class: int = 0,
    post_transform: Transform = "NONE",
) -> list[Value]:
    """`multi_class` tells how it was trained, which `post_transform` already reflects."""
    labels = scores.labels_of(classlabels_ints, classlabels_strings)
    totals = _affine(x, coefficients, intercepts, (intercepts or labels).size)
    return scores.classified(labels, totals, post_transform)


def _similarities(
    x: Value, vectors: Value, count: Dim, kernel: KernelType, parameters: list[float] | None
) -> Value:
    gamma, offset, degree = (*(parameters or ()), 0.0, 0.0, 0.0)[:3]
    if kernel == "RBF":  # Expanding the square would lose small distances between large vectors.
        gaps = ir.unsqueeze(scores.feature_rows(x), 1) - shapes.unflatten(vectors, 0, count, -1)
        return ir.exp(ir.reduce("add", gaps * gaps, [2], keepdims=False) * -gamma)
    products = _affine(x, vectors, None, count)
    if kernel == "LINEAR":
        return products
    shifted = products * gamma + offset
    return ir.tanh(shifted) if kernel == "SIGMOID" else ir.elementwise("pow", shifted, degree)


@lowers("SVMRegressor", domain=ML)
def svm_regressor(
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    n_supports: int = 0,
    support_vectors: Floats | None = None,
    kernel_type: KernelType = "LINEAR",
    kernel_params: list[float] | None = None,
    one_class: bool = False,
    post_transform: Transform = "NONE",
) -> Value:
    if n_supports > 0 and support_vectors:
        x = _similarities(x, support_vectors, n_supports, kernel_type, kernel_params)
    totals = _affine(x, coefficients, rho, 1)
    if one_class:
        totals = ir.where(totals > 0, 1, ir.scalar(-1, FLOAT32))
    return scores.transformed(totals, post_transform)


@lowers("SVMClassifier", domain=ML)
def svm_classifier(
    x: Value,
    *,
    coefficients: list[float],
    rho: Floats,
    vectors_per_class: Ints = (),
    support_vectors: Floats | None = None,
    kernel_type: KernelType = "LINEAR",
    kernel_params: list[float] | None = None,
    prob_a: Floats | None = None,
    prob_b: Floats | None = None,
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    post_transform: Transform = "NONE",
) -> list[Value]:
    labels, count = scores.labels_of(classlabels_ints, classlabels_strings), sum(vectors_per_class)
    if not (count and support_vectors):
        totals = _affine(x, ir.constant(coefficients, FLOAT32), rho, labels.size)
        return scores.classified(labels, totals, post_transform)
    classes = len(vectors_per_class)
    if classes < 2 or min(vectors_per_class) < 0 or len(coefficients) != (classes - 1) * count:
        raise ModelError("the coefficients do not suit 'vectors_per_class'")
    # Each pair of classes has a contest, between the support vectors of the two.
    pairs = np.array(list(itertools.combinations(range(classes), 2)))
    table = np.reshape(coefficients, (-1, count))
    owners = np.repeat(range(classes), vectors_per_class)
    weights = [table[j - 1] * (owners == i) + table[i] * (owners == j) for i, j in pairs]
    similar = _similarities(x, support_vectors, count, kernel_type, kernel_params)
    margins = _affine(similar, ir.constant(np.ravel(weights), FLOAT32), rho, len(pairs))
    winners = ir.where(margins > 0, *(ir.constant(side, INT64) for side in pairs.T))
    votes = ir.reduce(
        "add", ir.cast(indexing.one_hot(winners, classes, -1), INT64), [1], keepdims=False
    )
    if prob_a and prob_b and prob_a.size != 0:
        chances = ir.clamp(activations.sigmoid(-(margins * prob_a + prob_b)), 1e-7, 1 - 1e-7)
        margins = _couple(chances, pairs, classes)
    elif classes == 2:
        margins = ir.concat([-margins, margins], 1)
    return [scores.best_labels(labels, votes), scores.transformed(margins, post_transform)]


def _couple(chances: Value, pairs: Array, classes: int) -> Value:
    """Class probabilities from those of pairs, by Wu, Lin and Weng's iteration, as in LIBSVM."""
    places = np.full((classes, classes), 2 * len(pairs))
    places[tuple(pairs.T)], places[tuple(pairs.T[::-1])] = np.arange(2 * len(pairs)).reshape(2, -1)
    listed = ir.pad(ir.concat([chances, 1 - chances], 1), {1: (0, 1)})
    wins = indexing.take_unchecked(listed, 1, ir.constant(places, INT64))
    diagonal = ir.constant(np.eye(classes), BOOL)
    matrix = ir.where(diagonal, reduction.total(wins * wins, [1]), -wins * linear.transposed(wins))

    def gradient(estimate: Value) -> Value:
        product = ir.reduce("add", matrix * ir.unsqueeze(estimate, 1), [2], keepdims=False)
        return product - reduction.total(estimate * product, [1])

    def improve(which: Dim, carried: list[Value]) -> ir.Step:
        curvature = ir.narrow(ir.pick(matrix, 1, which), 1, which, 1)
        change = -ir.narrow(gradient(carried[0]), 1, which, 1) / curvature
        moved = carried[0] + ir.where(ir.equal(ir.iota(classes), which), change, 0)
        return ir.Step([moved / (1 + change)])

    def sweep(number: Dim, carried: list[Value]) -> ir.Step:
        unsettled = ir.reduce("max", ir.absolute(gradient(carried[0])), [1]) >= 0.005 / classes
        (swept,), _ = ir.loop(classes, carried, improve)
        improved = ir.where(unsettled, swept, carried[0])
        return ir.Step([improved], proceed=ir.to_dim(ir.reduce("max", unsettled, [0])))

    even = ir.full([chances.shape[0], classes], 1 / classes, FLOAT32)
    (estimate,), _ = ir.loop(_MOST_SWEEPS, [even], sweep)
    return estimate
