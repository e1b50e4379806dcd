"""What the tuned kernels share: how they are declared, read their input and finish their output."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from castiron.codegen import Pointer, Val
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape
from castiron.ir.graph import Primitive, Value
from castiron.ir.primitives import View
from castiron.ir.primitives.elementwise import is_costly
from castiron.kernels import access
from castiron.kernels.evaluation import Evaluator
from castiron.kernels.kernel import Kernel, Launch, Strided
from castiron.kernels.nest import Axis
from castiron.kernels.terms import Compute, PaddedLoad, Reader, any_index, padded_load

CACHE_LINE = 64
POINTERS_PER_VECTOR = 8
_LONG_CHAIN = 6

Option = TypeVar("Option")


@dataclass(frozen=True)
class Epilogue:
    """Takes a kernel's results through the operations fused after it, and stores what comes out."""

    read: Reader
    root: Value
    destination: Strided
    views: tuple[Value, ...]
    """The reshapes and transposes on the way from the kernel's result to the root, in order."""

    def write(self, k: Kernel, index: Shape, result: Val, mask: Val | None) -> None:
        for value in self.views:
            view = value.made_by(View)
            assert view is not None
            index = view.result_index(index, value.operands[0].shape)
        evaluate = Evaluator(k, mask)
        assert self.read.given is not None
        evaluate.known[self.read.given] = result
        value_out = evaluate(self.read(self.root, index))
        access.store(
            k, k.pointer(self.destination.start), self.destination.offset(index), value_out, mask
        )

    def columns(self, k: Kernel, count: Dim, lanes: int, vectors: int) -> Axis:
        """The axis for `write_row`, where rows come in pieces of `vectors`.

        A long chain of operations leaves the CPU waiting, unless several vectors go at once.
        """
        terms = self.read(self.root, any_index(self.root.shape)).walk()
        length = sum(10 if is_costly(t.op) else 1 for t in terms if isinstance(t, Compute))
        most = k.target.vector_registers // 8 if length >= _LONG_CHAIN else 1
        return Axis(k, count, lanes * math.gcd(vectors, most))

    def write_row(
        self, k: Kernel, index: Shape, columns: Axis, first: Dim, width: Dim, row: Pointer
    ) -> None:
        """Write up to `width` results along the last axis, from `first` on."""
        start = first // columns.lanes

        def write_vector(mask: Val | None) -> None:
            result = (row + (columns.counter * columns.lanes - first)).load(columns.lanes)
            self.write(k, (*index, columns.index), result, mask)

        columns.run(
            write_vector, (start, dims.minimum(start + width // columns.lanes, columns.steps))
        )


@dataclass(frozen=True)
class Tuned(Primitive):
    """A primitive with a kernel of its own, chosen for the target.

    The kernel takes the addresses of its operands, which must be contiguous along their last axes.
    The first may be padded. The result is best stored in row-major order.
    """

    def emit(self, k: Kernel, operands: Sequence[Value], epilogue: Epilogue) -> Launch:
        raise NotImplementedError

    def operations(self, *operands: Value) -> Dim:
        """How many multiplies and additions the plain algorithm takes."""
        raise NotImplementedError

    def _result_size(self, operands: Sequence[Value]) -> Dim:
        return dims.product(self.infer(*(operand.type for operand in operands))[0].shape)


def cheapest(costs: Mapping[Option, float]) -> Option:
    """The first of the options that a cost model cannot tell from the best."""
    return next(option for option, cost in costs.items() if cost <= 1.03 * min(costs.values()))


def find_row(read: Reader, value: Value, index: Shape) -> PaddedLoad:
    found = padded_load(read.in_memory(value, (*index, *[0] * (value.rank - len(index)))))
    assert found is not None
    return found


def start_of_row(k: Kernel, read: Reader, value: Value, index: Shape) -> Pointer:
    """Where the row at `index`, along the last axis of an unpadded operand, is."""
    found = find_row(read, value, index)
    assert not found.conditions
    return k.pointer(found.load.start) + found.load.offset


class PaddedRows:
    """The addresses of the rows of an operand. All rows of padding share one."""

    def __init__(
        self, k: Kernel, read: Reader, value: Value, length: Dim, *, overshoots: bool = False
    ) -> None:
        """`overshoots` allows indices past the end, which count as padding."""
        self._k, self._read, self._value, self._overshoots = k, read, value, overshoots
        fill, self._padding = find_row(read, value, any_index(value.shape)).fill, None
        if fill or overshoots:
            lanes, self._padding = k.target.lanes(value.dtype), k.scratch(length, value.dtype)
            with k.when(~k.resumed), k.loop(length, step=lanes) as at:
                number = Evaluator(k)(fill) if fill else k.constant(0, value.dtype)
                (self._padding + at).store(number.splat(lanes))

    def addresses(self, index: Shape) -> Val:
        k, value = self._k, self._value
        found = find_row(self._read, value, index)
        conditions = found.conditions
        if self._overshoots:
            conditions += tuple(map(dims.less, index, value.shape))
        address = k.pointer(found.load.start).address() + found.load.offset * value.dtype.itemsize
        if self._padding is not None:
            address = k.holds(*conditions).select(address, self._padding.address())
        return address.splat(POINTERS_PER_VECTOR)
