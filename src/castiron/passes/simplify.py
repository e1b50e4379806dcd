"""Local rewrites that replace an operation with a cheaper one."""

import math
from collections.abc import Callable

from castiron import ir
from castiron.base.dtypes import is_float
from castiron.ir import Region, Value
from castiron.ir.patterns import less_its_maximum, operands
from castiron.ir.primitives import Elementwise, Reduce
from castiron.ir.rewriting import Uses, rewrite

_ElementwiseRule = Callable[..., Value | None]
_RULES: dict[str, list[_ElementwiseRule]] = {}
_LARGEST_EXPANDED_POWER = 4


def simplify(graph: Region) -> None:
    def apply_rules(value: Value, _uses: Uses) -> Value | None:
        op = value.made_by(Elementwise)
        results = (rule(*value.operands) for rule in _RULES.get(op.operation, ())) if op else ()
        return next((result for result in results if result is not None), None)

    rewrite(graph, apply_rules)


def rewrites(
    operation: str, *, commutative: bool = False
) -> Callable[[_ElementwiseRule], _ElementwiseRule]:
    def register(rule: _ElementwiseRule) -> _ElementwiseRule:
        _RULES.setdefault(operation, []).extend([rule, lambda a, b: rule(b, a)][: 1 + commutative])
        return rule

    return register


@rewrites("mul", commutative=True)
@rewrites("div")
def drop_unit_factor(x: Value, factor: Value) -> Value | None:
    return x if ir.uniform_value(factor) == 1 else None


@rewrites("add", commutative=True)
@rewrites("sub")
def drop_integer_zero(x: Value, term: Value) -> Value | None:
    """Not for floats, where adding 0 turns -0 into 0."""
    return x if ir.uniform_value(term) == 0 and not is_float(x.dtype) else None


@rewrites("pow")
def expand_small_power(x: Value, exponent: Value) -> Value | None:
    number = ir.uniform_value(exponent)
    if number == 0.5:  # The two differ only for -0 and minus infinity.
        return ir.where(ir.equal(x, -math.inf), math.inf, ir.absolute(ir.sqrt(x)))
    if number is None or number % 1 or not 0 < abs(number) <= _LARGEST_EXPANDED_POWER:
        return None
    base = power = x if number > 0 else 1 / x
    for _ in range(int(abs(number)) - 1):
        power = power * base
    return power


@rewrites("add", commutative=True)
def complement_erf(x: Value, one: Value) -> Value | None:
    """As in GELU. This has no division, and nothing cancels for negative numbers."""
    return (
        ir.elementwise("erfc", -found[0])
        if ir.uniform_value(one) == 1 and (found := operands(x, "erf"))
        else None
    )


@rewrites("log")
def keep_small_terms_of_log_sum(total: Value) -> Value | None:
    """In log(sum(exp(x - max))), the maximum adds 1, beside which the others would round away."""
    summed = total.made_by(Reduce)
    shifted = operands(total.operands[0], "exp") if summed and summed.combiner == "add" else ()
    if not (summed and shifted and less_its_maximum(shifted[0], summed.axes)):
        return None
    is_peak = ir.equal(shifted[0], 0)
    ties = ir.reduce("add", ir.cast(is_peak, total.dtype), summed.axes) - 1
    return ir.log1p(ir.reduce("add", ir.where(is_peak, 0, total.operands[0]), summed.axes) + ties)


@rewrites("where")
def take_fixed_side(condition: Value, if_true: Value, if_false: Value) -> Value | None:
    fixed = ir.uniform_value(condition)
    return None if fixed is None else if_true if fixed else if_false
