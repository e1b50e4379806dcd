"""A kernel is a function over a range of tasks, which the pool may call from several threads."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from castiron.base.abi import ALIGNMENT
from castiron.base.dtypes import INT64, UINT8, DType
from castiron.codegen import Function, Module, Pointer, Val
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape


@dataclass(frozen=True)
class Address:
    """An element of a buffer. Only the schedule knows where buffers are."""

    buffer: Hashable
    dtype: DType
    offset: Dim = 0


@dataclass(frozen=True)
class Strided:
    """Where the elements of a tensor are."""

    start: Address
    strides: Shape

    @staticmethod
    def dense(start: Address, shape: Shape, order: Sequence[int] | None = None) -> "Strided":
        """Without gaps, with the axes in `order` from the outermost to the innermost."""
        strides: dict[int, Dim] = {}
        stride: Dim = 1
        for axis in reversed(order or range(len(shape))):
            strides[axis], stride = stride, stride * shape[axis]
        return Strided(start, tuple(strides[axis] for axis in range(len(shape))))

    def offset(self, index: Shape) -> Dim:
        return dims.total(at * stride for at, stride in zip(index, self.strides, strict=True))

    def shifted(self, axis: int, distance: Dim) -> "Strided":
        offset = self.start.offset + distance * self.strides[axis]
        return Strided(Address(self.start.buffer, self.start.dtype, offset), self.strides)


Argument: TypeAlias = Address | Dim


@dataclass(frozen=True)
class Launch:
    """How to call a kernel."""

    function: str
    arguments: tuple[Argument, ...]
    tasks: Dim
    cycles: Dim
    """Roughly how long one core would take, to decide whether to wake the others."""
    scratch_bytes: Dim


class Kernel(Function):
    """Addresses and the model's dims become arguments as they are used.

    Nothing else ties the code to a place in the model, so equal layers give equal text.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._argument_list = self.pointer_parameter(INT64)
        self.first_task, self.end_task = self.integer_parameter(), self.integer_parameter()
        self._scratch = self.pointer_parameter(UINT8)
        self.resumed = self.integer_parameter().ne(0)
        """Whether the scratch memory is as an earlier call for the same launch left it."""
        self._arguments: dict[Argument, Val] = {}
        self._scratch_bytes: Dim = 0
        self.indices.fetch = self._argument

    def _argument(self, argument: Argument) -> Val:
        if argument not in self._arguments:
            with self.at_entry():
                self._arguments[argument] = self._argument_list[len(self._arguments)]
        return self._arguments[argument]

    def pointer(self, address: Address) -> Pointer:
        return self._argument(address).as_pointer(address.dtype)

    def scratch(self, count: Dim, dtype: DType) -> Pointer:
        """Memory of this thread's own."""
        start = self._scratch_bytes
        self._scratch_bytes += dims.ceildiv(count * dtype.itemsize, ALIGNMENT) * ALIGNMENT
        return (self._scratch + start).of(dtype)

    def either(
        self, condition: Dim, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        """Like `branch`, but an arm that can never run is not written."""
        if isinstance(condition, int):
            (then if condition else otherwise)()
        else:
            self.branch(self.holds(condition), then, otherwise)

    def finish(self, name: str, *, tasks: Dim, cycles: Dim) -> Launch:
        function = self.module.define(self, name)
        return Launch(function, tuple(self._arguments), tasks, cycles, self._scratch_bytes)
