"""A tensor as a function from index to value, which makes fusion plain composition.

Reading a value at a symbolic index gives a `Term`: a load if the value is stored, and otherwise its
own computation, on terms for its operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from castiron.base.dtypes import DType
from castiron.ir import dims
from castiron.ir import primitives as p
from castiron.ir.dims import Dim, Shape, Symbol
from castiron.ir.graph import Value
from castiron.ir.primitives.indexing import Combiner
from castiron.ir.primitives.views import linearize
from castiron.kernels.kernel import Address, Strided


@dataclass(eq=False)
class Term:
    dtype: DType

    def parts(self) -> tuple[Term, ...]:
        return ()

    def own_dims(self) -> Shape:
        return ()

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        own = frozenset(dims.symbols_of(self.own_dims()))
        return own.union(*(part.symbols for part in self.parts()))

    def size(self) -> int:
        """Ordered by this, each term follows those that it needs, as a variance does its mean."""
        return len(list(self.walk()))

    def walk(self, *, into_reductions: bool = True) -> Iterator[Term]:
        """This term and all below it, each once."""
        seen, pending = {self}, [self]
        while pending:
            term = pending.pop()
            yield term
            if into_reductions or not isinstance(term, Reduction):
                pending += (fresh := [part for part in term.parts() if part not in seen])
                seen.update(fresh)


@dataclass(eq=False)
class Literal(Term):
    number: float


@dataclass(eq=False)
class Given(Term):
    """The result of the kernel that this term is the epilogue of."""


@dataclass(eq=False)
class Index(Term):
    dim: Dim

    def own_dims(self) -> Shape:
        return (self.dim,)


@dataclass(eq=False)
class Load(Term):
    start: Address
    offset: Dim

    def own_dims(self) -> Shape:
        return (self.offset,)


@dataclass(eq=False)
class Scalar(Load):
    """The only element of a tensor, which is safe to read before any loop."""


@dataclass(eq=False)
class Compute(Term):
    op: p.Elementwise | p.Cast | p.Bitcast
    operands: tuple[Term, ...]

    def parts(self) -> tuple[Term, ...]:
        return self.operands


@dataclass(eq=False)
class Guarded(Term):
    """`inside` may be evaluated only where all conditions hold."""

    conditions: Shape
    inside: Term
    outside: Term

    def parts(self) -> tuple[Term, ...]:
        return (self.inside, self.outside)

    def own_dims(self) -> Shape:
        return self.conditions


@dataclass(eq=False)
class Mostly(Term):
    """`general`, or `usual`, which is the same but cheaper, where all conditions hold."""

    conditions: Shape
    usual: Term
    general: Term

    def parts(self) -> tuple[Term, ...]:
        return (self.usual,)

    def own_dims(self) -> Shape:
        return self.conditions


@dataclass(eq=False)
class Lookup(Term):
    """`body`, in which a symbol stands for an index that comes from data."""

    symbol: Symbol
    index: Term
    body: Term

    def parts(self) -> tuple[Term, ...]:
        return (self.index, self.body)


@dataclass(eq=False)
class Reduction(Term):
    combiner: Combiner
    shape: Shape
    element: Callable[[Shape], Term]

    @cached_property
    def sample(self) -> Term:
        return self.element(any_index(self.shape))

    def parts(self) -> tuple[Term, ...]:
        return (self.sample,)


def any_index(shape: Shape) -> Shape:
    return tuple(0 if size == 1 else Symbol.below(size) for size in shape)


def as_literal(value: Value) -> float | None:
    """Scalars such as 0, 0.5 and 6 go into the code. Learnt ones would stop layers sharing it."""
    if value.data is None or value.data.size != 1:
        return None
    number: float = value.data.item()
    return number if not math.isfinite(number) or number * 2 % 1 == 0 else None


class Reader:
    def __init__(self, storage: Callable[[Value], Strided | None], given: Value | None = None):
        self._storage = storage
        self._given = given
        self.given = Given(given.dtype) if given else None
        self._terms: dict[tuple[Value, Shape], Term] = {}

    def values(self) -> list[Value]:
        """All that was read so far."""
        return list(dict.fromkeys(value for value, _ in self._terms))

    def __call__(self, value: Value, index: Shape) -> Term:
        if value is self._given and self.given:
            return self.given
        index = tuple(0 if size == 1 else at for at, size in zip(index, value.shape, strict=True))
        if (value, index) not in self._terms:
            self._terms[value, index] = self._read(value, index)
        return self._terms[value, index]

    def in_memory(self, value: Value, index: Shape) -> Term:
        """Like a call, but a scalar constant is a load too, for kernels that need its address."""
        term = self(value, index)
        while isinstance(term, Literal) and value.data is None:
            value = value.operands[0]
        stored = self._storage(value) if isinstance(term, Literal) else None
        return Load(value.dtype, stored.start, 0) if stored else term

    def _read(self, value: Value, index: Shape) -> Term:
        if (number := as_literal(value)) is not None:
            return Literal(value.dtype, number)
        if stored := self._storage(value):
            kind = Scalar if value.size == 1 else Load
            return kind(value.dtype, stored.start, stored.offset(index))
        assert value.node is not None
        dtype, operands = value.dtype, value.operands
        match op := value.node.op:
            case p.View():
                source = self(operands[0], op.source_index(index, operands[0].shape))
                if isinstance(op, p.Pad) and (conditions := op.inside(index, operands[0].shape)):
                    if op.mode == "constant":
                        return Guarded(dtype, conditions, source, self(operands[1], ()))
                    inner = tuple(at - before for at, before in zip(index, op.before, strict=True))
                    return Mostly(dtype, conditions, self(operands[0], inner), source)
                return source
            case p.Elementwise() | p.Cast() | p.Bitcast():
                return Compute(dtype, op, tuple(self(operand, index) for operand in operands))
            case p.Iota():
                return Index(dtype, index[0])
            case p.FromDims(elements):
                position = linearize(index, op.shape)
                picks = (dim * dims.equal(position, at) for at, dim in enumerate(elements))
                return Index(dtype, dims.total(picks))
            case p.Gather():
                return self._gather(op, operands, index)
            case p.Reduce(combiner, axes):

                def element(position: Shape) -> Term:
                    moved = dict(zip(axes, position, strict=True))
                    return self(operands[0], tuple(moved.get(*pair) for pair in enumerate(index)))

                return Reduction(
                    dtype, combiner, tuple(operands[0].shape[a] for a in axes), element
                )
        raise AssertionError(f"{op} cannot be computed inside another kernel")

    def _gather(self, op: p.Gather, operands: tuple[Value, ...], index: Shape) -> Term:
        data, *indices = operands
        coordinates, lookups = self.addressed(data.shape, op.addressing, indices, index)
        term = self(data, coordinates)
        for symbol, lookup in lookups.items():
            term = Lookup(term.dtype, symbol, lookup, term)
        return term

    def addressed(
        self, shape: Shape, addressing: tuple[int | None, ...], indices: list[Value], index: Shape
    ) -> tuple[Shape, dict[Symbol, Term]]:
        """The coordinates that a gather or scatter touches, and terms for their symbols."""
        given, coordinates, lookups = iter(indices), [], {}
        for size, axis in zip(shape, addressing, strict=True):
            if axis is not None:
                coordinates.append(index[axis])
            elif isinstance(term := self(next(given), index), Index):
                coordinates.append(term.dim)
            else:
                coordinates.append(symbol := Symbol.below(size))
                lookups[symbol] = term
        return tuple(coordinates), lookups


@dataclass(frozen=True)
class PaddedLoad:
    """A load where some conditions hold, and one value everywhere else."""

    load: Load
    conditions: Shape = ()
    fill: Term | None = None


def padded_load(term: Term) -> PaddedLoad | None:
    if isinstance(term, Load):
        return PaddedLoad(term)
    inner = padded_load(term.inside) if isinstance(term, Guarded) else None
    if not (isinstance(term, Guarded) and inner) or inner.fill not in (None, term.outside):
        return None
    return PaddedLoad(inner.load, term.conditions + inner.conditions, term.outside)
