"""Ensembles of decision trees, reduced to the one test that the kernel knows: x <= threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, TypeAlias

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT64, INT64, Array, DType, bits_of
from castiron.base.errors import ModelError
from castiron.ir import Value, dims
from castiron.ir.primitives import Forest
from castiron.ir.primitives.contraction import identity_of
from castiron.ir.primitives.indexing import COMBINERS, Combiner
from castiron.ops.casting import is_nan

Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]
_COMBINER_OF: dict[str, Combiner] = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}


class Test(IntEnum):
    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


@dataclass(frozen=True)
class Trees:
    """Arrays with an entry for each inner node. Where a node is named, ~i stands for leaf i."""

    tests: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    roots: Array
    members: Sequence[Array] = ()
    """The set of each `Test.MEMBER`, in order."""


@dataclass(frozen=True)
class Votes:
    """Arrays with an entry for each weight that a leaf gives to a target."""

    leaves: Array
    targets: Array
    weights: Array


def predict(
    x: Value, trees: Trees, votes: Votes, leaves: int, targets: int, aggregate: Aggregate
) -> Value:
    """[rows, targets], in the dtype of `x`."""
    owners = _owners(trees, leaves)
    for name, values, end in (("leaf", votes.leaves, leaves), ("target", votes.targets, targets)):
        if len(values) and not 0 <= values.min() <= values.max() < end:
            raise ModelError(f"a weight names a {name} that does not exist")
    if trees.features.min(initial=0) < 0:
        raise ModelError("a node tests a negative feature")
    needed = int(trees.features.max(initial=-1)) + 1
    ir.require(
        dims.at_most(needed, x.shape[1]),
        f"the trees need {needed} features, but there are {{}}",
        x.shape[1],
    )
    thresholds, links = _comparisons(trees, x.dtype, needed)
    x = ir.pad(ir.narrow(x, 1, 0, needed), {1: (0, int(not needed))})  # Leaves look at one too.
    if links[:, 0].max(initial=-1) >= needed:  # In the second copy, NaN is below every threshold.
        x = ir.concat([x, ir.where(is_nan(x), -np.inf, x)], 1)

    # In boosting, each tree serves one target, and its leaves need just one weight.
    firsts = np.zeros(len(trees.roots), INT64)
    firsts[owners[votes.leaves]] = votes.targets
    own_trees = owners.min(initial=0) >= 0
    narrow = bool(own_trees and (firsts[owners[votes.leaves]] == votes.targets).all())
    combiner = _COMBINER_OF[aggregate]
    nothing = identity_of(combiner, x.dtype)
    table = np.full((max(leaves, 1), 1 if narrow else targets), nothing, x.dtype)
    columns = np.zeros_like(votes.targets) if narrow else votes.targets
    COMBINERS[combiner].at(table, (votes.leaves, columns), votes.weights.astype(x.dtype))
    # A classifier's leaves are mostly alike, and a small table stays in the cache.
    as_bytes = table.view(f"V{table[0].nbytes}")[:, 0]
    _, distinct, leaf_rows = np.unique(as_bytes, return_index=True, return_inverse=True)
    table = table[distinct]

    def renumbered(nodes: Array) -> Array:
        numbers = np.where(nodes < 0, leaf_rows[np.maximum(~nodes, 0)], nodes + len(table))
        return numbers * len(Forest.Node)

    keys = _keys(x)
    floats = ir.constant(thresholds)
    limits = ir.where(is_nan(floats), 0, _keys(floats))
    features, children = (
        ir.constant(y, keys.dtype) for y in (links[:, :1], renumbered(links[:, 1:]))
    )
    ends = np.arange(len(table))[:, None] * len(Forest.Node) * [0, 0, 1, 1]
    inner = ir.concat([features, ir.unsqueeze(limits, 1), children], 1)
    nodes = ir.concat([ir.constant(ends, keys.dtype), inner], 0)
    starts = ir.constant(np.stack([renumbered(trees.roots), firsts * narrow], 1))
    result = ir.builder().emit(Forest(combiner, targets), keys, nodes, starts, ir.constant(table))
    if combiner != "add":
        return ir.where(ir.equal(result, nothing), 0, result)
    return result / len(trees.roots) if aggregate == "AVERAGE" else result


def _keys(x: Value) -> Value:
    """Unsigned integers in the order of these floats, with NaN last. They compare sooner."""
    bits = ir.bitcast(ir.absolute(x), bits_of(x.dtype))
    middle = 2 ** (8 * x.dtype.itemsize - 1)
    return ir.where(x < 0, middle - bits, middle + bits)


def _owners(trees: Trees, leaves: int) -> Array:
    """Check that every walk ends. Returns each leaf's tree, or -1 if that is not clear."""
    count, children = len(trees.tests), np.stack([trees.if_true, trees.if_false], 1)
    named = np.concatenate([children.ravel(), trees.roots])
    if not len(trees.roots) or not -leaves <= named.min() <= named.max() < count:
        raise ModelError("there is no tree, or one leads to a node that does not exist")
    owners = np.full(count + leaves, -1)  # Leaves are indexed from the end.
    owners[trees.roots] = np.arange(len(trees.roots))
    parents = np.bincount(children[children >= 0], minlength=count)
    # A node is ready once all its parents have been visited, so those in a cycle never are.
    ready, visited = np.flatnonzero(parents == 0), 0
    shared = len(set(trees.roots)) < len(trees.roots)
    while len(ready):
        below, above = children[ready].ravel(), np.repeat(owners[ready], 2)
        shared |= bool(((owners[below] >= 0) & (owners[below] != above)).any())
        owners[below] = above
        shared |= bool((owners[below] != above).any())
        inner = below[below >= 0]
        np.subtract.at(parents, inner, 1)
        ready, visited = np.unique(inner[parents[inner] == 0]), visited + len(ready)
    if visited < count:
        raise ModelError("a tree has a cycle")
    return np.full(leaves, -1) if shared else owners[count:][::-1]


def _bounds(thresholds: Array, dtype: DType) -> tuple[Array, Array]:
    """The largest numbers of `dtype` that are at most, and less than, each threshold."""
    with np.errstate(over="ignore"):
        near = thresholds.astype(dtype)
        lower = np.where(near == -np.inf, np.nan, np.nextafter(near, -np.inf)).astype(dtype)
    return np.where(near > thresholds, lower, near), np.where(near >= thresholds, lower, near)


def _comparisons(trees: Trees, dtype: DType, feature_count: int) -> tuple[Array, Array]:
    """Each node's threshold, and its (feature, next node if that is at most so, next if not)."""
    tests, (at_most, below) = trees.tests, _bounds(trees.thresholds.astype(FLOAT64), dtype)
    if not np.isin(tests, list(Test)).all():
        raise ModelError("a node has an unknown mode")
    upwards = np.isin(tests, (Test.GTE, Test.GT))
    thresholds = np.where(np.isin(tests, (Test.LT, Test.GTE)), below, at_most)
    nan_goes_low = trees.nan_is_true != upwards
    low = np.where(upwards, trees.if_false, trees.if_true)
    high = np.where(upwards, trees.if_true, trees.if_false)
    links = np.stack([trees.features + feature_count * nan_goes_low, low, high], 1)

    added: list[tuple[float, int, int, int]] = []
    sets = iter(trees.members)

    def node(threshold: float, feature: int, if_at_most: int, if_above: int) -> int:
        added.append((threshold, feature, if_at_most, if_above))
        return len(tests) + len(added) - 1

    def search(feature: int, values: Array, inside: int, outside: int) -> int:
        """A balanced tree of comparisons for a sorted set."""
        if not len(values):
            return outside
        middle = len(values) // 2
        (upper,), (lower,) = _bounds(values[middle : middle + 1], dtype)
        smaller, larger = (
            search(feature, part, inside, outside)
            for part in (values[:middle], values[middle + 1 :])
        )
        return node(upper, feature, node(lower, feature, smaller, inside), larger)

    for i in np.flatnonzero(tests >= Test.EQ):
        values = next(sets, None) if tests[i] == Test.MEMBER else trees.thresholds[i : i + 1]
        if values is None:
            raise ModelError("there are fewer sets than nodes that test membership")
        feature, yes, no = trees.features[i], trees.if_true[i], trees.if_false[i]
        negated = tests[i] == Test.NEQ
        inside, outside = (no, yes) if negated else (yes, no)
        found = search(feature, np.unique(values).astype(FLOAT64), inside, outside)
        thresholds[i] = np.inf  # Only NaN is not at most this.
        links[i] = feature, found, yes if trees.nan_is_true[i] or negated else no
    extra = np.array(added, FLOAT64).reshape(-1, 4)
    thresholds = np.concatenate([thresholds, extra[:, 0].astype(dtype)])
    return thresholds, np.concatenate([links, extra[:, 1:].astype(INT64)])
