"""The three encodings of tree ensembles."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, DType
from castiron.base.errors import ModelError
from castiron.frontends.lowering import Count, refuse_attributes
from castiron.frontends.onnx.operators import scores
from castiron.frontends.onnx.operators.scores import Transform
from castiron.frontends.onnx.registry import ML, lowers
from castiron.ir import Value
from castiron.ops.trees import Aggregate, Test, Trees, Votes, predict

_LEAF = -1
_MODES = {"LEAF": _LEAF, **{f"BRANCH_{test.name}": test for test in Test}}


class _Columns:
    """Attributes that are long, parallel lists."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._left = {name.removesuffix("_as_tensor"): value for name, value in attributes.items()}
        self._left.pop("nodes_hitrates", None)  # Only a hint for speed.

    def take(
        self, name: str, dtype: DType = INT64, length: int | None = None, *, optional: bool = False
    ) -> Array:
        try:
            column = np.asarray(self._left.pop(name, ()), dtype).reshape(-1)
        except (TypeError, ValueError):
            raise ModelError(f"{name!r} must be a list of {dtype}") from None
        if optional and not len(column):
            return np.zeros(length or 0, dtype)
        if length not in (None, len(column)):
            raise ModelError(f"{name!r} has {len(column)} entries, but should have {length}")
        return column

    def finish(self) -> None:
        refuse_attributes(self._left)


def _by_identifiers(columns: _Columns, prefix: str) -> tuple[Trees, Votes, int]:
    """In the older encoding, a node is named by its tree and a number, and leaves are nodes."""
    names = columns.take("nodes_modes", np.dtype(str))
    count = len(names)
    tests = np.array([_MODES.get(name, len(Test)) for name in names.tolist()], INT64)
    trees, ids, features, yes, no = (
        columns.take(f"nodes_{name}", INT64, count)
        for name in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    )
    inner = tests != _LEAF
    numbers = np.where(inner, np.cumsum(inner) - 1, -np.cumsum(~inner))
    keys = (trees << 32) + ids
    order = np.argsort(keys)

    def find(tree: Array, node: Array) -> Array:
        sought = (tree << 32) + node
        ranks = np.searchsorted(keys, sought, sorter=order)
        if (ranks == count).any() or (keys[order[ranks]] != sought).any():
            raise ModelError("it names a node that does not exist")
        return np.asarray(numbers[order[ranks]])

    thresholds = columns.take("nodes_values", FLOAT64, count)
    nan_is_true = columns.take("nodes_missing_value_tracks_true", BOOL, count, optional=True)
    children = find(trees[inner], yes[inner]), find(trees[inner], no[inner])
    parentless = ~np.isin(numbers, children)
    _, firsts = np.unique(trees[parentless], return_index=True)  # Any later ones are unreachable.
    found = Trees(
        tests[inner],
        features[inner],
        thresholds[inner],
        *children,
        nan_is_true[inner],
        numbers[parentless][firsts],
    )
    targets = columns.take(f"{prefix}_ids")
    owners = find(
        *(columns.take(f"{prefix}_{name}", INT64, len(targets)) for name in ("treeids", "nodeids"))
    )
    weights, at_leaf = columns.take(f"{prefix}_weights", FLOAT64, len(targets)), owners < 0
    return found, Votes(~owners[at_leaf], targets[at_leaf], weights[at_leaf]), int((~inner).sum())


def _with_base(totals: Value, base: Array) -> Value:
    if not len(base):
        return totals
    return totals + ir.broadcast(ir.constant(base, totals.dtype), totals.shape)


@lowers("TreeEnsembleRegressor", domain=ML)
def tree_regressor(
    x: Value,
    *,
    n_targets: Count,
    aggregate_function: Aggregate = "SUM",
    post_transform: Transform = "NONE",
    **lists: Any,
) -> Value:
    columns = _Columns(lists)
    ensemble, base = _by_identifiers(columns, "target"), columns.take("base_values", FLOAT64)
    columns.finish()
    totals = predict(scores.feature_rows(x, None), *ensemble, n_targets, aggregate_function)
    return ir.cast(scores.transformed(_with_base(totals, base), post_transform), FLOAT32)


@lowers("TreeEnsembleClassifier", domain=ML)
def tree_classifier(
    x: Value,
    *,
    classlabels_int64s: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    post_transform: Transform = "NONE",
    **lists: Any,
) -> list[Value]:
    columns, labels = _Columns(lists), scores.labels_of(classlabels_int64s, classlabels_strings)
    trees, votes, leaves = _by_identifiers(columns, "class")
    base = columns.take("base_values", FLOAT64)
    columns.finish()
    classes = len(classlabels_strings or classlabels_int64s or ())
    if classes == 2 and len(set(votes.targets.tolist())) == 1:  # The trees score the second class.
        classes, votes, base = 1, Votes(votes.leaves, votes.targets * 0, votes.weights), base[-1:]
    totals = _with_base(
        predict(scores.feature_rows(x, None), trees, votes, leaves, classes, "SUM"), base
    )
    if labels.size == 1:
        return [
            scores.best_labels(labels, totals),
            ir.cast(scores.transformed(totals, post_transform), FLOAT32),
        ]
    chances = post_transform == "NONE" and bool((votes.weights >= 0).all())
    return scores.classified(labels, totals, post_transform, chances=chances)


@lowers("TreeEnsemble", domain=ML)
def tree_ensemble(
    x: Value,
    *,
    n_targets: Count,
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    post_transform: Literal[0, 1, 2, 3, 4] = 0,
    **lists: Any,
) -> Value:
    columns = _Columns(lists)
    tests = columns.take("nodes_modes")
    count = len(tests)

    def children(side: str) -> Array:
        numbers = columns.take(f"nodes_{side}nodeids", INT64, count)
        return np.where(columns.take(f"nodes_{side}leafs", BOOL, count), ~numbers, numbers)

    members = columns.take("membership_values", FLOAT64)
    sets = [part[~np.isnan(part)] for part in np.split(members, np.flatnonzero(np.isnan(members)))]
    trees = Trees(
        tests,
        columns.take("nodes_featureids", INT64, count),
        columns.take("nodes_splits", FLOAT64, count),
        children("true"),
        children("false"),
        columns.take("nodes_missing_value_tracks_true", BOOL, count, optional=True),
        columns.take("tree_roots"),
        sets,
    )
    targets = columns.take("leaf_targetids")
    votes = Votes(
        np.arange(len(targets)), targets, columns.take("leaf_weights", FLOAT64, len(targets))
    )
    columns.finish()
    aggregate = get_args(Aggregate)[aggregate_function]
    totals = predict(scores.feature_rows(x, None), trees, votes, len(targets), n_targets, aggregate)
    return scores.transformed(totals, get_args(Transform)[post_transform])
