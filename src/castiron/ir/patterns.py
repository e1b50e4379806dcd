"""Small questions that rules ask of the graph."""

from castiron.ir.graph import Value
from castiron.ir.primitives import Broadcast, Elementwise, Reduce, Retype


def plain(value: Value) -> Value:
    while value.made_by(Retype):
        (value,) = value.operands
    return value


def operands(value: Value, operation: str) -> tuple[Value, ...]:
    """Those of `value` if it is this elementwise operation; otherwise none."""
    value = plain(value)
    if value.made_by(Elementwise) != Elementwise(operation):
        return ()
    return tuple(map(plain, value.operands))


def unstretched(value: Value) -> Value:
    value = plain(value)
    return plain(value.operands[0]) if value.made_by(Broadcast) else value


def is_reduction(value: Value, reduction: Reduce, source: Value) -> bool:
    value = unstretched(value)
    return value.made_by(Reduce) == reduction and plain(value.operands[0]) is source


def less_its_maximum(value: Value, axes: tuple[int, ...]) -> Value | None:
    """`x`, if `value` is `x - max(x)` along `axes`."""
    match operands(value, "sub"):
        case (x, peak) if is_reduction(peak, Reduce("max", axes), x):
            return x
    return None
