"""The steps of gradient descent in the training preview."""

from collections.abc import Callable, Sequence
from typing import Literal

from castiron import ir
from castiron.base.errors import ModelError
from castiron.frontends.onnx.registry import TRAINING, lowers
from castiron.ir import Value


def _for_each(
    tensors: Sequence[Value], roles: int, step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Inputs and outputs are both ordered by role first, and by variable second."""
    count, extra = divmod(len(tensors), roles)
    if extra or not count:
        raise ModelError(f"it needs {roles} tensors for each variable")
    by_variable = [step(*tensors[i::count]) for i in range(count)]
    return [x for role in zip(*by_variable, strict=True) for x in role]


@lowers("Adagrad", domain=TRAINING)
def adagrad(
    rate: Value,
    time: Value,
    *tensors: Value,
    norm_coefficient: float = 0.0,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
) -> list[Value]:
    def step(x: Value, gradient: Value, squares: Value) -> list[Value]:
        decayed = ir.cast(rate, x.dtype) / (1 + ir.cast(time, x.dtype) * decay_factor)
        gradient = gradient + x * norm_coefficient
        squares = squares + gradient * gradient
        return [x - decayed * gradient / (ir.sqrt(squares) + epsilon), squares]

    return _for_each(tensors, 3, step)


@lowers("Momentum", domain=TRAINING)
def momentum(
    rate: Value,
    time: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    norm_coefficient: float,
    mode: Literal["standard", "nesterov"],
) -> list[Value]:
    def step(x: Value, gradient: Value, velocity: Value) -> list[Value]:
        gradient = gradient + x * norm_coefficient
        velocity = velocity * alpha + ir.where(time > 0, gradient * beta, gradient)
        direction = velocity if mode == "standard" else gradient + velocity * alpha
        return [x - ir.cast(rate, x.dtype) * direction, velocity]

    return _for_each(tensors, 3, step)


@lowers("Adam", domain=TRAINING)
def adam(
    rate: Value,
    time: Value,
    *tensors: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Value]:
    def step(x: Value, gradient: Value, velocity: Value, squares: Value) -> list[Value]:
        gradient = gradient + x * norm_coefficient
        velocity = velocity * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        first, second = (
            1 - ir.elementwise("pow", base, ir.cast(time, x.dtype)) for base in (alpha, beta)
        )
        adjusted = ir.cast(rate, x.dtype) * ir.where(time > 0, ir.sqrt(second) / first, 1)
        moved = x - adjusted * velocity / (ir.sqrt(squares) + epsilon)
        return [moved * (1 - norm_coefficient_post), velocity, squares]

    return _for_each(tensors, 4, step)
