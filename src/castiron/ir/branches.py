"""Builds `If`: two arms are filled in any order, then joined."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap

from castiron.base.errors import ModelError, OperandError
from castiron.ir import dims
from castiron.ir.building import Scope, builder
from castiron.ir.dims import Dim, Symbol
from castiron.ir.graph import Region, TensorType, Value
from castiron.ir.primitives import If


class Arm:
    """A region that runs only if a condition holds."""

    def __init__(self, condition: Dim) -> None:
        self.condition = condition
        self.scope = Scope(Region(), builder().scope)
        self.scope.facts.assume(condition)
        self.failure: OperandError | None = None
        """Set if the arm can never finish."""
        self._opened = Symbol("marker").serial  # Symbols are numbered in the order of their making.

    @contextmanager
    def building(self) -> Iterator[None]:
        """Append to this arm. An error in operands ends the block and becomes its failure."""
        try:
            with builder().inside(self.scope):
                yield
        except OperandError as error:
            self.failure = error

    def is_local(self, dim: Dim) -> bool:
        """Whether `dim` has no meaning outside the arm."""
        return any(symbol.serial > self._opened for symbol in dims.symbols_of([dim]))

    def forbid(self) -> None:
        """Compile the failure: any run that would enter the arm stops with its message."""
        problem = str(self.failure).replace("{", "{{").replace("}", "}}")
        b = builder()
        source, b.source = b.source, ""  # The failure names its own node.
        b.require(1 - self.condition, problem)
        b.source = source

    def inline(self) -> None:
        """Move the arm into the current region, where its condition is now a fact."""
        scope = builder().scope
        scope.region.nodes += self.scope.region.nodes
        scope.built.update(self.scope.built.maps[0])
        scope.facts = self.scope.facts


def join(arms: Sequence[Arm], results: Sequence[Sequence[Value]]) -> tuple[Value, ...]:
    """The results of whichever of two arms ran. Pairs of results have one dtype and rank."""
    b = builder()
    fresh: dict[tuple[Dim, ...], Symbol] = {}

    def common(sizes: tuple[Dim, ...]) -> Dim:
        for candidate in sizes:
            pairs = zip(arms, sizes, strict=True)
            if not arms[0].is_local(candidate) and all(
                arm.scope.facts.apply(candidate) == arm.scope.facts.apply(size)
                for arm, size in pairs
            ):
                return candidate
        return fresh.setdefault(sizes, Symbol("chosen", 0, max(map(dims.upper_bound, sizes))))

    types = []
    for first, second in zip(*results, strict=True):
        if first.dtype != second.dtype:
            raise ModelError(f"one branch gives {first.type} where the other gives {second.type}")
        shape = tuple(map(common, zip(first.shape, second.shape, strict=True)))
        types.append(TensorType(first.dtype, shape))
    for arm, values in zip(arms, results, strict=True):
        finish(arm.scope, values, types, list(fresh.values()))
    op = If(arms[0].condition, tuple(types), tuple(fresh.values()))
    return b.append(op, regions=tuple(arm.scope.region for arm in arms)).outputs


def either(
    condition: Dim, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """One of two ways to compute the same values, chosen at run time if need be."""
    if isinstance(condition, int):
        return then() if condition else otherwise()
    arms, results = [Arm(condition), Arm(1 - condition)], []
    for arm, build in zip(arms, (then, otherwise), strict=True):
        with builder().inside(arm.scope):
            results.append(build())
    return join(arms, results)


def finish(
    scope: Scope, results: Sequence[Value], types: Sequence[TensorType], free: Sequence[Symbol]
) -> None:
    """Set a region's results, spelled as `types` spells them except for the `free` dims."""
    b = builder()

    def respelled(x: Value, type: TensorType) -> Value:
        sizes = zip(x.shape, type.shape, strict=True)
        return b.retype(x, tuple(own if wanted in free else wanted for own, wanted in sizes))

    with b.inside(scope):
        scope.region.results = tuple(starmap(respelled, zip(results, types, strict=True)))
