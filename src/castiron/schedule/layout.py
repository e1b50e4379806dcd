"""Chooses the order of each value's axes in memory. Shapes keep their logical order.

Tuned kernels work with channels last, and everything else follows the order of its operands, so
transposes stay views until something really has to move. Any choice here gives the right result.
"""

from dataclasses import dataclass

from castiron import ir
from castiron.ir import Region, Shape, Symbol, Value, dims
from castiron.ir import primitives as p
from castiron.ir.primitives.views import reshape_groups
from castiron.ir.rewriting import Uses, rewrite
from castiron.kernels.kernel import Address, Strided
from castiron.kernels.terms import PaddedLoad, Reader, any_index, padded_load
from castiron.kernels.tuned import Tuned

Order = tuple[int, ...]


@dataclass(frozen=True)
class Copy(p.View):
    """Stores its operand in row-major order.

    It is dropped if the operand's last `axes` are dense already (or padding, with `may_pad`).
    """

    axes: int
    may_pad: bool
    invertible = True

    def result_shape(self, operand: Shape) -> Shape:
        return operand

    def source_index(self, index: Shape, operand: Shape) -> Shape:
        return index

    result_index = source_index


def contiguous(value: Value, *, axes: int = 1, may_pad: bool = False) -> Value:
    return ir.builder().emit(Copy(axes, may_pad), value)


def is_generated(value: Value) -> bool:
    """Whether each element follows from its index, so that storing it would gain nothing."""
    return bool(value.made_by(p.Iota) or value.made_by(p.FromDims))


def is_view(value: Value) -> bool:
    return bool(value.made_by(p.View)) and not value.made_by(Copy)


def same_bytes(value: Value) -> Value:
    """The value that `value` merely reshapes."""
    while value.made_by(p.Reshape) or value.made_by(p.Retype):
        (value,) = value.operands
    return value


class Layouts:
    def __init__(self, graph: Region) -> None:
        regions = (graph, *(region for node in graph.walk() for region in node.regions))
        self._results = {same_bytes(value) for region in regions for value in region.results}
        # With each order, how much it matters: 2 if a tuned kernel set it, 0 if nothing did.
        self._choices: dict[Value, tuple[Order, float]] = {}

    def order(self, value: Value) -> Order:
        return self._choice(value)[0]

    def is_row_major(self, value: Value) -> bool:
        long_axes = [axis for axis in self.order(value) if value.shape[axis] != 1]
        return long_axes == sorted(long_axes)

    def _choice(self, value: Value) -> tuple[Order, float]:
        if value not in self._choices:
            self._choices[value] = self._derive(value)
        return self._choices[value]

    def _derive(self, value: Value) -> tuple[Order, float]:
        plain, operands = tuple(range(value.rank)), value.operands
        if value.data is not None or is_generated(value):
            return plain, 0
        match value.node.op if value.node else None:
            case Tuned() | Copy():
                return plain, 2
            case p.Concat() if value in self._results:  # Such as a cache, which is mostly old.
                return plain, 1
            case p.Elementwise() | p.Cast() | p.Bitcast() | p.Concat():
                return max(map(self._choice, operands), key=lambda choice: choice[1])
            case p.Transpose(permutation):
                order, weight = self._choice(operands[0])
                return tuple(map(permutation.index, order)), weight
            case p.Reshape():
                order, weight = self._choice(operands[0])
                return _reshaped(order, operands[0].shape, value.shape), weight
            case p.Broadcast():
                order, weight = self._choice(operands[0])
                sizes = zip(operands[0].shape, value.shape, strict=True)
                stretches = any(old == 1 != new for old, new in sizes)
                return (plain, 0) if stretches else (order, weight)
            case p.View() | p.Reduce():
                order, weight = self._choice(operands[0])
                return order + plain[len(order) :], weight
            case p.Gather(addressing) if operands[0].data is None:
                order, weight = self._choice(operands[0])
                indexed = min(
                    order.index(axis) for axis, own in enumerate(addressing) if own is None
                )
                places = {own: order.index(axis) for axis, own in enumerate(addressing)}
                return tuple(sorted(plain, key=lambda axis: places.get(axis, indexed))), weight
        return plain, 1

    def _read(self, value: Value, index: Shape) -> PaddedLoad | None:
        def storage(base: Value) -> Strided | None:
            if is_view(base) or is_generated(base):
                return None
            return Strided.dense(Address(base, base.dtype), base.shape, self.order(base))

        return padded_load(Reader(storage)(value, index))

    def is_scrambled(self, value: Value) -> bool:
        """Whether no long axis runs along memory."""
        index = any_index(value.shape)
        found = self._read(value, index)
        steps = [
            dims.coefficient(found.load.offset, at)
            for at in index
            if found and isinstance(at, Symbol)
        ]
        return None in steps and 1 not in steps

    def is_dense(self, value: Value, axes: int, *, may_pad: bool) -> bool:
        index = any_index(value.shape)
        found = self._read(value, index)
        if found is None or (found.conditions and not may_pad):
            return False
        load, conditions = found.load, found.conditions
        strides = Strided.dense(load.start, value.shape).strides
        return all(
            dims.coefficient(load.offset, at) == stride and at not in dims.symbols_of(conditions)
            for at, stride in zip(index[-axes:], strides[-axes:], strict=True)
            if isinstance(at, Symbol)
        )


def choose_layouts(graph: Region) -> Layouts:
    layouts = Layouts(graph)

    def settle_copies(value: Value, uses: Uses) -> Value | None:
        layouts.order(value)  # In graph order, so that deriving it never recurses far.
        copy = value.made_by(Copy)
        if copy and layouts.is_dense(value.operands[0], copy.axes, may_pad=copy.may_pad):
            return value.operands[0]
        # A view that only gathers can read is stored once, if several would read it.
        if (
            is_view(value)
            and value.made_by(p.Reshape)
            and uses[value] > 1
            and layouts.is_scrambled(value)
        ):
            return contiguous(value)
        return None

    rewrite(graph, settle_copies)
    return layouts


def _reshaped(order: Order, before: Shape, after: Shape) -> Order:
    """Each group of new axes goes where the innermost of the axes that it came from was."""
    places: dict[int, int] = {}
    for old, new in reshape_groups(before, after):
        place = max((order.index(axis) for axis in old if before[axis] != 1), default=-1)
        places |= dict.fromkeys(new, place)
    return tuple(sorted(range(len(after)), key=places.__getitem__))
