"""Writes the text of one LLVM function, with structured control flow.

A pure instruction is placed in the outermost scope that has its operands, and only once. That
gives hoisting and the sharing of subexpressions without the LLVM passes, which cost compile time.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from castiron.base.abi import ALIGNMENT
from castiron.base.dtypes import BOOL, INT32, INT64, UINT8, DType, is_integer
from castiron.codegen.indices import Indices
from castiron.codegen.values import (
    Number,
    Operand,
    Pointer,
    Val,
    bytes_text,
    literal_text,
    type_text,
)
from castiron.ir import dims
from castiron.ir.dims import Dim, Expr, Symbol

if TYPE_CHECKING:
    from castiron.codegen.module import Module

_TYPE_OF_ARGUMENT = re.compile(r"<.*?>|\S+")


@dataclass
class _Scope:
    conditional: bool = False
    lines: list[str] = field(default_factory=list)
    computed: dict[str, str] = field(default_factory=dict)


class Variable:
    """A value that changes, such as a sum across iterations."""

    def __init__(self, fn: Function, dtype: DType, lanes: int = 1) -> None:
        self._fn, self._dtype, self._lanes = fn, dtype, lanes
        self._slot = fn.allocate(type_text(dtype, lanes))

    def get(self) -> Val:
        type = type_text(self._dtype, self._lanes)
        return self._fn.effect(self._dtype, self._lanes, f"load {type}, ptr {self._slot}")

    def set(self, value: Number) -> None:
        self._fn.line(
            f"store {self._fn.number(value, self._dtype).splat(self._lanes)}, ptr {self._slot}"
        )

    def add(self, amount: Number) -> None:
        self.set(self.get() + amount)


class Function:
    """Every parameter is a pointer or an int64, and so is the result, if there is one.

    A `portable` function runs on any CPU of the target's architecture.
    """

    def __init__(self, module: Module, *, returns: bool = False, portable: bool = False) -> None:
        self.module, self.target = module, module.target
        self.indices = Indices(self)
        self.returns, self._portable = returns, portable
        self._prologue = ""
        self._parameters: list[str] = []
        self._allocations: list[str] = []
        self._scopes = [_Scope()]
        self._numbers = itertools.count()

    def text(self) -> str:
        """The definition, from the parameters on."""
        last = "ret i64 0" if self.returns else "ret void"
        body = "\n".join((*self._allocations, *self._scopes[0].lines, last))
        attributes = f"#{int(self._portable)}{self._prologue}"
        return f"({', '.join(self._parameters)}) {attributes} {{\n{body}\n}}"

    def start_with(self, machine_code: bytes) -> None:
        """Inline assembly would need a parser, and llvmlite has only this machine's."""
        self._prologue = f" prologue {bytes_text(machine_code)}"

    def integer_parameter(self) -> Val:
        value = Val(self, INT64, 1, self._fresh("%"))
        self._parameters.append(str(value))
        return value

    def pointer_parameter(self, dtype: DType) -> Pointer:
        pointer = Pointer(self, dtype, self._fresh("%"), 0)
        self._parameters.append(str(pointer))
        return pointer

    # Values

    def constant(self, number: float, dtype: DType = INT64, lanes: int = 1) -> Val:
        text = literal_text(number, dtype)
        name = text if lanes == 1 else f"splat ({type_text(dtype)} {text})"
        return Val(self, dtype, lanes, name, literal=number)

    def vector(self, numbers: Sequence[float], dtype: DType = INT64) -> Val:
        elements = ", ".join(f"{type_text(dtype)} {literal_text(x, dtype)}" for x in numbers)
        return Val(self, dtype, len(numbers), f"<{elements}>")

    def number(self, number: Number, dtype: DType = INT64) -> Val:
        """A dim or a Python number as a value of `dtype`. A value stays as it is."""
        if isinstance(number, Val):
            return number
        if isinstance(number, Expr):
            return self.indices.value(number).cast(dtype)
        return self.constant(number, dtype)

    def holds(self, *conditions: Dim) -> Val:
        """Whether all these conditions, given as dims, hold."""
        result, *others = map(self._truth, conditions or (1,))
        for other in others:
            result &= other
        return result

    def _truth(self, condition: Dim) -> Val:
        """A bound on consecutive lanes is a count of them, which needs no vector of indices."""
        for margin in dims.operands_of(condition, "nonnegative"):
            if self.indices.varying(margin) and (spacing := self.indices.spacing(margin)):
                first, step, lanes = spacing
                if step == -1:
                    return self.first_lanes(dims.maximum(first + 1, 0), lanes)
                if step == 1:
                    return ~self.first_lanes(dims.maximum(-first, 0), lanes)
        return self.number(condition, BOOL)

    def unify(self, *numbers: Number, lanes: int = 1) -> list[Val]:
        """`numbers` as values of one dtype and width."""
        dtype = next((x.dtype for x in numbers if isinstance(x, Val)), INT64)
        values = [self.number(x, dtype) for x in numbers]
        assert all(x.dtype == dtype for x in values), [x.dtype for x in values]
        lanes = max(lanes, *(x.lanes for x in values))
        return [x.splat(lanes) for x in values]

    def first_lanes(self, count: Val | Dim, lanes: int) -> Val:
        """A mask of the lanes below `count`, which is not negative."""
        count = self.number(count).min(lanes)
        if self.target.has_bit_masks and 8 <= lanes <= 64:
            ones = self.call_pure("llvm.x86.bmi.bzhi.64", INT64, 1, self.constant(-1), count)
            return ones.to_mask(lanes)
        return self.vector(range(lanes), INT32) < count.cast(INT32)

    def variable(self, initial: Val | Dim) -> Variable:
        value = self.number(initial)
        variable = Variable(self, value.dtype, value.lanes)
        variable.set(value)
        return variable

    def stack(self, count: int, dtype: DType) -> Pointer:
        """Memory that lasts until the function returns."""
        slot = self.allocate(f"[{count * dtype.itemsize} x i8], align {ALIGNMENT}")
        return Pointer(self, dtype, slot, 0)

    def symbol(self, name: str, dtype: DType = INT64) -> Pointer:
        """The address of a function or a global."""
        return Pointer(self, dtype, f"@{name}", 0)

    def data(self, content: bytes, dtype: DType = UINT8) -> Pointer:
        """The address of constant bytes."""
        return self.symbol(self.module.constant(content), dtype)

    def imported(self, name: str) -> Pointer:
        """The address of a variable of the process."""
        self.module.declare_variable(name)
        return self.symbol(name)

    # Instructions

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def allocate(self, type: str) -> str:
        name = self._fresh("%")
        self._allocations.append(f"{name} = alloca {type}")
        return name

    def effect(self, dtype: DType, lanes: int, text: str) -> Val:
        """An instruction that stays where it is written."""
        name = self._fresh("%")
        self.line(f"{name} = {text}")
        return Val(self, dtype, lanes, name, len(self._scopes) - 1)

    def pure(self, dtype: DType, lanes: int, text: str, *operands: Operand) -> Val:
        cheap = lanes == 1 and (is_integer(dtype) or dtype == BOOL)
        return Val(self, dtype, lanes, *self._place(text, operands, leaves_branches=cheap))

    def pure_pointer(self, dtype: DType, text: str, *operands: Operand) -> Pointer:
        return Pointer(self, dtype, *self._place(text, operands, leaves_branches=True))

    def _place(
        self, text: str, operands: Sequence[Operand], *, leaves_branches: bool
    ) -> tuple[str, int]:
        depth = max(operand.scope for operand in operands)
        for level in range(depth, len(self._scopes)):
            scope = self._scopes[level]
            if text in scope.computed:
                return scope.computed[text], level
            if scope.conditional and not leaves_branches:
                depth = level
        name = self._scopes[depth].computed[text] = self._fresh("%")
        self._scopes[depth].lines.append(f"{name} = {text}")
        return name, depth

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}v{next(self._numbers)}"

    # Calls

    def _call_text(self, callee: str | Pointer, result: str, arguments: Sequence[object]) -> str:
        texts = [str(self.number(x) if isinstance(x, int | Expr) else x) for x in arguments]
        if isinstance(callee, str):
            types = [_TYPE_OF_ARGUMENT.findall(text)[0] for text in texts]
            self.module.declare(callee, result, types)
            callee = self.symbol(callee)
        return f"call {result} {callee.name}({', '.join(texts)})"

    def call(self, callee: str | Pointer, dtype: DType, *arguments: object, lanes: int = 1) -> Val:
        return self.effect(
            dtype, lanes, self._call_text(callee, type_text(dtype, lanes), arguments)
        )

    def call_pure(self, callee: str, dtype: DType, lanes: int, *arguments: Operand) -> Val:
        text = self._call_text(callee, type_text(dtype, lanes), arguments)
        return self.pure(dtype, lanes, text, *arguments)

    def call_void(self, callee: str | Pointer, *arguments: object) -> None:
        self.line(self._call_text(callee, "void", arguments))

    def ret(self, status: Val | int = 0) -> None:
        self._leave(f"ret {self.number(status)}" if self.returns else "ret void")

    # Control flow

    def _leave(self, terminator: str) -> None:
        self.line(f"{terminator}\n{self._fresh('')}:")

    @contextmanager
    def _nested(self, *, conditional: bool) -> Iterator[list[str]]:
        self._scopes.append(_Scope(conditional))
        try:
            yield self._scopes[-1].lines
        finally:
            self._scopes.pop()
            self.indices.forget_below(len(self._scopes) - 1)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Write in the outermost scope, before whatever loop or branch is being written."""
        inner, self._scopes = self._scopes, self._scopes[:1]
        try:
            yield
        finally:
            self._scopes = inner

    @contextmanager
    def when(self, condition: Val, *, rare: bool = False) -> Iterator[None]:
        then, done = self._fresh(""), self._fresh("")
        with self._nested(conditional=True) as body:
            yield
        weights = ', !prof !{!"branch_weights", i32 1, i32 999}' * rare
        head = f"br {condition}, label %{then}, label %{done}{weights}\n{then}:"
        self._scopes[-1].lines += [head, *body, f"br label %{done}\n{done}:"]

    def branch(self, condition: Val, *arms: Callable[[], object]) -> None:
        """Run the first of two arms if `condition` holds, and otherwise the second."""
        then, otherwise, done = (self._fresh("") for _ in range(3))
        lines = [f"br {condition}, label %{then}, label %{otherwise}"]
        for label, arm in zip((then, otherwise), arms, strict=True):
            with self._nested(conditional=True) as body:
                arm()
            lines += [f"{label}:", *body, f"br label %{done}"]
        self._scopes[-1].lines += [*lines, f"{done}:"]

    def choose(
        self,
        condition: Val,
        if_true: Callable[[], Val],
        if_false: Callable[[], Val],
        lanes: int = 1,
    ) -> Val:
        """Like `select`, but only the chosen side runs. The first sets the width."""
        result: list[Variable] = []

        def keep(value: Val) -> None:
            result[:] = result or [Variable(self, value.dtype, max(lanes, value.lanes))]
            result[0].set(value)

        self.branch(condition, lambda: keep(if_true()), lambda: keep(if_false()))
        return result[0].get()

    @contextmanager
    def loop(self, stop: Val | Dim, start: Val | Dim = 0, step: Val | int = 1) -> Iterator[Val]:
        """Count up from `start` while below `stop`."""
        first, last, stride = self.unify(start, stop, step)
        before, body, latch, done, following = (self._fresh("") for _ in range(5))
        entered = first < last
        with self._nested(conditional=False) as lines:
            text = f"phi i64 [{first.name}, %{before}], [%{following}, %{latch}]"
            counter = self.effect(INT64, 1, text)
            yield counter
            self.line(
                f"br label %{latch}\n{latch}:\n%{following} = add nsw {counter}, {stride.name}"
            )
            again = self.effect(BOOL, 1, f"icmp slt i64 %{following}, {last.name}")
        self._scopes[-1].lines += [
            f"br label %{before}\n{before}:\nbr {entered}, label %{body}, label %{done}\n{body}:",
            *lines,
            f"br {again}, label %{body}, label %{done}\n{done}:",
        ]

    @contextmanager
    def over(self, stop: Dim, start: Val | Dim = 0, end: Val | Dim | None = None) -> Iterator[Dim]:
        """A loop whose counter is a dim: all indices below `stop`, or `start` to `end`."""
        if stop == 1 and isinstance(start, int) and start == 0 and end is None:
            yield 0
            return
        with self.loop(stop if end is None else end, start) as counter:
            yield self.indices.bind(Symbol.below(stop), counter)

    @contextmanager
    def over_all(self, shape: Sequence[Dim]) -> Iterator[tuple[Dim, ...]]:
        """Nested loops over every index of `shape`."""
        with ExitStack() as loops:
            yield tuple(loops.enter_context(self.over(size)) for size in shape)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Val], None]]:
        """An endless loop. It yields a function that leaves the loop if a condition holds."""
        body, done = self._fresh(""), self._fresh("")

        def leave_if(condition: Val) -> None:
            onward = self._fresh("")
            self.line(f"br {condition}, label %{done}, label %{onward}\n{onward}:")

        with self._nested(conditional=False) as lines:
            yield leave_if
        self._scopes[-1].lines += [
            f"br label %{body}\n{body}:",
            *lines,
            f"br label %{body}\n{done}:",
        ]

    def spin_hint(self) -> None:
        if self.target.is_x86:
            self.call_void("llvm.x86.sse2.pause")
        else:
            self.call_void("llvm.aarch64.hint", "i32 1")
