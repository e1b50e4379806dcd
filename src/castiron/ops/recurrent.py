"""Recurrent layers, as native loops. What does not depend on the state is computed beforehand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from castiron import ir
from castiron.ir import Dim, Value
from castiron.ops import indexing, shapes

Activation = Callable[[Value], Value]
Projection = Callable[[Value], Value]
Cell = Callable[[Value, list[Value]], list[Value]]
"""From one step's projected input and the states to the next states. The first is output."""


def unroll(
    cell: Cell, projected: Value, states: Sequence[Value], lengths: Value | None, *, reverse: bool
) -> tuple[Value, list[Value]]:
    """The outputs for [steps, batch, ...], which are 0 past each length, and the last states."""
    steps = projected.shape[0]

    def turned(x: Value) -> Value:
        if not reverse:
            return x
        return ir.flip(x, 0) if lengths is None else indexing.reverse_sequences(x, lengths, 0, 1)

    inputs = turned(projected)

    def step(number: Dim, before: list[Value]) -> ir.Step:
        after = cell(ir.pick(inputs, 0, number), before)
        if lengths is None:
            return ir.Step(after, after[:1])
        active = ir.unsqueeze(lengths, 1) > number
        kept = [ir.where(active, new, old) for new, old in zip(after, before, strict=True)]
        return ir.Step(kept, [ir.where(active, after[0], 0)])

    if steps == 0:
        return ir.full([0, *states[0].shape], 0, projected.dtype), list(states)
    if steps == 1:  # A streaming model.
        only = step(0, list(states))
        return ir.unsqueeze(only.scanned[0], 0), list(only.carried)
    finals, (outputs,) = ir.loop(steps, states, step)
    return turned(outputs), finals


@dataclass(frozen=True)
class Lstm:
    """The gates are in the order input, output, forget, cell; the peepholes likewise."""

    recur: Projection
    activations: Sequence[Activation]
    peepholes: Value | None = None
    coupled: bool = False

    def __call__(self, projected: Value, states: list[Value]) -> list[Value]:
        (hidden, cell), (gate, squash_input, squash_cell) = states, self.activations
        *gates, candidate = shapes.split_evenly(projected + self.recur(hidden), 1, 4)

        def opening(number: int, seen: Value) -> Value:
            if self.peepholes is None:
                return gate(gates[number])
            return gate(gates[number] + shapes.split_evenly(self.peepholes, 0, 3)[number] * seen)

        entering = opening(0, cell)
        staying = 1 - entering if self.coupled else opening(2, cell)
        cell = staying * cell + entering * squash_input(candidate)
        return [opening(1, cell) * squash_cell(cell), cell]


@dataclass(frozen=True)
class Gru:
    """The gates are in the order update, reset, candidate."""

    weights: Value
    """[hidden, 3 * hidden]."""
    bias: Value
    activations: Sequence[Activation]
    reset_after_product: bool

    def __call__(self, projected: Value, states: list[Value]) -> list[Value]:
        (hidden,), (gate, squash), size = states, self.activations, self.weights.shape[0]

        def recur(x: Value, first: int, count: int) -> list[Value]:
            weights, bias = (
                ir.narrow(w, -1, first * size, count * size) for w in (self.weights, self.bias)
            )
            return shapes.split_evenly(ir.matmul(x, weights) + bias, 1, count)

        given = shapes.split_evenly(projected, 1, 3)
        recurred = recur(hidden, 0, 3 if self.reset_after_product else 2)
        update, reset = (gate(given[i] + recurred[i]) for i in range(2))
        past = reset * recurred[2] if self.reset_after_product else recur(reset * hidden, 2, 1)[0]
        return [(1 - update) * squash(given[2] + past) + update * hidden]
