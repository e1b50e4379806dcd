"""What passed checks and taken branches prove about dims."""

from __future__ import annotations

from castiron.ir import dims
from castiron.ir.dims import Atom, Dim, Expr


class Facts:
    """Equalities that hold at one point of a program, kept as replacements for atoms."""

    def __init__(self, inherited: Facts | None = None) -> None:
        self._replacements: dict[Atom, Dim] = dict(inherited._replacements) if inherited else {}

    def __bool__(self) -> bool:
        return bool(self._replacements)

    def apply(self, dim: Dim) -> Dim:
        # One replacement can expose another, and each removes an atom, so this ends.
        for _ in range(len(self._replacements)):
            dim, before = dims.substitute(dim, self._replacements), dim
            if dim == before:
                break
        return dim

    def assume(self, condition: Dim) -> None:
        condition = self.apply(condition)
        for part in dims.operands_of(condition, "min"):
            if dims.upper_bound(part) == 1:
                self.assume(part)
        for difference in dims.operands_of(condition, "is_zero"):
            self._assume_zero(difference)
        for margin in dims.operands_of(condition, "nonnegative"):
            if isinstance(clamped := dims.maximum(margin, 0), Atom) and clamped != margin:
                self._replacements[clamped] = margin
        self._assume_zero(self.apply(condition) - 1)

    def _assume_zero(self, difference: Dim) -> None:
        if not isinstance(difference, Expr):
            return
        # Only the newest atom may be solved for, so that no replacement leads back to itself.
        newest = max(difference.atoms, key=lambda atom: atom.serial)
        factor = difference.terms.get((newest,), 0)
        rest = difference - factor * newest
        if factor and newest not in dims.atoms_of(rest) and rest % factor == 0:
            self._replacements[newest] = -rest // factor
