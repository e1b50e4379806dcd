"""Symbolic integers, for the sizes of tensors and the indices into them.

A `Dim` is an `int` or an interned polynomial over atoms, so `a == b` means "provably equal" and
`a != b` means only "not proved". An atom is a run-time `Symbol`, or an operation that polynomials
cannot express. A condition is a dim that is 0 or 1.

There is no atom for the remainder: `a % b` is `a - b * (a // b)`. Splitting an index and joining it
again, as a reshape followed by a load does, then cancels without any rule for it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias
from weakref import WeakValueDictionary

from castiron.base.limits import MAX_DIM

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
TYPICAL_SIZE = 256

Monomial: TypeAlias = tuple["Atom", ...]
Terms: TypeAlias = dict[Monomial, int]

_serials = itertools.count()
_interned: WeakValueDictionary[object, Expr] = WeakValueDictionary()


class Expr:
    """A polynomial that is not a constant, and an interval that holds its value."""

    __slots__ = ("__weakref__", "atoms", "high", "low", "terms")
    terms: Terms
    atoms: frozenset[Atom]
    """Every atom in it, at any depth."""
    low: int
    high: int

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _polynomial(itertools.chain(self.terms.items(), terms_of(other).items()))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        pairs = itertools.product(self.terms.items(), terms_of(other).items())
        return _polynomial((_merge(m, n), c * d) for (m, c), (n, d) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return remainder(self, other)

    def __rmod__(self, other: int) -> Dim:
        return remainder(other, self)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is known only at run time")

    def __repr__(self) -> str:
        return describe(self)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


class Atom(Expr):
    __slots__ = ("serial",)

    def __init__(self, low: int, high: int, operands: Iterable[Dim] = ()) -> None:
        self.serial = next(_serials)
        self.low, self.high = low, high
        self.terms = {(self,): 1}
        self.atoms = frozenset((self,)).union(*map(atoms_of, operands))


class Symbol(Atom):
    """A run-time integer with one definition. The default bounds are those of an input's axis."""

    __slots__ = ("limit", "name")

    def __init__(self, name: str, low: int = 0, high: int = MAX_DIM) -> None:
        super().__init__(low, high)
        self.name = name
        self.limit: Dim | None = None

    @staticmethod
    def below(limit: Dim, name: str = "i") -> Symbol:
        """An index: at least 0 and less than `limit`."""
        symbol = Symbol(name, 0, max(upper_bound(limit) - 1, 0))
        symbol.limit = limit
        return symbol


class Apply(Atom):
    """One of `OPERATIONS` on dims, where it could not be simplified away."""

    __slots__ = ("operands", "operation")

    def __init__(self, operation: str, operands: Shape, low: int, high: int) -> None:
        super().__init__(low, high, operands)
        self.operation, self.operands = operation, operands


def terms_of(dim: Dim) -> Terms:
    if isinstance(dim, Expr):
        return dim.terms
    return {(): dim} if dim else {}


def atoms_of(dim: Dim) -> frozenset[Atom]:
    return dim.atoms if isinstance(dim, Expr) else frozenset()


def symbols_of(dims: Iterable[Dim]) -> set[Symbol]:
    return {atom for dim in dims for atom in atoms_of(dim) if isinstance(atom, Symbol)}


def lower_bound(dim: Dim) -> int:
    return dim.low if isinstance(dim, Expr) else dim


def upper_bound(dim: Dim) -> int:
    return dim.high if isinstance(dim, Expr) else dim


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def total(dims: Iterable[Dim]) -> Dim:
    return _polynomial(term for dim in dims for term in terms_of(dim).items())


def static(dims: Iterable[Dim]) -> tuple[int, ...] | None:
    """`dims` as plain integers, if they all are."""
    dims = tuple(dims)
    sizes = tuple(dim for dim in dims if isinstance(dim, int))
    return sizes if len(sizes) == len(dims) else None


# Polynomials


def _serial(atom: Atom) -> int:
    return atom.serial


def _merge(first: Monomial, second: Monomial) -> Monomial:
    return tuple(sorted(first + second, key=_serial)) if first and second else first + second


def _product_bounds(atoms: Monomial, coefficient: int) -> tuple[int, int]:
    low = high = coefficient
    for atom in atoms:
        corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
        low, high = min(corners), max(corners)
    return low, high


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: Terms = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if not kept:
        return 0
    if len(kept) == 1:
        monomial, coefficient = kept[0]
        if not monomial:
            return coefficient
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    key = frozenset(kept)
    expr = _interned.get(key)
    if expr is None:
        expr = _interned[key] = Expr()
        kept.sort(key=lambda term: (-len(term[0]), [atom.serial for atom in term[0]]))
        expr.terms = dict(kept)
        expr.atoms = frozenset().union(*(atom.atoms for atoms, _ in kept for atom in atoms))
        bounds = [_product_bounds(*term) for term in kept]
        expr.low, expr.high = sum(low for low, _ in bounds), sum(high for _, high in bounds)
    return expr


def _apply(operation: str, operands: Shape, low: int, high: int) -> Dim:
    if low == high:
        return low
    key = (operation, frozenset(operands) if operation in _COMMUTATIVE else operands)
    atom = _interned.get(key)
    if atom is None:
        atom = _interned[key] = Apply(operation, operands, low, high)
    return atom


def operands_of(dim: Dim, operation: str) -> Shape:
    """The operands of `dim` if it is an application of `operation`; otherwise none."""
    return dim.operands if isinstance(dim, Apply) and dim.operation == operation else ()


def coefficient(dim: Dim, symbol: Symbol) -> Dim | None:
    """How much `dim` grows for each step of `symbol`; None unless that is the same at each."""
    slope = []
    for monomial, factor in terms_of(dim).items():
        users = [atom for atom in monomial if symbol in atom.atoms]
        if users == [symbol]:
            slope.append((tuple(atom for atom in monomial if atom is not symbol), factor))
        elif users:
            return None
    return _polynomial(slope)


def substitute(dim: Dim, replacements: Mapping[Atom, Dim]) -> Dim:
    """`dim` with atoms replaced, and simplified again."""
    seen: dict[Expr, Dim] = {}

    def visit(dim: Dim) -> Dim:
        if not isinstance(dim, Expr) or replacements.keys().isdisjoint(dim.atoms):
            return dim
        if dim not in seen:
            seen[dim] = rebuild(dim)
        return seen[dim]

    def rebuild(expr: Expr) -> Dim:
        if isinstance(expr, Atom) and expr in replacements:
            return replacements[expr]
        if isinstance(expr, Apply):
            return OPERATIONS[expr.operation](*map(visit, expr.operands))
        return total(factor * product(map(visit, atoms)) for atoms, factor in expr.terms.items())

    return visit(dim)


def estimate(dim: Dim) -> int:
    """A plausible value, for choosing between ways to compute the same thing."""
    guess = substitute(
        dim, {symbol: min(symbol.high, TYPICAL_SIZE) for symbol in symbols_of([dim])}
    )
    assert isinstance(guess, int)
    return max(guess, 1)


# Proofs


def _lanes_at_the_end(dim: Dim) -> set[Symbol]:
    """Indices that end where another and they together do, as the lanes of a masked vector."""
    symbols = (atom for atom in atoms_of(dim) if isinstance(atom, Symbol))
    limits = {symbol: symbol.limit for symbol in symbols if symbol.limit is not None}
    return {each for each, limit in limits.items() if not atoms_of(limit).isdisjoint(limits)}


def _at_last_indices(dim: Dim, only: set[Symbol] | None = None) -> Dim:
    """An upper bound of `dim` in which each index that only adds to it has its last value."""

    def last(atom: Atom) -> Dim:
        if isinstance(atom, Symbol) and atom.limit is not None and (not only or atom in only):
            return atom.limit - 1
        return atom

    parts = []
    for monomial, factor in terms_of(dim).items():
        grows = factor > 0 and all(atom.low >= 0 for atom in monomial)
        parts.append(factor * product(map(last, monomial) if grows else monomial))
    return total(parts)


def provably_at_most(a: Dim, b: Dim) -> bool:
    excess = a - b
    if lower_bound(excess) > 0:
        return False
    return (
        upper_bound(excess) <= 0
        or b in operands_of(a, "min")
        or a in operands_of(b, "max")
        or upper_bound(_at_last_indices(excess)) <= 0
        or _ends_below(excess, 1)
    )


def _ends_below(dim: Dim, limit: int) -> bool:
    lanes = _lanes_at_the_end(dim)
    return bool(lanes) and upper_bound(_at_last_indices(_at_last_indices(dim, lanes))) < limit


def _is_digit(dim: Dim, base: int) -> bool:
    """Whether it is from 0 up to `base`, for a reason that its interval does not show."""
    return lower_bound(dim) >= 0 and _ends_below(dim, base)


def _without_small_terms(dim: Dim, unit: int) -> Dim | None:
    """`dim // unit`, if the terms that `unit` does not divide cannot change the quotient."""
    terms = terms_of(dim).items()
    rest = _polynomial(term for term in terms if term[1] % unit)
    if lower_bound(rest) // unit != upper_bound(rest) // unit and not _is_digit(rest, unit):
        return None
    whole = _polynomial((atoms, factor // unit) for atoms, factor in terms if factor % unit == 0)
    return whole + lower_bound(rest) // unit


# Operations


def floordiv(a: Dim, b: Dim) -> Dim:
    """Division that rounds down. Dividing by 0 gives an unspecified number, and never traps."""
    if isinstance(b, Expr):
        return _divide_by_expr(a, b)
    if b < 0:
        return floordiv(-a, -b)
    if b == 0:
        return 0
    if isinstance(a, int):
        return a // b
    whole = _polynomial((m, c // b) for m, c in a.terms.items() if c % b == 0 or not m)
    rest = a - whole * b
    if isinstance(rest, int) or _is_digit(rest, b):
        return whole
    for unit in sorted({math.gcd(b, factor) for factor in rest.terms.values()} - {1}, reverse=True):
        if (reduced := _without_small_terms(rest, unit)) is not None:
            return whole + floordiv(reduced, b // unit)
    offset = rest.terms.get((), 0)
    match operands_of(rest - offset, "floordiv"):
        case (inner, int(divisor)):
            return whole + floordiv(inner + offset * divisor, divisor * b)
    return whole + _apply("floordiv", (rest, b), rest.low // b, rest.high // b)


def _divide_monomial(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in divisor:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _divide_one_term(a: Dim, b: Expr) -> Dim:
    """The first term of `a` that the leading term of `b` divides, so divided; or else 0."""
    leading, scale = next(iter(b.terms.items()))
    for atoms, factor in terms_of(a).items():
        if factor % scale == 0 and (cofactor := _divide_monomial(atoms, leading)) is not None:
            return _polynomial([(cofactor, factor // scale)])
    return 0


def _divide_by_expr(a: Dim, b: Expr) -> Dim:
    # Long division by b's leading term. Any quotient is correct; we keep it if it leaves less.
    whole: Dim = 0
    rest = a
    while (step := _divide_one_term(rest, b)) != 0:
        whole, rest = whole + step, rest - step * b
    if len(terms_of(rest)) >= len(terms_of(a)):
        whole, rest = 0, a
    if rest == 0 or (lower_bound(rest) >= 0 and provably_at_most(rest + 1, b)):
        return whole
    if lower_bound(rest) >= 0 and b.low >= 0:
        return whole + _apply("floordiv", (rest, b), 0, upper_bound(rest) // max(b.low, 1))
    reach = max(-lower_bound(rest), upper_bound(rest))
    return whole + _apply("floordiv", (rest, b), -reach, reach)


def ceildiv(a: Dim, b: Dim) -> Dim:
    """Division by a positive number that rounds up."""
    return floordiv(a + b - 1, b)


def remainder(a: Dim, b: Dim) -> Dim:
    """Like `%`, but also for two integers of which the second is the size of an empty axis."""
    return a - b * floordiv(a, b)


def truncdiv(a: Dim, b: Dim) -> Dim:
    """Division by a positive number that rounds towards zero."""
    return select(less(a, 0), -floordiv(-a, b), floordiv(a, b))


def minimum(a: Dim, b: Dim) -> Dim:
    if provably_at_most(a, b):
        return a
    if provably_at_most(b, a):
        return b
    low, high = min(lower_bound(a), lower_bound(b)), min(upper_bound(a), upper_bound(b))
    return _apply("min", (a, b), low, high)


def maximum(a: Dim, b: Dim) -> Dim:
    if provably_at_most(b, a):
        return a
    if provably_at_most(a, b):
        return b
    low, high = max(lower_bound(a), lower_bound(b)), max(upper_bound(a), upper_bound(b))
    return _apply("max", (a, b), low, high)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    """`dim` moved into the range; `high` wins if the range is empty."""
    return minimum(maximum(dim, low), high)


def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, given that they do: any of them that is not 1."""
    parts = [part for dim in dims for part in operands_of(dim, "broadcast") or (dim,)]
    parts = [part for part in dict.fromkeys(parts) if part != 1]
    never_one = [part for part in parts if equal(part, 1) == 0]
    if never_one:
        return min(never_one, key=lambda part: isinstance(part, Expr))
    if len(parts) < 2:
        return parts[0] if parts else 1
    low, high = min(map(lower_bound, parts)), max(map(upper_bound, parts))
    return _apply("broadcast", tuple(parts), low, high)


def nonnegative(dim: Dim) -> Dim:
    if provably_at_most(0, dim):
        return 1
    if provably_at_most(dim, -1):
        return 0
    factors = {abs(factor) for atoms, factor in terms_of(dim).items() if atoms}
    for unit in sorted(factors - {1}, reverse=True):
        if (reduced := _without_small_terms(dim, unit)) is not None:
            return nonnegative(reduced)
    return _apply("nonnegative", (dim,), 0, 1)


def is_zero(dim: Dim) -> Dim:
    if isinstance(dim, int):
        return int(dim == 0)
    if dim.low > 0 or dim.high < 0:
        return 0
    if (dim.low, dim.high) == (0, 1):
        return 1 - dim
    if (dim.low, dim.high) == (-1, 0):
        return 1 + dim
    unit = math.gcd(*(factor for atoms, factor in dim.terms.items() if atoms))
    if dim.terms.get((), 0) % unit:
        return 0
    reduced = floordiv(dim, unit if next(iter(dim.terms.values())) > 0 else -unit)
    return _apply("is_zero", (dim,), 0, 1) if reduced is dim else is_zero(reduced)


def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    if isinstance(condition, int) or if_true == if_false:
        return if_false if condition == 0 else if_true
    if condition == equal(if_true, if_false):
        return if_false
    low = min(lower_bound(if_true), lower_bound(if_false))
    high = max(upper_bound(if_true), upper_bound(if_false))
    return _apply("select", (condition, if_true, if_false), low, high)


def equal(a: Dim, b: Dim) -> Dim:
    return is_zero(a - b)


def at_most(a: Dim, b: Dim) -> Dim:
    return 1 if provably_at_most(a, b) else nonnegative(b - a)


def less(a: Dim, b: Dim) -> Dim:
    return at_most(a + 1, b)


def all_of(*conditions: Dim) -> Dim:
    result: Dim = 1
    for condition in conditions:
        result = minimum(result, condition)
    return result


def any_of(*conditions: Dim) -> Dim:
    result: Dim = 0
    for condition in conditions:
        result = maximum(result, condition)
    return result


def within(dim: Dim, low: Dim, high: Dim) -> Dim:
    return all_of(at_most(low, dim), at_most(dim, high))


OPERATIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "nonnegative": nonnegative,
    "is_zero": is_zero,
    "select": select,
}
_COMMUTATIVE = {"min", "max", "broadcast"}


def describe(dim: Dim, name: Callable[[Symbol], str] = lambda x: x.name, depth: int = 3) -> str:
    """Deep operations are cut short: dims share their parts, so the text could be exponential."""
    if isinstance(dim, int):
        return str(dim)
    if isinstance(dim, Symbol):
        return name(dim)
    if isinstance(dim, Apply):
        parts = (describe(part, name, depth - 1) for part in dim.operands) if depth else ["..."]
        return f"{dim.operation}({', '.join(parts)})"
    text = ""
    for atoms, factor in dim.terms.items():
        factors = [str(abs(factor))] * (abs(factor) != 1 or not atoms)
        factors += [describe(atom, name, depth) for atom in atoms]
        text += (" - " if factor < 0 else " + ") + "*".join(factors)
    return text[3:] if text.startswith(" + ") else "-" + text[3:]
