"""Writes the code for terms."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from castiron.base.dtypes import BOOL, FLOAT32, FLOAT64, is_float
from castiron.codegen import Val, Variable
from castiron.codegen.vector_math import OPERATIONS
from castiron.ir import dims
from castiron.ir import primitives as p
from castiron.ir.primitives.contraction import identity_of
from castiron.ir.primitives.indexing import Combiner
from castiron.ir.primitives.views import delinearize
from castiron.kernels import access, terms
from castiron.kernels.kernel import Kernel
from castiron.kernels.nest import Axis, Nest, Range
from castiron.kernels.terms import Reduction, Term

_EXTREMES = {"min": Val.min, "max": Val.max}  # One instruction each, but they can lose a NaN.
_MOST_UNROLLED = 9
_LONGEST_FLOAT32_SUM = 512
"""Longer sums move to a float64 total at this interval, so that the error does not grow."""

Consumer = Callable[[Val, Val | None], None]
"""Takes a value, and the mask of its lanes."""
Watcher = Callable[[dims.Shape, Val, Val | None], None]
"""Sees each element of a reduction, with its index and its mask."""


class Evaluator:
    """Evaluates terms in one scope of a kernel, for the lanes that `mask` leaves on."""

    def __init__(self, k: Kernel, mask: Val | None = None, outer: Evaluator | None = None) -> None:
        self.k, self.mask = k, mask
        self.known: ChainMap[Term, Val] = outer.known.new_child() if outer else ChainMap()

    def __call__(self, term: Term) -> Val:
        if term not in self.known:
            self.known[term] = self._evaluate(term)
        return self.known[term]

    def _evaluate(self, term: Term) -> Val:
        k = self.k
        match term:
            case terms.Literal():
                return k.constant(term.number, term.dtype)
            case terms.Index():
                return k.number(term.dim, term.dtype)
            case terms.Scalar():
                with k.at_entry():
                    return k.pointer(term.start).load()
            case terms.Load():
                return access.load(k, k.pointer(term.start), term.offset, self.mask)
            case terms.Compute(op=p.Elementwise(operation)):
                return OPERATIONS[operation](*map(self, term.operands))
            case terms.Compute(op=p.Cast()):
                return self(term.operands[0]).cast(term.dtype)
            case terms.Compute(op=p.Bitcast()):
                return self(term.operands[0]).bitcast(term.dtype)
            case terms.Lookup():
                k.indices.bind(term.symbol, self(term.index))
                return self(term.body)
            case terms.Guarded():
                return self._guarded(term)
            case terms.Mostly():
                return self._mostly(term)
        assert isinstance(term, Reduction)
        return self.reduce(term)

    def _mostly(self, term: terms.Mostly) -> Val:
        k, unusual = self.k, ~self.k.holds(*term.conditions)
        if self.mask is not None and unusual.lanes > 1:
            unusual &= self.mask
        general, usual = (
            partial(Evaluator(k, self.mask, self), x) for x in (term.general, term.usual)
        )
        return k.choose(unusual.any(), general, usual, k.indices.width(term.symbols))

    def _guarded(self, term: terms.Guarded) -> Val:
        k, outside = self.k, self(term.outside)
        holds = k.holds(*term.conditions)
        if holds.lanes == 1:
            inner = Evaluator(k, self.mask, self)
            return k.choose(holds, lambda: inner(term.inside), lambda: outside, outside.lanes)
        inner = Evaluator(k, holds if self.mask is None else holds & self.mask, self)
        assert inner.mask is not None
        if isinstance(load := term.inside, terms.Load) and access.is_masked(k, load):
            return holds.select(inner(load), outside)
        return k.choose(
            inner.mask.any(), lambda: holds.select(inner(term.inside), outside), lambda: outside
        )

    def loop(
        self,
        axes: Sequence[Axis],
        root: Term,
        consume: Consumer,
        parts: Mapping[Axis, Range] | None = None,
    ) -> None:
        """Hand `consume` the value of `root` and its mask, at each step of nested loops."""
        self.within(axes, root, lambda inner: consume(inner(root), inner.mask), parts or {})

    def within(
        self,
        axes: Sequence[Axis],
        root: Term,
        body: Callable[[Evaluator], None],
        parts: Mapping[Axis, Range],
        deeper: Sequence[Axis] = (),
    ) -> None:
        """Run `body`, which loops over `deeper`, at each step of nested loops.

        Each reduction in `root` is computed outside the loops that it does not depend on.
        """
        inner_symbols = dims.symbols_of(axis.index for axis in (*axes, *deeper))
        reductions = [t for t in root.walk(into_reductions=False) if isinstance(t, Reduction)]
        for term in sorted(reductions, key=Term.size) if inner_symbols else ():
            if inner_symbols.isdisjoint(term.symbols):
                self(term)

        def step(mask: Val | None) -> None:
            inner = Evaluator(self.k, mask if axes[0].lanes > 1 else self.mask, self)
            inner.within(axes[1:], root, body, parts, deeper)

        if axes:
            axes[0].run(step, parts.get(axes[0]))
        else:
            body(self)

    def reduce(self, term: Reduction, watch: Watcher = lambda *_: None) -> Val:
        k, outer_lanes = self.k, self.k.indices.width(term.symbols)
        count = dims.product(term.shape)
        if isinstance(count, int) and 0 < count <= _MOST_UNROLLED:
            indices = [delinearize(i, term.shape) for i in range(count)]
            values = [self(term.element(index)) for index in indices]
            for index, value in zip(indices, values, strict=True):
                watch(index, value, self.mask)
            return _combine_all(term.combiner, values)

        nest = Nest(
            k,
            term.shape,
            range(len(term.shape)),
            lambda index: [term.element(index)],
            may_vectorise=outer_lanes == 1,
            accumulates=True,
        )
        total = _Accumulator(k, term, max(outer_lanes, nest.lanes), folds=nest.lanes > 1)
        inner = Evaluator(k, self.mask if outer_lanes > 1 else None, self)
        element, (first, *rest) = term.element(nest.index), nest.axes

        def add(value: Val, mask: Val | None) -> None:
            watch(nest.index, value, mask)
            total.add(value, mask)

        if term.combiner != "add" or term.dtype != FLOAT32 or _is_short(count, nest.lanes):
            inner.loop(nest.axes, element, add)
            return total.result()

        wide = k.variable(k.constant(0, FLOAT64, outer_lanes))
        inner_steps = dims.estimate(dims.product(axis.steps for axis in rest))
        interval = max(_LONGEST_FLOAT32_SUM // inner_steps, 1)
        with k.loop(first.steps, step=interval) as start:
            total.reset()
            part = start, (start + interval).min(first.steps)
            inner.loop(nest.axes, element, add, {first: part})
            wide.add(total.result().cast(FLOAT64))
        return wide.get().cast(FLOAT32)


def _pairwise(combine: Callable[[Val, Val], Val], values: Sequence[Val]) -> Val:
    while len(values) > 1:
        values = [*values[2:], combine(*values[:2])]
    return values[0]


def _any_nan(values: Sequence[Val]) -> Val:
    return _pairwise(lambda a, b: a | b, [value.is_nan() for value in values])


def _combine_all(combiner: Combiner, values: Sequence[Val]) -> Val:
    if is_float(values[0].dtype) and combiner in _EXTREMES:
        return _any_nan(values).select(math.nan, _pairwise(_EXTREMES[combiner], values))
    return _pairwise(OPERATIONS[combiner], values)


def _is_short(count: dims.Dim, lanes: int) -> bool:
    return dims.upper_bound(count) <= _LONGEST_FLOAT32_SUM * lanes


class _Accumulator:
    def __init__(self, k: Kernel, term: Reduction, lanes: int, *, folds: bool) -> None:
        """It `folds` if its lanes are parts of one result, and not a result each."""
        self._folds, self._combiner = folds, term.combiner
        self._identity = k.constant(identity_of(term.combiner, term.dtype), term.dtype, lanes)
        self._total = Variable(k, term.dtype, lanes)
        # Watching for NaN on the side leaves one instruction in the chain between iterations.
        extreme = is_float(term.dtype) and term.combiner in _EXTREMES
        self._flags = min(lanes, k.target.lanes(term.dtype)) if folds else lanes
        self._saw_nan = k.variable(k.constant(False, BOOL, self._flags)) if extreme else None
        self.reset()

    def reset(self) -> None:
        self._total.set(self._identity)

    def add(self, value: Val, mask: Val | None) -> None:
        if self._folds and mask is not None:
            value = mask.select(value, self._identity)
        if self._saw_nan:
            pieces = value.pieces(self._flags)  # One comparison tests two of them.
            self._saw_nan.set(self._saw_nan.get() | _any_nan(pieces))
            self._total.set(_EXTREMES[self._combiner](self._total.get(), value))
        else:
            self._total.set(OPERATIONS[self._combiner](self._total.get(), value))

    def result(self) -> Val:
        total = self._total.get()
        if not self._saw_nan:
            return total.fold(OPERATIONS[self._combiner]) if self._folds else total
        if not self._folds:
            return self._saw_nan.get().select(math.nan, total)
        return self._saw_nan.get().any().select(math.nan, total.fold(_EXTREMES[self._combiner]))
