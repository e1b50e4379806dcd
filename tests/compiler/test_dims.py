"""The symbolic algebra against Python's integers."""

import operator
import random

import pytest

from castiron.ir import Symbol, dims

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.less, operator.lt),
    (dims.equal, operator.eq),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions_keep_their_value_and_bounds(seed):
    chooser = random.Random(seed)
    for _ in range(60):
        values = {
            Symbol(name, low, 40): chooser.randint(low, 40)
            for name, low in zip("abc", (0, 1, -40), strict=True)
        }
        pool = [*values.items(), *((n, n) for n in (-3, 1, 2, 4, 16))]
        for _ in range(8):
            symbolic, plain = chooser.choice(OPERATIONS)
            (a, x), (b, y) = chooser.choices(pool, k=2)
            if y or plain not in (operator.floordiv, operator.mod):
                dim, number = symbolic(a, b), int(plain(x, y))
                assert dims.substitute(dim, values) == number
                assert dims.lower_bound(dim) <= number <= dims.upper_bound(dim)
                pool.append((dim, number))


def test_shape_arithmetic_cancels():
    batch, length = Symbol("batch"), Symbol("length")
    assert batch * length * 384 // (batch * 12 * 32) is length
    assert ((length - 1) // 2 + 1 - 1) // 2 + 1 is (length + 3) // 4
    assert dims.broadcast(length, 1) is length
