"""Builds `Loop`, finding out which carried values and dims really change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
class _Carry:
    initial: Value
    changing_axes: set[int]
    changes: bool = True
    may_stay: bool = True
    parameter: Value | None = None
    result: Value | None = None

    def fresh_type(self, name: str) -> TensorType:
        axes = enumerate(self.initial.shape)
        shape = (Symbol(name) if axis in self.changing_axes else size for axis, size in axes)
        return TensorType(self.initial.dtype, tuple(shape))

    def start(self) -> Value:
        """The value at the start of an iteration."""
        self.parameter = Value(self.fresh_type("carried")) if self.changes else self.initial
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
        stays = parameter is result or (
            bool(result.made_by(Retype)) and parameter in result.operands
        )
        if self.may_stay and stays == self.changes:
            # It may only have stayed because another carry's dim was wrongly taken as fixed.
            self.changes, self.may_stay = not stays, stays
            return False
        sizes = enumerate(zip(parameter.shape, result.shape, strict=True))
        changed = {axis for axis, (old, new) in sizes if b.known(old) != b.known(new)}
        settled = changed <= self.changing_axes
        self.changing_axes |= changed
        return settled

    def changing_dims(self, type: TensorType) -> list[Symbol]:
        sizes = (type.shape[axis] for axis in sorted(self.changing_axes))
        return [size for size in sizes if isinstance(size, Symbol)]


def loop(
    limit: Dim, initial: Sequence[Value], body: Body, *, enter: Dim = 1
) -> tuple[list[Value], list[Value]]:
    """The carried values after the last iteration, and the scanned ones."""
    b = builder()
    carries = [_Carry(b.refine(value), set()) for value in initial]
    settled = False
    while not settled:
        arm = Arm(dims.all_of(enter, dims.less(0, limit)))
        counter = Symbol.below(limit, "iteration")
        with arm.building():
            step = body(counter, [carry.start() for carry in carries])
            verdicts = [carry.settle(x) for carry, x in zip(carries, step.carried, strict=True)]
            settled = all(verdicts)
        if arm.failure:
            raise BodyError(arm)

    stacks = [_Stack(value, arm, counter) for value in step.scanned]
    moving = [carry for carry in carries if carry.changes]
    moving += [carry for stack in stacks for carry in stack.carries]
    region = arm.scope.region
    region.parameters = tuple(carry.parameter for carry in moving if carry.parameter)
    inner = [x.type for x in region.parameters]
    outer = [carry.fresh_type("final") for carry in moving]
    inner_dims, outer_dims = (
        [
            size
            for carry, type in zip(moving, types, strict=True)
            for size in carry.changing_dims(type)
        ]
        for types in (inner, outer)
    )
    region.symbols = (counter, *inner_dims)
    finish(arm.scope, [carry.result for carry in moving if carry.result], inner, inner_dims)
    trips = Symbol("trips", 0, max(dims.upper_bound(limit), 0))
    op = Loop(limit, enter, step.proceed, tuple(outer), trips, tuple(outer_dims))
    outputs = iter(b.append(op, *(carry.initial for carry in moving), regions=(region,)).outputs)

    count: Dim = trips
    if step.proceed == 1 and dims.upper_bound(limit) < UNLIMITED:
        count = dims.select(enter, dims.maximum(limit, 0), 0)
    finals = [next(outputs) if carry.changes else carry.initial for carry in carries]
    return finals, [
        stack.stacked(count, [next(outputs) for _ in stack.carries]) for stack in stacks
    ]


class _Stack:
    """A scanned value, as a flat carry that each iteration appends to."""

    def __init__(self, value: Value, arm: Arm, counter: Symbol) -> None:
        self._shape = value.shape
        self._local_axes = [axis for axis, size in enumerate(value.shape) if arm.is_local(size)]
        elements = _Carry(full([0], 0, value.dtype), {0})
        self.carries = [elements]
        # Dims that only the body knows are carried out of it, and must be the same each time.
        if self._local_axes:
            self.carries.append(_Carry(full([len(self._local_axes)], 0, INT64), set()))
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
        return reshape(finals[0], [count, *(sizes.get(*pair) for pair in enumerate(self._shape))])
