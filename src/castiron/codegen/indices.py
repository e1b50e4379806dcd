"""Turns dims into instructions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING

from castiron.base.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64
from castiron.codegen.values import Val
from castiron.ir import dims
from castiron.ir.dims import Apply, Atom, Dim, Expr, Monomial, Symbol

if TYPE_CHECKING:
    from castiron.codegen.function import Function


class Indices:
    """The values of dims in one function. A symbol bound to a vector makes its users vectors."""

    def __init__(self, fn: Function) -> None:
        self._fn = fn
        self._values: dict[Expr, Val] = {}
        self._own: set[Atom] = set()
        self._lane_numbers: set[Symbol] = set()
        self.fetch: Callable[[Atom], Val | None] = lambda atom: None
        """Supplies an atom in which no symbol is bound here, or declines with None."""
        self.saturating = False
        """Whether arithmetic sticks at the ends of int64, so that an absurd size stays absurd."""

    def bind(self, symbol: Symbol, value: Val) -> Symbol:
        if symbol in self._own:
            self.forget([symbol])
        self._own.add(symbol)
        self._values[symbol] = value
        return symbol

    def name(self, value: Val, limit: Dim) -> Symbol:
        """A dim that stands for `value`, which is at least 0 and below `limit`."""
        return self.bind(Symbol.below(limit), value)

    def lanes(self, numbers: Sequence[int]) -> Symbol:
        """A dim that is one of `numbers` in each lane."""
        symbol = self.name(self._fn.vector(numbers), max(numbers) + 1)
        if list(numbers) == list(range(len(numbers))):
            self._lane_numbers.add(symbol)
        return symbol

    def spacing(self, dim: Dim) -> tuple[Dim, Dim, int] | None:
        """The first lane of a varying dim, the step to the next and the lane count, if even."""
        lane, *others = self.varying(dim)
        step = None if others or lane not in self._lane_numbers else dims.coefficient(dim, lane)
        return None if step is None else (dim - step * lane, step, self._values[lane].lanes)

    def width(self, symbols: Iterable[Symbol]) -> int:
        """The number of lanes of whatever depends on `symbols`."""
        return max((self._values[s].lanes for s in symbols if s in self._values), default=1)

    def varying(self, dim: Dim) -> list[Symbol]:
        """The symbols in `dim` that differ from lane to lane."""
        bound = (symbol for symbol in dims.symbols_of([dim]) if symbol in self._own)
        return [symbol for symbol in bound if self._values[symbol].lanes > 1]

    def forget(self, symbols: Iterable[Symbol]) -> None:
        """Drop what was computed from symbols that now change."""
        changed = set(symbols)
        self._values = {
            dim: old for dim, old in self._values.items() if changed.isdisjoint(dim.atoms)
        }

    def forget_all(self) -> None:
        self._values.clear()

    def forget_below(self, scope: int) -> None:
        self._values = {dim: value for dim, value in self._values.items() if value.scope <= scope}

    def value(self, dim: Dim) -> Val:
        if isinstance(dim, int):
            return self._fn.constant(min(max(dim, dims.INT64_MIN), dims.INT64_MAX))
        if dim not in self._values:
            self._values[dim] = self._atom(dim) if isinstance(dim, Atom) else self._sum(dim)
        return self._values[dim]

    def by_scope(self, expr: Expr) -> list[Val]:
        """Values that add up to `expr`, the outermost first and the constant last."""
        terms = self._terms(expr)
        parts = [reduce(Val.__add__, group) for _, group in itertools.groupby(terms, _scope)]
        return [*parts, self.value(expr.terms[()])] if () in expr.terms else parts

    def _terms(self, expr: Expr) -> list[Val]:
        terms = (self._term(atoms, factor) for atoms, factor in expr.terms.items() if atoms)
        return sorted(terms, key=_scope)

    def _term(self, atoms: Monomial, factor: int) -> Val:
        factors = [self.value(factor)] * (factor != 1) + sorted(map(self.value, atoms), key=_scope)
        if self.saturating and not _fits_int64(factor * dims.product(atoms)):
            scale = self._fn.constant(0, INT32)
            name = "llvm.smul.fix.sat.i64"
            return reduce(lambda a, b: self._fn.call_pure(name, INT64, 1, a, b, scale), factors)
        return reduce(Val.__mul__, factors)

    def _sum(self, expr: Expr) -> Val:
        terms = self._terms(expr)
        if () in expr.terms:
            terms.append(self.value(expr.terms[()]))
        if self.saturating and not _fits_int64(expr):
            return reduce(lambda a, b: a.intrinsic("sadd.sat", b), terms)
        return reduce(Val.__add__, terms)

    def _atom(self, atom: Atom) -> Val:
        if self._own.isdisjoint(atom.atoms) and (fetched := self.fetch(atom)) is not None:
            return fetched
        assert isinstance(atom, Apply), f"the symbol {atom} has no value here"
        first, *rest = operands = [self.value(operand) for operand in atom.operands]
        match atom.operation:
            case "floordiv":
                return self._floordiv(*atom.operands)
            case "min":
                return first.min(*rest)
            case "max":
                return first.max(*rest)
            case "broadcast":
                return reduce(lambda a, b: a.eq(1).select(b, a), operands)
            case "nonnegative":
                return (first >= 0).cast(INT64)
            case "is_zero":
                return first.eq(0).cast(INT64)
        assert atom.operation == "select"
        return first.cast(BOOL).select(*rest)

    def _floordiv(self, dividend: Dim, divisor: Dim) -> Val:
        a, b = self.value(dividend), self.value(divisor)
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            return a >> (divisor.bit_length() - 1)
        if dims.lower_bound(dividend) >= 0 and dims.lower_bound(divisor) >= 0:
            safe = b if dims.lower_bound(divisor) > 0 else b.max(1)
            if not self._own.isdisjoint(dims.atoms_of(dividend)) and (
                a.lanes > 1 or b.literal is None
            ):
                # Exact below 2^50, as any index is. The reciprocal leaves the loop.
                return ((a.cast(FLOAT64) + 0.5) * (1.0 / safe.cast(FLOAT64))).truncated(INT64)
            return (a.cast(UINT64) / safe.cast(UINT64)).cast(INT64)
        if dims.lower_bound(divisor) <= 0:
            a, b = (b < 0).select(-a, a), b.max(-b).max(1)
        # For a negative dividend, ~a is positive and the floor is the complement of ~a / b.
        sign = a >> 63
        return ((a ^ sign).cast(UINT64) / b.cast(UINT64)).cast(INT64) ^ sign


def _scope(value: Val) -> int:
    return value.scope


def _fits_int64(dim: Dim) -> bool:
    return dims.lower_bound(dim) >= dims.INT64_MIN and dims.upper_bound(dim) <= dims.INT64_MAX
