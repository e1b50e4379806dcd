"""Plans and writes a nest of loops: which axes merge, and which one runs along the vector."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from castiron.base.dtypes import FLOAT32, INT8, UINT8, DType
from castiron.codegen import Function, Val
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape, Symbol
from castiron.ir.primitives.elementwise import is_costly
from castiron.ir.primitives.views import delinearize, linearize
from castiron.kernels.access import LONGEST_SHUFFLED_STEP
from castiron.kernels.terms import Compute, Guarded, Load, Lookup, Reduction, Term, any_index

Range = tuple[Val | Dim, Val | Dim]
_CYCLES_TO_TRANSPOSE = 40
_MOST_WIDENED_TERMS, _MOST_LIGHT_TERMS = 40, 4


class Axis:
    """One loop. With lanes, it counts whole vectors, and the last of them may be partly masked."""

    def __init__(self, fn: Function, extent: Dim, lanes: int = 1, *, light: bool = False) -> None:
        """A `light` body is worth writing twice, so that only the last step computes a mask."""
        self._fn, self.extent, self.lanes, self._light = fn, extent, lanes, light
        self.steps = dims.ceildiv(extent, lanes)
        self.counter = Symbol.below(self.steps)
        self.lane: Dim = fn.indices.lanes(range(lanes)) if lanes > 1 else 0
        if isinstance(self.lane, Symbol) and extent % lanes != 0:  # Those past it are masked.
            self.lane.limit = extent - self.counter * lanes
        self.index: Dim = self.counter * lanes + self.lane

    def run(self, body: Callable[[Val | None], None], part: Range | None = None) -> None:
        """Call `body` with a mask, or None for all lanes, at each step or those in `part`."""
        fn, (start, end) = self._fn, part or (0, self.steps)
        whole = self.extent // self.lanes
        # With mask registers a masked vector costs little more, so one copy of the code serves.
        always_masked = self.lanes > 1 and whole != self.steps and fn.target.has_mask_registers
        always_masked &= not self._light
        if whole == self.steps or always_masked:
            with fn.loop(end, start) as counter:
                fn.indices.bind(self.counter, counter)
                body(self._mask() if always_masked else None)
            return
        if whole != 0:
            with fn.loop(fn.number(end).min(whole), start) as counter:
                fn.indices.bind(self.counter, counter)
                body(None)
        with fn.when((fn.number(end) > whole) & (fn.number(start) <= whole)):
            fn.indices.bind(self.counter, fn.number(whole))
            body(self._mask())

    def _mask(self) -> Val:
        return self._fn.first_lanes(self.extent - self.counter * self.lanes, self.lanes)


class BlockedAxis(Axis):
    """A loop without lanes that goes block by block, and calls `flush` with each block's length."""

    def __init__(self, fn: Function, extent: Dim, block: int) -> None:
        super().__init__(fn, dims.ceildiv(extent, block))
        self._whole, self._block, self.within = extent, block, Symbol.below(block)
        self.index = self.counter * block + self.within
        self.flush: Callable[[Dim], None] = lambda length: None

    def run(self, body: Callable[[Val | None], None], part: Range | None = None) -> None:
        def run_block(_: Val | None) -> None:
            length = dims.minimum(self._whole - self.counter * self._block, self._block)
            length = self._whole if self.steps == 1 else length
            with self._fn.loop(length) as within:
                self._fn.indices.bind(self.within, within)
                body(None)
            self.flush(length)

        super().run(run_block, part)


@dataclass
class _Run:
    """Axes that one loop covers, outermost first."""

    axes: list[int]
    innermost: Symbol
    extent: Dim
    is_row: bool = False


@dataclass
class _Option:
    run: _Run | None
    lanes: int
    cycles: float
    transposed: bool = False


class Nest:
    """Loops that visit each index of `shape` once, arranged to suit the terms that they evaluate.

    Axes that a reduction does not depend on (the row of a softmax) go innermost, so that it is
    computed once for all of them.
    """

    def __init__(
        self,
        fn: Function,
        shape: Shape,
        order: Sequence[int],
        terms_at: Callable[[Shape], Sequence[Term]],
        *,
        may_vectorise: bool = True,
        may_transpose: bool = False,
        accumulates: bool = False,
    ) -> None:
        """With `may_transpose` the last term is the destination."""
        factors = _factorise(shape, terms_at)
        starts = list(itertools.accumulate(map(len, factors), initial=0))

        def joined(index: Shape) -> Shape:
            return tuple(
                linearize(index[at : at + len(sizes)], sizes)
                for at, sizes in zip(starts, factors, strict=False)
            )

        shape = tuple(size for sizes in factors for size in sizes)
        order = [part for axis in order for part in range(starts[axis], starts[axis + 1])]
        probe = any_index(shape)
        roots = terms_at(joined(probe))
        runs = _merge(shape, order, probe, roots)
        options = [_Option(None, 1, sum(_cost(fn, root, None, 1) for root in roots))]
        transposes = may_transpose and not any(run.is_row for run in runs)
        for run in runs if may_vectorise else ():
            if transposes and run is not runs[-1] and _is_dense(roots[-1], run, runs[-1]):
                lanes = fn.target.lanes()
                turning = _CYCLES_TO_TRANSPOSE / (_used(run, lanes) * _used(runs[-1], lanes))
                reading = sum(_cost(fn, root, run, lanes) for root in roots[:-1])
                options.append(_Option(run, lanes, reading + turning, transposed=True))
            lanes = _lanes(fn, run.extent)
            options.append(_Option(run, lanes, sum(_cost(fn, root, run, lanes) for root in roots)))
        best = min(reversed(options), key=lambda x: x.cycles)  # Of equals, the one furthest inside.
        self.cycles_per_element, lanes = best.cycles, best.lanes
        light = False
        if best.run and not best.transposed:
            along = [t for root in roots for t in root.walk() if best.run.innermost in t.symbols]
            lanes *= _widening(fn, along, best.run, lanes, accumulates)
            light = len(along) <= _MOST_LIGHT_TERMS and dims.estimate(best.run.extent) > 4 * lanes
        self.axes = [
            Axis(fn, run.extent, lanes if run is best.run else 1, light=light) for run in runs
        ]
        if best.transposed:
            self.axes[-1] = BlockedAxis(fn, runs[-1].extent, lanes)
        self.lanes = lanes
        self.row_axes = sum(run.is_row for run in runs)
        index: dict[int, Dim] = {}
        for run, axis in zip(runs, self.axes, strict=True):
            sizes = [shape[member] for member in run.axes]
            index |= zip(run.axes, delinearize(axis.index, sizes), strict=True)
        self.index = joined(tuple(index.get(axis, 0) for axis in range(len(shape))))


def _factorise(shape: Shape, terms_at: Callable[[Shape], Sequence[Term]]) -> list[Shape]:
    """Each axis as the axes that a reshape has merged into it, so that no index needs dividing."""
    probe = any_index(shape)
    used = {dim for root in terms_at(probe) for term in root.walk() for dim in term.own_dims()}
    quotients = {dims.operands_of(atom, "floordiv") for dim in used for atom in dims.atoms_of(dim)}
    factors: list[Shape] = []
    for at, size in zip(probe, shape, strict=True):
        sizes: Shape = (size,)
        divisors = (pair[1] for pair in quotients if pair and pair[0] == at)
        for divisor in sorted(divisors, key=lambda dim: (-dims.estimate(dim), str(dim))):
            if (outer := dims.floordiv(sizes[-1], divisor)) * divisor == sizes[-1]:
                sizes = (*sizes[:-1], outer, divisor)
        factors.append(sizes)
    return factors


def _merge(shape: Shape, order: Sequence[int], probe: Shape, roots: Sequence[Term]) -> list[_Run]:
    used = {dim for root in roots for term in root.walk() for dim in term.own_dims()}
    outermost = [term for root in roots for term in root.walk(into_reductions=False)]
    reductions = [term for term in outermost if isinstance(term, Reduction)]
    runs: list[_Run] = []
    for axis in order:
        symbol, size = probe[axis], shape[axis]
        if not isinstance(symbol, Symbol):
            continue
        if runs and all(_continues(dim, runs[-1].innermost, symbol, size) for dim in used):
            last = runs[-1]
            last.axes, last.innermost, last.extent = [*last.axes, axis], symbol, last.extent * size
        else:
            runs.append(
                _Run([axis], symbol, size, any(symbol not in r.symbols for r in reductions))
            )
    return sorted(runs, key=lambda run: run.is_row)


def _continues(dim: Dim, outer: Symbol, inner: Symbol, inner_extent: Dim) -> bool:
    """Whether a step of `outer` moves `dim` exactly as far as a whole pass of `inner`."""
    step = dims.coefficient(dim, inner)
    if step is None or outer in dims.atoms_of(step):
        return False
    return dims.coefficient(dim, outer) == step * inner_extent


def _widening(fn: Function, terms: Sequence[Term], run: _Run, lanes: int, accumulates: bool) -> int:
    """How many times more lanes suit a dense axis: to fill registers, or so as not to wait."""
    # Rows that are looked up and summed are best read whole, so that each is fetched once.
    rows = [t for t in terms if isinstance(t, Lookup) and run.innermost not in t.index.symbols]
    dense = all(
        isinstance(t, Compute | Reduction)
        or t in rows
        or (isinstance(t, Load) and _runs_along(t.offset, run.innermost))
        for t in terms
    )
    if not (terms and dense and len(terms) < _MOST_WIDENED_TERMS):
        return 1
    chained = accumulates or any(
        isinstance(t, Reduction) or (isinstance(t, Compute) and is_costly(t.op)) for t in terms
    )
    long = (
        run.extent >= (4 if rows else 12) * lanes
        if isinstance(run.extent, int)
        else dims.estimate(run.extent) > 64 * lanes
    )
    widest = max(t.dtype.itemsize for t in terms)
    # Bytes are stored fastest by whole registers.
    narrows = widest == FLOAT32.itemsize and any(
        isinstance(t, Compute) and t.dtype in (INT8, UINT8) for t in terms
    )
    if (chained or narrows) and long:
        return fn.target.vector_registers // 8
    return max(_lanes(fn, run.extent, np.dtype(f"u{widest}")) // lanes, 1)


def _runs_along(offset: Dim, symbol: Symbol) -> bool:
    """Whether it takes single steps, unless a broadcast turns out to hold it still."""
    step = dims.coefficient(offset, symbol)
    return step is not None and dims.lower_bound(step) >= 0 and dims.upper_bound(step) == 1


def _is_dense(destination: Term, outer: _Run, inner: _Run) -> bool:
    (offset,) = destination.own_dims()
    return (
        dims.coefficient(offset, inner.innermost) == 1
        and dims.coefficient(offset, outer.innermost) is not None
    )


def _used(run: _Run, lanes: int) -> float:
    """How many lanes of a vector along `run` are on, on average."""
    extent = dims.estimate(run.extent)
    return extent / -(-extent // lanes)


def _lanes(fn: Function, extent: Dim, dtype: DType = FLOAT32) -> int:
    return min(fn.target.lanes(dtype), 1 << (max(dims.upper_bound(extent), 2) - 1).bit_length())


def _cost(fn: Function, root: Term, run: _Run | None, lanes: int) -> float:
    """Rough cycles for each element, if the vector runs along `run`."""
    symbol = run.innermost if run else None
    extent = dims.estimate(run.extent) if run else 1
    vectors_per_element = -(-extent // lanes) / extent
    terms = list(root.walk(into_reductions=False))
    scattered = {t.symbol for t in terms if isinstance(t, Lookup) and symbol in t.index.symbols}
    cycles = 0.0
    for term in terms:
        if isinstance(term, Reduction):
            cycles += _reduction_cost(fn, term, run, lanes) / vectors_per_element
        elif isinstance(term, Load):
            jumps = not scattered.isdisjoint(term.symbols) or _jumps(term.offset, symbol, lanes)
            step = (
                dims.coefficient(term.offset, symbol)
                if symbol is not None and scattered.isdisjoint(term.symbols)
                else None
            )
            shuffled = isinstance(step, int) and 1 < step <= LONGEST_SHUFFLED_STEP
            cycles += 6 if shuffled else 2 * lanes if jumps else 0.5
        elif isinstance(term, Compute):
            cycles += 5 if is_costly(term.op) else 0.5
        elif isinstance(term, Guarded):
            cycles += 1
    return cycles * vectors_per_element


def _reduction_cost(fn: Function, term: Reduction, run: _Run | None, lanes: int) -> float:
    count = dims.estimate(dims.product(term.shape))
    if run and run.innermost in term.symbols:
        return count * _cost(fn, term.sample, run, lanes)
    own = Nest(fn, term.shape, range(len(term.shape)), lambda index: [term.element(index)])
    cycles = count * own.cycles_per_element + 10 * (own.lanes > 1)
    return cycles / dims.estimate(run.extent) if run else cycles


def _jumps(offset: Dim, symbol: Symbol | None, lanes: int) -> bool:
    """Whether the lanes of a vector along `symbol` are not side by side in memory."""
    if symbol is None:
        return False
    step = dims.coefficient(offset, symbol)
    if step is None:
        lane = Symbol.below(lanes)
        step = dims.coefficient(
            dims.substitute(offset, {symbol: Symbol("block") * lanes + lane}), lane
        )
    return step is None or dims.lower_bound(step) < -1 or dims.upper_bound(step) > 1
