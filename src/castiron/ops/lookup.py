"""Searches in constant tables. What is not found gets the table's length."""

from collections.abc import Sequence

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT64, INT64, STRING, Array, is_float
from castiron.ir import Value
from castiron.ops.casting import is_nan, widen

_SPARSEST_TABLE = 16


def _comparable(x: Value) -> Value:
    """Integers that are equal where the elements are, with all NaNs alike."""
    if x.dtype == STRING:
        return ir.bitcast(x, INT64)
    x = widen(x)
    if not is_float(x.dtype):
        return ir.cast(x, INT64)
    return ir.where(is_nan(x), -1, ir.bitcast(ir.cast(x, FLOAT64) + 0.0, INT64))


def find(keys: Value, x: Value) -> Value:
    """For each element of `x`, the last position at which the constant vector `keys` has it."""
    ir.require_one_dtype(keys, x)
    return _search(np.asarray(ir.known_data(_comparable(keys))), _comparable(x))


def _search(keys: Array, x: Value) -> Value:
    """In a table if the keys are close together, and otherwise by halving, without branches."""
    if not len(keys):
        return ir.full(x.shape, 0, INT64)
    low, high = int(keys.min()), int(keys.max())
    if high - low < _SPARSEST_TABLE * len(keys):
        table = np.full(high - low + 2, len(keys))
        last = np.zeros_like(table)  # NumPy does not promise which of two assignments wins.
        np.maximum.at(last, keys - low, np.arange(len(keys)))
        table[keys - low] = last[keys - low]
        at = ir.where((x >= low) & (x <= high), x - low, len(table) - 1)
        return ir.gather(ir.constant(table, INT64), (None,), at)
    order = np.argsort(keys, kind="stable")
    ordered, at, remaining = ir.constant(keys[order]), ir.full(x.shape, 0, INT64), len(keys)
    while remaining > 1:
        further = at + remaining // 2
        at = ir.where(ir.gather(ordered, (None,), further) <= x, further, at)
        remaining -= remaining // 2
    found = ir.equal(ir.gather(ordered, (None,), at), x)
    return ir.where(found, ir.gather(ir.constant(order, INT64), (None,), at), len(keys))


def find_rows(table: Array, columns: Sequence[Value]) -> Value:
    """Which row of an integer matrix each tuple is. Its beginning so far is kept as one number."""
    known, sought = np.zeros(len(table), INT64), ir.scalar(0)
    for column, x in zip(table.T, columns, strict=True):
        tokens, numbers = np.unique(column, return_inverse=True)
        prefixes, known = np.unique(known * (len(tokens) + 1) + numbers, return_inverse=True)
        sought = _search(prefixes, sought * (len(tokens) + 1) + _search(tokens, x))
    return _search(known, sought)
