"""RNN, GRU and LSTM."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64
from castiron.base.errors import ModelError
from castiron.frontends.lowering import with_attributes
from castiron.frontends.onnx.registry import lowers
from castiron.ir import Value
from castiron.ops import activations, indexing, linear, recurrent, shapes
from castiron.ops.recurrent import Activation, Cell

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (ir.tanh, ()),
    "sigmoid": (activations.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (activations.softplus, ()),
    "leakyrelu": (activations.leaky_relu, ("alpha",)),
    "thresholdedrelu": (activations.thresholded_relu, ("alpha",)),
    "elu": (activations.elu, ("alpha",)),
    "affine": (activations.affine, ("alpha", "beta")),
    "scaledtanh": (activations.scaled_tanh, ("alpha", "beta")),
    "hardsigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
}


def named_activations(names: Sequence[str], **numbers: Sequence[float]) -> list[Activation]:
    """Each takes the next alpha and beta if it has a use for them."""
    remaining = {name: list(values) for name, values in numbers.items()}
    found: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ModelError(f"the activation {name!r} is not supported")
        function, parameters = _ACTIVATIONS[name.lower()]
        found.append(
            partial(function, **{p: remaining[p].pop(0) for p in parameters if remaining[p]})
        )
    return found


@dataclass(frozen=True, kw_only=True)
class Layer:
    """The attributes that all three have."""

    hidden_size: int | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    layout: Literal[0, 1] = 0
    clip: float | None = None
    activations: list[str] | None = None
    activation_alpha: list[float] | None = None
    activation_beta: list[float] | None = None
    output_sequence: bool = False

    @property
    def reversals(self) -> list[bool]:
        return [False, True] if self.direction == "bidirectional" else [self.direction == "reverse"]

    def functions(self, defaults: Sequence[str], direction: int, clipped: int) -> list[Activation]:
        """The first `clipped` of them see their operand within the clip."""
        names = self.activations or [*defaults, *defaults]
        found = named_activations(
            names, alpha=self.activation_alpha or (), beta=self.activation_beta or ()
        )
        chosen = found[direction * len(defaults) :][: len(defaults)]
        if len(chosen) < len(defaults):
            raise ModelError(f"each direction needs {len(defaults)} activations")
        if (limit := self.clip) is not None:
            chosen[:clipped] = [partial(_clipped, function, limit) for function in chosen[:clipped]]
        return chosen

    def run(
        self,
        x: Value,
        size: ir.Dim,
        lengths: Value | None,
        initial: Sequence[Value | None],
        direction: Callable[[int, Value], tuple[Value, Cell]],
    ) -> list[Value]:
        """`direction` gives, for its number and the input, the projected input and the cell."""
        ir.require_rank(x, 3, "the input")
        if self.hidden_size is not None:
            ir.require_equal(
                size, self.hidden_size, "the weights are for a hidden size of {}, not {}"
            )
        x = ir.move_axis(x, self.layout, 0)
        shape = (len(self.reversals), x.shape[1], size)
        states = []
        for given in initial:
            state = (
                ir.full(shape, 0, x.dtype) if given is None else ir.move_axis(given, self.layout, 0)
            )
            ir.require_rank(state, 3, "a state")
            for sizes in zip(state.shape, shape, strict=True):
                ir.require_equal(*sizes, "a state has size {} where {} is needed")
            states.append(state)
        lengths = lengths and indexing.checked_lengths(lengths, x.shape[1], x.shape[0])
        passes = []
        for number, reverse in enumerate(self.reversals):
            projected, cell = direction(number, x)
            first = [ir.pick(state, 0, number) for state in states]
            outputs, last = recurrent.unroll(cell, projected, first, lengths, reverse=reverse)
            passes.append([outputs, *last])
        sequences, *finals = zip(*passes, strict=True)
        sequence = ir.move_axis(shapes.stack(sequences, 1), 2, 0 if self.layout else 2)
        return [sequence, *(shapes.stack(each, self.layout) for each in finals)]


def _clipped(function: Activation, limit: float, x: Value) -> Value:
    return function(ir.clamp(x, -limit, limit))


@dataclass(frozen=True)
class Weights:
    matrices: Value
    """[directions, gates * hidden, inputs]."""
    project: Callable[[int, Value], Value]
    """Applies those of one direction."""

    @staticmethod
    def plain(matrices: Value) -> "Weights":
        return Weights(
            matrices,
            lambda number, x: ir.matmul(x, linear.transposed(ir.pick(matrices, 0, number))),
        )


def _prepare(
    attributes: Mapping[str, Any], gates: int, w: Value, r: Value, b: Value | None
) -> tuple[Layer, list[list[Value]]]:
    """Also each direction's two biases: that of the input, and that of the state."""
    layer = with_attributes(Layer, attributes)
    count = len(layer.reversals)
    for weights in (w, r):
        ir.require_rank(weights, 3, "the weights")
    for weights in (w, r):
        ir.require_equal(weights.shape[0], count, "the weights are for {} directions, not {}")
        ir.require_equal(
            weights.shape[1], gates * r.shape[-1], "the weights have {} rows, but should have {}"
        )
    shape = [count, 2 * w.shape[1]]
    if b is None:  # The weights may be quantised, and then the sums are in float32.
        b = ir.full(shape, 0, FLOAT64 if w.dtype == FLOAT64 else FLOAT32)
    biases = ir.reshape(b, shape)
    return layer, [shapes.split_evenly(ir.pick(biases, 0, number), 0, 2) for number in range(count)]


@lowers("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    layer, biases = _prepare(attributes, 1, w, r, b)

    def direction(number: int, x: Value) -> tuple[Value, Cell]:
        (squash,), recur = layer.functions(["tanh"], number, 1), Weights.plain(r).project
        projected = Weights.plain(w).project(number, x) + Value.__add__(*biases[number])
        return projected, lambda given, states: [squash(given + recur(number, states[0]))]

    return layer.run(x, r.shape[-1], lengths, [initial], direction)


@lowers("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial: Value | None = None,
    *,
    linear_before_reset: bool = False,
    **attributes: Any,
) -> list[Value]:
    layer, biases = _prepare(attributes, 3, w, r, b)

    def direction(number: int, x: Value) -> tuple[Value, Cell]:
        functions = layer.functions(["sigmoid", "tanh"], number, 2)
        matrix = linear.transposed(ir.pick(r, 0, number))
        cell = recurrent.Gru(matrix, biases[number][1], functions, linear_before_reset)
        return Weights.plain(w).project(number, x) + biases[number][0], cell

    return layer.run(x, r.shape[-1], lengths, [initial], direction)


@lowers("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: bool = False,
    **attributes: Any,
) -> list[Value]:
    weights = Weights.plain(w), Weights.plain(r)
    return run_lstm(
        x, *weights, b, lengths, [initial_h, initial_c], peepholes, attributes, coupled=input_forget
    )


def run_lstm(
    x: Value,
    w: Weights,
    r: Weights,
    b: Value | None,
    lengths: Value | None,
    initial: Sequence[Value | None],
    peepholes: Value | None,
    attributes: Mapping[str, Any],
    *,
    coupled: bool,
) -> list[Value]:
    layer, biases = _prepare(attributes, 4, w.matrices, r.matrices, b)
    size = r.matrices.shape[-1]

    def direction(number: int, x: Value) -> tuple[Value, Cell]:
        functions = layer.functions(["sigmoid", "tanh", "tanh"], number, 2)
        seen = peepholes and ir.pick(ir.reshape(peepholes, [len(biases), 3 * size]), 0, number)
        projected = w.project(number, x) + Value.__add__(*biases[number])
        return projected, recurrent.Lstm(partial(r.project, number), functions, seen, coupled)

    return layer.run(x, size, lengths, initial, direction)
