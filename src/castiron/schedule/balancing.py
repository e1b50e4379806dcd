"""Scales constant weights for `kernels.balanced`, where that is safe.

The error of a balanced product is relative to all that a row of the left side adds to the result,
and a plain product's to what it adds to one column. For a dense matrix those are alike. With a
sparse one, such as a bank of filters, a small result would drown in the noise of the others.
"""

from dataclasses import dataclass

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64, Array
from castiron.codegen.dot import INT16
from castiron.ir import Value
from castiron.kernels import balanced
from castiron.kernels.product import pack
from castiron.kernels.tile import PAIRED_STEPS, Tile
from castiron.schedule.layout import contiguous

_LEAST_DENSITY = 2 / 3
_NEGLIGIBLE = 2**-6  # Of a column's root mean square.
_WEAKEST_ROW = 2**-3  # Where rows cannot be scaled. The error may grow by its inverse.
_COLUMN_NORM = 65_000  # Times `ROW_NORM`, and rounded, it bounds every partial sum below 2**31.


@dataclass(frozen=True)
class Balanced:
    """weights = by_depth[..., None] * matrix * by_column[..., None, :]."""

    matrix: Array
    by_depth: Array
    by_column: Array

    def operands(self, tile: Tile) -> tuple[Value, Value]:
        """The last two operands of a `BalancedProduct`."""
        paired = self.by_depth.shape[-1] // PAIRED_STEPS * PAIRED_STEPS * tile.paired
        ends_pair = np.zeros_like(self.by_depth)
        ends_pair[..., 1:paired:PAIRED_STEPS] = 1
        firsts, seconds = (self.matrix[..., n:paired:PAIRED_STEPS, :] for n in range(2))
        surplus = np.sum(firsts * seconds, -2, FLOAT64)
        by_depth, by_column = (
            ir.constant(np.stack(rows, -2), FLOAT32)
            for rows in ((self.by_depth, ends_pair), (self.by_column, surplus))
        )
        by_depth = ir.pad(by_depth, {by_depth.rank - 1: (0, balanced.margin(tile))})
        return contiguous(by_depth, axes=2), contiguous(pack(by_column, tile), axes=2)

    def in_shorts(self) -> "Balanced":
        """With the matrix rounded to 16-bit integers, and an even depth."""
        norms = np.sqrt(np.einsum("...ij,...ij->...j", self.matrix, self.matrix))
        peaks = np.maximum(self.matrix.max(-2), -self.matrix.min(-2))
        steps = np.maximum(norms / _COLUMN_NORM, peaks / (np.iinfo(INT16).max - 1))
        shorts = np.rint(self.matrix * _inverse(steps)[..., None, :]).astype(INT16)
        lost = shorts == 0  # Times an infinity, these would give NaN.
        shorts[lost] = np.sign(self.matrix[lost])
        padding = [(0, 0)] * (shorts.ndim - 2) + [(0, shorts.shape[-2] % 2), (0, 0)]
        return Balanced(np.pad(shorts, padding), self.by_depth, self.by_column * steps)


def balance(weights: Array, *, scales_rows: bool = True) -> Balanced | None:
    """[..., depth, columns], scaled by powers of two to rows and columns of a size near 1."""
    with np.errstate(all="ignore"):
        by_column = _sizes(weights, -2)
        matrix = weights * _inverse(by_column)[..., None, :]
        by_depth = _sizes(matrix, -1)
        live = np.count_nonzero(by_depth, -1) * np.count_nonzero(by_column, -1)
        if scales_rows:
            by_depth /= by_depth.max(-1, keepdims=True)  # So that no activation overflows.
            # With random signs, the products of neighbours cancel instead of piling up in the sums.
            by_depth *= np.random.default_rng(0).choice([-1, 1], weights.shape[-2])
            matrix *= _inverse(by_depth)[..., None]
            remaining = _sizes(matrix, -2)
            matrix *= _inverse(remaining)[..., None, :]
            by_column *= remaining
        elif ((by_depth > 0) & (by_depth < _WEAKEST_ROW)).any() or _piles_up(matrix):
            return None
        else:
            by_depth = np.sign(by_depth)
    finite = np.isfinite(by_column).all() and np.isfinite(by_depth).all()
    dense = np.count_nonzero(np.abs(matrix) > _NEGLIGIBLE) > _LEAST_DENSITY * np.sum(live)
    return Balanced(matrix, by_depth, by_column) if finite and dense else None


def _piles_up(matrix: Array) -> bool:
    """Whether columns lean so far to one sign that their surplus is too large."""
    depth = matrix.shape[-2]
    surplus = np.square(matrix.mean(-2)) * depth / PAIRED_STEPS
    return bool(np.mean(np.square(surplus)) > balanced.MOST_SURPLUS * depth)


def _sizes(matrix: Array, axis: int) -> Array:
    """The power of two that is nearest to the root mean square along `axis`, or 0."""
    rows = np.moveaxis(matrix, axis, -1)
    squares = np.einsum("...i,...i->...", rows, rows).astype(FLOAT64)
    doubtful = ~((squares > balanced.SAFE_SQUARES[0]) & (squares < balanced.SAFE_SQUARES[1]))
    squares[doubtful] = np.square(rows[doubtful], dtype=FLOAT64).sum(-1)
    sizes = np.exp2(np.rint(np.log2(squares / rows.shape[-1]) / 2))
    return np.where(squares == 0, 0, np.maximum(sizes, np.finfo(FLOAT32).tiny)).astype(FLOAT32)


def _inverse(sizes: Array) -> Array:
    return np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes != 0)
