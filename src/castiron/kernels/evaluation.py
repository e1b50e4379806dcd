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
from castiron.ir.primitives.views import delinearize
from castiron.kernels import access, terms
from castiron.kernels.kernel import Kernel
from castiron.kernels.nest import Axis, Nest, Range
from castiron.kernels.terms import Reduction, Term

_MOST_UNROLLED = 9
_LONGEST_FLOAT32_SUM = 512
"""Longer sums move to a float64 total at this interval, so that the error does not grow."""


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
        return self._reduce(term)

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
        return k.choose(
            inner.mask.any(), lambda: holds.select(inner(term.inside), outside), lambda: outside
        )

    def loop(
        self,
        axes: Sequence[Axis],
        root: Term,
        consume: Callable[[Val, Val | None], None],
        parts: Mapping[Axis, Range] | None = None,
    ) -> None:
        """Hand `consume` the value of `root` and its mask, at each step of nested loops."""
        if not axes:
            consume(self(root), self.mask)
            return
        inner_symbols = dims.symbols_of(axis.index for axis in axes)
        reductions = [t for t in root.walk(into_reductions=False) if isinstance(t, Reduction)]
        for term in sorted(
            reductions, key=lambda t: len(list(t.walk()))
        ):  # A mean before a variance.
            if inner_symbols.isdisjoint(term.symbols):
                self(term)

        def body(mask: Val | None) -> None:
            inner = Evaluator(self.k, mask if axes[0].lanes > 1 else self.mask, self)
            inner.loop(axes[1:], root, consume, parts)

        axes[0].run(body, (parts or {}).get(axes[0]))

    def _reduce(self, term: Reduction) -> Val:
        k, combine = self.k, OPERATIONS[term.combiner]
        outer_lanes = k.indices.width(term.symbols)
        count = dims.product(term.shape)
        if isinstance(count, int) and 0 < count <= _MOST_UNROLLED:
            values = [self(term.element(delinearize(i, term.shape))) for i in range(count)]
            while len(values) > 1:
                values = [*values[2:], combine(*values[:2])]
            return values[0]

        nest = Nest(
            k,
            term.shape,
            range(len(term.shape)),
            lambda index: [term.element(index)],
            may_vectorise=outer_lanes == 1,
            accumulates=True,
        )
        total = _Accumulator(k, term, max(outer_lanes, nest.lanes), masked=nest.lanes > 1)
        inner = Evaluator(k, self.mask if outer_lanes > 1 else None, self)
        element, (first, *rest) = term.element(nest.index), nest.axes
        if term.combiner != "add" or term.dtype != FLOAT32 or _is_short(count, nest.lanes):
            inner.loop(nest.axes, element, total.add)
            return total.result() if nest.lanes == 1 else total.folded()

        wide = k.variable(k.constant(0, FLOAT64, total.lanes))
        inner_steps = dims.estimate(dims.product(axis.steps for axis in rest))
        interval = max(_LONGEST_FLOAT32_SUM // inner_steps, 1)
        with k.loop(first.steps, step=interval) as start:
            total.reset()
            inner.loop(
                nest.axes, element, total.add, {first: (start, (start + interval).min(first.steps))}
            )
            wide.add(total.result().cast(FLOAT64))
        return (wide.get() if nest.lanes == 1 else wide.get().fold(combine)).cast(FLOAT32)


def _is_short(count: dims.Dim, lanes: int) -> bool:
    return dims.upper_bound(count) <= _LONGEST_FLOAT32_SUM * lanes


class _Accumulator:
    def __init__(self, k: Kernel, term: Reduction, lanes: int, *, masked: bool) -> None:
        self.lanes, self._masked, self._combiner = lanes, masked, term.combiner
        self._identity = k.constant(identity_of(term.combiner, term.dtype), term.dtype, lanes)
        self._total = Variable(k, term.dtype, lanes)
        # Watching for NaN on the side leaves one instruction in the chain between iterations.
        extreme = is_float(term.dtype) and term.combiner in ("min", "max")
        self._saw_nan = k.variable(k.constant(False, BOOL, lanes)) if extreme else None
        self._pick = Val.min if term.combiner == "min" else Val.max
        self.reset()

    def reset(self) -> None:
        self._total.set(self._identity)

    def add(self, value: Val, mask: Val | None) -> None:
        if self._masked and mask is not None:
            value = mask.select(value, self._identity)
        if self._saw_nan:
            self._saw_nan.set(self._saw_nan.get() | value.is_nan())
            self._total.set(self._pick(self._total.get(), value))
        else:
            self._total.set(OPERATIONS[self._combiner](self._total.get(), value))

    def result(self) -> Val:
        total = self._total.get()
        return self._saw_nan.get().select(math.nan, total) if self._saw_nan else total

    def folded(self) -> Val:
        if not self._saw_nan:
            return self._total.get().fold(OPERATIONS[self._combiner])
        return self._saw_nan.get().any().select(math.nan, self._total.get().fold(self._pick))
