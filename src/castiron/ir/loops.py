"""Builds `Loop`, finding out which carried values and dims really change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field

from castiron.base.dtypes import INT64
from castiron.base.errors import ModelError, OperandError
from castiron.ir import dims
from castiron.ir.branches import Arm, finish
from castiron.ir.building import builder
from castiron.ir.compute import concat
from castiron.ir.dims import Dim, Shape, Symbol
from castiron.ir.graph import TensorType, Value
from castiron.ir.primitives import Loop, Retype
from castiron.ir.scalars import as_size, from_dims, require, to_dims
from castiron.ir.views import flatten, full, reshape

UNLIMITED = dims.INT64_MAX


@dataclass(frozen=True)
class Step:
    """What one iteration gives."""

    carried: Sequence[Value]
    scanned: Sequence[Value] = ()
    """Stacked over the iterations, along a new first axis."""
    proceed: Dim = 1


Body = Callable[[Dim, list[Value]], Step]
"""Builds an iteration from its number and the carried values. It may be called several times."""


class BodyError(OperandError):
    """The body of a loop can never finish its first iteration."""

    def __init__(self, arm: Arm) -> None:
        super().__init__(str(arm.failure))
        self.arm = arm


@dataclass
class _Guess:
    """How a carried value differs from one iteration to the next."""

    changing_axes: set[int] = field(default_factory=set)
    changes: bool = True


@contextmanager
def _guesses_for(initial: Sequence[Value]) -> Iterator[list[_Guess]]:
    """For the loop being built. The block corrects them in place.

    A body is built again after each wrong guess, and so is every loop inside it. Those start from
    what they found the last time, or the work would double with each level of nesting.
    """
    b = builder()
    types = ((x.dtype, *(n if isinstance(n, int) else None for n in x.shape)) for x in initial)
    key, outer = (b.source, *types), b.loop_guesses
    found = b.loop_guesses = {} if outer is None else outer
    guesses = deepcopy(found[key]) if key in found else [_Guess() for _ in initial]
    try:
        yield guesses
        found[key] = guesses
    finally:
        b.loop_guesses = outer


@dataclass
class _Carry:
    initial: Value
    guess: _Guess
    may_stay: bool = True
    parameter: Value | None = None
    result: Value | None = None

    def fresh_type(self, name: str) -> TensorType:
        axes = enumerate(self.initial.shape)
        shape = (Symbol(name) if axis in self.guess.changing_axes else size for axis, size in axes)
        return TensorType(self.initial.dtype, tuple(shape))

    def start(self) -> Value:
        """The value at the start of an iteration."""
        self.parameter = Value(self.fresh_type("carried")) if self.guess.changes else self.initial
        return self.parameter

    def settle(self, result: Value) -> bool:
        """Take the value at the end of an iteration. False if it shows an assumption wrong."""
        b, parameter, self.result = builder(), self.parameter, result
        assert parameter is not None
        if (result.dtype, result.rank) != (parameter.dtype, parameter.rank):
            raise ModelError(
                f"a carried value changes from {parameter.type} to {result.type}, "
                "but its dtype and rank must stay the same"
            )
        stays = result is parameter or bool(result.made_by(Retype) and parameter in result.operands)
        if self.may_stay and stays == self.guess.changes:
            # It may only have stayed because another carry's dim was wrongly taken as fixed.
            self.guess.changes, self.may_stay = not stays, stays
            return False
        sizes = enumerate(zip(parameter.shape, result.shape, strict=True))
        changed = {axis for axis, (old, new) in sizes if b.known(old) != b.known(new)}
        settled = changed <= self.guess.changing_axes
        self.guess.changing_axes |= changed
        return settled


def loop(
    limit: Dim, initial: Sequence[Value], body: Body, *, enter: Dim = 1
) -> tuple[list[Value], list[Value]]:
    """The carried values after the last iteration, and the scanned ones."""
    b = builder()
    initial = list(map(b.refine, initial))
    with _guesses_for(initial) as guesses:
        carries = list(map(_Carry, initial, guesses))
        arm, counter, step = _build_body(limit, enter, carries, body)

    stacks = [_Stack(value, arm, counter) for value in step.scanned]
    moving = [carry for carry in carries if carry.guess.changes]
    moving += [carry for stack in stacks for carry in stack.carries]
    region = arm.scope.region
    region.parameters = tuple(carry.parameter for carry in moving if carry.parameter)
    inner = [x.type for x in region.parameters]
    outer = [carry.fresh_type("final") for carry in moving]
    inner_dims, outer_dims = _changing_dims(moving, inner), _changing_dims(moving, outer)
    region.symbols = (counter, *inner_dims)
    finish(arm.scope, [carry.result for carry in moving if carry.result], inner, inner_dims)
    trips = Symbol("trips", 0, max(dims.upper_bound(limit), 0))
    op = Loop(limit, enter, step.proceed, tuple(outer), trips, tuple(outer_dims))
    outputs = iter(b.append(op, *(carry.initial for carry in moving), regions=(region,)).outputs)

    count: Dim = trips
    if step.proceed == 1 and dims.upper_bound(limit) < UNLIMITED:
        count = dims.select(enter, dims.maximum(limit, 0), 0)
    finals = [next(outputs) if carry.guess.changes else carry.initial for carry in carries]
    scanned = [stack.stacked(count, [next(outputs) for _ in stack.carries]) for stack in stacks]
    return finals, scanned


def _build_body(
    limit: Dim, enter: Dim, carries: Sequence[_Carry], body: Body
) -> tuple[Arm, Symbol, Step]:
    """Again and again, until it bears out what was guessed about each carry."""
    while True:
        arm = Arm(dims.all_of(enter, dims.less(0, limit)))
        counter = Symbol.below(limit, "iteration")
        with arm.building():
            step = body(counter, [carry.start() for carry in carries])
            verdicts = [carry.settle(x) for carry, x in zip(carries, step.carried, strict=True)]
        if arm.failure:
            raise BodyError(arm)
        if all(verdicts):
            return arm, counter, step


def _changing_dims(carries: Sequence[_Carry], types: Sequence[TensorType]) -> list[Symbol]:
    pairs = zip(carries, types, strict=True)
    sizes = (type.shape[at] for carry, type in pairs for at in sorted(carry.guess.changing_axes))
    return [size for size in sizes if isinstance(size, Symbol)]


class _Stack:
    """A scanned value, as a flat carry that each iteration appends to."""

    def __init__(self, value: Value, arm: Arm, counter: Symbol) -> None:
        self._shape = value.shape
        self._local_axes = [axis for axis, size in enumerate(value.shape) if arm.is_local(size)]
        elements = _Carry(full([0], 0, value.dtype), _Guess({0}))
        self.carries = [elements]
        # Dims that only the body knows are carried out of it, and must be the same each time.
        if self._local_axes:
            self.carries.append(_Carry(full([len(self._local_axes)], 0, INT64), _Guess()))
        with builder().inside(arm.scope):
            elements.result = concat([elements.start(), flatten(value)], 0)
            for carry in self.carries[1:]:
                sizes = [value.shape[axis] for axis in self._local_axes]
                for size, earlier in zip(sizes, to_dims(carry.start()), strict=True):
                    same = dims.any_of(dims.is_zero(counter), dims.equal(size, earlier))
                    require(same, "a scanned value changes its size from {} to {}", earlier, size)
                carry.result = from_dims(sizes)

    def stacked(self, count: Dim, finals: list[Value]) -> Value:
        found: Shape = tuple(map(as_size, to_dims(finals[1]))) if self._local_axes else ()
        sizes = dict(zip(self._local_axes, found, strict=True))
        shape = (sizes.get(axis, size) for axis, size in enumerate(self._shape))
        return reshape(finals[0], [count, *shape])
