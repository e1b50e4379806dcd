"""Loops over rows that each need statistics first, such as a softmax's or a layer norm's.

Within one row each pass waits for the one before, which leaves the CPU idle if rows are short. So a
block of rows goes through each pass together.
"""

from collections.abc import Callable, Iterator
from functools import partial

from castiron.codegen import Pointer, Val
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape
from castiron.ir.primitives.elementwise import is_costly
from castiron.ir.primitives.views import delinearize, linearize
from castiron.kernels import access
from castiron.kernels.evaluation import Consumer, Evaluator
from castiron.kernels.kernel import Kernel
from castiron.kernels.nest import Nest, Range
from castiron.kernels.terms import Compute, Reduction, Term

_MOST_ROWS = 16
_BLOCK_ELEMENTS = 2**11  # They stay in the first cache from pass to pass.


def has_rows(nest: Nest) -> bool:
    """Whether the vector runs along a row that shares its reductions, and there are several."""
    return 0 < nest.row_axes < len(nest.axes) and any(
        axis.lanes > 1 for axis in nest.axes[-nest.row_axes :]
    )


class RowBlocks:
    """The innermost loops of a nest: one across rows, and those along a row."""

    def __init__(self, k: Kernel, nest: Nest, root: Term) -> None:
        self._k, self._root, self.axes = k, root, nest.axes[-nest.row_axes - 1 :]
        self.across, *self._along = self.axes
        self._length = dims.product(axis.extent for axis in self._along)
        fitting = dims.floordiv(_BLOCK_ELEMENTS, dims.maximum(self._length, 1))
        self.height: Dim = dims.clamp(fitting, 1, _MOST_ROWS)
        self._tables: dict[Term, Pointer] = {}
        """The statistics so far, with an entry for each row of the block."""
        self._elements: dict[Term, Pointer] = {}
        """Costly terms that a reduction has left for the last pass, for the whole block."""
        self._pitch = dims.ceildiv(self._length, k.target.lanes()) * k.target.lanes()

    def run(self, outer: Evaluator, consume: Consumer, part: Range | None) -> None:
        k, (start, end) = self._k, part or (0, self.across.steps)
        with k.loop(end, start, k.number(self.height)) as first:
            block = first, (first + self.height).min(end)
            for term in self._statistics():
                table = k.stack(_MOST_ROWS, term.dtype)
                if self._follows_from_tables(term):
                    table.store(self._for_all_rows(outer, block, term))
                else:
                    self._each_row(outer, block, partial(self._find, term, table))
                self._tables[term] = table
            self._each_row(outer, block, partial(self._finish, consume))

    def _statistics(self) -> list[Term]:
        """The reductions of a row, and the largest terms that they make the same all along it."""
        along = dims.symbols_of(axis.index for axis in self._along)
        largest = _operands(self._root, lambda term: along.isdisjoint(term.symbols))
        found: dict[Term, None] = {}
        for term in (term for term in largest if along.isdisjoint(term.symbols)):
            if reductions := [x for x in _operands(term) if isinstance(x, Reduction)]:
                found |= dict.fromkeys([*reductions, term])
        own = (term for term in found if self.across.counter in term.symbols)
        return sorted(own, key=Term.size)

    def _follows_from_tables(self, term: Term) -> bool:
        operands = _operands(term, self._tables.__contains__)
        return all(x in self._tables or self.across.counter not in x.symbols for x in operands)

    def _for_all_rows(self, outer: Evaluator, block: tuple[Val, Val], term: Term) -> Val:
        """With a row in each lane."""
        evaluate = Evaluator(self._k, None, outer)
        rows = self._k.first_lanes(block[1] - block[0], _MOST_ROWS)
        for statistic in _operands(term, self._tables.__contains__):
            if statistic in self._tables:
                evaluate.known[statistic] = self._tables[statistic].load(_MOST_ROWS, rows)
        return evaluate(term)

    def _each_row(
        self, outer: Evaluator, block: tuple[Val, Val], body: Callable[[Evaluator, Val], None]
    ) -> None:
        def visit(_: Val | None) -> None:
            evaluate = Evaluator(self._k, None, outer)
            row = self._k.number(self.across.counter) - block[0]
            evaluate.known.update({term: table[row] for term, table in self._tables.items()})
            body(evaluate, row)

        self.across.run(visit, block)

    def _find(self, term: Term, table: Pointer, evaluate: Evaluator, row: Val) -> None:
        if not (isinstance(term, Reduction) and (element := self._needed_again(term))):
            table[row] = evaluate(term)
            return
        kept = self._elements[element] = self._k.scratch(self.height * self._pitch, element.dtype)

        def keep(index: Shape, value: Val, mask: Val | None) -> None:
            start = kept + row * self._pitch
            access.store(self._k, start, linearize(index, term.shape), value, mask)

        table[row] = evaluate.reduce(term, keep)

    def _needed_again(self, term: Reduction) -> Term | None:
        """The element of a reduction, if the result takes it too, as with a softmax's weights."""
        if len(self._along) != 1 or dims.product(term.shape) != self._length:
            return None
        element = term.element(delinearize(self._along[0].index, term.shape))
        costly = isinstance(element, Compute) and is_costly(element.op)
        return element if costly and element in self._root.walk(into_reductions=False) else None

    def _finish(self, consume: Consumer, evaluate: Evaluator, row: Val) -> None:
        def write(inner: Evaluator) -> None:
            for element, kept in self._elements.items():
                start, at = kept + row * self._pitch, self._along[0].index
                inner.known[element] = access.load(self._k, start, at, inner.mask)
            consume(inner(self._root), inner.mask)

        evaluate.within(self._along, self._root, write, {})


def _operands(root: Term, is_whole: Callable[[Term], bool] = lambda _: False) -> Iterator[Term]:
    """What `root` is computed from by arithmetic alone, without looking inside whole terms."""
    seen = [root]
    for term in seen:
        if isinstance(term, Compute) and not is_whole(term):
            seen += [part for part in dict.fromkeys(term.parts()) if part not in seen]
        else:
            yield term
