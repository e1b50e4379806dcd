"""The transforms of Winograd's minimal filtering F(m, r), which gives m outputs of an r-tap filter.

They are Cook-Toom's: evaluate at 0, at pairs of points ±p and at infinity, multiply, interpolate.
Keeping each pair together lets both of its rows share their even and odd halves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from castiron.base.dtypes import Array
from castiron.codegen import Val

# Points whose product is 1 keep the powers small, and lose less accuracy than 1, 2, 3.
_POINTS = {4: (1.0,), 6: (0.5**0.5, 2**0.5), 8: (0.5, 1.0, 2.0)}
SIZES = tuple(_POINTS)


@dataclass(frozen=True)
class Transform:
    outputs: int
    taps: int

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def _points(self) -> tuple[float, ...]:
        return _POINTS[self.size]

    def filter_matrix(self) -> Array:
        """[size, taps]: it takes a filter to what multiplies the transformed input."""
        if self.taps == 1:
            return np.ones((1, 1))
        points = np.array([0, *(sign * point for point in self._points for sign in (1, -1))])
        scales = [np.prod(point - np.delete(points, i)) for i, point in enumerate(points)]
        finite = points[:, None] ** np.arange(self.taps) / np.array(scales)[:, None]
        return np.vstack([finite, np.eye(self.taps)[-1]])

    def of_input(self, x: Sequence[Val]) -> list[Val]:
        if self.taps == 1:
            return list(x)
        squares = [point * point for point in self._points]
        everywhere = polynomial.polyfromroots(squares)
        result = [_dot(everywhere, x[0::2])]
        for i, point in enumerate(self._points):
            elsewhere = polynomial.polyfromroots(np.delete(squares, i))
            even, odd = _dot(elsewhere, x[2::2]), _dot(elsewhere, x[1::2])
            result += [odd.fma(point, even), odd.fma(-point, even)]
        return [*result, _dot(everywhere, x[1::2])]

    def to_output(self, y: Sequence[Val]) -> list[Val]:
        if self.taps == 1:
            return list(y)
        pairs = list(zip(y[1:-1:2], y[2:-1:2], strict=True))
        halves = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
        result = []
        for power in range(self.outputs):
            ends = [y[0]] * (power == 0) + [y[-1]] * (power == self.outputs - 1)
            factors = [point**power for point in self._points] + [1.0] * len(ends)
            result.append(_dot(factors, halves[power % 2] + ends))
        return result


def _dot(factors: Sequence[float] | Array, values: Sequence[Val]) -> Val:
    """The sum of products, starting from the last, whose factor is often 1."""
    *pairs, (factor, value) = zip(factors, values, strict=False)
    total = value if factor == 1 else value * factor
    for factor, value in pairs:
        total = value + total if factor == 1 else value.fma(factor, total)
    return total
