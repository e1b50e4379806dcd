"""Typed values in generated code. Python's operators on them emit instructions."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from castiron.base.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    UINT8,
    DType,
    is_float,
    value_range,
)
from castiron.codegen import emulation
from castiron.ir.dims import Dim, Expr

if TYPE_CHECKING:
    from castiron.codegen.function import Function

Number: TypeAlias = "Val | Dim | float"

_FLOAT_NAMES = {2: "half", 4: "float", 8: "double"}
_INSTRUCTIONS = {  # For floats, signed integers and the rest.
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
}


def type_text(dtype: DType, lanes: int = 1) -> str:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    element = _FLOAT_NAMES[dtype.itemsize] if is_float(dtype) else f"i{bits}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DType, lanes: int = 1) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    element = f"f{8 * dtype.itemsize}" if is_float(dtype) else type_text(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def literal_text(number: float, dtype: DType) -> str:
    if is_float(dtype):
        return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    if dtype == BOOL:
        return "true" if number else "false"
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


def bytes_text(content: bytes) -> str:
    escaped = "".join(f"\\{byte:02x}" for byte in content)
    return f'[{len(content)} x i8] c"{escaped}"'


def _operator(symbol: str, *, swapped: bool = False) -> Callable[[Val, Number], Val]:
    def apply(value: Val, other: Number) -> Val:
        a, b = value.fn.unify(other, value) if swapped else value.fn.unify(value, other)
        instruction = _INSTRUCTIONS[symbol]["fi".find(a.dtype.kind)]
        assert instruction, f"{symbol} is not defined for {a.dtype}"
        dtype = BOOL if "cmp" in instruction else a.dtype
        return a.fn.pure(dtype, a.lanes, f"{instruction} {a}, {b.name}", a, b)

    return apply


class Operand:
    """Anything that an instruction can take. `str` gives it with its type, as LLVM wants."""

    __slots__ = ("dtype", "fn", "name", "scope")

    def __init__(self, fn: Function, dtype: DType, name: str, scope: int) -> None:
        self.fn, self.dtype, self.name = fn, dtype, name
        self.scope = scope
        """How many loops and branches enclose its definition."""


class Val(Operand):
    """A scalar or a vector. A scalar or a Python number is splatted to meet a vector.

    `/` and `%` truncate integers. They may be hoisted, so the divisor must never be able to trap.
    """

    __slots__ = ("lanes", "literal")

    def __init__(
        self,
        fn: Function,
        dtype: DType,
        lanes: int,
        name: str,
        scope: int = 0,
        literal: float | None = None,
    ) -> None:
        super().__init__(fn, dtype, name, scope)
        self.lanes = lanes
        self.literal = literal
        """The value of every lane, if it is a constant."""

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth yet: use Function.when")

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swapped=True)
    __lt__, __gt__ = _operator("<"), _operator("<", swapped=True)
    __le__, __ge__ = _operator("<="), _operator("<=", swapped=True)
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __mod__, __lshift__, __rshift__ = _operator("%"), _operator("<<"), _operator(">>")
    eq, ne = _operator("=="), _operator("!=")

    def __neg__(self) -> Val:
        if is_float(self.dtype):
            return self.fn.pure(self.dtype, self.lanes, f"fneg {self}", self)
        return 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def select(self, if_true: Number, if_false: Number) -> Val:
        a, b = self.fn.unify(if_true, if_false, lanes=self.lanes)
        return self.fn.pure(a.dtype, a.lanes, f"select {self}, {a}, {b}", self, a, b)

    def is_nan(self) -> Val:
        return self.ne(self)

    def min(self, other: Number) -> Val:
        """The smaller of the two; `self` if either is NaN."""
        return (self > other).select(other, self)

    def max(self, other: Number) -> Val:
        """The larger of the two; `self` if either is NaN."""
        return (self < other).select(other, self)

    def intrinsic(self, name: str, *others: Number) -> Val:
        """An LLVM intrinsic whose operands and result all have one type."""
        if name in emulation.ROUNDINGS and not self.fn.target.has_rounding:
            return emulation.rounded(self, name)
        operands = self.fn.unify(self, *others)
        dtype, lanes = self.dtype, operands[0].lanes
        return self.fn.call_pure(
            f"llvm.{name}.{type_suffix(dtype, lanes)}", dtype, lanes, *operands
        )

    def pinned(self) -> Val:
        """The same vector, finished before whatever is loaded or pinned later.

        LLVM reorders a long run of arithmetic freely, even where it then has to spill.
        """
        target = self.fn.target
        if self.lanes * self.dtype.itemsize != target.register_bytes:
            return self
        register = "v" if target.is_x86 else "w"
        text = f'call {self.type} asm sideeffect "", "={register},0"({self})'
        return self.fn.effect(self.dtype, self.lanes, text)

    def fma(self, factor: Number, addend: Number) -> Val:
        if is_float(self.dtype):
            return self.intrinsic("fmuladd", factor, addend)
        return self * factor + addend

    def cast(self, dtype: DType) -> Val:
        """Convert as the `Cast` primitive does."""
        old, new = self.dtype, type_text(dtype, self.lanes)
        if dtype == old:
            return self
        if FLOAT16 in (old, dtype) and not self.fn.target.widens_float16:
            if old == FLOAT16:
                return emulation.from_float16(self).cast(dtype)
            return emulation.to_float16(self.cast(FLOAT32))
        if dtype == BOOL:
            return self.ne(0)
        if is_float(old) and not is_float(dtype):
            return self._saturated(dtype if dtype.itemsize >= 4 else INT32).cast(dtype)
        if is_float(old):
            instruction = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
        elif is_float(dtype):
            instruction = "sitofp" if old.kind == "i" else "uitofp"
        elif old == BOOL or dtype.itemsize > old.itemsize:
            instruction = "sext" if old.kind == "i" else "zext"
        elif dtype.itemsize < old.itemsize:
            instruction = "trunc"
        else:
            return self.bitcast(dtype)
        return self.fn.pure(dtype, self.lanes, f"{instruction} {self} to {new}", self)

    def _saturated(self, dtype: DType) -> Val:
        """LLVM's own saturating conversion goes lane by lane."""
        x = self.cast(FLOAT32) if self.dtype.itemsize < 4 else self
        low, high = value_range(dtype)
        inside = x.is_nan().select(0, x).max(low).truncated(dtype)
        return (x >= float(high + 1)).select(high, inside)

    def truncated(self, dtype: DType) -> Val:
        """A float that is known to be in range, as an integer."""
        text = f"fpto{'s' if dtype.kind == 'i' else 'u'}i {self} to {type_text(dtype, self.lanes)}"
        return self.fn.pure(dtype, self.lanes, text, self)

    def bitcast(self, dtype: DType) -> Val:
        """The same bits in lanes of another dtype, which may be wider or narrower."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        if type_text(dtype, lanes) == self.type:
            return Val(self.fn, dtype, lanes, self.name, self.scope)
        return self.fn.pure(dtype, lanes, f"bitcast {self} to {type_text(dtype, lanes)}", self)

    def as_pointer(self, dtype: DType) -> Pointer:
        return self.fn.pure_pointer(dtype, f"inttoptr {self} to ptr", self)

    # Lanes

    def splat(self, lanes: int) -> Val:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if self.literal is not None:
            return self.fn.constant(self.literal, self.dtype, lanes)
        text = f"insertelement {type_text(self.dtype, lanes)} poison, {self}, i32 0"
        return self.fn.pure(self.dtype, lanes, text, self).shuffle([0] * lanes)

    def lane(self, index: int) -> Val:
        if self.lanes == 1:
            return self
        return self.fn.pure(self.dtype, 1, f"extractelement {self}, i32 {index}", self)

    def shuffle(self, picks: Sequence[int], other: Val | None = None) -> Val:
        """Lanes by number, where those of `other` follow this vector's."""
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        other = self if other is None else other
        text = f"shufflevector {self}, {other}, {self.fn.vector(picks, INT32)}"
        return self.fn.pure(self.dtype, len(picks), text, self, other)

    def pieces(self, lanes: int) -> list[Val]:
        if self.lanes <= lanes:
            return [self]
        return [self.shuffle(range(at, at + lanes)) for at in range(0, self.lanes, lanes)]

    def by_pieces(self, lanes: int, apply: Callable[..., Val], *others: Val) -> Val:
        """For an instruction that takes only vectors of `lanes`."""
        if self.lanes <= lanes:
            return apply(self, *others)
        halves = range(self.lanes // 2), range(self.lanes // 2, self.lanes)
        low, high = (
            self.shuffle(half).by_pieces(lanes, apply, *(x.shuffle(half) for x in others))
            for half in halves
        )
        return low.shuffle(range(self.lanes), high)

    def fold(self, combine: Callable[[Val, Val], Val]) -> Val:
        """Combine all lanes pairwise into a scalar."""
        value = self
        while (half := value.lanes // 2) > 0:
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value

    def to_mask(self, lanes: int) -> Val:
        """The low bits of an integer, as 8 to 64 lanes."""
        bits = self.cast(np.dtype(f"i{lanes // 8}"))
        return self.fn.pure(BOOL, lanes, f"bitcast {bits} to {type_text(BOOL, lanes)}", bits)

    def to_bits(self) -> Val:
        """The inverse of `to_mask`."""
        dtype = np.dtype(f"u{self.lanes // 8}")
        return self.fn.pure(dtype, 1, f"bitcast {self} to {type_text(dtype)}", self).cast(INT64)

    def any(self) -> Val:
        if self.lanes == 1:
            return self
        return self.fn.call_pure(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL, 1, self)

    def first(self) -> Val:
        """The number of the first lane that is on. There must be one."""
        lanes = self.fn.vector(range(self.lanes), UINT8)
        name = f"llvm.vector.reduce.umin.v{self.lanes}i8"
        return self.fn.call_pure(name, UINT8, 1, self.select(lanes, self.lanes)).cast(INT64)


class Pointer(Operand):
    """The address of elements of `dtype`. Offsets count elements. A bool is a byte in memory."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @property
    def _stored(self) -> DType:
        return UINT8 if self.dtype == BOOL else self.dtype

    def __add__(self, offset: Val | Dim) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        if isinstance(offset, Expr):  # One step for each scope, so that the outer ones are hoisted.
            pointer = self
            for part in self.fn.indices.by_scope(offset):
                pointer += part
            return pointer
        step = self.fn.number(offset, INT64)
        text = f"getelementptr {type_text(self._stored)}, {self}, {step}"
        return self.fn.pure_pointer(self.dtype, text, self, step)

    def __getitem__(self, offset: Val | Dim) -> Val:
        return (self + offset).load()

    def __setitem__(self, offset: Val | Dim, value: Number) -> None:
        (self + offset).store(value)

    def of(self, dtype: DType) -> Pointer:
        return Pointer(self.fn, dtype, self.name, self.scope)

    def address(self) -> Val:
        return self.fn.pure(INT64, 1, f"ptrtoint {self} to i64", self)

    def unless(self, condition: Val, other: Pointer) -> Pointer:
        text = f"select {condition}, {other}, {self}"
        return self.fn.pure_pointer(self.dtype, text, condition, self, other)

    def load(self, lanes: int = 1, mask: Val | None = None) -> Val:
        """Consecutive elements. Lanes that `mask` turns off are not read, and give 0."""
        stored, aligned = self._stored, f"ptr align {self.dtype.itemsize} {self.name}"
        if mask is None:
            text = f"load {type_text(stored, lanes)}, {self}, align {stored.itemsize}"
            return self.fn.effect(stored, lanes, text).cast(self.dtype)
        return self._masked_read(f"load.{type_suffix(stored, lanes)}.p0", aligned, mask)

    def gather(self, offsets: Val, mask: Val | None = None) -> Val:
        lanes = offsets.lanes
        mask = self.fn.constant(True, BOOL, lanes) if mask is None else mask
        name = f"gather.{type_suffix(self._stored, lanes)}.v{lanes}p0"
        return self._masked_read(name, self._spread(offsets), mask)

    def store(self, value: Number, mask: Val | None = None) -> None:
        data = self._to_stored(value)
        if mask is None:
            self.fn.line(f"store {data}, {self}, align {self.dtype.itemsize}")
        else:
            name = f"llvm.masked.store.{type_suffix(data.dtype, data.lanes)}.p0"
            self.fn.call_void(name, data, f"ptr align {self.dtype.itemsize} {self.name}", mask)

    def scatter(self, offsets: Val, value: Val, mask: Val | None = None) -> None:
        data, lanes = self._to_stored(value), offsets.lanes
        mask = self.fn.constant(True, BOOL, lanes) if mask is None else mask
        name = f"llvm.masked.scatter.{type_suffix(data.dtype, lanes)}.v{lanes}p0"
        self.fn.call_void(name, data, self._spread(offsets), mask)

    def prefetch(self, *, level: int = 1, write: bool = False) -> None:
        self.fn.call_void(
            "llvm.prefetch.p0", self, f"i32 {int(write)}", f"i32 {4 - level}", "i32 1"
        )

    def copy_from(self, source: Pointer, count: Val | Dim) -> None:
        size = self.fn.number(count, INT64) * self.dtype.itemsize
        self.fn.call_void("llvm.memcpy.p0.p0.i64", self, source, size, "i1 false")

    def _to_stored(self, value: Number) -> Val:
        data = self.fn.number(value, self.dtype)
        assert data.dtype == self.dtype, f"storing {data.dtype} as {self.dtype}"
        return data.cast(self._stored)

    def _spread(self, offsets: Val) -> str:
        text = f"getelementptr {type_text(self._stored)}, {self}, {offsets}"
        name = self.fn.effect(np.dtype(np.uintp), offsets.lanes, text).name
        return f"<{offsets.lanes} x ptr> align {self.dtype.itemsize} {name}"

    def _masked_read(self, name: str, addresses: str, mask: Val) -> Val:
        zeros = self.fn.constant(0, self._stored, mask.lanes)
        data = self.fn.call(
            f"llvm.masked.{name}", self._stored, addresses, mask, zeros, lanes=mask.lanes
        )
        return data.cast(self.dtype)

    # Atomics, all sequentially consistent

    def atomic_load(self) -> Val:
        return self.fn.effect(INT64, 1, f"load atomic i64, {self} seq_cst, align 8")

    def release(self, value: Val | int) -> None:
        """Store, such that whoever sees the value also sees every earlier write."""
        self.fn.line(f"store atomic {self.fn.number(value, INT64)}, {self} release, align 8")

    def atomic_add(self, value: Val | int) -> Val:
        """Returns the value before."""
        return self.fn.effect(
            INT64, 1, f"atomicrmw add {self}, {self.fn.number(value, INT64)} seq_cst"
        )

    def compare_and_swap(self, expected: Val | int, value: Val | int) -> Val:
        """Returns whether it swapped."""
        old, new = self.fn.unify(expected, value)
        pair = self.fn.effect(INT64, 1, f"cmpxchg {self}, {old}, {new} seq_cst seq_cst")
        return self.fn.effect(BOOL, 1, f"extractvalue {{i64, i1}} {pair.name}, 1")
